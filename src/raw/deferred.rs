//! Locks that have been asked for, and that wait to ride with their first frame.
//!
//! Before a thread takes or releases any other lock, the one that it deferred is acquired. So
//! locks are held in the order asked for, and programs that lock in a fixed order cannot deadlock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::port::{Port, Remote, Until};
use crate::error::Result;
use crate::protocol::{Dispatch, Flags, Link};
use crate::sync::{AtomicUsize, Mutex, Thread};

struct Deferred {
    thread: usize,
    port: Arc<Port>,
    rank: u32,
    link: Arc<Link>,
}

/// At most one for each thread.
#[derive(Default)]
pub(crate) struct DeferredLocks {
    locks: Mutex<Vec<Deferred>>,
    /// The length of `locks`, so that mapped windows need not take the mutex.
    count: AtomicUsize,
}

impl DeferredLocks {
    pub(super) fn add(&self, thread: &Thread, port: &Arc<Port>, remote: Remote<'_>) {
        let mut locks = self.locks.lock();
        locks.push(Deferred {
            thread: thread.index,
            port: port.clone(),
            rank: remote.rank,
            link: remote.link.clone(),
        });
        self.count.store(locks.len(), Relaxed);
    }

    #[inline]
    fn take(&self, wanted: impl Fn(&Deferred) -> bool) -> Option<Deferred> {
        if self.count.load(Relaxed) == 0 {
            return None;
        }
        let mut locks = self.locks.lock();
        let taken = locks.iter().position(wanted).map(|index| locks.swap_remove(index));
        self.count.store(locks.len(), Relaxed);
        taken
    }

    /// Forgets the lock on `link`, which is being released.
    pub(super) fn forget(&self, link: &Arc<Link>) {
        self.take(|deferred| Arc::ptr_eq(&deferred.link, link));
    }

    pub(super) fn forget_window(&self, port: &Arc<Port>) {
        while self.take(|deferred| Arc::ptr_eq(&deferred.port, port)).is_some() {}
    }

    /// Acquires the lock that `thread` has deferred, if there is one.
    #[inline(always)]
    pub(super) fn settle(&self, thread: &'static Thread) -> Result<()> {
        if self.count.load(Relaxed) == 0 { Ok(()) } else { self.settle_slowly(thread) }
    }

    fn settle_slowly(&self, thread: &'static Thread) -> Result<()> {
        match self.take(|deferred| deferred.thread == thread.index) {
            Some(Deferred { port, rank, link, .. })
                if !link.flags.load().contains(Flags::LOCK_HELD) =>
            {
                port.send(
                    "lock",
                    thread,
                    Remote { rank, link: &link },
                    Dispatch::FLUSH,
                    Until::Remote,
                )
            }
            _ => Ok(()),
        }
    }
}
