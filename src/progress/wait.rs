//! Waiting and polling: driving the engines without keeping the core from those who need it.
//!
//! How long a thread's last yield took tells who shares its core. If it returned at once, nobody
//! does. If it took microseconds, the others are waiting too, and all do best to yield soon. If
//! it took a time slice, one of them computes or spins, and yielding is a last resort.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{hint, thread as os};

use super::Progress;
use crate::error::Result;
use crate::sync::{Thread, thread};
use crate::trace::event;
use crate::transport::Effort;
use crate::transport::hook::Hooked;

/// Yields shorter than this ran nobody else; those longer than the next ran a whole time slice.
const UNSHARED: Duration = Duration::from_micros(2);
const HOGGED: Duration = Duration::from_micros(300);
/// What a yield has shown holds for so many times its length, or this long if that is longer.
const TRUSTED_TIMES: u32 = 20;
const TRUSTED: Duration = Duration::from_millis(1);
/// How long a wait that finds no work spins between yields.
const SPIN_UNKNOWING: Duration = Duration::from_micros(2);
const SPIN_ALONE: Duration = Duration::from_micros(20);
const SPIN_IN_COMPANY: Duration = Duration::from_nanos(900);
const SPIN_BESIDE_HOG: Duration = Duration::from_micros(150);
/// When a wait first polls thoroughly; the gap doubles up to `SPIN_ALONE`.
const FIRST_THOROUGH: Duration = Duration::from_micros(2);
/// Threads that poll at least this often are doing nothing else.
const ATTENTIVE: Duration = Duration::from_micros(50);
const BARE_SPINS: u32 = 32;
const SPINS_PER_CLOCK: u32 = 4;

/// Ticks between turns of the engine, and the least between yields.
const TICKS_PER_TURN: u64 = 64;
const TICKS_PER_YIELD: u64 = 16384;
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
    let due =
        thread.ticks.get() >= TICKS_PER_YIELD.max(thread.last_yield_nanos.get() / (2 * TICK_NANOS));
    if due {
        thread.ticks.set(0);
    }
    due
}

impl Progress {
    /// Drives the engines until `done`. If that takes too long, prints what `stall` says, once.
    #[inline]
    pub fn wait(&self, mut done: impl FnMut() -> bool, stall: impl Fn() -> String) -> Result<()> {
        if done() { Ok(()) } else { self.wait_slowly(&mut done, Some(&stall)) }
    }

    pub fn wait_quietly(&self, mut done: impl FnMut() -> bool) -> Result<()> {
        if done() { Ok(()) } else { self.wait_slowly(&mut done, None) }
    }

    fn wait_slowly(
        &self,
        done: &mut dyn FnMut() -> bool,
        stall: Option<&dyn Fn() -> String>,
    ) -> Result<()> {
        let thread = thread::current();
        if let Some(pause) = self.pause {
            while !done() {
                self.check()?;
                pause();
                self.poll(thread, Effort::Quick);
            }
            return Ok(());
        }
        // Most waits for a mapped peer end within the time that reading the clock would add to
        // them.
        if !self.is_active() && thread.last_yield_nanos.get() < UNSHARED.as_nanos() as u64 {
            for _ in 0..BARE_SPINS {
                hint::spin_loop();
                if done() {
                    return Ok(());
                }
            }
        }
        let start = Instant::now();
        let mut stall = stall.zip(self.stall_after);
        let (mut now, mut idle_since) = (start, start);
        let mut budget = self.spin_budget(thread, start);
        // Where cores are short, a neighbour that is slow to answer is waiting for one.
        let mut next_thorough = if budget == SPIN_IN_COMPANY { HOGGED } else { FIRST_THOROUGH };
        let (mut effort, mut worked) = (Effort::Quick, false);
        let mut has_met_a_sibling = false;
        for spin in (1..=SPINS_PER_CLOCK).cycle() {
            worked |= self.poll(thread, std::mem::replace(&mut effort, Effort::Quick));
            if done() {
                break;
            }
            self.check()?;
            if spin < SPINS_PER_CLOCK && budget != SPIN_IN_COMPANY {
                // A turn of an engine is pause enough.
                if !self.is_active() {
                    hint::spin_loop();
                }
                continue;
            }
            now = Instant::now();
            if std::mem::take(&mut worked) {
                idle_since = now;
            } else if now - idle_since >= budget {
                let turns = self.turns();
                now = self.yield_core(thread);
                has_met_a_sibling |= self.turns() != turns;
                (idle_since, budget) = (now, self.spin_budget(thread, now));
            }
            let waited = now - start;
            if waited >= next_thorough {
                effort = Effort::Thorough;
                next_thorough = waited
                    + waited.min(if budget == SPIN_IN_COMPANY { HOGGED } else { SPIN_ALONE });
            }
            if let Some((describe, _)) = stall.take_if(|(_, after)| waited >= *after) {
                self.report_stall(waited, &describe());
            }
        }
        thread.takes_turns.set(u64::from(has_met_a_sibling && budget == SPIN_IN_COMPANY));
        thread.waiting_nanos.add((now - start).as_nanos() as u64);
        Ok(())
    }

