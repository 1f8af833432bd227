//! Driving the engines from calls that do not wait, but that a program may be polling with.

use super::{Company, Progress};
use crate::error::Result;
use crate::sync::{Thread, thread};
use crate::transport::Effort;
use crate::transport::hook::Hooked;

const TICKS_PER_TURN: u64 = 64;
/// The least ticks between yields, in company and without.
const TICKS_PER_YIELD: u64 = 16384;
const TICKS_PER_LONE_YIELD: u64 = 8 * TICKS_PER_YIELD;
/// Roughly the time of a tick.
const TICK_NANOS: u64 = 4;

/// How likely it is that a call which does not wait is what a program polls with.
#[derive(Clone, Copy)]
pub enum Weight {
    /// A flush of mapped operations.
    Light = 1,
    /// A test or a sync.
    Full = TICKS_PER_TURN as isize,
}

/// Whether a polling thread has had its share since it last yielded. It may be doing useful work,
/// so it runs for about half as long as it was last away.
fn has_had_its_share(thread: &Thread) -> bool {
    let share = match Company::of(thread) {
        Company::Nobody => TICKS_PER_LONE_YIELD,
        _ => TICKS_PER_YIELD.max(thread.last_yield_nanos.get() / (2 * TICK_NANOS)),
    };
    let due = thread.ticks.get() >= share;
    if due {
        thread.ticks.set(0);
    }
    due
}

impl Progress {
    /// Drives the engines, and now and then the host, and yields.
    #[inline(always)]
    pub fn tick(&self, thread: &'static Thread, weight: Weight) -> Result<()> {
        if matches!(weight, Weight::Light) && Self::try_tick(thread) {
            return Ok(());
        }
        thread.ticks.add(weight as u64);
        self.turn_for_tick(thread)
    }

    /// A light tick, unless it is the one that has to drive the engines.
    #[inline(always)]
    pub fn try_tick(thread: &Thread) -> bool {
        let ticks = thread.ticks.get() + 1;
        let is_idle = !ticks.is_multiple_of(TICKS_PER_TURN);
        if is_idle {
            thread.ticks.set(ticks);
        }
        is_idle
    }

    #[inline(never)]
    fn turn_for_tick(&self, thread: &'static Thread) -> Result<()> {
        if let Some(pause) = self.pause {
            pause();
        } else if has_had_its_share(thread) {
            self.poll(thread, Effort::Thorough);
            self.yield_core(thread);
        }
        self.poll(thread, Effort::Quick);
        self.check()
    }
}

impl Hooked for Progress {
    fn stop_background(&self) {
        self.join_thread();
    }

    fn poll_from_host(&self) -> bool {
        if !self.is_active() {
            return false;
        }
        let thread = thread::current();
        if thread.in_engine.get() != 0 {
            return false;
        }
        let worked = self.poll(thread, Effort::Nested);
        // Some hosts never yield, and whoever would end this wait may need the core.
        thread.ticks.add(Weight::Full as u64);
        if !worked && has_had_its_share(thread) {
            self.yield_core(thread);
        }
        worked
    }
}
