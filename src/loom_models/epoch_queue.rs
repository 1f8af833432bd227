//! Threads that queue for epochs. This is a child of the queue's module, which is private.
//!
//! One word stands for the raw window's decision, as its own epochs have too many orders.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use loom::thread::{JoinHandle, yield_now};

use super::EpochKind::{self, Fence, Lock};
use super::EpochQueue;
use crate::loom_models::loopback::two_ranks_that_pause;
use crate::loom_models::{Data, model, spawn};
use crate::sync::AtomicUsize;
use crate::{Error, Result, raw};

struct Window {
    raw: raw::Window,
    queue: EpochQueue,
    /// A bit for each rank that an open epoch covers.
    covered: AtomicUsize,
    /// Written in epochs that cover rank 0.
    data: Data,
}

impl Window {
    fn epoch<R>(&self, kind: EpochKind, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let ranks = if let Lock(rank) = kind { 1 << rank } else { 0b11 };
        let open = || {
            let cover = |covered| (covered & ranks == 0).then_some(covered | ranks);
            let refusal = Error::WrongEpoch { window: "".into(), call: "".into(), reason: "" };
            self.covered.fetch_update(Acquire, Relaxed, cover).map(drop).map_err(|_| refusal)
        };
        let close = || {
            self.covered.fetch_sub(ranks, Release);
            Ok(())
        };
        self.queue.scope(&self.raw, kind, open, body, close)
    }

    fn write(&self, kind: EpochKind) {
        let bump = || {
            self.data.bump();
            Ok(())
        };
        self.epoch(kind, bump).unwrap();
    }

    fn start_writer(self: &Arc<Self>, kind: EpochKind) -> JoinHandle<()> {
        let window = self.clone();
        spawn(1, move || window.write(kind))
    }
}

/// A waiter could try again after any step of the other thread, which makes too many orders. So
/// from its second pause on, loom follows only one.
fn pause() {
    loom::thread_local!(static HAS_PAUSED: Cell<bool> = Cell::new(false));
    if HAS_PAUSED.with(|has| has.replace(true)) {
        loom::skip_branch();
    }
    yield_now();
}

/// Checks that `program` and the thread that it returns make so many writes, and leave no waiter.
fn makes_writes(count: u32, program: fn(&Arc<Window>) -> JoinHandle<()>) {
    model(2, move || {
        let (process, part, ..) = two_ranks_that_pause(2, pause);
        let (queue, covered, data) = Default::default();
        let window = Arc::new(Window { raw: process.open(part), queue, covered, data });
        program(&window).join().unwrap();
        assert_eq!(window.data.get(), count);
        assert!(window.queue.waiters.lock().is_empty() && !window.queue.has_waiters.load(Relaxed));
    });
}

/// Runs `body` in a lock epoch for which another thread is queued, and returns that thread.
fn with_a_waiter(window: &Arc<Window>, body: impl FnOnce()) -> JoinHandle<()> {
    let inside = || {
        let waiter = window.start_writer(Fence);
        while !window.queue.has_waiters.load(Relaxed) {
            yield_now();
        }
        body();
        Ok(waiter)
    };
    window.epoch(Lock(0), inside).unwrap()
}

#[test]
fn a_thread_waits_for_the_epoch_of_another() {
    makes_writes(3, |window| {
        let other = window.start_writer(Fence);
        (0..2).for_each(|_| window.write(Lock(0)));
        other
    });
}

#[test]
fn a_thread_that_comes_back_queues_behind_a_waiter() {
    makes_writes(1, |window| {
        let waiter = with_a_waiter(window, || ());
        assert_eq!(window.epoch(Lock(0), || Ok(window.data.get())), Ok(1));
        waiter
    });
}

#[test]
fn a_thread_inside_an_epoch_passes_a_waiter_unless_it_is_in_its_own_way() {
    makes_writes(1, |window| {
        with_a_waiter(window, || {
            assert_eq!(window.epoch(Lock(1), || Ok(())), Ok(()));
            std::assert_matches!(window.epoch(Fence, || Ok(())), Err(Error::WrongEpoch { .. }));
        })
    });
}
