//! The flushes, and sync (MPI 4.1, section 12.5.4).

use std::sync::atomic::Ordering::{Acquire, SeqCst};

use smallvec::SmallVec;

use super::Window;
use super::peer::{Peer, Route};
use super::port::Until;
use super::window::Phase;
use crate::error::Result;
use crate::progress::{Progress, Weight};
use crate::protocol::{Dispatch, Visit};
use crate::sync::{Thread, fence, thread};

/// Completes the thread's loads and stores. On x86-64 a CPU atomic is its own fence, and loads need
/// only not be overtaken. Elsewhere a later plain load may pass the store of an atomic.
#[inline(always)]
pub(super) fn complete_mapped(thread: &Thread, until: Until) {
    let is_fenced = || cfg!(target_arch = "x86_64") && thread.unfenced.get() == 0;
    if matches!(until, Until::Remote) && !is_fenced() {
        thread.unfenced.set(0);
        fence(SeqCst);
    } else {
        fence(Acquire);
    }
}

impl Window {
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
}
