//! The gate under real threads and the real asymmetric fence.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::memory::{Element, Gate, GateUsers, Kernel, Op, ProcessPage, Run, Sink, Source, Update};
use crate::sync::{asymmetric, thread};
use crate::testing::for_each_seed;

const WORDS: usize = 64;
/// Each waits until the gate has relaxed, which takes twice as long every time.
const BULK_UPDATES: u64 = 5;

#[test]
fn words_and_bulk_updates_lose_nothing_to_each_other() {
    let may_relax = asymmetric::is_available();
    let gate_users = &GateUsers { own: ProcessPage::leaked(), neighbours: Vec::new(), may_relax };
    let kernel = Kernel::new(Op::Sum, Element::U64).unwrap();
    for_each_seed(20, |_| {
        let (gate, is_over) = (Gate::default(), AtomicBool::new(false));
        let memory = [const { AtomicU64::new(0) }; WORDS];
        let add_ones = |words: usize| {
            // SAFETY: the array has so many words, in cells.
            let target = unsafe { Sink::new(memory.as_ptr().cast(), Run::block(0, 8 * words)) };
            let operand = Source::of(bytemuck::cast_slice(&[1u64; WORDS][..words]));
            let update = Update::Combine { kernel, operand, old: None };
            gate.update(gate_users, thread::current(), target, update);
        };
        let singles: u64 = std::thread::scope(|scope| {
            let add_words =
                || (0..).take_while(|_| !is_over.load(Relaxed)).map(|_| add_ones(1)).count();
            let threads = [scope.spawn(add_words), scope.spawn(add_words)];
            for _ in 0..BULK_UPDATES {
                while may_relax && !gate.pass(gate_users.own, thread::current(), || ()) {
                    std::thread::yield_now();
                }
                add_ones(WORDS);
            }
            is_over.store(true, Relaxed);
            threads.map(|thread| thread.join().unwrap() as u64).iter().sum()
        });
        let [first, rest @ ..] = memory.map(AtomicU64::into_inner);
        assert_eq!((first, rest), (singles + BULK_UPDATES, [BULK_UPDATES; WORDS - 1]));
    });
}
