//! Lets the threads of one rank take turns at epochs that cannot be open together.
//!
//! The raw window decides who gets an epoch, so a thread that meets nobody pays one load and a
//! note in a thread-local. A thread that is refused looks at its own notes: if one of its epochs
//! is in the way, waiting would never end and it gets an error. Otherwise it joins a queue and
//! tries again whenever no earlier waiter wants a conflicting epoch.

use std::cell::Cell;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, ThreadId};

use mpi::Rank;

use super::locked;
use super::unwind::OnDrop;
use crate::{Error, Result, raw};

/// An epoch that a thread has or wants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Lock(Rank),
    LockAll,
    Fence,
    Access,
    Exposure,
}

impl Claim {
    /// Whether the two cannot be open together at rank `me`.
    fn conflicts(self, other: Self, me: Rank) -> bool {
        use Claim::{Access, Exposure, Lock, LockAll};
        match (self, other) {
            (Lock(one), Lock(another)) => one == another,
            (Lock(rank), Exposure) | (Exposure, Lock(rank)) => rank == me,
            (LockAll, LockAll) | (Access, Exposure) | (Exposure, Access) => false,
            _ => true,
        }
    }

    fn call(self) -> String {
        match self {
            Self::Lock(rank) => format!("lock rank {rank}"),
            Self::LockAll => "lock_all".into(),
            Self::Fence => "fence".into(),
            Self::Access => "access".into(),
            Self::Exposure => "expose".into(),
        }
    }

    fn obstacle(self) -> &'static str {
        match self {
            Self::Lock(_) => "this thread is inside `lock` or `with_local`",
            Self::LockAll => "this thread is inside `lock_all`",
            Self::Fence => "this thread is inside `fence`",
            Self::Access => "this thread is inside `access`",
            Self::Exposure => "this thread is inside `expose`",
        }
    }
}

/// One of a thread's open epochs: a node, on its stack, of the list that starts at `INNERMOST`.
struct Entered {
    gate: *const Gate,
    claim: Claim,
    outer: *const Entered,
}

thread_local! {
    static INNERMOST: Cell<*const Entered> = const { Cell::new(ptr::null()) };
}

#[derive(Default)]
pub(super) struct Gate {
    /// Waiting threads, oldest first.
    queue: Mutex<Vec<(ThreadId, Claim)>>,
    /// Whether the queue has entries. Only fairness depends on it.
    crowded: AtomicBool,
    /// The threads inside `lock_all`.
    pub sharers: AtomicUsize,
}

impl Gate {
    /// Calls `try_open` until it has opened the epoch, then runs `epoch`, which must close it.
    #[inline]
    pub fn enter<R>(
        &self,
        window: &raw::Window,
        claim: Claim,
        try_open: impl Fn() -> Result<bool>,
        epoch: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        if self.crowded.load(Relaxed) || !try_open()? {
            self.wait_for_turn(window, claim, &try_open)?;
        }
        let outer = INNERMOST.get();
        let entered = Entered { gate: self, claim, outer };
        INNERMOST.set(&entered);
        let _leave = OnDrop(|| INNERMOST.set(outer));
        epoch()
    }

    #[cold]
    fn wait_for_turn(
        &self,
        window: &raw::Window,
        claim: Claim,
        try_open: &dyn Fn() -> Result<bool>,
    ) -> Result<()> {
        let conflicts = |other| claim.conflicts(other, window.rank());
        if let Some(own) = self.own_claim(conflicts) {
            let (call, reason) = (claim.call(), own.obstacle());
            return window.refuse(|window| Error::WrongEpoch { window, call, reason });
        }
        let me = thread::current().id();
        self.edit_queue(|queue| queue.push((me, claim)));
        let _leave = OnDrop(|| self.edit_queue(|queue| queue.retain(|&(id, _)| id != me)));
        // A thread inside an epoch goes first, because those ahead may be waiting for that epoch.
        let goes_first = !INNERMOST.get().is_null();
        let is_next = || {
            let queue = locked(&self.queue);
            !queue.iter().take_while(|&&(id, _)| id != me).any(|&(_, ahead)| conflicts(ahead))
        };
        let mut outcome = Ok(false);
        let is_over = || {
            if goes_first || is_next() {
                outcome = try_open();
            }
            outcome != Ok(false)
        };
        window.wait_for_threads(&claim.call(), is_over)?;
        outcome.map(drop)
    }

    fn edit_queue(&self, edit: impl FnOnce(&mut Vec<(ThreadId, Claim)>)) {
        let mut queue = locked(&self.queue);
        edit(&mut queue);
        self.crowded.store(!queue.is_empty(), Relaxed);
    }

    /// The calling thread's innermost epoch on this window that is `wanted`.
    fn own_claim(&self, wanted: impl Fn(Claim) -> bool) -> Option<Claim> {
        let mut next = INNERMOST.get();
        // SAFETY: `enter` unlinks each node before its frame ends, and those frames enclose this.
        while let Some(entered) = unsafe { next.as_ref() } {
            if ptr::eq(entered.gate, self) && wanted(entered.claim) {
                return Some(entered.claim);
            }
            next = entered.outer;
        }
        None
    }
}

/// Whether a raw call opened its epoch; false if another epoch is in the way.
#[inline]
pub(super) fn opened(attempt: Result<()>) -> Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(Error::WrongEpoch { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}
