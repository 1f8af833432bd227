//! Passive-target synchronisation: locks and flushes (MPI 4.1, sections 12.5.3 and 12.5.4).

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use smallvec::SmallVec;

use super::peer::{Peer, Route};
use super::port::{Remote, Until};
use super::window::Phase;
use super::{LockKind, Window};
use crate::error::Result;
use crate::progress::{Progress, Weight};
use crate::protocol::wire::Closing;
use crate::protocol::{Dispatch, Hold, Mode, Visit};
use crate::sync::{Thread, fence, thread};
use crate::trace::event;

/// The last frame of a passive epoch.
fn releasing(hold: Hold) -> Dispatch {
    Dispatch {
        closing: matches!(hold, Hold::Lock(_)).then_some(Closing::Unlock),
        ..Dispatch::FLUSH
    }
}

/// Releases the lock of a mapped peer. [`complete_mapped`] must follow.
#[inline(always)]
fn release_mapped(thread: &Thread, peer: &Peer, hold: Hold) {
    if let (Route::Mapped(mapped), Hold::Lock(kind)) = (&peer.route, hold)
        && mapped.unlock(kind)
    {
        thread.unfenced.set(0);
    }
}

/// Completes the thread's loads and stores. On x86-64 a CPU atomic is its own fence, and loads need
/// only not be overtaken. Elsewhere a later plain load may pass the store of an atomic.
#[inline(always)]
fn complete_mapped(thread: &Thread, until: Until) {
    let is_fenced = || cfg!(target_arch = "x86_64") && thread.unfenced.get() == 0;
    if matches!(until, Until::Remote) && !is_fenced() {
        thread.unfenced.set(0);
        fence(SeqCst);
    } else {
        fence(Acquire);
    }
}

impl Window {
    /// Opens an access epoch on `rank`. Local, but may wait for the lock.
    ///
    /// The lock of this rank or a mapped one is held on return. That of a remote rank is asked for
    /// with the first frame, or when this thread next locks or unlocks anything else. `unchecked`
    /// is `MPI_MODE_NOCHECK`: no lock is taken. A process can lock a rank only once at a time.
    #[inline(always)]
    pub fn lock(&self, kind: LockKind, rank: i32, unchecked: bool) -> Result<()> {
        let (peer, thread) = (self.peer(rank)?, thread::current());
        self.progress().check()?;
        self.port.shared.deferred.settle(thread)?;
        let hold = Hold::of_lock(kind, unchecked);
        let (visit, is_own) = (Visit { rank: peer.rank, hold }, rank == self.rank());
        if let Err(reason) =
            self.change_epochs(thread, |epochs| epochs.lock(visit, &peer.access, is_own))
        {
            return self.wrong_epoch("lock", Some(rank), reason);
        }
        self.trace_epoch("lock", Some((rank, hold)));
        self.open(peer, hold)?;
        if let Some(remote) = peer.remote().filter(|_| !unchecked) {
            self.port.shared.deferred.add(thread, &self.port, remote);
        }
        Ok(())
    }

    /// Completes the operations on `rank` at both ends, and releases its lock. Local.
    ///
    /// The epoch is closed even if this reports an access that the target refused.
    #[inline(always)]
    pub fn unlock(&self, rank: i32) -> Result<()> {
        let (peer, thread) = (self.peer(rank)?, thread::current());
        if let Some(remote) = peer.remote() {
            return self.unlock_remote(peer, remote, thread);
        }
        self.port.shared.deferred.settle(thread)?;
        // Released before another thread can lock the rank again.
        let unlocked = self.change_epochs(
            thread,
            #[inline(always)]
            |epochs| {
                let hold = epochs.unlock(&peer.access)?;
                release_mapped(thread, peer, hold);
                epochs.unlocked(&peer.access, |rank| &self.touched(rank).access);
                Ok(hold)
            },
        );
        match unlocked {
            Ok(hold) => self.trace_epoch("unlock", Some((rank, hold))),
            Err(reason) => return self.wrong_epoch("unlock", Some(rank), reason),
        }
        self.after_unlock(thread)
    }

