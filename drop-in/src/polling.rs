//! Progress inside the program's own blocking calls, on hosts whose progress loop has no hook.
//!
//! MPICH 4.0 and Intel MPI are such hosts. While a window has peers that are served by messages,
//! barrier, receive, probe and wait become loops that test the host and drive the engine in turn.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use farside::raw::Runtime;

use crate::host::SUCCESS;

/// The runtime while it runs without a hook, else null.
static UNHOOKED: AtomicPtr<Runtime> = AtomicPtr::new(null_mut());

/// To be called on all ranks alike.
pub fn begin(runtime: &'static Runtime) {
    UNHOOKED.store(std::ptr::from_ref(runtime).cast_mut(), Ordering::Release);
}

pub fn end() {
    UNHOOKED.store(null_mut(), Ordering::Release);
}

#[inline(always)]
fn unhooked() -> Option<&'static Runtime> {
    if cfg!(open_mpi) {
        return None;
    }
    // SAFETY: `begin` stored a static reference.
    unsafe { UNHOOKED.load(Ordering::Acquire).as_ref() }
}

/// The runtime, if the program's calls should drive it.
#[inline(always)]
pub fn needed() -> Option<&'static Runtime> {
    // One that had a hook has given it up to finalise.
    unhooked().filter(|runtime| runtime.needs_polling() || runtime.is_hooked())
}

/// Drives the engine until the host's `test` sets its flag or fails, and returns its code.
pub fn until(runtime: &Runtime, mut test: impl FnMut(&mut c_int) -> c_int) -> c_int {
    let mut code = SUCCESS;
    let mut is_done = || {
        let mut flag = 0;
        code = test(&mut flag);
        code != SUCCESS || flag != 0
    };
    // A failed engine is reported by the calls on windows; the program's own call goes on.
    if runtime.wait_until(&mut is_done).is_err() {
        while !is_done() {}
    }
    code
}

#[cfg(not(open_mpi))]
mod wrappers {
    use std::ffi::{c_int, c_void};

    use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Request, MPI_Status};

    use super::{needed, unhooked, until};
    use crate::host::{self, SUCCESS, next, output};
    use crate::lifecycle;

    /// Starts a nonblocking call and waits for it.
    unsafe fn finish(
        start: impl FnOnce(*mut MPI_Request) -> c_int,
        status: *mut MPI_Status,
    ) -> c_int {
        let mut request = host::REQUEST_NULL;
        match start(&mut request) {
            // SAFETY: the request is live, and the status is the caller's. This is our own wait.
            SUCCESS => unsafe { ffi::PMPI_Wait(&mut request, status) },
            code => code,
        }
    }

    /// A blocking barrier does not match a nonblocking one, so all ranks must choose alike. Those
    /// of the world do, whereas a spawned process may run without this library.
    #[inline(never)]
    fn spans_world(comm: MPI_Comm) -> bool {
        // SAFETY: the world exists, and `comm` is the caller's.
        let compare = |result| unsafe { ffi::PMPI_Comm_compare(comm, host::COMM_WORLD, result) };
        lifecycle::has_world()
            && comm != host::COMM_NULL
            && output(compare).is_ok_and(|result| result != ffi::MPI_UNEQUAL as c_int)
    }

    export! {
        fn MPI_Barrier(comm: MPI_Comm) -> c_int {
            // SAFETY: the caller's own argument.
            unsafe {
                if unhooked().is_some() && spans_world(comm) {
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
                finish(|request| ffi::PMPI_Irecv(buffer, count, datatype, source, tag, comm, request), status)
            }
        }

        fn MPI_Probe(source: c_int, tag: c_int, comm: MPI_Comm, status: *mut MPI_Status) -> c_int {
            // SAFETY: the caller's own arguments.
            unsafe {
                match needed() {
                    Some(runtime) => until(runtime, |flag| next::PMPI_Iprobe(source, tag, comm, flag, status)),
                    None => next::PMPI_Probe(source, tag, comm, status),
                }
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
}
