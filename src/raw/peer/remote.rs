//! A peer that this process reaches by messages: issuing to it, sending, and waiting.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{Direct, NeighbourLock};
use crate::error::Result;
use crate::progress::Progress;
use crate::protocol::wire::{Action, Place};
use crate::protocol::{
    Claim, Dispatch, Flags, Issued, Item, Lanes, Link, LongTransfer, Receipt, Route,
};
use crate::raw::context::WindowContext;
use crate::raw::diagnose::DeadlockWatch;
use crate::sync::{Thread, thread};
use crate::transport::PollScope;

/// A poll takes one frame from the host, and each that is sent may bring a reply and a peer's own.
const POLLS_BETWEEN_FRAMES: usize = 4;

/// A link, the rank at its other end, and their window.
#[derive(Clone, Copy)]
pub(in crate::raw) struct Remote<'a> {
    pub context: &'a WindowContext,
    pub rank: u32,
    pub link: &'a Arc<Link>,
    pub direct: Option<&'a Direct>,
}

/// How far a sender waits.
#[derive(Clone, Copy)]
pub(in crate::raw) enum Until {
    /// Until flow control lets it go on.
    Credit,
    /// Until the buffers are the program's again, too.
    Local,
    /// Until the operations are complete at the target, too.
    Remote,
}

impl Until {
    #[inline]
    fn limit(self, receipt: Receipt) -> Receipt {
        match self {
            Self::Credit => Receipt { sent: receipt.sent, ..Receipt::default() },
            Self::Local => Receipt { acknowledged: 0, ..receipt },
            Self::Remote => receipt,
        }
    }
}

