//! Choosing the stores with which long frames go into a neighbour's inbox.
//!
//! An ordinary store has to take each line back from the core that has read it last. Between cores
//! that share no cache, it is over twice as fast to write past the caches. Between others that is
//! slower, so both are timed.

use std::time::Instant;

use super::inbox::writes_in_a_lap;
use crate::choice::Choice;

/// Shorter frames gain nothing.
const SHORTEST_STREAM: usize = 4 << 10;

#[derive(Clone, Copy)]
pub enum Stores {
    Cached,
    Streamed,
}

#[derive(Default)]
pub struct StoresTrial(Choice<2>);

impl StoresTrial {
    /// Has `write` try to write so many bytes.
    #[inline(always)]
    pub fn run<T>(&self, len: usize, write: impl Fn(Stores) -> Option<T>) -> Option<T> {
        if len < SHORTEST_STREAM { write(Stores::Cached) } else { self.choose(len, &write) }
    }

    #[inline(never)]
    fn choose<T>(&self, len: usize, write: &impl Fn(Stores) -> Option<T>) -> Option<T> {
        let (way, is_timed) = self.0.next();
        let (stores, started) =
            ([Stores::Cached, Stores::Streamed][way], is_timed.then(Instant::now));
        let written = write(stores)?;
        if let Some(started) = started {
            let cost = ((started.elapsed().as_nanos() as u64) << 16) / len as u64;
            // Streaming must win by far, as the reader then waits for main memory.
            let cost = if matches!(stores, Stores::Streamed) { cost * 7 / 4 } else { cost };
            self.0.record_once_warm(way, cost, writes_in_a_lap(len));
        }
        Some(written)
    }
}
