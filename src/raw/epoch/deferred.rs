//! Locks that have been asked for, and that wait to ride with their first frame.
//!
//! Before a thread takes or releases any other lock, the one that it deferred is acquired. So
//! locks are held in the order asked for, and programs that lock in a fixed order cannot deadlock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::Result;
use crate::protocol::{Dispatch, Flags, Link};
use crate::raw::context::WindowContext;
use crate::raw::peer::{Remote, Until};
use crate::sync::{AtomicUsize, Mutex, Thread};

struct Deferred {
    thread: usize,
    context: Arc<WindowContext>,
    rank: u32,
    link: Arc<Link>,
}

/// At most one for each thread.
#[derive(Default)]
pub(in crate::raw) struct DeferredLocks {
    locks: Mutex<Vec<Deferred>>,
    /// The length of `locks`, so that mapped windows need not take the mutex.
    count: AtomicUsize,
}

impl DeferredLocks {
    pub(super) fn add(&self, thread: &Thread, context: &Arc<WindowContext>, remote: Remote<'_>) {
        let mut locks = self.locks.lock();
        locks.push(Deferred {
            thread: thread.index,
            context: context.clone(),
            rank: remote.rank,
            link: remote.link.clone(),
        });
        self.count.store(locks.len(), Relaxed);
    }

    #[inline]
    fn take(&self, wanted: impl Fn(&Deferred) -> bool) -> Option<Deferred> {
        if !self.any() {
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

    pub(super) fn forget_window(&self, context: &Arc<WindowContext>) {
        while self.take(|deferred| Arc::ptr_eq(&deferred.context, context)).is_some() {}
    }

    /// Whether any thread has deferred a lock.
    #[inline]
    pub(super) fn any(&self) -> bool {
        self.count.load(Relaxed) != 0
    }

    /// Acquires the lock that `thread` has deferred, if there is one.
    #[inline]
    pub(super) fn settle(&self, thread: &'static Thread) -> Result<()> {
        if self.any() { self.settle_slowly(thread) } else { Ok(()) }
    }

    fn settle_slowly(&self, thread: &'static Thread) -> Result<()> {
        let deferred = self.take(|deferred| deferred.thread == thread.index);
        let Some(Deferred { context, rank, link, .. }) = &deferred else { return Ok(()) };
        if link.flags.load().contains(Flags::LOCK_HELD) {
            return Ok(());
        }
        let remote = Remote { context, rank: *rank, link, direct: None };
        remote.send("lock", thread, Dispatch::FLUSH, Until::Remote)?;
        // A refused access is for the next call on that peer to report.
        if link.was_withdrawn() { remote.check_refusal() } else { Ok(()) }
    }
}
