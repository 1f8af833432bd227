//! A place in the host's own progress loop, so that a rank serves its peers in any MPI call.
//!
//! No standard interface gives that, so each host has its own way in.
//!
//! A pass of that loop may take only some nanoseconds, and the program's own messages wait for it.
//! So the longer the hook has found no work, the more passes it skips. If no window needs it,
//! it leaves the loop until the next one is made.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError};

use super::{mpich, open_mpi};

/// The hook skips one pass for each so many that have been idle, and so delays a request by a small
/// part of the time since the last.
const IDLE_PASSES_PER_SKIP: u32 = 256;
const MOST_SKIPS: u32 = 15;

/// What the hook calls.
pub trait Hooked: Send + Sync {
    /// Serves peers from within the host's progress loop, which has made so many `passes` since the
    /// last call. Returns whether there was work.
    fn poll_from_host(&self, passes: u32) -> bool;

    /// Whether there are peers to serve. Only the making of a window turns this true for long.
    fn has_peers_to_serve(&self) -> bool;

    /// Stops the calls to MPI that are not made on the program's own threads.
    fn stop_background(&self);
}

unsafe extern "C" {
    safe fn farside_call_before_finalize(callback: extern "C" fn());
}

/// Never freed, as the host may be calling it at any time.
static HOOKED: AtomicPtr<Arc<dyn Hooked>> = AtomicPtr::new(ptr::null_mut());
static FIRST_TO_GO: Mutex<Option<Box<dyn Send>>> = Mutex::new(None);

fn hooked() -> Option<&'static Arc<dyn Hooked>> {
    // SAFETY: the pointer is null or leaked.
    unsafe { HOOKED.load(Acquire).as_ref() }
}

pub(super) fn has_peers_to_serve() -> bool {
    hooked().is_some_and(|hooked| hooked.has_peers_to_serve())
}

/// Which passes of the host's loop poll. Threads may undo each other's counts, which only shifts
/// that.
struct Spacing {
    idle_passes: AtomicU32,
    skips_left: AtomicU32,
}

static SPACING: Spacing = Spacing::new();

impl Spacing {
    const fn new() -> Self {
        Self { idle_passes: AtomicU32::new(0), skips_left: AtomicU32::new(0) }
    }

    fn skips_after(idle_passes: u32) -> u32 {
        (idle_passes / IDLE_PASSES_PER_SKIP).min(MOST_SKIPS)
    }

    #[inline]
    fn skips_pass(&self) -> bool {
        let left = self.skips_left.load(Relaxed).checked_sub(1);
        left.inspect(|&left| self.skips_left.store(left, Relaxed)).is_some()
    }

    fn set_idle_passes(&self, passes: u32) {
        self.idle_passes.store(passes, Relaxed);
        self.skips_left.store(Self::skips_after(passes), Relaxed);
    }

    fn is_widest(&self) -> bool {
        Self::skips_after(self.idle_passes.load(Relaxed)) == MOST_SKIPS
    }

    /// Runs a pass that is not skipped.
    fn run(&self, poll: impl FnOnce(u32) -> bool) -> bool {
        let idle = self.idle_passes.load(Relaxed);
        let passes = Self::skips_after(idle) + 1;
        let worked = poll(passes);
        self.set_idle_passes(if worked { 0 } else { idle.saturating_add(passes) });
        worked
    }
}

/// Whether the hook is in the host's loop.
struct Presence {
    has_left: bool,
    /// How many [`Stay`]s there are.
    stays: usize,
}

static PRESENCE: Mutex<Presence> = Mutex::new(Presence { has_left: false, stays: 0 });

/// Keeps the hook in the host's loop while a window is being made.
pub struct Stay(());

/// Brings the hook back if it has left. The background thread is then not calling the host either.
pub fn stay() -> Stay {
    let mut presence = PRESENCE.lock().unwrap_or_else(PoisonError::into_inner);
    presence.stays += 1;
    if presence.has_left && hooked().is_some() {
        presence.has_left = !join_loop();
        expect_work();
    }
    Stay(())
}