    /// Notes what the yield shows, and returns the time after it.
    pub fn yield_core(&self, thread: &Thread) -> Instant {
        let (before, turns) = (Instant::now(), self.turns());
        os::yield_now();
        let after = Instant::now();
        // Threads that wait in Farside are no hogs, though each may have taken the others for one.
        let away = after - before;
        let away = if self.was_attended(turns, away) { away.min(HOGGED) } else { away };
        thread.last_yield_nanos.set(away.as_nanos() as u64);
        let trusted = after - self.started + TRUSTED.max(away * TRUSTED_TIMES);
        thread.yield_trusted_nanos.set(trusted.as_nanos() as u64);
        after
    }

    fn spin_budget(&self, thread: &Thread, now: Instant) -> Duration {
        match Duration::from_nanos(thread.last_yield_nanos.get()) {
            last if (UNSHARED..=HOGGED).contains(&last) => SPIN_IN_COMPANY,
            _ if now - self.started > Duration::from_nanos(thread.yield_trusted_nanos.get()) => {
                SPIN_UNKNOWING
            }
            last if last < UNSHARED => SPIN_ALONE,
            _ => SPIN_BESIDE_HOG,
        }
    }

    pub(super) fn turns(&self) -> u64 {
        self.engines().map(|engine| engine.turns.get()).sum()
    }

    /// Whether other threads have polled all through the `time` since there had been so many
    /// `turns`.
    pub(super) fn was_attended(&self, turns: u64, time: Duration) -> bool {
        u128::from(self.turns().saturating_sub(turns)) * ATTENTIVE.as_nanos() > time.as_nanos()
    }

    #[cold]
    pub fn report_stall(&self, waited: Duration, description: &str) {
        event!(WARN, ?waited, "stalled: {description}");
        self.print(&format!("still waiting after {:.1} s: {description}", waited.as_secs_f64()));
    }

    /// Prints a line to standard error in one write, so that ranks do not interleave.
    pub fn print(&self, line: &str) {
        // A closed standard error is no reason to fail.
        let _ = io::stderr().write_all(format!("{}: {line}\n", self.name).as_bytes());
    }

    /// For calls that do not wait but that a program may poll with: drives the engines, and now and
    /// then the host, and yields.
    #[inline(always)]
    pub fn tick(&self, thread: &'static Thread, weight: Weight) -> Result<()> {
        if matches!(weight, Weight::Light) && Self::try_tick(thread) {
            return Ok(());
        }
        thread.ticks.add(weight as u64);
        self.tock(thread)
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
    fn tock(&self, thread: &'static Thread) -> Result<()> {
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
        // Some hosts never yield, and the thread or rank that would end this wait may need the
        // core.
        thread.ticks.add(Weight::Full as u64);
        if !worked && has_had_its_share(thread) {
            self.yield_core(thread);
        }
        worked
    }
}
