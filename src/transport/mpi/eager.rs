//! Finding out whether the host sends a frame without a handshake.
//!
//! Each library and network has its own variable for that limit, or none. But a send that completes
//! before its receive is posted has had no handshake, and that can be tried.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr;

use mpi::ffi;

use super::comm::{Comm, checked, output};
use super::request;
use crate::error::Result;
use crate::protocol::{Address, Tags};

/// Tags that no long transfer has yet.
const DATA: c_int = Tags::FRAMES as c_int + 1;
const STEP: c_int = DATA + 1;

impl Comm {
    /// Collective: whether a message of so many `bytes` from rank 0 to `peer` needs a handshake.
    pub fn needs_handshake(self, peer: Address, bytes: usize) -> Result<bool> {
        let (rank, peer, len) = (self.rank()?, peer as c_int, bytes as c_int);
        // It is leaked after an error, when MPI may still use it.
        let mut buffer = ManuallyDrop::new(vec![0u8; bytes]);
        let mut has_waited = false;
        // SAFETY: the buffer has that length, and outlives its requests.
        unsafe {
            let (data, kind, ignored) =
                (buffer.as_mut_ptr().cast(), ffi::RSMPI_UINT8_T, ffi::RSMPI_STATUS_IGNORE);
            let tell = |to| checked!(PMPI_Send(ptr::null(), 0, kind, to, STEP, self.0));
            let hear =
                |from| checked!(PMPI_Recv(ptr::null_mut(), 0, kind, from, STEP, self.0, ignored));
            if rank == 0 {
                // The first exchange makes the connection, and the second follows the data there.
                tell(peer).and_then(|()| hear(peer))?;
                let mut sent =
                    output(|r| checked!(PMPI_Isend(data, len, kind, peer, DATA, self.0, r)))?;
                tell(peer).and_then(|()| hear(peer))?;
                has_waited = request::test(&mut sent, None)?.is_none();
                tell(peer).and_then(|()| checked!(PMPI_Wait(&mut sent, ignored)))?;
            } else if rank == peer as u32 {
                (0..2).try_for_each(|_| hear(0).and_then(|()| tell(0)))?;
                hear(0).and_then(|()| {
                    checked!(PMPI_Recv(data, len, kind, 0, DATA, self.0, ignored))
                })?;
            }
        }
        drop(ManuallyDrop::into_inner(buffer));
        Ok(self.bitwise_or([has_waited.into()])? != [0])
    }
}