impl<'a> Remote<'a> {
    /// The peer's lock, if this process can take it in shared memory.
    #[inline]
    pub fn lock_in_memory(self) -> Option<&'a NeighbourLock> {
        self.direct?.lock.as_ref()
    }

    /// Whether the open epoch has taken the lock in that way.
    #[inline]
    pub fn is_locked_in_memory(self) -> bool {
        self.lock_in_memory().is_some_and(NeighbourLock::is_held)
    }

    /// Appends an item to a lane, which is sent first if it is full.
    #[inline(always)]
    pub fn issue<'p>(
        self,
        thread: &'static Thread,
        action: Action,
        place: impl Into<Place<'p>>,
        mut fill: impl FnMut(&mut Item<'_>),
    ) -> Result<()> {
        let place = place.into();
        loop {
            match self.link.issue(
                thread,
                action,
                place,
                #[inline(always)]
                |item| {
                    self.context.activity.note();
                    fill(item);
                },
            ) {
                Issued::Done => break,
                Issued::Unlisted => break self.context.engine.list(self.link),
                Issued::Full(lane) => self.send_lane(thread, lane)?,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn send_lane(self, thread: &'static Thread, lane: usize) -> Result<()> {
        let dispatch = Dispatch { lanes: Lanes::only(lane), ..Dispatch::PUSH };
        self.send("an operation", thread, dispatch, Until::Credit)?;
        self.poll_between_frames(thread);
        Ok(())
    }

    /// Replies are best scattered, and peers served, while a burst goes on.
    fn poll_between_frames(self, thread: &'static Thread) {
        let scope =
            if self.link.route == Route::Inbox { PollScope::Inbox } else { PollScope::Quick };
        _ = (0..POLLS_BETWEEN_FRAMES).all(|_| self.context.progress.poll(thread, scope));
    }

    /// Queues a long transfer, which then streams while the thread goes on.
    pub fn send_long(self, thread: &'static Thread, transfer: LongTransfer) -> Result<()> {
        let receipt = self
            .context
            .run(thread, |endpoint| Ok(endpoint.send_long(self.link, transfer, thread)))?;
        self.context.activity.note();
        self.wait_for("a long transfer", receipt)
    }

    /// Drives the engine until `done`; `call` is for a stall report. If that waits for a lock in a
    /// deadlock, the lock may be withdrawn, and the link then has a refusal to report.
    #[inline]
    pub fn wait(self, call: &str, mut done: impl FnMut() -> bool) -> Result<()> {
        let thread = thread::current();
        let before = thread.waiting_nanos.get();
        if !done() {
            self.wait_and_watch(call, done)?;
        }
        self.learn_from_wait(thread, thread.waiting_nanos.get() - before);
        Ok(())
    }

    #[inline]
    fn wait_and_watch(self, call: &str, mut done: impl FnMut() -> bool) -> Result<()> {
        let (Self { context, rank, link, .. }, mut watch) =
            (self, Some(DeadlockWatch::new(self.context, self.rank)));
        let is_over = || {
            if let Some(deadlock) =
                watch.as_mut().and_then(|watch| watch.poll(|| self.may_be_queued()))
            {
                watch = None;
                self.withdraw(deadlock);
            }
            done()
        };
        context.progress.wait(link.route, is_over, || context.stalled_on_rank(call, rank))
    }

    /// Whether the epoch needs the peer's lock, and has not heard that it has it.
    #[inline]
    pub fn may_be_queued(self) -> bool {
        self.link.claim.load(Relaxed) != Claim::NONE
            && !self.link.flags.load().contains(Flags::LOCK_HELD)
    }

    #[cold]
    pub fn withdraw(self, deadlock: String) {
        // If the engine has failed, the wait ends with that error.
        let _ = self.context.run(thread::current(), |endpoint| {
            endpoint.withdraw(self.link, deadlock);
            Ok(())
        });
    }

    #[inline]
    fn wait_for(self, call: &str, receipt: Receipt) -> Result<()> {
        self.wait(call, || self.link.has_reached(receipt))
    }

    pub fn send(
        self,
        call: &str,
        thread: &'static Thread,
        dispatch: Dispatch,
        until: Until,
    ) -> Result<()> {
        let receipt =
            self.context.run(thread, |endpoint| Ok(endpoint.send(self.link, dispatch, thread)))?;
        self.wait_for(call, until.limit(receipt))
    }

    /// Whether a flush has nothing to send, to wait for or to report. If so, this counts as one.
    #[inline]
    pub fn try_flush(self) -> bool {
        self.learn_from_flush();
        self.link.is_complete()
    }

    /// Completes the link's operations at the target.
    pub fn flush(self, thread: &'static Thread) -> Result<()> {
        if !Progress::may_share_frame(thread, self.link.route) {
            return self.send("flush", thread, Dispatch::FLUSH, Until::Remote);
        }
        let since = self.link.flushes();
        self.context.progress.let_siblings_issue(thread);
        let receipt = self
            .context
            .run(thread, |endpoint| Ok(endpoint.flush_since(self.link, since, thread)))?;
        self.wait_for("flush", receipt)
    }
}

/// What has been sent to several peers at once, so that they take one round trip together.
pub(in crate::raw) struct Sent<'a> {
    until: Until,
    /// The peers that have something to wait for or to report.
    unfinished: SmallVec<(Remote<'a>, Receipt), 4>,
}

impl<'a> Sent<'a> {
    #[inline]
    pub fn new(until: Until) -> Self {
        Self { until, unfinished: SmallVec::new() }
    }

    /// Sends to more peers. The iterator runs under the engine's lock.
    #[inline]
    pub fn add(
        &mut self,
        thread: &'static Thread,
        mut sends: impl Iterator<Item = (Remote<'a>, Dispatch)>,
    ) -> Result<()> {
        let Some(first) = sends.next() else { return Ok(()) };
        first.0.context.run(thread, |endpoint| {
            let mut next = Some(first);
            while let Some((remote @ Remote { link, .. }, dispatch)) = next {
                let receipt = self.until.limit(endpoint.send(link, dispatch, thread));
                if !link.has_reached(receipt) || link.flags.load().contains(Flags::FAULTED) {
                    self.unfinished.push((remote, receipt));
                }
                next = sends.next();
            }
            Ok(())
        })
    }

    /// Waits for all. It fails only if the engine does.
    #[inline]
    pub fn wait(&self, call: &str) -> Result<()> {
        self.unfinished.iter().try_for_each(|&(remote, receipt)| remote.wait_for(call, receipt))
    }

    /// After the wait, reports the first access that a peer has refused.
    #[inline(always)]
    pub fn check_refusals(&self) -> Result<()> {
        // Every refusal is taken, so that none is left to blame on a later epoch.
        let take_all = || {
            self.unfinished
                .iter()
                .map(|(remote, _)| remote.check_refusal())
                .fold(Ok(()), Result::and)
        };
        if self.unfinished.is_empty() { Ok(()) } else { take_all() }
    }
}
