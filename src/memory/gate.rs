//! Makes all atomics on one rank's memory atomic with each other, whoever applies them.
//!
//! Bulk updates are vectorised, so they hold the gate's lock; so do updates of one word, at first.
//! After a long stretch of nothing but words the gate *relaxes*: a word then takes one CPU atomic
//! and no lock, so threads and ranks do not serialise. A thread shows by its mark that it is on
//! that path. The next bulk update ends the relaxed state, issues a heavy fence and waits for the
//! marks; each time that happens, the gate waits twice as long before it relaxes again.
//!
//! `relaxed`, `calm` and `setbacks` are written only under the lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{self as cpu};

use super::presence::Presence;
use super::span::{Sink, Source};
use super::{Kernel, Op};
use crate::sync::asymmetric::{self, Reach};
use crate::sync::{AtomicBool, AtomicU32, RawSpinLock, Thread};

/// Words in a row after which a gate first relaxes.
const PATIENCE: u32 = 256;
const MOST_DOUBLINGS: u32 = 12;

/// All zeros is the initial state.
#[derive(Default)]
#[repr(C)]
pub struct Gate {
    relaxed: AtomicBool,
    /// Words since the last bulk update.
    calm: AtomicU32,
    setbacks: AtomicU32,
    lock: RawSpinLock,
}

/// The processes that pass a window's gates.
pub struct Party {
    pub own: &'static Presence,
    pub neighbours: Vec<&'static Presence>,
    /// Whether all of them have the asymmetric fence.
    pub may_relax: bool,
}

/// Proof that no other atomic runs on the memory behind a gate.
pub struct Exclusive(());

impl Exclusive {
    #[inline(always)]
    pub fn combine(&self, kernel: Kernel, target: Sink<'_>, operand: Source<'_>) {
        kernel.apply(target, operand);
    }

    /// Copies the target to `old`, and then combines it with `operand`.
    #[inline]
    pub fn fetch_and_combine(
        &self,
        kernel: Kernel,
        target: Sink<'_>,
        operand: Option<Source<'_>>,
        old: Option<Sink<'_>>,
    ) {
        if let Some(old) = old {
            old.copy_from(target.as_source());
        }
        if let Some(operand) = operand {
            self.combine(kernel, target, operand);
        }
    }

    /// Stores `new` if the target's bits are those of `expected`.
    #[inline]
    pub fn swap_if(&self, target: Sink<'_>, expected: &[u8], new: &[u8]) {
        let mut current = [0; MAX_SWAP_BYTES];
        let current = &mut current[..expected.len()];
        Sink::of(current).copy_from(target.as_source());
        if current == expected {
            target.fill_from(new);
        }
    }
}

/// The widest compare-and-swap.
pub const MAX_SWAP_BYTES: usize = 16;

/// Runs `$body` with `$atomic` and `$int` as the types of `$len` bytes, or else `$other`.
macro_rules! by_width {
    ($len:expr, |$atomic:ident, $int:ident| $body:expr, $other:expr) => {
        by_width!(@ $len, $atomic, $int, $body, $other; 8 AtomicU64 u64, 4 AtomicU32 u32, 2 AtomicU16 u16, 1 AtomicU8 u8)
    };
    (@ $len:expr, $atomic:ident, $int:ident, $body:expr, $other:expr; $($width:literal $a:ident $i:ident),*) => {
        $(if $len == $width {
            type $atomic = cpu::$a;
            type $int = $i;
            $body
        } else)* { $other }
    };
}

/// Reads a span of exactly `N` bytes.
#[inline(always)]
fn read<const N: usize>(source: Source<'_>) -> [u8; N] {
    let mut bytes = [0; N];
    Sink::of(&mut bytes).copy_from(source);
    bytes
}

impl Gate {
    /// Runs `update` with every other atomic kept out.
    #[inline]
    pub fn exclusive<R>(&self, party: &Party, update: impl FnOnce(&Exclusive) -> R) -> R {
        let _held = self.lock.lock();
        self.calm.store(0, Relaxed);
        if self.relaxed.load(Relaxed) {
            self.tighten(party);
        }
        update(&Exclusive(()))
    }

    #[cold]
    fn tighten(&self, party: &Party) {
        self.relaxed.store(false, Relaxed);
        self.setbacks.store((self.setbacks.load(Relaxed) + 1).min(MOST_DOUBLINGS), Relaxed);
        asymmetric::heavy(if party.neighbours.is_empty() { Reach::Process } else { Reach::Host });
        party.own.wait_for_marks();
        party.neighbours.iter().for_each(|neighbour| neighbour.wait_for_marks());
    }

