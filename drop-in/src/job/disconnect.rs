//! Processes that disconnect may finalise at different times, so Farside disconnects them too.

use std::ffi::c_int;

use mpi::ffi::MPI_Comm;

use crate::failure::contain;
use crate::host::{self, next};
use crate::runtime::running;

export! {
    fn MPI_Comm_disconnect(comm: *mut MPI_Comm) -> c_int {
        // SAFETY: the caller's own argument. The host reports a null one.
        unsafe {
            let given = comm.as_ref().copied().filter(|&comm| comm != host::COMM_NULL);
            if let Some((runtime, comm)) = running().zip(given) {
                contain(|| Ok(runtime.disconnect(comm)?))
                    .unwrap_or_else(|failure| failure.abort("MPI_Comm_disconnect"));
            }
            next::PMPI_Comm_disconnect(comm)
        }
    }
}
