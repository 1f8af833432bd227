//! Finalising MPI when the process exits, which is when a rank is first known to have failed.
//!
//! A destructor cannot tell an early return from the program's end. If it waited for the peers
//! while they wait for this rank, the job would hang, and `main` would never print its error.

use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use mpi::environment::Universe;
use rustix::process::{Pid, getpid};
use rustix::thread::gettid;

use crate::raw::Runtime;

/// How long a rank that has failed waits for the others, which may be printing their own errors.
const GRACE: Duration = Duration::from_secs(3);

struct Ending {
    runtime: Runtime,
    universe: Universe,
    process: Pid,
}

unsafe extern "C" {
    fn on_exit(handler: unsafe extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Keeps `universe` until the process exits. Only the main thread does that, as MPI wants to be
/// finalised by the thread that initialised it. On any other, or in a panic, it is dropped now.
pub(super) fn finalize_at_exit(runtime: &Runtime, universe: Universe) {
    let process = getpid();
    if gettid() != process || std::thread::panicking() {
        return;
    }
    let ending = Box::into_raw(Box::new(Ending { runtime: runtime.clone(), universe, process }));
    // SAFETY: the box goes to the handler if that is registered, and else comes back here.
    unsafe {
        if on_exit(finalize, ending.cast()) != 0 {
            drop(Box::from_raw(ending));
        }
    }
}

/// # Safety
/// `ending` must be a boxed [`Ending`], which this takes.
unsafe extern "C" fn finalize(status: c_int, ending: *mut c_void) {
    // SAFETY: the caller's promise.
    let Ending { runtime, universe, process } = *unsafe { Box::from_raw(ending.cast()) };
    // A forked child inherits the handler, but is no rank.
    if getpid() != process {
        return std::mem::forget(universe);
    }
    let exited = Instant::now();
    let watch = || {
        if status != 0 && exited.elapsed() > GRACE {
            runtime.abort(&format!("ending the job, because this rank exits with status {status}"));
        }
    };
    if let Err(error) = runtime.shut_down_watched(watch) {
        runtime.abort(&error.to_string());
    }
}
