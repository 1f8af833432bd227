//! Finding out whether all the processes that have just met have Farside.
//!
//! MPI has no way to ask a process that may never answer. But the processes leave `MPI_Init` or
//! `MPI_Intercomm_merge` at about the same time, so one that does not join a reduction soon after
//! will never do so. The reduction is nonblocking, and so matches no blocking call of the program.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use mpi::ffi::{self, MPI_Comm};

use crate::failure::{Failure, Outcome, class, contain};
use crate::host::errhandlers::errors_return;
use crate::host::{self, SUCCESS, check, next, output};
use crate::settings;

/// How long a process polls without rest, and how long it then sleeps between two polls.
const SPIN: Duration = Duration::from_millis(100);
const NAP: Duration = Duration::from_millis(1);

/// Collective: whether a condition holds on any rank of `comm`, given whether it does `here`.
/// The job must end if this fails.
pub fn meet(comm: MPI_Comm, here: bool) -> Outcome<bool> {
    let limit = settings::start_limit()?;
    // SAFETY: `comm` is valid, and gets its own handler back.
    unsafe {
        let mut usual = output(|handler| ffi::PMPI_Comm_get_errhandler(comm, handler))?;
        check(ffi::PMPI_Comm_set_errhandler(comm, errors_return()))?;
        // It fails if it has matched a nonblocking collective of a process without Farside.
        let anywhere = reduce(comm, here, limit).map_err(|failure| {
            let cause = format!(
                "only some processes of this job have Farside, it seems: start every one with \
                 `farside` ({})",
                failure.cause()
            );
            Failure::new(class::OTHER, cause)
        })?;
        check(ffi::PMPI_Comm_set_errhandler(comm, usual))?;
        check(next::PMPI_Errhandler_free(&mut usual)).map(|()| anywhere)
    }
}

fn reduce(comm: MPI_Comm, here: bool, limit: Duration) -> Outcome<bool> {
    // On the heap, to be leaked if the host still has them when this fails.
    let bytes = Box::into_raw(Box::new([u8::from(here), 0]));
    let start = Instant::now();
    // SAFETY: one byte is read and one written, and they are freed only once that is complete.
    unsafe {
        let (from, into) = (bytes.cast(), bytes.byte_add(1).cast());
        let mut request = output(|request| {
            ffi::PMPI_Iallreduce(from, into, 1, host::BYTE, ffi::RSMPI_BOR, comm, request)
        })?;
        // The wait is counted in naps, so that a stop in a debugger does not count.
        let mut naps = 0;
        while output(|flag| ffi::PMPI_Test(&mut request, flag, ffi::RSMPI_STATUS_IGNORE))? == 0 {
            if NAP * naps > limit {
                let cause = format!("no answer in {limit:?}; FARSIDE_START_SECONDS allows more");
                return Err(Failure::new(class::OTHER, cause));
            } else if start.elapsed() > SPIN {
                naps = naps.saturating_add(1);
                std::thread::sleep(NAP);
            } else {
                std::thread::yield_now();
            }
        }
        Ok(Box::from_raw(bytes)[1] != 0)
    }
}

export! {
    // This is how spawned and connected processes get a communicator on which to make windows.
    fn MPI_Intercomm_merge(inter: MPI_Comm, is_high: c_int, merged: *mut MPI_Comm) -> c_int {
        // SAFETY: the caller's own arguments. The host has stored a communicator if it succeeds.
        unsafe {
            let code = next::PMPI_Intercomm_merge(inter, is_high, merged);
            if code == SUCCESS {
                contain(|| meet(*merged, false))
                    .unwrap_or_else(|failure| failure.abort("MPI_Intercomm_merge"));
            }
            code
        }
    }
}