    /// Completes mapped stores and drives the engine: a remote origin may be next in the queue, and
    /// a program may poll by locking and reading.
    #[inline(always)]
    fn after_unlock(&self, thread: &'static Thread) -> Result<()> {
        complete_mapped(thread, Until::Remote);
        let is_awaited = self.has_remote_peers && self.port.engine.is_urgent();
        self.progress().tick(thread, if is_awaited { Weight::Full } else { Weight::Light })
    }

    #[inline(never)]
    fn unlock_remote(
        &self,
        peer: &Peer,
        remote: Remote<'_>,
        thread: &'static Thread,
    ) -> Result<()> {
        let rank = peer.rank as i32;
        let hold = match self.epochs.with(thread, |epochs| epochs.unlock(&peer.access)) {
            Ok(hold) => hold,
            Err(reason) => return self.wrong_epoch("unlock", Some(rank), reason),
        };
        let deferred = &self.port.shared.deferred;
        deferred.forget(remote.link);
        let released = deferred.settle(thread).and_then(|()| {
            self.port.send("unlock", thread, remote, releasing(hold), Until::Remote)
        });
        let refused = self.port.check_fault(remote);
        self.change_epochs(thread, |epochs| {
            epochs.unlocked(&peer.access, |rank| &self.touched(rank).access)
        });
        self.trace_epoch("unlock", Some((rank, hold)));
        released.and(refused)
    }

