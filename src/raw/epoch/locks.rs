//! Passive-target epochs (MPI 4.1, section 12.5.3).

use std::sync::atomic::Ordering::Relaxed;

use crate::error::Result;
use crate::protocol::wire::Closing;
use crate::protocol::{AccessedRank, Dispatch, Hold, Mode};
use crate::raw::peer::{Peer, Reach, Remote, Until};
use crate::raw::{LockKind, Window};
use crate::sync::{Thread, thread};

/// The last frame of a passive epoch.
fn releasing(remote: Remote<'_>, hold: Hold) -> Dispatch {
    let is_locked_by_frame = matches!(hold, Hold::Lock(_)) && !remote.is_locked_in_memory();
    Dispatch { closing: is_locked_by_frame.then_some(Closing::Unlock), ..Dispatch::FLUSH }
}

/// Releases the lock of a mapped peer. [`Window::complete_mapped`] must follow.
#[inline]
fn release_mapped(thread: &Thread, peer: &Peer, hold: Hold) {
    if let (Reach::Mapped(mapped), Hold::Lock(kind)) = (&peer.reach, hold)
        && mapped.unlock(kind)
    {
        thread.unfenced.set(0);
    }
}

/// Releases a lock that was taken in shared memory, once the operations under it are complete.
#[inline]
fn release_in_memory(remote: Remote<'_>, hold: Hold) {
    if let (Some(lock), Hold::Lock(kind)) = (remote.lock_in_memory(), hold)
        && lock.is_held()
    {
        lock.release(kind);
    }
}

impl Window {
    /// Opens an access epoch on `rank`. Local, but may wait for the lock.
    ///
    /// The lock of this rank or a mapped one is held on return. That of a remote rank may only be
    /// asked for with the first frame, or when this thread next locks or unlocks anything else.
    /// `unchecked` is `MPI_MODE_NOCHECK`: no lock is taken. A process can lock a rank only once at
    /// a time.
    #[inline(always)]
    pub fn lock(&self, kind: LockKind, rank: i32, unchecked: bool) -> Result<()> {
        let (peer, thread) = (self.peers.find(rank)?, thread::current());
        self.progress.check()?;
        self.epochs.deferred.settle(thread)?;
        let hold = Hold::of_lock(kind, unchecked);
        let (target, is_own) = (AccessedRank { rank: peer.rank, hold }, rank == self.rank());
        if let Err(reason) =
            self.epochs.change(thread, |epochs| epochs.lock(target, &peer.access, is_own))
        {
            return self.wrong_epoch("lock", Some(rank), reason);
        }
        self.trace_epoch("lock", Some((rank, hold)));
        self.open(peer, hold, Some(thread.index))?;
        if let Some(remote) = self.peers.remote(peer).filter(|remote| remote.may_be_queued()) {
            self.epochs.deferred.add(thread, &self.context, remote);
        }
        Ok(())
    }

    /// Completes the operations on `rank` at both ends, and releases its lock. Local.
    ///
    /// The epoch is closed even if this reports a deadlock, or an access that the target refused.
    #[inline(always)]
    pub fn unlock(&self, rank: i32) -> Result<()> {
        let (peer, thread) = (self.peers.find(rank)?, thread::current());
        if let Some(remote) = self.peers.remote(peer) {
            return self.unlock_remote(peer, remote, thread);
        }
        if self.epochs.deferred.any() {
            return self.settle_and(thread, || self.unlock_mapped(peer, thread));
        }
        self.unlock_mapped(peer, thread)
    }

    /// Acquires the thread's deferred lock, and then releases others even if that has failed.
    #[inline(never)]
    fn settle_and(
        &self,
        thread: &'static Thread,
        release: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let settled = self.epochs.deferred.settle(thread);
        let released = release();
        settled.and(released)
    }

    #[inline(always)]
    fn unlock_mapped(&self, peer: &Peer, thread: &'static Thread) -> Result<()> {
        self.drain_pipeline(thread);
        // Released before another thread can lock the rank again.
        let unlocked = self.epochs.change(
            thread,
            #[inline(always)]
            |epochs| {
                let hold = epochs.unlock(&peer.access)?;
                release_mapped(thread, peer, hold);
                epochs.unlocked(&peer.access, |rank| &self.peers.touched(rank).access);
                Ok(hold)
            },
        );
        match unlocked {
            Ok(hold) => self.trace_epoch("unlock", Some((peer.rank as i32, hold))),
            Err(reason) => return self.wrong_epoch("unlock", Some(peer.rank as i32), reason),
        }
        self.after_unlock(thread);
        Ok(())
    }

    #[inline(always)]
    fn after_unlock(&self, thread: &'static Thread) {
        // A remote origin may be next in the queue, and only the engine can give it the lock.
        if self.peers.has_remote() && self.context.engine.is_urgent() {
            self.serve_inbox(thread);
        }
        // The epoch is closed. If the engine has stopped, the next call that opens one says so.
        let _ = self.complete_mapped(thread, Until::Remote);
    }

