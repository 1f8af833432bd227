//! Queues the threads of one rank for epochs that cannot be open together.
//!
//! The raw window decides who gets an epoch. So while nobody waits, the queue costs a thread only
//! two loads and the record of its [`OpenEpoch`].
//!
//! A thread that is refused looks at its own open epochs. If one of them is in the way, waiting
//! would never end, so it gets an error. Otherwise it joins the queue. It tries again whenever the
//! waiters ahead of it want no conflicting epoch, or let it pass.

#[cfg(all(test, loom))]
#[path = "../loom_models/epoch_queue.rs"]
mod loom_models;

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mpi::Rank;
use scopeguard::{defer, guard};

use super::open_epochs::{self, EpochKind, OpenEpoch};
use super::unwind::then_close;
use crate::memory::Doorbell;
use crate::sync::{AtomicBool, AtomicUsize, Instant, Mutex};
use crate::{Error, Result, raw};

/// So many tries outlast another thread's short epoch on a mapped rank.
const TRIES_BEFORE_SLEEP: u64 = 8;
/// A thread that leaves an epoch looks for waiters without a memory fence, so it may miss a new
/// one. That one then tries again after this long.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// How long a waiter at first holds up those behind it.
const FIRST_HOLD_UP: Duration = Duration::from_millis(16);

impl EpochKind {
    /// Whether the two cannot be open together at rank `me`.
    fn conflicts(self, other: Self, me: Rank) -> bool {
        use EpochKind::{Access, Exposure, Lock, LockAll};
        match (self, other) {
            (Lock(one), Lock(another)) => one == another,
            (Lock(rank), Exposure) | (Exposure, Lock(rank)) => rank == me,
            (LockAll, LockAll) | (Access, Exposure) | (Exposure, Access) => false,
            _ => true,
        }
    }

    /// The call that asks for this epoch, for messages.
    fn call(self) -> String {
        match self {
            Self::Lock(rank) => format!("lock rank {rank}"),
            Self::LockAll => "lock_all".into(),
            Self::Fence => "fence".into(),
            Self::Access => "access".into(),
            Self::Exposure => "expose".into(),
        }
    }

    /// What to tell a thread whose own epoch of this kind is in its way.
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

struct Waiter {
    /// Unique in its queue.
    number: u64,
    kind: EpochKind,
    since: Instant,
}

impl Waiter {
    /// Whether later waiters for a conflicting epoch must stay behind this one just now.
    ///
    /// If they always did, the queue could deadlock: the epoch in this waiter's way may itself be
    /// waiting for one of them. So a waiter alternates between holding them up and letting them
    /// pass. The phases double in length, so that neither side starves.
    fn holds_up_the_queue(&self) -> bool {
        let periods = self.since.elapsed().as_nanos() / FIRST_HOLD_UP.as_nanos();
        periods.checked_ilog2().is_none_or(|phase| phase % 2 == 1)
    }
}

#[derive(Default)]
pub(super) struct EpochQueue {
    /// Oldest first.
    waiters: Mutex<Vec<Waiter>>,
    /// Rings when a waiter should try again.
    changed: Doorbell,
    /// Whether any thread waits. Only fairness and promptness depend on it.
    has_waiters: AtomicBool,
    /// The open `lock_all` epochs that belong to no thread.
    owned: AtomicUsize,
}

/// Whether an epoch was refused because of another that is open.
fn is_in_the_way(error: &Error) -> bool {
    matches!(error, Error::WrongEpoch { .. })
}

impl EpochQueue {
    /// Calls `open` until no other epoch is in its way, then `body`, and then `close`.
    #[inline(always)]
    pub fn scope<R, E: From<Error>>(
        &self,
        window: &raw::Window,
        kind: EpochKind,
        open: impl Fn() -> Result<()> + Copy,
        body: impl FnOnce() -> Result<R, E>,
        close: impl Fn() -> Result<()> + Copy,
    ) -> Result<R, E> {
        self.open(window, kind, open)?;
        let _closed = guard(
            OpenEpoch::new(self.address(), kind),
            #[inline(always)]
            move |epoch| {
                drop(epoch);
                if self.has_waiters.load(Relaxed) {
                    self.wake_waiters();
                }
            },
        );
        then_close(body, close)
    }

