//! The thread that serves peers while the program computes.
//!
//! It usually shares its rank's core, so it stays out of the way: it naps for longer and longer
//! while there is no work or the program drives the engine itself, and parks when no window needs
//! it. It reads the doorbell before it looks for work, so no ring is lost.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::time::Duration;

use super::lifecycle::Lifecycle;
use super::{Progress, Sweep};
use crate::memory::Doorbell;
use crate::sync::{AtomicBool, Instant, Mutex, Thread, fence, thread};
use crate::transport::{PollScope, hook};

const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(4);
/// How long the thread polls after work: an origin's next request is about a round trip away.
const LINGER: Duration = Duration::from_micros(25);
/// More polls than this between two of the thread's own show that the program is polling.
const LINGER_POLLS: u64 = 16;
const SWEEP_INTERVAL: Duration = Duration::from_millis(2);

/// Says when the background thread may call the host MPI library.
///
/// The host may run the program's callbacks in any call, and below `MPI_THREAD_MULTIPLE` only one
/// thread may be in it. While the thread is kept out, it still serves the ranks of this host.
pub trait HostAccess: Sync {
    /// Whether the thread may call the host, from now until [`leave`](Self::leave). Never waits.
    fn try_enter(&self) -> bool;

    /// Follows each [`try_enter`](Self::try_enter) that has returned true.
    fn leave(&self);
}

pub struct Background {
    pub host_access: std::sync::OnceLock<&'static dyn HostAccess>,
    lifecycle: Lifecycle,
    thread_id: std::sync::OnceLock<i32>,
    doorbell: &'static Doorbell,
    /// A thread that has yet to start counts as parked.
    parked: AtomicBool,
    dismissed: AtomicBool,
    wakers: Mutex<Vec<Waker>>,
}

impl Background {
    pub(super) fn new(doorbell: &'static Doorbell) -> Self {
        let (parked, dismissed, wakers, lifecycle, thread_id, host_access) = Default::default();
        Self { host_access, lifecycle, thread_id, doorbell, parked, dismissed, wakers }
    }

    /// Naps, or parks if `is_needed` says no. Returns early on a ring after `rings`.
    pub(super) fn rest(&self, rings: u32, nap: Duration, is_needed: impl Fn() -> bool) {
        self.parked.store(!is_needed(), SeqCst);
        fence(SeqCst);
        let parks = self.parked.load(SeqCst) && !is_needed();
        self.doorbell.sleep(rings, (!parks).then_some(nap));
        self.parked.store(false, SeqCst);
    }

    /// Wakes the futures that wait for a poll of the engines. Returns whether there were any.
    fn wake_futures(&self) -> bool {
        let wakers = mem::take(&mut *self.wakers.lock());
        let any = !wakers.is_empty();
        wakers.into_iter().for_each(Waker::wake);
        any
    }
}

impl Progress {
    /// From now on, the first work for the thread starts it.
    pub fn allow_thread(self: &Arc<Self>) {
        self.background.lifecycle.allow(self);
        self.background.parked.store(true, SeqCst);
    }

    /// The kernel's id of the thread, once it runs.
    pub fn thread_id(&self) -> Option<i32> {
        self.background.thread_id.get().copied()
    }

    /// Call this after giving the thread something to do.
    pub fn wake_thread_if_parked(&self) {
        fence(SeqCst);
        if self.background.parked.load(SeqCst) {
            self.wake_thread();
        }
    }

    fn wake_thread(&self) {
        match self.background.lifecycle.start_if_due() {
            Ok(()) => self.background.doorbell.ring(),
            Err(error) => _ = self.fail(error),
        }
    }

    /// Ends the thread, which otherwise runs until there is a failure.
    pub fn join_thread(&self) {
        self.background.dismissed.store(true, SeqCst);
        self.background.doorbell.ring();
        self.background.lifecycle.join();
    }

