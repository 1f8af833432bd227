//! Waiting: driving the engines without keeping the core from those who need it.

use std::time::{Duration, Instant};
use std::{hint, mem};

use super::contention::HOGGED;
use super::{Contention, Progress};
use crate::error::Result;
use crate::protocol::Route;
use crate::sync::{Thread, thread};
use crate::trace::{event, print_line};
use crate::transport::PollScope;

/// When a wait first makes a [`PollScope::Thorough`] poll. The time between those then doubles, up
/// to `THOROUGH_GAP`.
const FIRST_THOROUGH: Duration = Duration::from_micros(2);
const THOROUGH_GAP: Duration = Duration::from_micros(20);
/// After this long, every poll of a wait for a neighbour covers all routes. By then that adds
/// little to the wait.
const NEIGHBOURS_ONLY: Duration = Duration::from_micros(8);
/// How often a wait for a neighbour polls the inbox before it first reads the clock.
const BARE_SPINS: u32 = 48;
const SPINS_PER_CLOCK: u32 = 4;

impl Progress {
    /// Drives the engines until `done`, which waits for a peer on `route`. If that takes too long,
    /// prints what `stall` says, once.
    #[inline]
    pub fn wait(
        &self,
        route: Route,
        mut done: impl FnMut() -> bool,
        stall: impl Fn() -> String,
    ) -> Result<()> {
        if done() { Ok(()) } else { self.wait_slowly(route, &mut done, Some(&stall)) }
    }

    /// [`wait`](Self::wait) for any route, with no stall report.
    pub fn wait_quietly(&self, mut done: impl FnMut() -> bool) -> Result<()> {
        if done() { Ok(()) } else { self.wait_slowly(Route::Mpi, &mut done, None) }
    }

    fn wait_slowly(
        &self,
        route: Route,
        done: &mut dyn FnMut() -> bool,
        stall: Option<&dyn Fn() -> String>,
    ) -> Result<()> {
        let thread = thread::current();
        if let Some(pause) = self.pause {
            while !done() {
                self.check()?;
                self.simulate_spin(pause);
                self.poll(thread, PollScope::Quick);
            }
            return Ok(());
        }
        let is_nearby = route == Route::Inbox || self.has_only_neighbours();
        if self.is_active() {
            // A series of short waits must not keep other hosts or the program's own messages
            // waiting. What is due is done now, while the answer is on its way.
            thread.pacing.has_waited.set(1);
            if is_nearby {
                self.pace_in_wait(thread)?;
            }
        }
        // Most waits for a neighbour end within the time that reading the clock would add to them.
        if is_nearby && matches!(Contention::of(thread), Contention::Nobody | Contention::Siblings)
        {
            for _ in 0..BARE_SPINS {
                if !self.poll(thread, PollScope::Inbox) {
                    hint::spin_loop();
                }
                if done() {
                    return Ok(());
                }
            }
        }
        self.wait_by_the_clock(thread, is_nearby, done, stall)
    }

    #[inline(never)]
    fn wait_by_the_clock(
        &self,
        thread: &'static Thread,
        is_nearby: bool,
        done: &mut dyn FnMut() -> bool,
        stall: Option<&dyn Fn() -> String>,
    ) -> Result<()> {
        let start = Instant::now();
        let mut stall = stall.zip(self.stall_after);
        let (mut now, mut idle_since) = (start, start);
        let mut contention = self.contention(thread, start);
        // Where cores are short, a neighbour that is slow to answer is waiting for one.
        let mut next_thorough = if contention.is_waiting_too() { HOGGED } else { FIRST_THOROUGH };
        let mut usual = if is_nearby { PollScope::Inbox } else { PollScope::Quick };
        let (mut scope, mut worked) = (usual, false);
        for spin in (1..=SPINS_PER_CLOCK).cycle() {
            worked |= self.poll(thread, mem::replace(&mut scope, usual));
            if done() {
                break;
            }
            self.check()?;
            if spin < SPINS_PER_CLOCK && !contention.is_waiting_too() {
                // A poll of an engine is pause enough.
                if !self.is_active() {
                    hint::spin_loop();
                }
                continue;
            }
            now = Instant::now();
            if mem::take(&mut worked) {
                idle_since = now;
            } else if now - idle_since >= contention.spin_budget(is_nearby) {
                now = self.yield_core(thread);
                (idle_since, contention) = (now, self.contention(thread, now));
            }
            let waited = now - start;
            if waited >= NEIGHBOURS_ONLY {
                usual = PollScope::Quick;
            }
            if waited >= next_thorough {
                let gap = if contention.is_waiting_too() { HOGGED } else { THOROUGH_GAP };
                (scope, next_thorough) = (PollScope::Thorough, waited + waited.min(gap));
            }
            if let Some((describe, _)) = stall.take_if(|(_, after)| waited >= *after) {
                self.report_stall(waited, &describe());
            }
        }
        thread.waiting_nanos.add((now - start).as_nanos() as u64);
        Ok(())
    }

    #[cold]
    pub fn report_stall(&self, waited: Duration, description: &str) {
        self.print(&format!("still waiting after {:.1} s: {description}", waited.as_secs_f64()));
        event!(WARN, ?waited, "stalled: {description}");
    }

    /// Prints a line to standard error, after the name of this process.
    pub fn print(&self, line: &str) {
        print_line(&format!("{}: {line}", self.name));
    }
}