impl Drop for Stay {
    fn drop(&mut self) {
        PRESENCE.lock().unwrap_or_else(PoisonError::into_inner).stays -= 1;
    }
}

fn join_loop() -> bool {
    open_mpi::install_hook() || mpich::install_hook()
}

/// Returns whether the hook has left the host's loop, or is to.
fn try_leave(hooked: &dyn Hooked) -> bool {
    // The lock's holder may be waiting to enter the host.
    let Ok(mut presence) = PRESENCE.try_lock() else { return false };
    let leaves = presence.stays == 0 && !hooked.has_peers_to_serve();
    if leaves {
        open_mpi::remove_hook();
        presence.has_left = true;
    }
    leaves
}

/// Gives what the host's callback returns: `idle`, `worked`, or `done` to be called no more.
#[inline]
pub(super) fn poll(idle: c_int, worked: c_int, done: c_int) -> c_int {
    if SPACING.skips_pass() { idle } else { poll_in_full(idle, worked, done) }
}

#[cold]
#[inline(never)]
extern "C" fn poll_in_full(idle: c_int, worked: c_int, done: c_int) -> c_int {
    let Some(hooked) = hooked() else { return done };
    if SPACING.is_widest() && !hooked.has_peers_to_serve() && try_leave(&**hooked) {
        done
    } else if SPACING.run(|passes| hooked.poll_from_host(passes)) {
        worked
    } else {
        idle
    }
}

/// Has the hook poll at every pass again, as somebody else has found work that it has missed.
pub fn expect_work() {
    SPACING.set_idle_passes(0);
}

/// Whether the host has the symbols that [`install`] needs. It makes no call to MPI.
pub fn is_available() -> bool {
    open_mpi::hook_entry().is_some() || mpich::hook_entry().is_some()
}

/// Returns whether the host has a hook.
pub fn install(hooked: Arc<dyn Hooked>) -> bool {
    HOOKED.store(Box::leak(Box::new(hooked)), Release);
    farside_call_before_finalize(withdraw);
    let mut presence = PRESENCE.lock().unwrap_or_else(PoisonError::into_inner);
    presence.has_left = false;
    join_loop()
}

/// Leaves progress to Farside's own calls. This must precede MPICH's `MPI_Finalize`, which waits
/// for every hook to end and then stops locking, both before it runs any callback.
pub extern "C" fn withdraw() {
    let first = FIRST_TO_GO.lock().unwrap_or_else(PoisonError::into_inner).take();
    drop(first);
    hooked().inspect(|hooked| hooked.stop_background());
    remove();
}

/// Has [`withdraw`] drop `value` first, while other threads may still call MPI.
pub fn drop_before_finalize(value: impl Send + 'static) {
    *FIRST_TO_GO.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(value));
}

/// Makes the hook do nothing. MPICH then drops it; Open MPI keeps it until it finalises.
pub fn remove() {
    /// Keeps what is never freed in sight of leak checkers.
    static RETIRED: Mutex<Vec<&Arc<dyn Hooked>>> = Mutex::new(Vec::new());
    RETIRED.lock().unwrap_or_else(PoisonError::into_inner).extend(hooked());
    HOOKED.store(ptr::null_mut(), Release);
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn passes_are_skipped_only_after_many_idle_ones_and_until_there_is_work() {
        let spacing = Spacing::new();
        let polls_in = |passes, has_work| {
            let polls = (0..passes).filter(|_| !spacing.skips_pass());
            polls.map(|_| spacing.run(|_| has_work)).fold(0, |polls, _| polls + 1)
        };
        assert_eq!(polls_in(IDLE_PASSES_PER_SKIP, false), IDLE_PASSES_PER_SKIP);
        polls_in(MOST_SKIPS * IDLE_PASSES_PER_SKIP, false);
        assert_eq!(polls_in(10 * (MOST_SKIPS + 1), false), 10);
        assert!(polls_in(100, true) >= 100 - MOST_SKIPS);
    }
}
