//! Completion without closing an epoch: requests at the origin, and signals at the target.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::port::Until;
use super::{SIGNALS, Window};
use crate::error::{Error, Result};
use crate::progress::Weight;
use crate::protocol::Dispatch;
use crate::sync::{AtomicU64, thread};

/// The local completion of the operations issued to one rank before the request was made.
///
/// It is plain data, to be used with the window that made it. Of two that are equal, a test or
/// wait that begins after both were made answers for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    rank: i32,
    generation: u32,
    /// What to wait for, once a test has sent the operations. Until then more can join their frame.
    position: Option<u64>,
}

impl Window {
    /// A request for the operations issued to `rank` so far, or `None` if all are locally
    /// complete, as those on mapped peers and short puts always are. Local.
    #[inline]
    pub fn request(&self, rank: i32) -> Option<Request> {
        let peer = self.peers.get(rank as u32 as usize)?;
        let generation = peer.access.generation();
        peer.remote()?.link.is_borrowing().then_some(Request { rank, generation, position: None })
    }

    /// Whether the request is complete. Local, and never waits.
    pub fn test(&self, request: &mut Request) -> Result<bool> {
        let done = self.advance(request)?;
        if !done {
            self.progress().tick(thread::current(), Weight::Full)?;
        }
        Ok(done || self.advance(request)?)
    }

    /// [`test`](Self::test) without its turn of the engine, of which many requests need only one.
    /// Local.
    pub fn test_without_turn(&self, request: &mut Request) -> Result<bool> {
        if self.advance(request)? { Ok(true) } else { self.progress().check().map(|()| false) }
    }

    /// Waits until the request is complete. Local.
    pub fn wait(&self, mut request: Request) -> Result<()> {
        let (asked, mut state) = (request, Ok(false));
        let done = || {
            state = self.advance(&mut request);
            state != Ok(false)
        };
        self.progress().wait(done, || self.describe_stall("a request", asked))?;
        state.map(drop)
    }

    /// What a stall report says of `call`, which waits for `request`. Local.
    pub fn describe_stall(&self, call: &str, request: Request) -> String {
        self.port.stalled_on_rank(call, request.rank as u32)
    }

    /// Sends the request's operations if they still wait, and returns whether they are complete.
    fn advance(&self, request: &mut Request) -> Result<bool> {
        let peer = self.peer(request.rank)?;
        // The epoch's end completed them; later operations may be queued behind another lock.
        let Some(remote) = peer.remote().filter(|_| peer.access.generation() == request.generation)
        else {
            return Ok(true);
        };
        let link = remote.link;
        if request.position.is_none() && link.is_borrowing() {
            let thread = thread::current();
            request.position = self.port.run(thread, |endpoint| {
                let has_credit = endpoint
                    .receipt(link)
                    .is_some_and(|receipt| link.has_acknowledged(receipt.credit));
                Ok(has_credit.then(|| endpoint.send(link, Dispatch::PUSH, thread).local))
            })?;
        }
        let done = !link.is_borrowing()
            || request.position.is_some_and(|position| link.has_acknowledged(position));
        if done { self.port.check_fault(remote).map(|()| true) } else { Ok(false) }
    }

    #[inline]
    pub(crate) fn check_signal(&self, signal: usize) -> Result<()> {
        if signal < SIGNALS {
            return Ok(());
        }
        self.port.refuse(|window| {
            Error::Argument(format!("{window}: there is no signal {signal} among its {SIGNALS}"))
        })
    }

    /// Sends what was issued to `rank` at once, and adds one to its counter `signal` when that has
    /// landed. Local; needs an access epoch.
    pub fn signal(&self, rank: i32, signal: usize) -> Result<()> {
        self.check_signal(signal)?;
        let peer = self.access(rank)?;
        if let Some(mapped) = peer.mapped() {
            mapped.control.header.signals[signal].fetch_add(1, Release);
        }
        let dispatch = Dispatch { signal: Some(signal as u16), ..Dispatch::PUSH };
        peer.remote().map_or(Ok(()), |remote| {
            self.port.send("a signal", thread::current(), remote, dispatch, Until::Credit)
        })
    }

    fn counter(&self, signal: usize) -> Result<&AtomicU64> {
        self.check_signal(signal).map(|()| &self.site().own.control.header.signals[signal])
    }

    /// This rank's counter `signal`. Whoever sees a count sees the data sent before it. Local.
    pub fn signal_count(&self, signal: usize) -> Result<u64> {
        self.progress().tick(thread::current(), Weight::Full)?;
        Ok(self.counter(signal)?.load(Acquire))
    }

    /// Waits until this rank's counter `signal` is `at_least`, and returns it. Local.
    pub fn wait_signal(&self, signal: usize, at_least: u64) -> Result<u64> {
        let counter = self.counter(signal)?;
        let stall = || {
            let detail =
                format!("signal {signal} to reach {at_least}; it is at {}", counter.load(Acquire));
            self.port.stalled("wait_signal", &detail)
        };
        self.progress().wait(|| counter.load(Acquire) >= at_least, stall)?;
        Ok(counter.load(Acquire))
    }
}