    /// Opens a shared access epoch on every rank. Local, and sends nothing.
    ///
    /// This rank is locked at once, and each other when it is first accessed.
    #[inline(always)]
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        let (own, thread) = (self.peer(self.rank())?, thread::current());
        self.progress().check()?;
        self.port.shared.deferred.settle(thread)?;
        if let Err(reason) =
            self.change_epochs(thread, |epochs| epochs.lock_all(unchecked, own.rank, &own.access))
        {
            return self.wrong_epoch("lock_all", None, reason);
        }
        self.open(own, Hold::of_lock(LockKind::Shared, unchecked))?;
        self.trace_epoch("lock_all", None);
        if self.opens_eagerly.load(Relaxed) { self.open_neighbours(thread) } else { Ok(()) }
    }

    /// Completes all operations at both ends, and releases the ranks that were accessed. Local.
    #[inline(always)]
    pub fn unlock_all(&self) -> Result<()> {
        let thread = thread::current();
        self.port.shared.deferred.settle(thread)?;
        let visits = match self.change_epochs(thread, |epochs| epochs.unlock_all()) {
            Ok(visits) => visits,
            Err(reason) => return self.wrong_epoch("unlock_all", None, reason),
        };
        // Remote operations may read or write this rank's memory, so its lock goes after them.
        let mut result = Ok(());
        if self.has_remote_peers {
            result = self.finish_remotes("unlock_all", thread, &visits, releasing, Until::Remote);
        }
        for visit in &visits {
            let peer = self.touched(visit.rank);
            peer.access.close();
            release_mapped(thread, peer, visit.hold);
        }
        self.change_epochs(thread, |epochs| epochs.ended(visits, Mode::Idle));
        self.trace_epoch("unlock_all", None);
        result?;
        self.after_unlock(thread)
    }

    /// Sends to every remote peer of `visits`, waits, and reports the first access that one
    /// refused.
    #[inline(never)]
    pub(super) fn finish_remotes(
        &self,
        call: &str,
        thread: &'static Thread,
        visits: &[Visit],
        dispatch: impl Fn(Hold) -> Dispatch,
        until: Until,
    ) -> Result<()> {
        let remotes = || {
            visits.iter().filter_map(|visit| {
                Some((self.touched(visit.rank).remote()?, dispatch(visit.hold)))
            })
        };
        self.port.send_all(call, thread, remotes(), until)?;
        // Every fault is taken, so that none is left to blame on a later epoch.
        remotes().map(|(remote, _)| self.port.check_fault(remote)).fold(Ok(()), Result::and)
    }

    /// Whether a lock or `lock_all` epoch is open. Local.
    #[inline]
    pub fn is_passive(&self) -> bool {
        self.is_in(Phase::Passive)
    }

    /// Completes, at both ends, the operations issued to `rank` before the call. Local.
    ///
    /// All four flushes work in any access epoch, though MPI has them only in passive ones.
    #[inline]
    pub fn flush(&self, rank: i32) -> Result<()> {
        if self.try_flush(rank, false) { Ok(()) } else { self.flush_slowly(rank, Until::Remote) }
    }

    /// Completes them at this end: their buffers are the caller's again. Local.
    #[inline]
    pub fn flush_local(&self, rank: i32) -> Result<()> {
        if self.try_flush(rank, true) { Ok(()) } else { self.flush_slowly(rank, Until::Local) }
    }

    /// Does [`flush`](Self::flush), or with `local` [`flush_local`](Self::flush_local), if that
    /// takes no call, and returns whether it did; see [`try_word`](Self::try_word). Local.
    #[inline(always)]
    pub fn try_flush(&self, rank: i32, local: bool) -> bool {
        if let Some(Peer { access, route: Route::Mapped(_), .. }) =
            self.peers.get(rank as u32 as usize)
            && access.is_open()
            && let Some(thread) = thread::registered()
            && Progress::try_tick(thread)
        {
            complete_mapped(thread, if local { Until::Local } else { Until::Remote });
            return true;
        }
        false
    }

    #[inline(always)]
    fn flush_mapped(&self, until: Until) -> Result<()> {
        let thread = thread::current();
        complete_mapped(thread, until);
        self.progress().tick(thread, Weight::Light)
    }

    #[inline(never)]
    fn flush_slowly(&self, rank: i32, until: Until) -> Result<()> {
        let (peer, thread) = (self.peer(rank)?, thread::current());
        let is_open = peer.access.is_open();
        if !is_open
            && self.epochs.with(thread, |epochs| epochs.covers(peer.rank, &peer.access)).is_none()
        {
            return self.no_epoch(peer);
        }
        let Some(remote) = peer.remote().filter(|_| is_open) else {
            return self.flush_mapped(until);
        };
        match until {
            Until::Remote => self.port.flush(thread, remote)?,
            _ if remote.link.is_borrowing() => {
                self.port.send("flush_local", thread, remote, Dispatch::PUSH, until)?
            }
            _ => {}
        }
        self.port.check_fault(remote)?;
        self.progress().tick(thread, Weight::Light)
    }

    /// [`flush`](Self::flush) for every rank that the epoch has touched. Local.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        self.flush_touched("flush_all", Dispatch::FLUSH, Until::Remote)
    }

    /// [`flush_local`](Self::flush_local) for every rank that the epoch has touched. Local.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_touched("flush_local_all", Dispatch::PUSH, Until::Local)
    }

    #[inline(always)]
    fn flush_touched(&self, call: &str, dispatch: Dispatch, until: Until) -> Result<()> {
        if self.is_in(Phase::Closed) {
            return self.wrong_epoch(call, None, "no access epoch is open");
        }
        if self.has_remote_peers {
            self.flush_remotes(call, dispatch, until)?;
        }
        self.flush_mapped(until)
    }

    #[inline(never)]
    fn flush_remotes(&self, call: &str, dispatch: Dispatch, until: Until) -> Result<()> {
        let thread = thread::current();
        let is_due = |visit: &&Visit| {
            let remote = self.touched(visit.rank).remote();
            remote.is_some_and(|remote| dispatch.acknowledge || remote.link.is_borrowing())
        };
        let due: SmallVec<[Visit; 16]> = self
            .epochs
            .with(thread, |epochs| epochs.visits().iter().filter(is_due).copied().collect());
        self.finish_remotes(call, thread, &due, |_| dispatch, until)
    }

    /// A memory barrier that also drives the engine. Local, and allowed anywhere.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        let polled = self.progress().tick(thread::current(), Weight::Full);
        fence(SeqCst);
        polled
    }

    #[inline(always)]
    pub(super) fn trace_epoch(&self, call: &'static str, target: Option<(i32, Hold)>) {
        #[cold]
        #[inline(never)]
        fn emit(window: &Window, call: &str, target: Option<(i32, Hold)>) {
            let (rank, hold) = (
                target.map(|target| target.0),
                target.map(|target| tracing::field::debug(target.1)),
            );
            event!(DEBUG, window = window.name(), rank, hold, "{call}");
        }
        if tracing::Level::DEBUG <= tracing::level_filters::LevelFilter::current() {
            emit(self, call, target);
        }
    }
}
