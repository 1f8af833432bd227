//! The gate that every call of the host passes: a lock that is biased to the program.
//!
//! The program's threads only count themselves in and out, and the main thread does so with plain
//! stores. The background thread takes `LOCK`, sets `MUST_LOCK`, and makes all threads fence. It
//! then either sees a thread inside and stays out, or that thread sees `MUST_LOCK` and sleeps on
//! the lock. The flag stays set until the program's next call, so a computing rank is fenced once.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, compiler_fence, fence};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use farside::raw::HostAccess;
use rustix::thread::{MembarrierCommand, membarrier};

use crate::lock;

/// A count has the calls in progress in its low bits, and all calls so far in the others.
const IN_PROGRESS: u64 = (1 << 24) - 1;
const NEW_CALL: u64 = (1 << 24) + 1;
/// A rank that has been in one call for this long may be waiting for a peer that waits for it.
const BLOCKED_AFTER: Duration = Duration::from_millis(100);

/// Whether the gate is in use. It is not if the program has `MPI_THREAD_MULTIPLE`.
static IS_ON: AtomicBool = AtomicBool::new(false);
/// The thread that counts in `MAIN_CALLS`, or zero.
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
static MAIN_CALLS: AtomicU64 = AtomicU64::new(0);
/// The outermost calls of the program's other threads.
static OTHER_CALLS: AtomicU64 = AtomicU64::new(0);
/// Whether the program must take `LOCK` to pass. Cleared only under it.
static MUST_LOCK: AtomicBool = AtomicBool::new(false);
/// How many [`Closure`]s there are.
static CLOSURES: AtomicUsize = AtomicUsize::new(0);
/// Held by the background thread while it may call the host.
static LOCK: Mutex<Locked> = Mutex::new(Locked { has_fenced: false, last_seen: None });

struct Locked {
    /// Whether all threads have fenced since `MUST_LOCK` was set.
    has_fenced: bool,
    /// The sum of the counts, and since when it has been that.
    last_seen: Option<(u64, Instant)>,
}

thread_local! {
    /// Whether this thread, if it is not the main one, has passed the gate already.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static HELD: Cell<Option<MutexGuard<'static, Locked>>> = const { Cell::new(None) };
}

/// Starts counting. The calling thread becomes the main one, unless there is one.
pub fn turn_on() {
    /// A forked child has no background thread, but may have a copy of the lock that it held.
    extern "C" fn turn_off() {
        IS_ON.store(false, SeqCst);
        MAIN_THREAD.store(0, SeqCst);
        MUST_LOCK.store(false, SeqCst);
    }
    if IS_ON.swap(true, SeqCst) {
        return;
    }
    // SAFETY: the handler only stores to atomics.
    unsafe { libc::pthread_atfork(None, None, Some(turn_off)) };
    if membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok() {
        MAIN_THREAD.store(this_thread(), SeqCst);
    }
}

#[inline]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// A number that no other running thread has, and never zero.
#[inline]
fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the address of the thread's control block in its first word.
    unsafe {
        let thread;
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, nomem, pure));
        thread
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: always allowed.
    unsafe {
        libc::pthread_self() as usize
    }
}

/// The main thread's stay in the host. It also ends if an error handler throws an exception.
pub struct MainPass(());

/// Any thread's stay in the host.
pub enum Pass {
    Main { _pass: MainPass },
    Other,
    Uncounted,
}

/// Lets the main thread in, unless it would have to wait.
#[inline]
pub fn enter_quickly() -> Option<MainPass> {
    if this_thread() != MAIN_THREAD.load(Relaxed) {
        return None;
    }
    let before = MAIN_CALLS.load(Relaxed);
    MAIN_CALLS.store(before.wrapping_add(NEW_CALL), Relaxed);
    compiler_fence(SeqCst);
    if MUST_LOCK.load(SeqCst) {
        MAIN_CALLS.store(before, Release);
        return None;
    }
    Some(MainPass(()))
}

#[inline]
pub fn enter() -> Pass {
    if is_on() { count_in() } else { Pass::Uncounted }
}

