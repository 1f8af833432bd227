//! The program's barriers, receives and probes on hosts of the MPICH family.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Request, MPI_Status};

use super::{needed, unhooked, until};
use crate::failure::Outcome;
use crate::host::{self, SUCCESS, any_rank, check, next, output};
use crate::lock;

/// The key of the attribute that marks a communicator, and its duplicates, for barriers that poll.
/// Those are nonblocking and do not match blocking ones, so all ranks must choose alike.
static MARK: Mutex<Option<c_int>> = Mutex::new(None);

fn is_marked(comm: MPI_Comm) -> bool {
    let Some(key) = lock(&MARK).filter(|_| comm != host::COMM_NULL) else { return false };
    let mut value = null_mut::<c_void>();
    // SAFETY: `comm` is the caller's, and the host stores one pointer.
    let get = |found| unsafe { ffi::PMPI_Comm_get_attr(comm, key, (&raw mut value).cast(), found) };
    output(get).is_ok_and(|found| found != 0)
}

/// Makes the barriers of `comm` poll. Collective, in effect.
pub fn mark(comm: MPI_Comm) -> Outcome {
    let mut mark = lock(&MARK);
    let (copy, delete) = (host::COMM_DUP_FN, None);
    // SAFETY: MPICH's own callback, and its way to give none.
    let create =
        || output(|key| unsafe { ffi::PMPI_Comm_create_keyval(copy, delete, key, null_mut()) });
    let key = mark.map_or_else(create, Ok)?;
    *mark = Some(key);
    // SAFETY: `comm` is valid.
    check(unsafe { ffi::PMPI_Comm_set_attr(comm, key, null_mut()) })
}

/// Collective: marks the communicator of a new window, once one of its ranks serves by messages.
pub fn window_created(comm: MPI_Comm) -> Outcome {
    if unhooked().is_some() && !is_marked(comm) && any_rank(needed().is_some(), comm)? {
        mark(comm)?;
    }
    Ok(())
}

pub fn forget_marks() -> Outcome {
    let key = lock(&MARK).take();
    // SAFETY: the key is ours, and MPI still works.
    key.map_or(Ok(()), |mut key| check(unsafe { ffi::PMPI_Comm_free_keyval(&mut key) }))
}

/// Starts a nonblocking call and waits for it.
unsafe fn finish(start: impl FnOnce(*mut MPI_Request) -> c_int, status: *mut MPI_Status) -> c_int {
    let mut request = host::REQUEST_NULL;
    match start(&mut request) {
        // SAFETY: the request is live, and the status is the caller's. This is our own wait.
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
        if let Some(runtime) = needed() {
            runtime.poll();
        }
        // SAFETY: the caller's own arguments.
        unsafe { next::PMPI_Iprobe(source, tag, comm, flag, status) }
    }
}
