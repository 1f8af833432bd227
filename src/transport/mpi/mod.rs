//! Everything that calls the host MPI.
//!
//! An engine owns the [`Posted`] receives and the [`Messages`] in flight of its network, and uses
//! them under its lock. Any thread may use a [`Comm`].
//!
//! `open_mpi` and `mpich` hold all that rests on one library's private symbols. Each is looked up
//! at run time, and without it Farside uses standard calls alone.

mod abort;
mod cache;
mod comm;
mod eager;
pub mod hook;
mod messages;
mod mpich;
mod open_mpi;
mod posted;
mod request;
#[cfg(all(test, not(loom)))]
mod tests;

use std::ffi::CStr;

pub use abort::abort;
pub use cache::{CommCache, at_finalize};
pub use comm::Comm;
pub use messages::{Messages, Parts};
pub use posted::Posted;

/// # Safety
/// `T` must be the pointer type of the symbol.
unsafe fn look_up<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the caller's promise; an `Option` of such a pointer is `None` for null.
    unsafe { std::mem::transmute_copy(&libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
}
