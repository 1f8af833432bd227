//! Who else wants a thread's core, and so how soon the thread should yield it.
//!
//! The length of its last yield shows that. If it returned at once, nobody does. If it took
//! microseconds, the others are waiting too, and all do best to yield soon. If it took a time
//! slice, one of them computes or spins, and yielding is a last resort.

use std::time::{Duration, Instant};

use super::Progress;
use crate::protocol::Route;
use crate::sync::Thread;

/// A yield shorter than this has let no other thread run.
const UNSHARED: Duration = Duration::from_micros(2);
/// A yield longer than this has let another thread run for a whole time slice.
pub(super) const HOGGED: Duration = Duration::from_micros(300);
/// What a yield has shown is trusted for this many times its length, and at least for `TRUSTED`.
const TRUSTED_TIMES: u32 = 20;
const TRUSTED: Duration = Duration::from_millis(1);
/// Threads that poll at least this often are doing nothing else.
const ATTENTIVE: Duration = Duration::from_micros(50);

/// Who else runs on a thread's core.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contention {
    /// The last yield was too long ago.
    Unknown,
    Nobody,
    /// Threads of this process that wait in Farside too.
    Siblings,
    /// Other processes that wait.
    Waiters,
    /// A thread that computes or spins, and keeps the core for whole time slices.
    Hog,
}

impl Contention {
    /// As the thread's last yield showed, however long ago.
    #[inline]
    pub fn of(thread: &Thread) -> Self {
        match thread.last_yield_nanos.get() {
            nanos if nanos < UNSHARED.as_nanos() as u64 => Self::Nobody,
            nanos if nanos > HOGGED.as_nanos() as u64 => Self::Hog,
            _ if thread.met_a_sibling.get() != 0 => Self::Siblings,
            _ => Self::Waiters,
        }
    }

    pub(super) fn is_waiting_too(self) -> bool {
        matches!(self, Self::Siblings | Self::Waiters)
    }

    /// How long a wait that finds no work spins between yields.
    pub(super) fn spin_budget(self, waits_for_neighbour: bool) -> Duration {
        Duration::from_nanos(match self {
            Self::Unknown => 2_000,
            Self::Nobody => 20_000,
            // A neighbour on another core answers sooner than siblings can change places.
            Self::Siblings if waits_for_neighbour => 3_000,
            Self::Siblings | Self::Waiters => 900,
            Self::Hog => 150_000,
        })
    }
}

impl Progress {
    /// Yields the core, records what that shows of its other users, and returns the time
    /// afterwards.
    pub fn yield_core(&self, thread: &Thread) -> Instant {
        let was_alone = Contention::of(thread) == Contention::Nobody;
        let after = self.time_yield(thread);
        // The first yield for a while finds the caches cold, and may seem to have let others run.
        let is_doubtful = was_alone && Contention::of(thread) == Contention::Waiters;
        if is_doubtful { self.time_yield(thread) } else { after }
    }

    fn time_yield(&self, thread: &Thread) -> Instant {
        let (before, polls) = (Instant::now(), self.polls());
        std::thread::yield_now();
        let after = Instant::now();
        // Threads that wait in Farside are no hogs, though each may have taken the others for one.
        let away = after - before;
        let away = if self.was_attended(polls, away) { away.min(HOGGED) } else { away };
        thread.last_yield_nanos.set(away.as_nanos() as u64);
        thread.met_a_sibling.set(u64::from(self.polls() != polls));
        let trusted = after - self.started + TRUSTED.max(away * TRUSTED_TIMES);
        thread.yield_trusted_nanos.set(trusted.as_nanos() as u64);
        after
    }

    /// Whether a thread that is about to send and wait should [let others issue](Self::let_siblings_issue)
    /// first. To a neighbour that would cost more than it saves.
    #[inline]
    pub fn may_share_frame(thread: &Thread, route: Route) -> bool {
        route == Route::Mpi && Contention::of(thread) == Contention::Siblings
    }

    /// Lets the threads that share the core add their operations, so that one message serves all.
    pub fn let_siblings_issue(&self, thread: &Thread) {
        self.yield_core(thread);
        thread.pacing.has_waited.set(1);
    }

    /// [`Contention::of`], unless that is stale. Among waiters a thread yields often enough to know.
    pub(super) fn contention(&self, thread: &Thread, now: Instant) -> Contention {
        let is_fresh =
            || now - self.started <= Duration::from_nanos(thread.yield_trusted_nanos.get());
        match Contention::of(thread) {
            contention if contention.is_waiting_too() || is_fresh() => contention,
            _ => Contention::Unknown,
        }
    }

    pub(super) fn polls(&self) -> u64 {
        self.engines().map(|engine| engine.polls.get()).sum()
    }

    /// Whether other threads have polled without a long gap during the last `time`. `polls` is the
    /// count of polls at its start.
    pub(super) fn was_attended(&self, polls: u64, time: Duration) -> bool {
        u128::from(self.polls().saturating_sub(polls)) * ATTENTIVE.as_nanos() > time.as_nanos()
    }
}