    /// Runs `atomic`, which is one CPU atomic, with bulk updates kept out.
    #[inline(always)]
    fn pass<R>(&self, party: &Party, thread: &Thread, atomic: impl Fn() -> R) -> R {
        if let Some(mark) = party.own.marks.get(thread.index) {
            let outside = mark.load(Relaxed);
            mark.store(outside.wrapping_add(1), Release);
            asymmetric::light();
            let result = self.relaxed.load(Acquire).then(&atomic);
            mark.store(outside.wrapping_add(2), Release);
            if let Some(result) = result {
                return result;
            }
        }
        self.pass_locked(party, atomic)
    }

    #[inline(never)]
    fn pass_locked<R>(&self, party: &Party, atomic: impl Fn() -> R) -> R {
        let _held = self.lock.lock();
        let calm = self.calm.load(Relaxed).saturating_add(1);
        self.calm.store(calm, Relaxed);
        if party.may_relax && calm == PATIENCE << self.setbacks.load(Relaxed) {
            self.relaxed.store(true, Release);
        }
        atomic()
    }

    /// Applies `kernel` to one element, and stores the previous value in `old`. Without an operand
    /// it only reads.
    #[inline(always)]
    pub fn combine_one(
        &self,
        (party, thread): (&Party, &Thread),
        kernel: Kernel,
        target: Sink<'_>,
        operand: Option<Source<'_>>,
        old: Option<Sink<'_>>,
    ) {
        let (address, len) = target.as_block();
        let width = if address.addr() & len.wrapping_sub(1) == 0 { len } else { 0 };
        by_width!(
            width,
            |Atomic, Int| {
                // SAFETY: the span is valid, and aligned for its length.
                let word = unsafe { Atomic::from_ptr(address.cast()) };
                let operand = operand.map(|operand| Int::from_ne_bytes(read(operand)));
                let previous = self.pass(party, thread, move || match (operand, kernel.op()) {
                    (None, _) => word.load(SeqCst),
                    (Some(operand), Op::Sum) if kernel.element().is_integer() => {
                        word.fetch_add(operand, SeqCst)
                    }
                    (Some(operand), Op::Replace) => word.swap(operand, SeqCst),
                    (Some(operand), _) => {
                        let combined = |value: Int| {
                            let mut value = value.to_ne_bytes();
                            kernel.apply(Sink::of(&mut value), Source::of(&operand.to_ne_bytes()));
                            Some(Int::from_ne_bytes(value))
                        };
                        word.fetch_update(SeqCst, Relaxed, combined).unwrap_or_else(|same| same)
                    }
                });
                if let Some(old) = old {
                    old.fill_from(&previous.to_ne_bytes());
                }
            },
            self.combine_many(party, kernel, target, operand, old)
        )
    }

    /// As `combine_one`, on any number of elements.
    #[inline(never)]
    pub fn combine_many(
        &self,
        party: &Party,
        kernel: Kernel,
        target: Sink<'_>,
        operand: Option<Source<'_>>,
        old: Option<Sink<'_>>,
    ) {
        self.exclusive(party, |exclusive| {
            exclusive.fetch_and_combine(kernel, target, operand, old)
        });
    }

    /// Compare-and-swap on at most [`MAX_SWAP_BYTES`].
    #[inline(always)]
    pub fn swap_if(
        &self,
        (party, thread): (&Party, &Thread),
        target: Sink<'_>,
        [expected, new]: [&[u8]; 2],
        old: Sink<'_>,
    ) {
        let (address, len) = target.as_block();
        let width = if address.addr() & len.wrapping_sub(1) == 0 { len } else { 0 };
        by_width!(
            width,
            |Atomic, Int| {
                // SAFETY: the span is valid, and aligned for its length.
                let word = unsafe { Atomic::from_ptr(address.cast()) };
                let expected = Int::from_ne_bytes(read(Source::of(expected)));
                let new = Int::from_ne_bytes(read(Source::of(new)));
                let swap = move || word.compare_exchange(expected, new, SeqCst, SeqCst);
                let (Ok(previous) | Err(previous)) = self.pass(party, thread, swap);
                old.fill_from(&previous.to_ne_bytes());
            },
            self.swap_wide(party, target, [expected, new], old)
        )
    }

    #[inline(never)]
    fn swap_wide(
        &self,
        party: &Party,
        target: Sink<'_>,
        [expected, new]: [&[u8]; 2],
        old: Sink<'_>,
    ) {
        // `old` may be the buffer of either operand, so it is written last.
        let mut previous = [0; MAX_SWAP_BYTES];
        let previous = &mut previous[..new.len()];
        self.exclusive(party, |exclusive| {
            Sink::of(previous).copy_from(target.as_source());
            exclusive.swap_if(target, expected, new);
        });
        old.fill_from(previous);
    }
}
