//! The requests of `MPI_Rput` and its kin.
//!
//! Every request is one of the host's, so the host itself deals with mixed arrays and statuses.
//! That of an unfinished operation is a generalised request. Each wait and test call first ends
//! those among its arguments that have finished, in one of two ways, and then goes on to the host:
//!
//! - If the call is sure to free the request, its window keeps it for another operation, and the
//!   host sees `MPI_REQUEST_NULL`. That saves making one, which costs many times the operation.
//! - Otherwise the host is told that it is complete, and it is no longer ours.
//!
//! A map for the whole process owns each [`Request`]. Any thread may look one up, and MPI lets only
//! one call at a time complete it.

mod calls;
mod complete;
mod completion;

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use farside::raw;
use mpi::ffi::{self, MPI_Request, MPI_Status, MPI_Win};

use crate::failure::Outcome;
use crate::handle_map::HandleMap;
use crate::host::{self, Handle, SUCCESS, next, output};
use crate::window::{Window, handles};

/// A generalised request that is not complete for the host: one in use, or a window's spare.
pub struct Request {
    handle: MPI_Request,
    window: Arc<Window>,
    /// `None` once the operation has finished.
    completion: Cell<Option<raw::Request>>,
}

// SAFETY: the host's handles work on any thread.
unsafe impl Send for Request {}
// SAFETY: MPI lets one call at a time complete a request, and those that only ask take turns.
unsafe impl Sync for Request {}

static OURS: HandleMap<Request, { 1 << 16 }> = HandleMap::new();
/// The number of entries in `OURS`.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// The request for an operation on `window` that has just been issued, and waits for `completion`.
#[inline(always)]
pub fn for_operation(window: MPI_Win, completion: Option<raw::Request>) -> Outcome<MPI_Request> {
    completion.map_or_else(complete::request, |completion| unfinished(window, completion))
}

#[inline(never)]
fn unfinished(window: MPI_Win, completion: raw::Request) -> Outcome<MPI_Request> {
    let window = handles::get(window).expect("the window was freed during a call on it");
    let spare = window.spare_requests.take().and_then(|bits| OURS.get(bits));
    let request = spare.map_or_else(|| Request::new(window), Ok)?;
    request.completion.set(Some(completion));
    Ok(request.handle)
}

/// Frees the spare requests of a window that is being freed.
pub fn free_spares(window: &Window) {
    for bits in window.spare_requests.close() {
        // SAFETY: a spare request is ours alone.
        unsafe { free(MPI_Request::from_bits(bits)) };
    }
}

/// Forgets the requests of windows that outlive MPI: a later session may use the handles anew.
pub fn forget_all() {
    complete::forget();
    if COUNT.swap(0, Relaxed) != 0 {
        // SAFETY: no other call runs while MPI shuts down.
        unsafe { OURS.clear() };
    }
}

impl Request {
    #[inline(never)]
    fn new(window: &Window) -> Outcome<&'static Self> {
        extern "C" fn query(_: *mut c_void, status: *mut MPI_Status) -> c_int {
            // SAFETY: the host passes a status to fill.
            unsafe {
                (*status).MPI_SOURCE = ffi::MPI_ANY_SOURCE;
                (*status).MPI_TAG = ffi::MPI_ANY_TAG;
                ffi::PMPI_Status_set_elements(status, host::BYTE, 0);
                ffi::PMPI_Status_set_cancelled(status, 0)
            }
        }
        extern "C" fn free(_: *mut c_void) -> c_int {
            SUCCESS
        }
        extern "C" fn cancel(_: *mut c_void, _: c_int) -> c_int {
            SUCCESS
        }
        // SAFETY: the callbacks have the right signatures and use no state.
        let handle = output(|request| unsafe {
            ffi::PMPI_Grequest_start(Some(query), Some(free), Some(cancel), null_mut(), request)
        })?;
        COUNT.fetch_add(1, Relaxed);
        let request = Self { handle, window: window.share(), completion: None.into() };
        Ok(OURS.insert(handle.bits(), request).0)
    }

    #[inline]
    fn any_exists() -> bool {
        COUNT.load(Relaxed) != 0
    }

    /// Ours behind a caller's handle; valid until it is recycled or handed over.
    #[inline]
    fn of(handle: MPI_Request) -> Option<&'static Self> {
        OURS.get(handle.bits())
    }

    /// Whether both wait for the same.
    #[inline]
    fn is_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.window, &other.window) && self.completion == other.completion
    }

    fn has_finished(&self) -> bool {
        self.completion.get().is_none()
    }

    /// Whether it has finished, or would with nothing to do or to report.
    #[inline]
    fn is_complete(&self) -> bool {
        let ask = |asked| self.window.while_open(|engine| engine.is_complete(asked));
        self.completion.get().and_then(ask).unwrap_or(true)
    }
}

// The functions below may destroy a request, so none has a reference to it as an argument: that
// would have to stay valid until the function returns.

/// Ends the request at `place` if it is one of an operation and has nothing to wait for or to
/// report. Returns whether it did.
#[inline]
fn try_end(place: &mut MPI_Request) -> bool {
    if complete::is_static(*place) {
        *place = host::REQUEST_NULL;
        return true;
    }
    #[inline(never)]
    fn try_recycle(place: &mut MPI_Request) -> bool {
        let Some(request) = Request::of(*place).filter(|request| request.is_complete()) else {
            return false;
        };
        // SAFETY: it is ours, and not used again.
        unsafe { recycle(place, request) };
        true
    }
    Request::any_exists() && try_recycle(place)
}

/// Takes `request` back from the program, whose handle is at `place`.
///
/// # Safety
/// The request is ours, and the caller does not use it again.
#[inline]
unsafe fn recycle(place: &mut MPI_Request, request: *const Request) {
    let handle = std::mem::replace(place, host::REQUEST_NULL);
    // SAFETY: the caller's promise.
    unsafe {
        if !Arc::as_ref(&(*request).window).spare_requests.give(handle.bits()) {
            free(handle);
        }
    }
}

/// Makes a request of ours a complete one of the host's.
///
/// # Safety
/// As for [`recycle`].
unsafe fn hand_over(handle: MPI_Request) {
    // The window may go with its last request, and call the host, so it outlives the entry.
    let _window = Request::of(handle).map(|request| Arc::clone(&request.window));
    COUNT.fetch_sub(1, Relaxed);
    // SAFETY: only this call has the request, and it is not complete yet.
    unsafe {
        OURS.remove(handle.bits());
        ffi::PMPI_Grequest_complete(handle);
    }
}

/// # Safety
/// As for [`recycle`], and the program does not have the request.
unsafe fn free(mut handle: MPI_Request) {
    // SAFETY: the caller's promise.
    unsafe {
        hand_over(handle);
        next::PMPI_Request_free(&mut handle);
    }
}
