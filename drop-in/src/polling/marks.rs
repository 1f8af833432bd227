//! Which communicators have barriers that poll.
//!
//! Those barriers are nonblocking and do not match blocking ones, so all ranks must choose alike.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use mpi::ffi::{self, MPI_Comm};

use super::{needed, unhooked};
use crate::failure::Outcome;
use crate::host::{self, check, output, union_over_ranks};
use crate::lock;

/// The key of the attribute that marks a communicator, and its duplicates.
static MARK: Mutex<Option<c_int>> = Mutex::new(None);

pub fn is_marked(comm: MPI_Comm) -> bool {
    let Some(key) = lock(&MARK).filter(|_| comm != host::COMM_NULL) else { return false };
    let mut value = null_mut::<c_void>();
    // SAFETY: `comm` is the caller's, and the host stores one pointer.
    let get = |found| unsafe { ffi::PMPI_Comm_get_attr(comm, key, (&raw mut value).cast(), found) };
    output(get).is_ok_and(|found| found != 0)
}

/// Makes the barriers of `comm` poll. Collective, in effect.
pub fn mark(comm: MPI_Comm) -> Outcome {
    let mut mark = lock(&MARK);
    let (copy, delete) = (host::COMM_DUP_FN, host::COMM_NULL_DELETE_FN);
    // SAFETY: the host's own callbacks.
    let create =
        || output(|key| unsafe { ffi::PMPI_Comm_create_keyval(copy, delete, key, null_mut()) });
    let key = mark.map_or_else(create, Ok)?;
    *mark = Some(key);
    // SAFETY: `comm` is valid.
    check(unsafe { host::next::PMPI_Comm_set_attr(comm, key, null_mut()) })
}

/// Collective: marks the communicator of a new window, once one of its ranks serves by messages.
pub fn window_created(comm: MPI_Comm) -> Outcome {
    if unhooked().is_some()
        && !is_marked(comm)
        && union_over_ranks(needed().is_some().into(), comm)? != 0
    {
        mark(comm)?;
    }
    Ok(())
}

pub fn forget_all() -> Outcome {
    let key = lock(&MARK).take();
    // SAFETY: the key is ours, and MPI still works.
    key.map_or(Ok(()), |mut key| check(unsafe { ffi::PMPI_Comm_free_keyval(&mut key) }))
}
