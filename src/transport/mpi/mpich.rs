//! What Farside uses of MPICH beyond the standard: the progress extensions of version 4.3.

use std::ffi::{c_int, c_void};
use std::ptr;

use mpi::environment::library_version;
use mpi::ffi::MPI_Request;

use super::comm::is_multithreaded;
use super::{hook, look_up};

/// `MPIX_Request_is_complete`: tests a request without driving progress.
pub type IsComplete = unsafe extern "C" fn(MPI_Request) -> c_int;
type AsyncStart =
    unsafe extern "C" fn(extern "C" fn(*mut c_void) -> c_int, *mut c_void, c_int) -> c_int;

const MPIX_STREAM_NULL: c_int = 0x3c00_0000;
const MPIX_ASYNC_NOPROGRESS: c_int = 0;
const MPIX_ASYNC_DONE: c_int = 1;

pub fn is_complete() -> Option<IsComplete> {
    // SAFETY: the type is that of MPICH's header.
    unsafe { look_up(c"PMPIX_Request_is_complete") }
}

/// Such a build runs hooks while it holds its one lock, which any call from a hook would wait for.
fn has_global_lock() -> bool {
    let build = library_version().unwrap_or_default();
    is_multithreaded() && (build.contains("ch3") || build.contains("thread-cs=global"))
}

/// The function that adds a hook, if the host has it and all that a hook needs.
pub fn hook_entry() -> Option<AsyncStart> {
    // SAFETY: the type is that of MPICH's header.
    is_complete().and(unsafe { look_up(c"PMPIX_Async_start") })
}

/// Returns whether MPICH will call the hook.
pub fn install_hook() -> bool {
    extern "C" fn poll(_: *mut c_void) -> c_int {
        hook::poll(MPIX_ASYNC_NOPROGRESS, MPIX_ASYNC_NOPROGRESS, MPIX_ASYNC_DONE)
    }
    // SAFETY: the callback may be called at any time, by any thread, and has no state.
    let add = |start: AsyncStart| unsafe { start(poll, ptr::null_mut(), MPIX_STREAM_NULL) } == 0;
    hook_entry().filter(|_| !has_global_lock()).is_some_and(add)
}
