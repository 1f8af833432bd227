//! Deciding when the words on mapped peers go through the window's pipeline.
//!
//! That pays if they miss the cache and come in bursts, and otherwise costs. Neither shows in the
//! window's size. So a thread's operations are timed in periods, with and without it.

use std::ops::Range;
use std::sync::Arc;

use crate::choice::Choice;
use crate::progress::Pipeline;
use crate::protocol::wire::Action;
use crate::raw::Window;
use crate::sync::Thread;
use crate::sync::thread::{Tally, Volume};

/// The operations between two looks at the clock.
const PERIOD: u64 = if cfg!(test) { 4 } else { 1024 };
/// The periods of one use on a window with remote peers. The quickest counts, as sending and serving
/// frames can take several times as long as the words between them.
const PERIODS_AMONG_FRAMES: u64 = if cfg!(test) { 2 } else { 8 };
/// The pipeline is not even tried unless an operation takes so many picoseconds. Faster ones do not
/// miss, and between slower ones the program does much else.
const WORTH_TRYING: Range<u64> = if cfg!(test) { 1..u64::MAX } else { 12_000..2_000_000 };

const AT_ONCE: usize = 0;
const PIPELINED: usize = 1;

#[derive(Default)]
pub(in crate::raw) struct Pipelining {
    pub pipeline: Arc<Pipeline>,
    choice: Choice<2>,
    /// Of the running use: one more than its thread's index, whether it is timed, how many of its
    /// periods have ended, and the least that an operation took in one.
    thread: Tally,
    is_timed: Tally,
    periods: Tally,
    least: Tally,
    /// The time and the thread's operations at the start of the running period.
    started: Tally,
    operations: Tally,
    /// What an operation took in the last timed use without the pipeline.
    usual: Tally,
}

/// Whether the next operation that `volume` counts must leave the path for a word, to end a period.
#[inline]
pub(super) fn ends_period(volume: &Volume) -> bool {
    volume.operations().is_multiple_of(PERIOD)
}

impl Window {
    /// Completes the words that wait in the pipeline, as far as their loads and stores go.
    #[inline]
    pub(in crate::raw) fn drain_pipeline(&self, thread: &'static Thread) {
        self.pipelining.pipeline.drain(thread);
    }

    /// What comes before an operation on so many `bytes` of a mapped peer that is done at once.
    #[inline(always)]
    pub(super) fn begin_on_mapped(&self, thread: &'static Thread, action: Action, bytes: usize) {
        let volume = &thread.mapped[usize::from(action.writes())];
        self.drain_pipeline(thread);
        if ends_period(volume) {
            self.end_period(thread);
        }
        volume.count(bytes);
    }

    #[cold]
    fn end_period(&self, thread: &'static Thread) {
        let state @ Pipelining { pipeline, .. } = &self.pipelining;
        let now = self.progress.elapsed().as_nanos() as u64;
        let operations =
            thread.mapped.iter().chain([&thread.sent]).map(Volume::operations).sum::<u64>();
        let done = operations.wrapping_sub(state.operations.get());
        if state.thread.get() != thread.index as u64 + 1 {
            state.thread.set(thread.index as u64 + 1);
            state.is_timed.set(0);
            state.periods.set(0);
            pipeline.turn_off(thread);
        } else if done < PERIOD / 2 {
            // Reads and writes are counted apart, so two ends may come close together.
            return;
        } else {
            let cost = now.saturating_sub(state.started.get()).saturating_mul(1000) / done;
            let periods = if self.peers.has_remote() { PERIODS_AMONG_FRAMES } else { 1 };
            match state.count_period(cost, periods).map(|cost| state.next_way(cost)) {
                Some(PIPELINED) if !pipeline.is_on() => {
                    self.progress.turn_on(pipeline, &self.context.local, thread);
                }
                Some(AT_ONCE) => pipeline.turn_off(thread),
                _ => {}
            }
        }
        state.started.set(now);
        state.operations.set(operations);
    }
}

impl Pipelining {
    /// Gives the cost of the running use if this period is the last of its `periods`.
    fn count_period(&self, cost: u64, periods: u64) -> Option<u64> {
        self.least.set(if self.periods.get() == 0 { cost } else { cost.min(self.least.get()) });
        self.periods.set((self.periods.get() + 1) % periods);
        (self.periods.get() == 0).then(|| self.least.get())
    }

    /// The way for the use after one that has cost so much.
    fn next_way(&self, cost: u64) -> usize {
        let Self { pipeline, choice, usual, .. } = self;
        if self.is_timed.get() == 0 {
            choice.doubt(cost);
            // Words that have become much quicker are others than those of the trial.
            choice.challenge(cost.saturating_mul(4));
        } else if pipeline.is_on() {
            // It has to win by an eighth, or noise would turn it on.
            choice.record(PIPELINED, cost + cost / 8);
        } else {
            usual.set(cost.max(1));
            choice.record(AT_ONCE, cost);
        }
        let (mut way, mut is_timed) = choice.next();
        if is_timed && way == PIPELINED && !WORTH_TRYING.contains(&usual.get()) {
            choice.skip(way, WORTH_TRYING.start.max(2 * usual.get()));
            (way, is_timed) = (AT_ONCE, false);
        }
        self.is_timed.set(is_timed.into());
        way
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_use_costs_what_its_quickest_period_does() {
        let state = Pipelining::default();
        let costs = [900, 30, 500, 70, 80, 600].map(|cost| state.count_period(cost, 3));
        assert_eq!(costs, [None, None, Some(30), None, None, Some(70)]);
    }
}
