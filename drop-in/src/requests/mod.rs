//! The requests of `MPI_Rput` and its kin.
//!
//! Every request is one of the host's, so the host itself deals with mixed arrays and statuses.
//! That of an unfinished operation is a generalised request. Each wait and test call first
//! completes those among its arguments that have finished, and then goes on to the host.

mod calls;
mod completion;

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use farside::raw;
use mpi::ffi::{self, MPI_Request, MPI_Status};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::failure::Outcome;
use crate::host::{self, Handle, SUCCESS, output};
use crate::lock;
use crate::window::Window;

struct Operation {
    window: Arc<Window>,
    /// Each test may update it.
    completion: Mutex<raw::Request>,
}

/// The generalised requests that are not complete. The engine's own tests come through here, so
/// the lock is never held across a call to it.
static UNFINISHED: Mutex<FxHashMap<usize, Arc<Operation>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
/// Whether `UNFINISHED` has entries; written under its lock.
static ANY_UNFINISHED: AtomicBool = AtomicBool::new(false);

/// The request for an operation that has just been issued to `rank`.
pub fn for_operation(window: &Window, rank: c_int) -> Outcome<MPI_Request> {
    extern "C" fn query(_: *mut c_void, status: *mut MPI_Status) -> c_int {
        // SAFETY: the host passes a status to fill.
        unsafe {
            ((*status).MPI_SOURCE, (*status).MPI_TAG) = (ffi::MPI_ANY_SOURCE, ffi::MPI_ANY_TAG);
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

    let completion = (rank != ffi::MPI_PROC_NULL).then(|| window.engine().request(rank)).flatten();
    let Some(completion) = completion else {
        // The cheapest request that is complete from the start, and it needs no communicator.
        let mut message = host::MESSAGE_NO_PROC;
        // SAFETY: nothing is received.
        return output(|request| unsafe {
            ffi::PMPI_Imrecv(null_mut(), 0, host::BYTE, &mut message, request)
        });
    };
    // SAFETY: the callbacks have the right signatures and use no state.
    let request = output(|request| unsafe {
        ffi::PMPI_Grequest_start(Some(query), Some(free), Some(cancel), null_mut(), request)
    })?;
    let operation = Arc::new(Operation { window: window.share(), completion: completion.into() });
    let mut unfinished = lock(&UNFINISHED);
    unfinished.insert(request.bits(), operation);
    ANY_UNFINISHED.store(true, Relaxed);
    Ok(request)
}

/// Tells the host that `request` is complete, if it is an unfinished one of ours.
fn complete(request: MPI_Request) {
    let mut unfinished = lock(&UNFINISHED);
    let operation = unfinished.remove(&request.bits());
    ANY_UNFINISHED.store(!unfinished.is_empty(), Relaxed);
    drop(unfinished);
    if operation.is_some() {
        // SAFETY: the request is ours, and only one thread can have removed it.
        unsafe { ffi::PMPI_Grequest_complete(request) };
    }
}
