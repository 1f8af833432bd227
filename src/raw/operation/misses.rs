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
/// The least operations of a timed period on a window with remote peers. It has to span several frames,
/// or their cost would decide which way seems faster.
const PERIOD_WITH_FRAMES: u64 = if cfg!(test) { 2 } else { 16 << 10 };
/// The pipeline is not even tried unless an operation takes so many picoseconds. Faster ones do not
/// miss, and between slower ones the program does much else.
const WORTH_TRYING: Range<u64> = if cfg!(test) { 1..u64::MAX } else { 12_000..2_000_000 };

const AT_ONCE: usize = 0;
const PIPELINED: usize = 1;

#[derive(Default)]
pub(in crate::raw) struct Pipelining {
    pub pipeline: Arc<Pipeline>,
    choice: Choice<2>,
    /// Of the running period: one more than its thread's index, whether it is timed, and the time
    /// and the thread's operations at its start.
    thread: Tally,
    is_timed: Tally,
    started: Tally,
    operations: Tally,
    /// What an operation took in the last timed period without the pipeline.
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
        let state @ Pipelining { pipeline, choice, .. } = &self.pipelining;
        let now = self.progress.elapsed().as_nanos() as u64;
        let operations =
            thread.mapped.iter().chain([&thread.sent]).map(Volume::operations).sum::<u64>();
        let is_own = state.thread.get() == thread.index as u64 + 1;
        let done = operations.wrapping_sub(state.operations.get());
        let times_frames = state.is_timed.get() != 0 && self.peers.has_remote();
        // Reads and writes are counted apart, so two ends may come close together.
        if is_own && done < if times_frames { PERIOD_WITH_FRAMES } else { PERIOD / 2 } {
            return;
        }
        let (mut way, mut is_timed) = (AT_ONCE, false);
        if is_own {
            let cost = now.saturating_sub(state.started.get()).saturating_mul(1000) / done;
            if state.is_timed.get() == 0 {
                choice.doubt(cost);
            } else if pipeline.is_on() {
                // It has to win by an eighth, or noise would turn it on.
                choice.record(PIPELINED, cost + cost / 8);
            } else {
                state.usual.set(cost.max(1));
                choice.record(AT_ONCE, cost);
            }
            (way, is_timed) = choice.next();
            if is_timed && way == PIPELINED && !WORTH_TRYING.contains(&state.usual.get()) {
                choice.skip(way, WORTH_TRYING.start.max(2 * state.usual.get()));
                (way, is_timed) = (AT_ONCE, false);
            }
        }
        match way {
            PIPELINED if !pipeline.is_on() => {
                self.progress.turn_on(pipeline, &self.context.local, thread);
            }
            PIPELINED => {}
            _ => pipeline.turn_off(thread),
        }
        state.thread.set(thread.index as u64 + 1);
        state.is_timed.set(is_timed.into());
        state.started.set(now);
        state.operations.set(operations);
    }
}