    /// Has the thread wake `waker` soon, after a poll of the engines.
    pub fn wake_later(&self, waker: Waker) {
        let mut wakers = self.background.wakers.lock();
        wakers.push(waker);
        let is_first = wakers.len() == 1;
        drop(wakers);
        if is_first {
            self.wake_thread();
        }
        if self.failure.get().is_some() {
            self.background.wake_futures();
        }
    }

    /// One round of the thread's work, for the simulator.
    #[cfg(all(test, not(loom)))]
    pub fn stand_in_for_thread(&self) {
        self.poll_all(thread::current(), PollScope::Quick, Sweep::Now);
        self.sweep_pipelines(thread::current(), false);
        self.release_closed(true);
    }

    pub(super) fn serve(&self) {
        self.background.thread_id.get_or_init(|| rustix::thread::gettid().as_raw_pid());
        // Wakers and the destructors of users' memory run here.
        if let Err(payload) =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.serve_until_failure()))
        {
            self.record(super::engine::panicked(&*payload));
        }
        self.background.wake_futures();
    }

    pub fn serve_until_failure(&self) {
        let (thread, background) = (thread::current(), &self.background);
        let (mut nap, mut polls, mut is_attended) = (SHORTEST_NAP, 0, false);
        let (mut rested, mut swept) = (Instant::now(), Instant::now());
        loop {
            let rings = background.doorbell.rings();
            if self.failure.get().is_some() || background.dismissed.load(SeqCst) {
                return;
            }
            let now = Instant::now();
            // A rest that a ring has cut short shows nothing new.
            is_attended = self.was_attended(polls, now - rested)
                || (is_attended && now - rested < SHORTEST_NAP);
            let sweep = if now - swept >= SWEEP_INTERVAL { Sweep::Now } else { Sweep::Never };
            if sweep == Sweep::Now {
                swept = now;
                self.sweep_pipelines(thread, false);
                self.release_closed(true);
            }
            let worked = self.poll_in_background(thread, sweep) == Some(true);
            if worked {
                hook::expect_work();
            }
            let has_futures = !background.wakers.lock().is_empty();
            if (worked && !is_attended) || has_futures {
                is_attended |= self.linger(thread, has_futures);
            }
            let is_busy = background.wake_futures()
                || worked
                || self.engines().any(|engine| engine.is_urgent());
            nap = if is_busy && !is_attended { SHORTEST_NAP } else { LONGEST_NAP.min(nap * 2) };
            (polls, rested) = (self.polls(), Instant::now());
            background.rest(rings, nap, || {
                self.is_active() || !self.closed.is_empty() || !self.pipelines.lock().is_empty()
            });
        }
    }

    fn poll_in_background(&self, thread: &'static Thread, sweep: Sweep) -> Option<bool> {
        let Some(access) = self.background.host_access.get() else {
            return self.poll_all(thread, PollScope::Quick, sweep);
        };
        // A message may still have to leave after the last window with other hosts has closed.
        let needs_host =
            !self.has_only_neighbours() || self.engines().any(|engine| engine.is_urgent());
        if !(needs_host && access.try_enter()) {
            return self.poll_all(thread, PollScope::WithoutHost, sweep);
        }
        let worked = self.poll_all(thread, PollScope::Quick, sweep);
        access.leave();
        worked
    }

    /// Polls until work stops coming or the program polls too; with `once`, until the first work.
    /// Returns whether the program polls.
    fn linger(&self, thread: &'static Thread, once: bool) -> bool {
        let (mut last_work, mut polls) = (Instant::now(), self.polls());
        while last_work.elapsed() < LINGER && self.failure.get().is_none() {
            let polled = self.poll_in_background(thread, Sweep::Sometimes);
            let by_others =
                self.polls().saturating_sub(polls) > LINGER_POLLS * self.engines().count() as u64;
            polls = self.polls();
            match polled {
                _ if by_others => return true,
                Some(true) if once || !self.background.wakers.lock().is_empty() => break,
                Some(true) => last_work = Instant::now(),
                Some(false) => {}
                None => return true,
            }
        }
        false
    }
}
