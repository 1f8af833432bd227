//! Counters of what Farside has done.

use std::fmt;
use std::time::Duration;

/// What this process has done since start-up, over all windows and threads.
///
/// It prints as the summary that `FARSIDE_STATS=1` gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Operations done by loads and stores, on this rank or a mapped peer.
    pub mapped_operations: u64,
    /// The bytes at the target that mapped operations covered.
    pub mapped_bytes: u64,
    /// Operations sent to a peer in messages.
    pub sent_operations: u64,
    /// The bytes at the target that sent operations covered.
    pub sent_bytes: u64,
    /// Frames sent as an origin: operations, locks, flushes and fences.
    pub requests: u64,
    /// Every message sent: requests, replies, barriers and long transfers.
    pub messages: u64,
    /// Time spent waiting for peers, summed over threads. The first microsecond of a wait on
    /// one host is not timed.
    pub waiting: Duration,
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} operations mapped ({} bytes), {} sent ({} bytes, {:.1} per request); \
             {} messages; {:.3} s waiting",
            self.mapped_operations,
            self.mapped_bytes,
            self.sent_operations,
            self.sent_bytes,
            self.sent_operations as f64 / self.requests.max(1) as f64,
            self.messages,
            self.waiting.as_secs_f64(),
        )
    }
}
