//! Progress in calls that never wait, but that a program may be polling with.
//!
//! A flush of a mapped rank takes nanoseconds, and a poll of the host library or a yield takes
//! many times that. So such calls only count down. At zero the thread reads the clock, does what
//! is due, and sets the count so that the next look comes after a fitting time.

use std::hint;
use std::time::{Duration, Instant};

use super::{Contention, Progress};
use crate::error::Result;
use crate::sync::{Thread, thread};
use crate::transport::PollScope;
use crate::transport::hook::Hooked;

/// The time between polls of the host is so many times what an idle one costs, within bounds.
const IDLE_POLL_SPACING: u64 = 64;
const POLL_GAP_NANOS: (u64, u64) = (1_500, 20_000);
/// For this long after a request from another host, the time between polls is only twice the cost
/// of an idle one.
const SERVING_NANOS: u64 = 200_000;
/// The most calls between two readings of the clock. The simulator always makes `SIMULATED_CALLS`.
const MOST_CALLS: u64 = 4096;
const SIMULATED_CALLS: u64 = 64;
/// How long a thread that does useful work runs between yields. If ranks that wait share its
/// core, and it is the only thread of its rank, it yields sooner.
const SLICE_NANOS: u64 = 200_000;
const SHARED_SLICE_NANOS: u64 = 32_000;
/// The calls from the host's progress loop between yields, on a shared core and otherwise.
const HOOK_CALLS: (u64, u64) = (256, 2048);
/// Roughly the time of one such call.
const HOOK_CALL_NANOS: u64 = 256;
/// How long the hook waits for a neighbour's next frame, and how often in a row.
const LINGER_SPINS: u32 = 48;
const LINGERED_FRAMES: u32 = 32;

impl Progress {
    /// Counts a call that a program may be polling with, unless it is the one that has to
    /// [`pace`](Self::pace). Returns whether it did.
    #[inline]
    pub fn try_count_call(thread: &Thread) -> bool {
        let left = thread.pacing.calls_left.get().checked_sub(1);
        left.inspect(|&left| thread.pacing.calls_left.set(left)).is_some()
    }

    /// Counts such a call, and now and then polls all routes and the host, or yields.
    #[inline]
    pub fn pace(&self, thread: &'static Thread) -> Result<()> {
        if Self::try_count_call(thread) { Ok(()) } else { self.pace_in_full(thread) }
    }

    #[inline(never)]
    fn pace_in_full(&self, thread: &'static Thread) -> Result<()> {
        if self.pause.is_none() && thread.pacing.has_waited.get() != 0 {
            thread.pacing.has_waited.set(0);
            return Ok(());
        }
        self.do_what_is_due(thread, false)
    }

    /// [`pace`](Self::pace) at the start of a wait for a neighbour.
    #[inline]
    pub(super) fn pace_in_wait(&self, thread: &'static Thread) -> Result<()> {
        if Self::try_count_call(thread) { Ok(()) } else { self.do_what_is_due(thread, true) }
    }

    /// [`pace`](Self::pace) for a call that is there to poll, such as a test.
    #[inline]
    pub fn poll_and_pace(&self, thread: &'static Thread) -> Result<()> {
        self.pause.inspect(|&pause| self.simulate_spin(pause));
        self.poll(thread, PollScope::Quick);
        self.pace(thread).and_then(|()| self.check())
    }

    fn nanos_at(&self, now: Instant) -> u64 {
        (now - self.started).as_nanos() as u64
    }

