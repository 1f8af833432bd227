//! Requests: the local completion of operations, without a flush.

use std::num::NonZeroU64;

use super::COPIED_PUT_BYTES;
use crate::error::Result;
use crate::progress::Progress;
use crate::protocol::Link;
use crate::raw::Window;
use crate::raw::peer::Remote;
use crate::sync::thread;

/// The local completion of the operations issued to one rank before the request was made. It does
/// not wait for later ones.
///
/// It is plain data, to be used with the window that made it. Of two that are equal, a test or
/// wait that begins after both were made answers for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    rank: i32,
    generation: u32,
    /// The last of the link's loans that it waits for.
    loan: NonZeroU64,
}

impl Request {
    /// Another thread may have handled the reply. If that was a refusal, the request still has to
    /// report it.
    #[inline]
    fn is_over_on(self, link: &Link) -> bool {
        link.has_returned(self.loan.get()) && !link.has_unreported_refusal()
    }
}

impl Window {
    /// A request for the operations issued to `rank` so far, or `None` if all are locally
    /// complete, as those on mapped peers and short puts always are. Local.
    #[inline]
    pub fn request(&self, rank: i32) -> Option<Request> {
        self.request_until(rank, Link::last_loan)
    }

    /// [`request`](Self::request) for a put of so many `bytes` that was just issued. It is `None`
    /// if the put has been copied, whatever other operations are outstanding. Local.
    #[inline]
    pub fn request_for_put(&self, rank: i32, bytes: usize) -> Option<Request> {
        if bytes <= COPIED_PUT_BYTES {
            return None;
        }
        let loan =
            |link: &Link| if bytes < link.limits.long_from { 0 } else { link.last_put_loan() };
        self.request_until(rank, loan)
    }

    #[inline]
    fn request_until(&self, rank: i32, loan: impl FnOnce(&Link) -> u64) -> Option<Request> {
        if self.pipelining.pipeline.is_on() {
            self.drain_pipeline(thread::current());
        }
        if !self.peers.has_remote() {
            return None;
        }
        let peer = self.peers.get(rank)?;
        let (generation, link) = (peer.access.generation(), self.peers.remote(peer)?.link);
        let request = Request { rank, generation, loan: NonZeroU64::new(loan(link))? };
        (!request.is_over_on(link)).then_some(request)
    }

    /// Whether a [`wait`](Self::wait) would have nothing to do or to report. Local.
    #[inline]
    pub fn is_complete(&self, request: Request) -> bool {
        self.remote_of(request).is_none_or(|remote| request.is_over_on(remote.link))
    }

    /// `None` if the epoch has ended, which completes a request and reports what was refused.
    #[inline]
    fn remote_of(&self, Request { rank, generation, .. }: Request) -> Option<Remote<'_>> {
        let peer = self.peers.get(rank).filter(|peer| peer.access.generation() == generation)?;
        self.peers.remote(peer)
    }

    /// Whether the request is complete. Local, and never waits.
    pub fn test(&self, request: &mut Request) -> Result<bool> {
        if self.test_once(*request)? {
            return Ok(true);
        }
        self.progress.poll_and_pace(thread::current())?;
        self.test_without_turn(request)
    }

    /// [`test`](Self::test) without its poll of the engine, of which many requests need only one.
    /// Local.
    pub fn test_without_turn(&self, request: &mut Request) -> Result<bool> {
        if self.test_once(*request)? {
            return Ok(true);
        }
        self.watch_for_deadlock(*request);
        self.progress.check().map(|()| false)
    }

    /// The last of a series of tests ends a wait, as far as the choice of a way goes.
    fn test_once(&self, request: Request) -> Result<bool> {
        let is_complete = self.advance(request)?;
        if let Some(remote) = self.remote_of(request).filter(|_| is_complete) {
            remote.learn_from_wait(thread::current(), 0);
        }
        Ok(is_complete)
    }

    fn watch_for_deadlock(&self, request @ Request { rank, generation, .. }: Request) {
        let waiting = |(rank, generation): (u32, u32)| {
            let remote = self.remote_of(Request { rank: rank as i32, generation, ..request });
            remote.filter(|remote| remote.may_be_queued())
        };
        let wait = (rank as u32, generation);
        if let Some(remote) = waiting(wait)
            && let Some(deadlock) =
                self.tested_waits.poll(&self.context, wait, |wait| waiting(wait).is_some())
        {
            remote.withdraw(deadlock);
        }
    }

    /// Waits until the request is complete. Local.
    pub fn wait(&self, request: Request) -> Result<()> {
        self.wait_unless(request, || false)
    }

    /// Waits until the request is complete, or `gives_up`, which is asked after each poll.
    #[inline]
    pub(crate) fn wait_unless(
        &self,
        request: Request,
        mut gives_up: impl FnMut() -> bool,
    ) -> Result<()> {
        let Some(remote) = self.peers.remote(self.peers.find(request.rank)?) else { return Ok(()) };
        let (link, thread) = (remote.link, thread::current());
        if Progress::may_share_frame(thread, link.route) && !link.has_dispatched(request.loan.get())
        {
            self.progress.let_siblings_issue(thread);
        }
        let mut state = Ok(false);
        remote.wait("a request", || {
            state = self.advance(request);
            !matches!(state, Ok(false)) || gives_up()
        })?;
        state.map(drop)
    }

    /// What a stall report says of `call`, which waits for `request`. Local.
    pub fn describe_stall(&self, call: &str, request: Request) -> String {
        self.context.stalled_on_rank(call, request.rank as u32)
    }

    /// Sends the request's operations if they are still in a lane, and returns whether they are
    /// complete.
    fn advance(&self, request: Request) -> Result<bool> {
        let Some(remote) = self.remote_of(request) else { return Ok(true) };
        let (link, loan) = (remote.link, request.loan.get());
        if link.has_returned(loan) {
            return remote.check_refusal().map(|()| true);
        }
        if !link.has_dispatched(loan) {
            let thread = thread::current();
            self.context.run(thread, |endpoint| {
                endpoint.try_push(link, thread);
                Ok(())
            })?;
        }
        Ok(false)
    }
}
