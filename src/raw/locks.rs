//! Passive-target epochs (MPI 4.1, section 12.5.3).

use std::sync::atomic::Ordering::Relaxed;

use super::flush::complete_mapped;
use super::peer::{Peer, Route};
use super::port::{Remote, Until};
use super::window::Phase;
use super::{LockKind, Window};
use crate::error::Result;
use crate::progress::Weight;
use crate::protocol::wire::Closing;
use crate::protocol::{Dispatch, Hold, Mode, Visit};
use crate::sync::{Thread, thread};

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

    /// Whether a lock or `lock_all` epoch is open. Local.
    #[inline]
    pub fn is_passive(&self) -> bool {
        self.is_in(Phase::Passive)
    }
}