    #[inline(never)]
    fn do_what_is_due(&self, thread: &'static Thread, is_in_wait: bool) -> Result<()> {
        let pacing = &thread.pacing;
        if let Some(pause) = self.pause {
            pacing.calls_left.set(SIMULATED_CALLS);
            pause();
            self.poll(thread, PollScope::Quick);
            return self.check();
        }
        let before = self.nanos_at(Instant::now());
        let ran = before.saturating_sub(pacing.resumed.get()).max(1);
        self.poll(thread, PollScope::Thorough);
        let mut now = self.nanos_at(Instant::now());
        let mut gap = self.gap_after_poll(thread, now - before, now);

        // A loop that only reads is probably waiting for a peer, so it yields early. The longer it
        // lasts, the likelier it is real work, and the rarer its yields become.
        let writes = thread.mapped_writes().operations() + thread.sent.operations();
        let has_written = pacing.writes.get() != writes;
        pacing.writes.set(writes);
        pacing.reading.set(if has_written { 0 } else { pacing.reading.get() + ran });
        let contention = Contention::of(thread);
        let mut slice = match contention {
            Contention::Hog => SLICE_NANOS.max(thread.last_yield_nanos.get() / 2),
            Contention::Waiters if !thread::has_other_users() => SHARED_SLICE_NANOS,
            _ => SLICE_NANOS,
        };
        if !has_written && contention != Contention::Hog {
            slice = slice.min(pacing.reading.get() / 4);
            if contention != Contention::Nobody {
                gap = gap.min(slice.max(POLL_GAP_NANOS.0));
            }
        }
        pacing.since_yield.add(ran + (now - before));
        let is_yield_due = pacing.since_yield.get() >= slice;
        // The wait may hold a neighbour's call box, which the next thread on this core could not use.
        let leaves_yield = is_yield_due && is_in_wait && pacing.since_yield.get() < 2 * slice;
        if leaves_yield {
            pacing.has_waited.set(0);
        } else if is_yield_due {
            pacing.since_yield.set(0);
            now = self.nanos_at(self.yield_core(thread));
        }

        let calls = pacing.calls.get().max(1);
        let calls = (calls * gap / ran).clamp(1, MOST_CALLS.min(2 * calls));
        pacing.calls.set(calls);
        pacing.calls_left.set(if leaves_yield { 0 } else { calls - 1 });
        pacing.resumed.set(now);
        self.check()
    }

    /// The time until the next poll, after one that has taken `cost` nanoseconds.
    fn gap_after_poll(&self, thread: &Thread, cost: u64, now: u64) -> u64 {
        let pacing = &thread.pacing;
        // The cheapest poll is an idle one. The figure creeps up, in case the host has changed.
        let idle = match pacing.idle_poll.get() {
            0 => cost,
            idle => cost.min(idle + idle / 256 + 1),
        };
        pacing.idle_poll.set(idle.max(1));
        let requests = self.engines().map(|engine| engine.mpi_requests.get()).sum();
        if pacing.mpi_requests.get() != requests {
            pacing.mpi_requests.set(requests);
            pacing.serving_until.set(now + SERVING_NANOS);
        }
        // A poll that takes long has moved the program's own data, and there may be more.
        let has_worked = cost > 4 * idle + POLL_GAP_NANOS.0;
        if has_worked || now < pacing.serving_until.get() {
            2 * idle
        } else {
            (IDLE_POLL_SPACING * idle).clamp(POLL_GAP_NANOS.0, POLL_GAP_NANOS.1)
        }
    }

    /// A neighbour's next request is usually a round trip away, and one pass of the host's progress
    /// loop can take several times that. So the hook keeps polling the inbox while frames follow
    /// each other, up to [`LINGERED_FRAMES`] of them.
    #[inline(never)]
    fn linger_at_inbox(&self, thread: &'static Thread) {
        let finds_work = |_| {
            self.poll(thread, PollScope::Inbox) || {
                hint::spin_loop();
                false
            }
        };
        for _ in 0..LINGERED_FRAMES {
            if !(0..LINGER_SPINS).any(finds_work) {
                return;
            }
        }
    }

    pub(super) fn simulate_spin(&self, pause: fn()) {
        pause();
        self.simulated_spins.add(1);
    }

    /// The time since start-up. In the simulator it passes only in waits and tests.
    pub fn elapsed(&self) -> Duration {
        match self.pause {
            Some(_) => Duration::from_micros(100 * self.simulated_spins.get()),
            None => self.started.elapsed(),
        }
    }
}

impl Hooked for Progress {
    fn stop_background(&self) {
        self.join_thread();
    }

    fn has_peers_to_serve(&self) -> bool {
        self.is_active()
    }

    fn poll_from_host(&self, passes: u32) -> bool {
        if !self.is_active() {
            return false;
        }
        let thread = thread::current();
        if thread.in_engine.get() != 0 {
            return false;
        }
        let is_written = self.engines().any(|engine| engine.has_inbox_frames());
        let worked = self.poll(thread, PollScope::Nested);
        if is_written && Contention::of(thread) == Contention::Nobody {
            self.linger_at_inbox(thread);
        }
        // Some hosts never yield, and whoever would end this wait may need the core. The program
        // may be doing useful work, so it runs for about half as long as it was last away.
        let calls = &thread.pacing.hook_calls;
        let most = match Contention::of(thread) {
            Contention::Nobody => HOOK_CALLS.1,
            _ => HOOK_CALLS.0.max(thread.last_yield_nanos.get() / (2 * HOOK_CALL_NANOS)),
        };
        calls.add(passes.into());
        if !worked && calls.get() >= most {
            calls.set(0);
            self.yield_core(thread);
        }
        worked
    }
}
