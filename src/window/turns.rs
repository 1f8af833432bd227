//! Lets the threads of one rank take turns at epochs that cannot be open together.
//!
//! The raw window decides who gets an epoch, so a thread that meets nobody pays two loads and a
//! note in a thread-local. A thread that is refused looks at its own notes: if one of its epochs
//! is in the way, waiting would never end and it gets an error. Otherwise it joins a queue and
//! tries again whenever no earlier waiter that wants a conflicting epoch holds it up.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use mpi::Rank;

use super::locked;
use super::unwind::{OnDrop, then_close};
use crate::{Error, Result, raw};

/// Enough to outlast a short epoch on a mapped rank.
const TRIES_BEFORE_SLEEP: u64 = 8;
/// A thread that leaves an epoch pays for no memory fence, so it may miss a new waiter.
const NAP: Duration = Duration::from_millis(1);
/// How long a waiter at first holds up those behind it.
const PATIENCE: Duration = Duration::from_millis(16);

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
    turns: *const Turns,
    claim: Claim,
    outer: *const Entered,
}

thread_local! {
    static INNERMOST: Cell<*const Entered> = const { Cell::new(ptr::null()) };
}

struct Waiter {
    thread: ThreadId,
    claim: Claim,
    since: Instant,
}

impl Waiter {
    /// The epoch in its way may itself wait for a thread further back. So a waiter holds up the
    /// queue and lets it pass by turns, which grow longer, so that neither side starves.
    fn holds_up_the_queue(&self) -> bool {
        let periods = self.since.elapsed().as_nanos() / PATIENCE.as_nanos();
        periods.checked_ilog2().is_none_or(|turn| turn % 2 == 1)
    }
}

#[derive(Default)]
struct Queue {
    /// Oldest first.
    waiting: Vec<Waiter>,
    /// Counts the events after which a waiter should try again.
    changes: u64,
}

#[derive(Default)]
pub(super) struct Turns {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// Whether any thread waits. Only fairness and promptness depend on it.
    crowded: AtomicBool,
}

/// Whether an epoch was refused because of another that is open.
fn is_in_the_way(error: &Error) -> bool {
    matches!(error, Error::WrongEpoch { .. })
}

impl Turns {
    /// Calls `open` until no other epoch is in its way, then `body`, and then `close`.
    #[inline(always)]
    pub fn scope<R>(
        &self,
        window: &raw::Window,
        claim: Claim,
        open: impl Fn() -> Result<()> + Copy,
        body: impl FnOnce() -> Result<R>,
        close: impl Fn() -> Result<()> + Copy,
    ) -> Result<R> {
        if self.crowded.load(Relaxed) {
            self.wait_for_turn(window, claim, open)?;
        } else if let Err(error) = open() {
            self.after_refusal(window, claim, error, open)?;
        }
        let outer = INNERMOST.get();
        let entered = Entered { turns: self, claim, outer };
        INNERMOST.set(&entered);
        let _leave = OnDrop(
            #[inline(always)]
            move || {
                INNERMOST.set(outer);
                if self.crowded.load(Relaxed) {
                    self.announce(|_| ());
                }
            },
        );
        then_close(body, close)
    }

    #[cold]
    #[inline(never)]
    fn after_refusal(
        &self,
        window: &raw::Window,
        claim: Claim,
        error: Error,
        open: impl Fn() -> Result<()>,
    ) -> Result<()> {
        if is_in_the_way(&error) { self.wait_for_turn(window, claim, open) } else { Err(error) }
    }

    #[cold]
    #[inline(never)]
    fn wait_for_turn(
        &self,
        window: &raw::Window,
        claim: Claim,
        open: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let conflicts = |other| claim.conflicts(other, window.rank());
        if let Some(own) = self.own_claim(conflicts) {
            let (call, reason) = (claim.call(), own.obstacle());
            return window.refuse(|window| Error::WrongEpoch { window, call, reason });
        }
        let me = thread::current().id();
        self.announce(|waiting| waiting.push(Waiter { thread: me, claim, since: Instant::now() }));
        let _leave = OnDrop(|| self.announce(|waiting| waiting.retain(|other| other.thread != me)));
        // A thread inside an epoch goes first, because those ahead may be waiting for that epoch.
        let goes_first = !INNERMOST.get().is_null();
        let (mut tries, mut opened) = (0, None);
        let is_over = || {
            let queue = locked(&self.queue);
            let mut ahead = queue.waiting.iter().take_while(|other| other.thread != me);
            let is_next = goes_first
                || !ahead.any(|other| conflicts(other.claim) && other.holds_up_the_queue());
            let seen = queue.changes;
            drop(queue);
            if is_next {
                opened = Some(open()).filter(|opened| !opened.as_ref().is_err_and(is_in_the_way));
            }
            tries += 1_u64;
            if opened.is_none() && tries > TRIES_BEFORE_SLEEP {
                let is_unchanged = |queue: &mut Queue| queue.changes == seen;
                drop(self.changed.wait_timeout_while(locked(&self.queue), NAP, is_unchanged));
            }
            opened.is_some()
        };
        window.wait_for_threads(&claim.call(), is_over)?;
        opened.expect("the wait is over")
    }

    /// Edits the list of waiters, and has them all try again.
    #[cold]
    fn announce(&self, edit: impl FnOnce(&mut Vec<Waiter>)) {
        let mut queue = locked(&self.queue);
        edit(&mut queue.waiting);
        queue.changes += 1;
        self.crowded.store(!queue.waiting.is_empty(), Relaxed);
        drop(queue);
        self.changed.notify_all();
    }

    /// The calling thread's innermost epoch on this window that is `wanted`.
    fn own_claim(&self, wanted: impl Fn(Claim) -> bool) -> Option<Claim> {
        let mut next = INNERMOST.get();
        // SAFETY: `scope` unlinks each node before its frame ends, and those frames enclose this.
        while let Some(entered) = unsafe { next.as_ref() } {
            if ptr::eq(entered.turns, self) && wanted(entered.claim) {
                return Some(entered.claim);
            }
            next = entered.outer;
        }
        None
    }
}
