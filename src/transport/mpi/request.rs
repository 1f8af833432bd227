//! Testing the host's requests, from inside its progress loop or outside, and ending them.

use std::mem;
use std::time::{Duration, Instant};

use mpi::ffi::{MPI_Request, MPI_Status};

use super::comm::{checked, output};
use super::mpich::IsComplete;
use crate::error::{Error, Result};

/// How long halting waits for transfers that cannot be cancelled.
const HALT_PATIENCE: Duration = Duration::from_secs(5);

/// The status of `request`, if it has completed. With a `probe` the host makes no progress.
///
/// # Safety
/// The request must be valid.
#[inline]
pub unsafe fn test(
    request: &mut MPI_Request,
    probe: Option<IsComplete>,
) -> Result<Option<MPI_Status>> {
    // SAFETY: the caller's promise, and places for the results. All zeros is a status.
    unsafe {
        if probe.is_some_and(|is_complete| is_complete(*request) == 0) {
            return Ok(None);
        }
        let mut status = mem::zeroed();
        let done = output(|done| checked!(PMPI_Test(request, done, &mut status)))?;
        Ok((done != 0).then_some(status))
    }
}

/// Waits for requests that are cancelled, or that a peer is about to complete.
///
/// # Safety
/// The requests must be valid.
pub unsafe fn see_out(requests: Vec<MPI_Request>) -> Result<()> {
    let deadline = Instant::now() + HALT_PATIENCE;
    for mut request in requests {
        // SAFETY: the caller's promise.
        while unsafe { test(&mut request, None) }?.is_none() {
            if Instant::now() > deadline {
                let message = "a peer does not take part".into();
                return Err(Error::Mpi { call: "MPI_Test", code: 0, message });
            }
        }
    }
    Ok(())
}
