//! The program's barriers, receives and probes, which poll if the host has no hook.

use std::ffi::{c_int, c_void};

use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Request, MPI_Status};

use super::marks::is_marked;
use super::{needed, unhooked, until};
use crate::host::{self, SUCCESS, next};

/// Starts a nonblocking call and waits for it.
///
/// # Safety
/// `start` stores a live request if it succeeds, and `status` is a caller's.
unsafe fn finish(start: impl FnOnce(*mut MPI_Request) -> c_int, status: *mut MPI_Status) -> c_int {
    let mut request = host::REQUEST_NULL;
    match start(&mut request) {
        // SAFETY: the caller's promise. The call is our own, in `requests`.
        SUCCESS => unsafe { ffi::PMPI_Wait(&mut request, status) },
        code => code,
    }
}

export! {
    fn MPI_Barrier(comm: MPI_Comm) -> c_int {
        // SAFETY: the caller's own argument.
        unsafe {
            if unhooked().is_some() && is_marked(comm) {
                finish(|request| ffi::PMPI_Ibarrier(comm, request), ffi::RSMPI_STATUS_IGNORE)
            } else {
                next::PMPI_Barrier(comm)
            }
        }
    }

    fn MPI_Recv(
        buffer: *mut c_void, count: c_int, datatype: MPI_Datatype, source: c_int, tag: c_int,
        comm: MPI_Comm, status: *mut MPI_Status,
    ) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe {
            if needed().is_none() {
                return next::PMPI_Recv(buffer, count, datatype, source, tag, comm, status);
            }
            let start = |into| ffi::PMPI_Irecv(buffer, count, datatype, source, tag, comm, into);
            finish(start, status)
        }
    }

    fn MPI_Probe(source: c_int, tag: c_int, comm: MPI_Comm, status: *mut MPI_Status) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe {
            let Some(runtime) = needed() else {
                return next::PMPI_Probe(source, tag, comm, status);
            };
            until(runtime, None, |flag| next::PMPI_Iprobe(source, tag, comm, flag, status))
        }
    }

    fn MPI_Iprobe(
        source: c_int, tag: c_int, comm: MPI_Comm, flag: *mut c_int, status: *mut MPI_Status,
    ) -> c_int {
        /// A function of its own, so that the usual call saves no registers for the poll.
        #[cold]
        #[inline(never)]
        unsafe extern "C-unwind" fn polling(
            source: c_int, tag: c_int, comm: MPI_Comm, flag: *mut c_int, status: *mut MPI_Status,
        ) -> c_int {
            if let Some(runtime) = needed() {
                runtime.poll();
            }
            // SAFETY: the caller's own arguments.
            unsafe { next::PMPI_Iprobe(source, tag, comm, flag, status) }
        }
        // SAFETY: the caller's own arguments.
        unsafe {
            match unhooked() {
                Some(_) => polling(source, tag, comm, flag, status),
                None => next::PMPI_Iprobe(source, tag, comm, flag, status),
            }
        }
    }
}