    /// Opens a `lock_all` epoch that belongs to no thread, until
    /// [`close_owned`](Self::close_owned).
    pub fn open_owned(
        &self,
        window: &raw::Window,
        open: impl Fn() -> Result<()> + Copy,
    ) -> Result<()> {
        self.open(window, EpochKind::LockAll, open)?;
        self.owned.fetch_add(1, Relaxed);
        Ok(())
    }

    pub fn close_owned(&self, close: impl FnOnce() -> Result<()>) -> Result<()> {
        self.owned.fetch_sub(1, Relaxed);
        defer!(self.wake_waiters());
        close()
    }

    #[inline(always)]
    fn open(
        &self,
        window: &raw::Window,
        kind: EpochKind,
        open: impl Fn() -> Result<()> + Copy,
    ) -> Result<()> {
        if self.has_waiters.load(Relaxed) {
            self.wait_and_open(window, kind, open)
        } else if let Err(error) = open() {
            self.after_refusal(window, kind, error, open)
        } else {
            Ok(())
        }
    }

    #[cold]
    #[inline(never)]
    fn after_refusal(
        &self,
        window: &raw::Window,
        kind: EpochKind,
        error: Error,
        open: impl Fn() -> Result<()>,
    ) -> Result<()> {
        if is_in_the_way(&error) { self.wait_and_open(window, kind, open) } else { Err(error) }
    }

    #[cold]
    #[inline(never)]
    fn wait_and_open(
        &self,
        window: &raw::Window,
        kind: EpochKind,
        open: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let conflicts = |other| kind.conflicts(other, window.rank());
        let obstacles = open_epochs::of_this_thread()
            .filter(|&(address, own)| address == self.address() && conflicts(own));
        let refuse = |reason| {
            window.refuse(|window| Error::WrongEpoch { window, call: kind.call(), reason })
        };
        if let Some((_, own)) = obstacles.last() {
            return refuse(own.obstacle());
        }
        let me = self.edit_waiters(|waiters| {
            let number = waiters.last().map_or(0, |last| last.number + 1);
            waiters.push(Waiter { number, kind, since: Instant::now() });
            number
        });
        defer!(self.edit_waiters(|waiters| waiters.retain(|other| other.number != me)));
        // A thread inside an epoch goes first, because those ahead may be waiting for that epoch.
        let goes_first = open_epochs::of_this_thread().next().is_some();
        let is_held_up = || {
            let waiters = self.waiters.lock();
            let mut ahead = waiters.iter().take_while(|other| other.number != me);
            ahead.any(|other| conflicts(other.kind) && other.holds_up_the_queue())
        };
        let (mut tries, mut opened) = (0, None);
        let is_over = || {
            // Read before the try, so that a ring during it cuts the sleep short.
            let rings = self.changed.rings();
            if conflicts(EpochKind::LockAll) && self.owned.load(Relaxed) > 0 {
                // The caller may be the one that has to close it, so waiting might never end.
                opened = Some(refuse("an owned epoch is open"));
            } else if goes_first || !is_held_up() {
                opened = Some(open()).filter(|opened| !opened.as_ref().is_err_and(is_in_the_way));
            }
            tries += 1_u64;
            if opened.is_none() && tries > TRIES_BEFORE_SLEEP {
                self.changed.sleep(rings, Some(LONGEST_SLEEP));
            }
            opened.is_some()
        };
        window.wait_for_threads(&kind.call(), is_over)?;
        opened.expect("the wait is over")
    }

    /// Edits the list of waiters, and has them all try again.
    fn edit_waiters<R>(&self, edit: impl FnOnce(&mut Vec<Waiter>) -> R) -> R {
        let mut waiters = self.waiters.lock();
        let result = edit(&mut waiters);
        self.has_waiters.store(!waiters.is_empty(), Relaxed);
        drop(waiters);
        self.wake_waiters();
        result
    }

    #[cold]
    fn wake_waiters(&self) {
        self.changed.ring();
    }

    /// Identifies the window, which cannot move while an epoch borrows it.
    #[inline]
    fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}
