//! The request of an operation that is complete when its call returns.
//!
//! A receive from nobody is the host's cheapest, and needs no communicator. Open MPI and MPICH give
//! the same static object for all of those, so it has to be asked for only once.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mpi::ffi::{self, MPI_Request};

use crate::failure::Outcome;
use crate::host::{self, Handle, check, next, output};

/// No handle has the bits of these two.
const UNKNOWN: usize = usize::MAX;
const NOT_STATIC: usize = usize::MAX - 1;

static STATIC_REQUEST: AtomicUsize = AtomicUsize::new(UNKNOWN);

#[inline]
pub fn request() -> Outcome<MPI_Request> {
    match STATIC_REQUEST.load(Relaxed) {
        NOT_STATIC.. => ask_host(),
        bits => Ok(MPI_Request::from_bits(bits)),
    }
}

/// Whether `handle` is the static request, which needs no call to complete or free it.
#[inline]
pub fn is_static(handle: MPI_Request) -> bool {
    handle.bits() == STATIC_REQUEST.load(Relaxed)
}

pub fn forget() {
    STATIC_REQUEST.store(UNKNOWN, Relaxed);
}

#[inline(never)]
fn ask_host() -> Outcome<MPI_Request> {
    let receive = || {
        let mut message = host::MESSAGE_NO_PROC;
        // SAFETY: nothing is received.
        output(|request| unsafe {
            next::PMPI_Imrecv(null_mut(), 0, host::BYTE, &mut message, request)
        })
    };
    let request = receive()?;
    if STATIC_REQUEST.load(Relaxed) == UNKNOWN {
        let mut second = receive()?;
        STATIC_REQUEST.store(if second == request { request.bits() } else { NOT_STATIC }, Relaxed);
        // SAFETY: the request is this function's own.
        check(unsafe { next::PMPI_Wait(&mut second, ffi::RSMPI_STATUS_IGNORE) })?;
    }
    Ok(request)
}