#[inline(never)]
fn count_in() -> Pass {
    if this_thread() == MAIN_THREAD.load(Relaxed) {
        let before = MAIN_CALLS.load(Relaxed);
        MAIN_CALLS.store(before.wrapping_add(NEW_CALL), Relaxed);
        wait_if_asked(before);
        Pass::Main { _pass: MainPass(()) }
    } else if IS_INSIDE.replace(true) {
        Pass::Uncounted
    } else {
        OTHER_CALLS.fetch_add(NEW_CALL, SeqCst);
        wait_if_asked(0);
        Pass::Other
    }
}

impl Drop for MainPass {
    #[inline]
    fn drop(&mut self) {
        let after = MAIN_CALLS.load(Relaxed) - 1;
        MAIN_CALLS.store(after, Release);
        wait_if_asked(after);
    }
}

impl Drop for Pass {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn count_out() {
            IS_INSIDE.set(false);
            OTHER_CALLS.fetch_sub(1, SeqCst);
            wait_if_asked(0);
        }
        if let Self::Other = self {
            count_out();
        }
    }
}

/// Waits for the background thread to leave. A call within one of the `outer` calls does not,
/// because it may hold a lock of the host's that the background thread is waiting for.
#[inline]
fn wait_if_asked(outer: u64) {
    #[cold]
    #[inline(never)]
    fn wait(outer: u64) {
        if outer & IN_PROGRESS == 0 {
            let mut locked = lock(&LOCK);
            locked.has_fenced = false;
            MUST_LOCK.store(false, SeqCst);
        }
    }
    compiler_fence(SeqCst);
    if MUST_LOCK.load(SeqCst) {
        wait(outer);
    }
}

/// Keeps the gate closed to the background thread, from the maker's next call of the host until
/// this is dropped.
pub struct Closure(());

pub fn close() -> Closure {
    CLOSURES.fetch_add(1, SeqCst);
    MUST_LOCK.store(true, SeqCst);
    Closure(())
}

impl Drop for Closure {
    fn drop(&mut self) {
        CLOSURES.fetch_sub(1, SeqCst);
    }
}

fn counts() -> u64 {
    MAIN_CALLS.load(SeqCst).wrapping_add(OTHER_CALLS.load(SeqCst))
}

impl Locked {
    /// Makes the program wait at the gate, and returns its counts.
    fn stop_program(&mut self) -> u64 {
        if !std::mem::replace(&mut self.has_fenced, true) {
            MUST_LOCK.store(true, SeqCst);
            fence(SeqCst);
            if MAIN_THREAD.load(SeqCst) != 0 {
                membarrier(MembarrierCommand::PrivateExpedited).expect("it is registered");
            }
        }
        counts()
    }

    /// Whether the program has long been in one call. If so, it cannot return from that for now.
    fn hold_if_blocked(&mut self) -> bool {
        let counts = counts();
        let last_seen = self.last_seen.filter(|&(seen, _)| seen == counts);
        let (_, since) = *self.last_seen.insert(last_seen.unwrap_or((counts, Instant::now())));
        counts & IN_PROGRESS != 0
            && since.elapsed() >= BLOCKED_AFTER
            && self.stop_program() == counts
    }
}

/// The background thread's side of the gate.
pub struct Access {
    /// Whether the host runs at `MPI_THREAD_MULTIPLE`.
    pub is_concurrent: bool,
    /// Whether a rank that is blocked in the host serves its peers from there.
    pub is_hooked: bool,
}

impl HostAccess for Access {
    fn try_enter(&self) -> bool {
        let mut locked = lock(&LOCK);
        let is_open = || CLOSURES.load(SeqCst) == 0;
        let is_empty = |counts| counts & IN_PROGRESS == 0;
        // Even where the host allows two threads, they would spin on its locks and share a core.
        let may_enter = if self.is_concurrent && !self.is_hooked {
            // Without a hook, nobody else could answer the peer that a blocked rank waits for.
            is_open() || locked.hold_if_blocked()
        } else {
            is_open() && is_empty(counts()) && is_empty(locked.stop_program()) && is_open()
        };
        if may_enter {
            IS_INSIDE.set(true);
            HELD.set(Some(locked));
        }
        may_enter
    }

    fn leave(&self) {
        IS_INSIDE.set(false);
        HELD.set(None);
    }
}