    #[inline(never)]
    fn unlock_remote(
        &self,
        peer: &Peer,
        remote: Remote<'_>,
        thread: &'static Thread,
    ) -> Result<()> {
        let rank = peer.rank as i32;
        let hold = match self.epochs.open.with(thread, |epochs| epochs.unlock(&peer.access)) {
            Ok(hold) => hold,
            Err(reason) => return self.wrong_epoch("unlock", Some(rank), reason),
        };
        self.epochs.deferred.forget(remote.link);
        let released = self.settle_and(thread, || {
            let dispatch = releasing(remote, hold);
            let completed = match dispatch.closing.is_none() && remote.try_flush() {
                true => self.complete_mapped(thread, Until::Local),
                false => remote.send("unlock", thread, dispatch, Until::Remote),
            };
            release_in_memory(remote, hold);
            completed
        });
        let refused = remote.check_refusal();
        self.forget_peer(thread, peer);
        self.trace_epoch("unlock", Some((rank, hold)));
        released.and(refused)
    }

    /// Opens a shared access epoch on every rank. Local, and sends nothing.
    ///
    /// This rank is locked at once, and each other when it is first accessed.
    #[inline(always)]
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        let (own, thread) = (self.peers.find(self.rank())?, thread::current());
        self.progress.check()?;
        self.epochs.deferred.settle(thread)?;
        if let Err(reason) =
            self.epochs.change(thread, |epochs| epochs.lock_all(unchecked, own.rank, &own.access))
        {
            return self.wrong_epoch("lock_all", None, reason);
        }
        self.open(own, Hold::of_lock(LockKind::Shared, unchecked), None)?;
        self.trace_epoch("lock_all", None);
        if self.epochs.opens_eagerly.load(Relaxed) { self.lock_mapped_peers() } else { Ok(()) }
    }

    /// If this fails, the epoch is closed again.
    #[inline(never)]
    fn lock_mapped_peers(&self) -> Result<()> {
        self.open_mapped_peers().inspect_err(|_| _ = self.unlock_all())
    }

    /// Completes all operations at both ends, and releases the ranks that were accessed. Local.
    #[inline(always)]
    pub fn unlock_all(&self) -> Result<()> {
        let thread = thread::current();
        if self.epochs.deferred.any() {
            return self.settle_and(thread, || self.release_all(thread));
        }
        self.release_all(thread)
    }

    #[inline(always)]
    fn release_all(&self, thread: &'static Thread) -> Result<()> {
        self.drain_pipeline(thread);
        let accessed = match self.epochs.change(thread, |epochs| epochs.unlock_all()) {
            Ok(accessed) => accessed,
            Err(reason) => return self.wrong_epoch("unlock_all", None, reason),
        };
        // Remote operations may read or write this rank's memory, so its lock goes after them.
        if self.peers.has_remote()
            && let Err(error) = self.release_remotes(thread, &accessed)
        {
            self.release_mapped_peers(thread, accessed);
            return Err(error);
        }
        self.release_mapped_peers(thread, accessed);
        Ok(())
    }

    /// Ends the epoch of `lock_all`.
    #[inline(always)]
    fn release_mapped_peers(&self, thread: &'static Thread, accessed: Vec<AccessedRank>) {
        for target in &accessed {
            let peer = self.peers.touched(target.rank);
            peer.access.close();
            release_mapped(thread, peer, target.hold);
        }
        self.epochs.change(thread, |epochs| epochs.ended(accessed, Mode::Idle));
        self.trace_epoch("unlock_all", None);
        self.after_unlock(thread);
    }

    /// No lock is released before all are held, or the epoch could see a writer's work at one rank
    /// and miss it at another. It takes one round trip either way.
    #[inline(never)]
    fn release_remotes(&self, thread: &'static Thread, accessed: &[AccessedRank]) -> Result<()> {
        const CALL: &str = "unlock_all";
        let locked = || self.remotes(accessed).filter(|(_, hold)| matches!(hold, Hold::Lock(_)));
        let is_held = |(remote, _): (Remote<'_>, _)| !remote.may_be_queued();
        let release = |until| self.finish_remotes(CALL, thread, accessed, releasing, until);
        let needs_no_frame =
            |(remote, hold)| releasing(remote, hold).closing.is_none() && remote.try_flush();
        let result = if self.remotes(accessed).all(needs_no_frame) {
            Ok(())
        } else if locked().nth(1).is_none() || locked().all(is_held) {
            release(Until::Remote)
        } else {
            let flushed =
                self.finish_remotes(CALL, thread, accessed, |_, _| Dispatch::FLUSH, Until::Remote);
            flushed.and(release(Until::Credit))
        };
        locked().for_each(|(remote, hold)| release_in_memory(remote, hold));
        result
    }
}
