//! The flushes, and sync (MPI 4.1, section 12.5.4).

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use smallvec::SmallVec;

use super::Phase;
use crate::error::Result;
use crate::progress::Progress;
use crate::protocol::{AccessedRank, Acknowledge, Claim, Dispatch, Epochs};
use crate::raw::Window;
use crate::raw::peer::{Peer, Reach, Remote, Until};
use crate::sync::{Thread, fence, thread};
use crate::transport::PollScope;

/// Completes the thread's loads and stores. On x86-64 a CPU atomic is its own fence, and loads need
/// only not be overtaken. Elsewhere a later plain load may pass the store of an atomic.
#[inline]
fn fence_mapped(thread: &Thread, until: Until) {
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
        (self.flushes_plainly(rank) || self.has_nothing_due(rank, local)) && self.try_fence(local)
    }

    /// [`try_flush`](Self::try_flush), if the epoch is passive. Local.
    #[inline(always)]
    pub fn try_passive_flush(&self, rank: i32, local: bool) -> bool {
        (self.flushes_plainly(rank) || (self.is_passive() && self.has_nothing_due(rank, local)))
            && self.try_fence(local)
    }

    /// [`try_flush`](Self::try_flush) for all ranks, in a passive epoch. Local.
    #[inline(always)]
    pub fn try_flush_all(&self, local: bool) -> bool {
        let has_nothing_due = || {
            !self.peers.has_remote()
                || (self.context.activity.is_complete(local) && !self.peers.have_written())
        };
        self.is_passive() && has_nothing_due() && self.try_fence(local)
    }

    #[inline(always)]
    fn flushes_plainly(&self, rank: i32) -> bool {
        (rank as u32) < self.epochs.plain_flushes.load(Relaxed)
    }

    /// Whether `rank` is open, and no message to or from it needs this thread.
    #[inline(always)]
    fn has_nothing_due(&self, rank: i32, local: bool) -> bool {
        let Some(peer @ Peer { access, reach, .. }) = self.peers.get(rank) else { return false };
        access.is_open()
            && match reach {
                Reach::Mapped(_) => !self.peers.have_written(),
                Reach::Remote(link) if local => link.is_locally_complete(),
                Reach::Remote(link) => {
                    self.peers.remote_by(peer, link).try_flush() && !self.peers.have_written()
                }
            }
    }

    /// [`complete_mapped`](Self::complete_mapped), if that is only a fence. Returns whether it was.
    #[inline(always)]
    fn try_fence(&self, local: bool) -> bool {
        if !self.pipelining.pipeline.is_on()
            && let Some(thread) = thread::registered()
            && Progress::try_count_call(thread)
        {
            fence_mapped(thread, if local { Until::Local } else { Until::Remote });
            return true;
        }
        false
    }

    /// Completes the thread's loads and stores, and serves peers, as the program may be polling.
    #[inline]
    pub(super) fn complete_mapped(&self, thread: &'static Thread, until: Until) -> Result<()> {
        self.drain_pipeline(thread);
        fence_mapped(thread, until);
        if self.peers.have_written() {
            self.serve_inbox(thread);
        }
        self.progress.pace(thread)
    }

    #[inline(never)]
    pub(super) fn serve_inbox(&self, thread: &'static Thread) {
        self.progress.poll(thread, PollScope::Inbox);
    }

    #[inline(never)]
    fn flush_slowly(&self, rank: i32, until: Until) -> Result<()> {
        let (peer, thread) = (self.peers.find(rank)?, thread::current());
        let is_open = peer.access.is_open();
        let is_covered =
            || self.epochs.open.with(thread, |epochs| epochs.covers(peer.rank, &peer.access));
        if !is_open && is_covered().is_none() {
            return self.no_epoch(peer);
        }
        let Some(remote) = self.peers.remote(peer).filter(|_| is_open) else {
            return self.complete_mapped(thread, until);
        };
        match until {
            Until::Remote => remote.flush(thread)?,
            _ if remote.link.is_borrowing() => {
                remote.send("flush_local", thread, Dispatch::PUSH, until)?
            }
            _ => {}
        }
        remote.check_refusal()?;
        self.progress.pace(thread)
    }

    /// [`flush`](Self::flush) for every rank that the epoch has touched. It does not wait for a
    /// lock that another thread has asked for, unless an operation needs that. Local.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        self.flush_touched("flush_all", Until::Remote)
    }

    /// [`flush_local`](Self::flush_local) for every rank that the epoch has touched. Local.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_touched("flush_local_all", Until::Local)
    }

    #[inline]
    fn flush_touched(&self, call: &str, until: Until) -> Result<()> {
        if self.epochs.is_in(Phase::Closed) {
            return self.wrong_epoch(call, None, "no access epoch is open");
        }
        let thread = thread::current();
        if !self.context.activity.is_complete(matches!(until, Until::Local)) {
            self.flush_remotes(call, thread, until)?;
        }
        self.complete_mapped(thread, until)
    }

    #[inline(never)]
    fn flush_remotes(&self, call: &str, thread: &'static Thread, until: Until) -> Result<()> {
        // An error must not leave words waiting whose buffers the caller then takes back.
        self.drain_pipeline(thread);
        let is_local = matches!(until, Until::Local);
        let is_due = |target: &&AccessedRank| {
            let remote = self.peers.remote(self.peers.touched(target.rank));
            remote.is_some_and(|remote| match is_local {
                true => !remote.link.is_locally_complete(),
                false => !remote.link.is_complete(),
            })
        };
        let mut due = SmallVec::<AccessedRank, 16>::new();
        let finds_none = |epochs: &mut Epochs| {
            due.extend(epochs.accessed().iter().filter(is_due).copied());
            due.is_empty()
        };
        if self.context.activity.look(is_local, || self.epochs.open.with(thread, finds_none)) {
            return Ok(());
        }
        if self
            .remotes(&due)
            .any(|(remote, _)| Progress::may_share_frame(thread, remote.link.route))
        {
            self.progress.let_siblings_issue(thread);
        }
        let dispatch = |remote: Remote<'_>, _| {
            let claim = Claim { rank: remote.rank, state: remote.link.claim.load(Relaxed) };
            let acknowledge = match claim.thread() {
                _ if is_local => Acknowledge::Nothing,
                Some(locker) if locker == thread.index => Acknowledge::Everything,
                _ => Acknowledge::Operations,
            };
            Dispatch { acknowledge, ..Dispatch::PUSH }
        };
        self.finish_remotes(call, thread, &due, dispatch, until)
    }

    /// A memory barrier. A loop of these serves peers too. Local, and allowed anywhere.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        let thread = thread::current();
        // The program may be waiting for the answer to an operation that only polls will send.
        if !self.context.activity.is_complete(false) {
            self.progress.poll(thread, PollScope::Quick);
        }
        let polled = self.complete_mapped(thread, Until::Local);
        fence(SeqCst);
        polled.and_then(|()| self.progress.check())
    }
}
