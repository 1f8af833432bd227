//! Waiting: driving the engines without keeping the core from those who need it.

use std::time::{Duration, Instant};
use std::{hint, mem};

use super::company::HOGGED;
use super::{Company, Progress};
use crate::error::Result;
use crate::sync::{Thread, thread};
use crate::trace::{event, print_line};
use crate::transport::Effort;

/// When a wait first polls thoroughly, and up to where the gap doubles.
const FIRST_THOROUGH: Duration = Duration::from_micros(2);
const THOROUGH_GAP: Duration = Duration::from_micros(20);
const BARE_SPINS: u32 = 48;
const SPINS_PER_CLOCK: u32 = 4;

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
        // Most waits for a neighbour end within the time that reading the clock would add to them.
        if Company::of(thread) == Company::Nobody && self.has_only_neighbours() {
            for _ in 0..BARE_SPINS {
                if !self.poll(thread, Effort::Quick) {
                    hint::spin_loop();
                }
                if done() {
                    return Ok(());
                }
            }
        }
        self.wait_by_the_clock(thread, done, stall)
    }

    #[inline(never)]
    fn wait_by_the_clock(
        &self,
        thread: &'static Thread,
        done: &mut dyn FnMut() -> bool,
        stall: Option<&dyn Fn() -> String>,
    ) -> Result<()> {
        let start = Instant::now();
        let mut stall = stall.zip(self.stall_after);
        let (mut now, mut idle_since) = (start, start);
        let mut company = self.company(thread, start);
        // Where cores are short, a neighbour that is slow to answer is waiting for one.
        let mut next_thorough = if company.is_waiting_too() { HOGGED } else { FIRST_THOROUGH };
        let (mut effort, mut worked) = (Effort::Quick, false);
        for spin in (1..=SPINS_PER_CLOCK).cycle() {
            worked |= self.poll(thread, mem::replace(&mut effort, Effort::Quick));
            if done() {
                break;
            }
            self.check()?;
            if spin < SPINS_PER_CLOCK && !company.is_waiting_too() {
                // A turn of an engine is pause enough.
                if !self.is_active() {
                    hint::spin_loop();
                }
                continue;
            }
            now = Instant::now();
            if mem::take(&mut worked) {
                idle_since = now;
            } else if now - idle_since >= self.spin_budget(company) {
                now = self.yield_core(thread);
                (idle_since, company) = (now, self.company(thread, now));
            }
            let waited = now - start;
            if waited >= next_thorough {
                let gap = if company.is_waiting_too() { HOGGED } else { THOROUGH_GAP };
                (effort, next_thorough) = (Effort::Thorough, waited + waited.min(gap));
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
