//! Simulated threads: coroutines that take turns in a random order.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};

use crate::sync::{Thread, thread};

const STACK_BYTES: usize = 256 << 10;
/// A run in which each thread has had so many turns is taken for a deadlock.
const TURNS_PER_THREAD: usize = 400_000;

/// The bytes that a thread has allocated and not freed.
#[derive(Clone, Copy)]
pub struct Held {
    pub now: i64,
    pub peak: i64,
}

/// What the favourite of [`run`] held when it last paused.
pub fn held_by_favourite() -> Held {
    HELD.get()
}

thread_local! {
    static HELD: Cell<Held> = const { Cell::new(Held { now: 0, peak: 0 }) };
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(ptr::null()) };
    static SPAWNED: RefCell<Vec<Box<dyn FnOnce()>>> = const { RefCell::new(Vec::new()) };
    // Making these anew would take longer than most programs run.
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
    static RECORDS: RefCell<Vec<&'static Thread>> = const { RefCell::new(Vec::new()) };
}

/// Lets the other threads run.
pub fn pause() {
    let yielder = YIELDER.get();
    // SAFETY: it is null unless the running coroutine stored it, and lives as long as that does.
    unsafe { yielder.as_ref() }.expect("only a simulated thread can pause").suspend(());
    YIELDER.set(yielder);
}

pub fn spawn(body: impl FnOnce() + 'static) {
    SPAWNED.with_borrow_mut(|spawned| spawned.push(Box::new(body)));
}

struct Task {
    coroutine: Coroutine<(), (), ()>,
    record: &'static Thread,
    /// It takes one in so many of its turns.
    slowness: u32,
}

impl Task {
    fn new(index: usize, body: Box<dyn FnOnce()>, slowness: u32) -> Self {
        let record = RECORDS.with_borrow_mut(|records| {
            if index == records.len() {
                records.push(Thread::leaked(index));
            }
            records[index]
        });
        record.forget_counts();
        let stack = STACKS.with_borrow_mut(Vec::pop);
        let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).unwrap());
        let coroutine = Coroutine::with_stack(stack, |yielder: &Yielder<(), ()>, ()| {
            YIELDER.set(yielder);
            body();
        });
        Self { coroutine, record, slowness }
    }
}

/// Runs the spawned threads, and those that they spawn, to their ends. A favourite is the
/// last one spawned: it gets half of all turns, so that it can be busy among thousands.
pub fn run(random: &mut fastrand::Rng, mut has_favourite: bool) {
    HELD.set(Held { now: 0, peak: 0 });
    // After a panic the others stay as they are: their destructors would only panic again.
    let mut tasks = ManuallyDrop::new(Vec::new());
    let (mut started, mut turns, uneven) = (0, 0, random.bool());
    loop {
        while let Some(body) = SPAWNED.with_borrow_mut(Vec::pop) {
            let slowness = if uneven && random.u8(..4) == 0 { 8 } else { 1 };
            tasks.push(Task::new(started, body, slowness));
            started += 1;
        }
        if tasks.is_empty() {
            return drop(ManuallyDrop::into_inner(tasks));
        }
        turns += 1;
        assert!(turns < TURNS_PER_THREAD * started, "deadlock");
        let next = if has_favourite && random.bool() { 0 } else { random.usize(..tasks.len()) };
        let task = &mut tasks[next];
        if task.slowness > 1 && random.u32(..task.slowness) > 0 {
            continue;
        }
        let real = thread::impersonate(Some(task.record));
        let mut has_ended = false;
        let mut resume = || has_ended = task.coroutine.resume(()).as_return().is_some();
        if has_favourite && next == 0 {
            let (turn, Held { now, peak }) = (allocation_counter::measure(resume), HELD.get());
            HELD.set(Held {
                now: now + turn.bytes_current,
                peak: peak.max(now + turn.bytes_max as i64),
            });
            has_favourite = !has_ended;
        } else {
            resume();
        }
        YIELDER.set(ptr::null());
        thread::impersonate(real);
        if has_ended {
            let stack = tasks.swap_remove(next).coroutine.into_stack();
            STACKS.with_borrow_mut(|stacks| stacks.push(stack));
        }
    }
}
