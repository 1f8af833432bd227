//! Signals: counters at the target that rise, or are set, once the operations before them have
//! landed.
//!
//! The target of a dynamic window may refuse those operations, and a signal would then announce
//! data that is not there. So on such a window the origin waits for the target's answer first.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::indexed::send_bulk;
use crate::error::{Error, Result};
use crate::protocol::Dispatch;
use crate::protocol::wire::Bulk;
use crate::raw::peer::{RefusalCount, Until};
use crate::raw::{Flavor, SIGNALS, Window};
use crate::sync::thread;

impl Window {
    #[inline]
    pub(crate) fn check_signal(&self, signal: usize) -> Result<()> {
        if signal < SIGNALS {
            return Ok(());
        }
        self.context.refuse(|window| {
            Error::Argument(format!("{window}: there is no signal {signal} among its {SIGNALS}"))
        })
    }

    /// Sends what was issued to `rank` at once, and adds one to its counter `signal` when that has
    /// landed. Local; needs an access epoch.
    ///
    /// On a dynamic window it does a [`flush`](Self::flush) first, and no more if that fails.
    pub fn signal(&self, rank: i32, signal: usize) -> Result<()> {
        self.signal_since(rank, signal, None)
    }

    /// Fails if `rank` refuses what has been issued to it, or has refused more than `before`. A
    /// target that has not granted its lock drops the signal itself, so only a dynamic window asks.
    #[inline]
    fn check_accepted(&self, rank: i32, before: Option<RefusalCount>) -> Result<()> {
        if self.flavor() != Flavor::Dynamic {
            return Ok(());
        }
        self.flush(rank)?;
        before.map_or(Ok(()), |before| self.check_refusals_since(rank, before))
    }

    /// [`signal`](Self::signal) for an operation of the caller's. `before` is what
    /// [`refusals_by`](Self::refusals_by) gave before that was issued.
    pub(crate) fn signal_since(
        &self,
        rank: i32,
        signal: usize,
        before: Option<RefusalCount>,
    ) -> Result<()> {
        self.check_signal(signal)?;
        let peer = self.access(rank)?;
        self.check_accepted(rank, before)?;
        self.drain_pipeline(thread::current());
        if let Some(mapped) = peer.mapped() {
            mapped.control.header.signals[signal].fetch_add(1, Release);
        }
        let dispatch = Dispatch { signal: Some(signal as u16), ..Dispatch::PUSH };
        let Some(remote) = self.peers.remote(peer) else { return Ok(()) };
        remote.send("a signal", thread::current(), dispatch, Until::Credit)?;
        self.context.activity.note();
        Ok(())
    }

    /// As [`signal`](Self::signal), but sets the counter to `value`. Local; needs an access epoch.
    pub fn set_signal(&self, rank: i32, signal: usize, value: u64) -> Result<()> {
        self.check_signal(signal)?;
        let peer = self.access(rank)?;
        self.check_accepted(rank, None)?;
        self.drain_pipeline(thread::current());
        if let Some(mapped) = peer.mapped() {
            mapped.control.header.signals[signal].store(value, Release);
        }
        let record = Bulk::SetSignal { signal, value };
        self.peers.remote(peer).map_or(Ok(()), |remote| send_bulk(remote, record, None))
    }

    /// This rank's counter `signal`. Whoever sees a count sees the data sent before it. Local.
    pub fn signal_count(&self, signal: usize) -> Result<u64> {
        self.progress.poll_and_pace(thread::current())?;
        self.check_signal(signal).map(|()| self.peek_signal(signal))
    }

    /// [`signal_count`](Self::signal_count) of a signal that exists, without a poll.
    #[inline]
    pub(crate) fn peek_signal(&self, signal: usize) -> u64 {
        self.local_window().own.control.header.signals[signal].load(Acquire)
    }

    /// Waits until this rank's counter `signal` is `at_least`, and returns it. Local.
    pub fn wait_signal(&self, signal: usize, at_least: u64) -> Result<u64> {
        self.wait_any_signal(&[(signal, at_least)]).map(|(_, count)| count)
    }

    /// Waits until one of the counters in `wanted` is at least the number beside it. Returns the
    /// position in `wanted` of the first such, and its value. Local.
    #[inline]
    pub fn wait_any_signal(&self, wanted: &[(usize, u64)]) -> Result<(usize, u64)> {
        let context = &self.context;
        if wanted.is_empty() {
            return context
                .refuse(|window| Error::Argument(format!("{window}: no signal to wait for")));
        }
        wanted.iter().try_for_each(|&(signal, _)| self.check_signal(signal))?;
        let count = |signal| self.peek_signal(signal);
        let stall = || {
            let describe = |&(signal, at_least): &(usize, u64)| {
                format!("signal {signal} to reach {at_least}; it is at {}", count(signal))
            };
            context
                .stalled("wait_signal", &Vec::from_iter(wanted.iter().map(describe)).join(", or "))
        };
        // A counter that is set may fall again, so the value that ends the wait is kept.
        let mut reached = None;
        let has_reached = || {
            let mut counts = wanted.iter().map(|&(signal, _)| count(signal)).enumerate();
            reached = counts.find(|&(position, count)| count >= wanted[position].1);
            reached.is_some()
        };
        self.progress.wait(context.local.slowest_route(), has_reached, stall)?;
        Ok(reached.expect("the wait is over"))
    }
}
