//! Signals: counters at the target that rise once the operations before them have landed.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::error::{Error, Result};
use crate::protocol::Dispatch;
use crate::raw::peer::Until;
use crate::raw::{SIGNALS, Window};
use crate::sync::{AtomicU64, thread};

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
    pub fn signal(&self, rank: i32, signal: usize) -> Result<()> {
        self.check_signal(signal)?;
        let peer = self.access(rank)?;
        self.drain_pipeline(thread::current());
        if let Some(mapped) = peer.mapped() {
            mapped.control.header.signals[signal].fetch_add(1, Release);
        }
        let dispatch = Dispatch { signal: Some(signal as u16), ..Dispatch::PUSH };
        self.peers.remote(peer).map_or(Ok(()), |remote| {
            remote.send("a signal", thread::current(), dispatch, Until::Credit)
        })
    }

    fn counter(&self, signal: usize) -> Result<&AtomicU64> {
        self.check_signal(signal).map(|()| &self.local_window().own.control.header.signals[signal])
    }

    /// This rank's counter `signal`. Whoever sees a count sees the data sent before it. Local.
    pub fn signal_count(&self, signal: usize) -> Result<u64> {
        self.progress.poll_and_pace(thread::current())?;
        Ok(self.counter(signal)?.load(Acquire))
    }

    /// Waits until this rank's counter `signal` is `at_least`, and returns it. Local.
    pub fn wait_signal(&self, signal: usize, at_least: u64) -> Result<u64> {
        let (context, counter) = (&self.context, self.counter(signal)?);
        let stall = || {
            let detail =
                format!("signal {signal} to reach {at_least}; it is at {}", counter.load(Acquire));
            context.stalled("wait_signal", &detail)
        };
        self.progress.wait(
            context.local.slowest_route(),
            || counter.load(Acquire) >= at_least,
            stall,
        )?;
        Ok(counter.load(Acquire))
    }
}
