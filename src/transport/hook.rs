//! A place in the host's own progress loop, so that a rank serves its peers in any MPI call.
//!
//! Neither interface is standard, so both are looked up at run time: `opal_progress_register` in
//! Open MPI and `MPIX_Async_start` in MPICH from 4.3 on.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, ptr};

use mpi::ffi::MPI_Request;

/// `MPIX_Request_is_complete`: tests a request without driving progress.
pub type IsComplete = unsafe extern "C" fn(MPI_Request) -> c_int;
type OpalRegister = unsafe extern "C" fn(extern "C" fn() -> c_int) -> c_int;
type AsyncStart =
    unsafe extern "C" fn(extern "C" fn(*mut c_void) -> c_int, *mut c_void, c_int) -> c_int;

const MPIX_STREAM_NULL: c_int = 0x3c00_0000;
const MPIX_ASYNC_NOPROGRESS: c_int = 0;
const MPIX_ASYNC_DONE: c_int = 1;

/// What the hook calls. Returns whether it found work.
pub trait Hooked: Send + Sync {
    fn poll_from_host(&self) -> bool;

    /// Stops the calls to MPI that are not made on the program's own threads.
    fn stop_background(&self);
}

unsafe extern "C" {
    safe fn farside_call_before_finalize(callback: extern "C" fn());
}

/// Never freed, as the host may be calling it at any time.
static HOOKED: AtomicPtr<Arc<dyn Hooked>> = AtomicPtr::new(ptr::null_mut());
static FIRST_TO_GO: Mutex<Option<Box<dyn Send>>> = Mutex::new(None);

/// # Safety
/// `F` must be the function pointer type of the symbol.
pub(super) unsafe fn look_up<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise; an `Option` of a function pointer is `None` for null.
    unsafe { mem::transmute_copy(&libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
}

pub fn is_complete() -> Option<IsComplete> {
    // SAFETY: the type is that of MPICH's header.
    unsafe { look_up(c"PMPIX_Request_is_complete") }
}

fn hooked() -> Option<&'static Arc<dyn Hooked>> {
    // SAFETY: the pointer is null or leaked.
    unsafe { HOOKED.load(Acquire).as_ref() }
}

fn poll() -> Option<bool> {
    hooked().map(|hooked| hooked.poll_from_host())
}

extern "C" fn from_open_mpi() -> c_int {
    poll().map_or(0, c_int::from)
}

extern "C" fn from_mpich(_: *mut c_void) -> c_int {
    poll().map_or(MPIX_ASYNC_DONE, |_| MPIX_ASYNC_NOPROGRESS)
}

/// Returns whether the host has a hook.
pub fn install(hooked: Arc<dyn Hooked>) -> bool {
    HOOKED.store(Box::leak(Box::new(hooked)), Release);
    farside_call_before_finalize(withdraw);
    // SAFETY: the types are those of the two libraries' headers.
    unsafe {
        if let Some(register) = look_up::<OpalRegister>(c"opal_progress_register") {
            return register(from_open_mpi) == 0;
        }
        let start = look_up::<AsyncStart>(c"PMPIX_Async_start").filter(|_| is_complete().is_some());
        start.is_some_and(|start| start(from_mpich, ptr::null_mut(), MPIX_STREAM_NULL) == 0)
    }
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
