//! Lets one thread at a time create a window on a communicator.
//!
//! MPI forbids concurrent collectives on one communicator. Those of two creations would match each
//! other, and a rank would take the wrong bytes for the description of a peer's memory.

use std::sync::{Condvar, Mutex, PoisonError};

use mpi::topology::Communicator;

use super::locked;
use super::unwind::OnDrop;

/// The handles of the communicators on which a window is being created.
static IN_USE: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static RELEASED: Condvar = Condvar::new();

/// Keeps other threads from creating a window on `comm` until the result is dropped.
pub(super) fn take_turn(comm: &impl Communicator) -> impl Sized {
    let handle = comm.as_raw().0 as usize;
    let free = RELEASED.wait_while(locked(&IN_USE), |in_use| in_use.contains(&handle));
    free.unwrap_or_else(PoisonError::into_inner).push(handle);
    OnDrop(move || {
        locked(&IN_USE).retain(|&other| other != handle);
        RELEASED.notify_all();
    })
}
