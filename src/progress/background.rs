//! The thread that serves peers while the program computes.
//!
//! It usually shares its rank's core, so it stays out of the way: it naps for longer and longer
//! while there is no work or the program drives the engine itself, and parks when no window needs
//! it. It reads the doorbell before it looks for work, so no ring is lost.

use std::mem::{self, MaybeUninit};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, ptr};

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
    doorbell: &'static Doorbell,
    parked: AtomicBool,
    dismissed: AtomicBool,
    wakers: Mutex<Vec<Waker>>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl Background {
    pub(super) fn new(doorbell: &'static Doorbell) -> Self {
        let (parked, dismissed, wakers, handle, host_access) = Default::default();
        Self { host_access, doorbell, parked, dismissed, wakers, handle }
    }

    /// Call this after giving the thread something to do.
    pub fn wake_if_parked(&self) {
        fence(SeqCst);
        if self.parked.load(SeqCst) {
            self.doorbell.ring();
        }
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
    pub fn start_thread(self: &Arc<Self>) -> io::Result<()> {
        let progress = self.clone();
        let handle =
            std::thread::Builder::new().name("farside".into()).spawn(move || progress.serve())?;
        *self.background.handle.lock() = Some(handle);
        Ok(())
    }

    /// Ends the thread, which otherwise runs until there is a failure.
    pub fn join_thread(&self) {
        self.background.dismissed.store(true, SeqCst);
        self.background.doorbell.ring();
        let handle = self.background.handle.lock().take();
        // A panic there has been printed, and recorded as the failure.
        let _ = handle.map(JoinHandle::join);
    }

    /// Has the thread wake `waker` soon, after a poll of the engines.
    pub fn wake_later(&self, waker: Waker) {
        let mut wakers = self.background.wakers.lock();
        wakers.push(waker);
        let is_first = wakers.len() == 1;
        drop(wakers);
        if self.failure.get().is_some() {
            self.background.wake_futures();
        } else if is_first {
            self.background.doorbell.ring();
        }
    }

    /// One round of the thread's work, for the simulator.
    #[cfg(all(test, not(loom)))]
    pub fn stand_in_for_thread(&self) {
        self.poll_all(thread::current(), PollScope::Quick, Sweep::Now);
        self.sweep_pipelines(thread::current(), false);
        self.release_closed(true);
    }

    fn serve(&self) {
        prepare_thread();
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

/// Leaves signals to the program's threads, and makes naps as short as they are asked to be.
fn prepare_thread() {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    let mut blocked = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set, and no call can fail with these arguments.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        // If the thread raised one of these while it is blocked, the kernel would end the process
        // and pass over the program's handler, which may be there to map the page.
        for fault in [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), ptr::null_mut());
    }
    // Where it is refused, naps are merely longer.
    let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1000));
}
