//! The few Fortran calls on windows that the host's bindings do not pass on to the C interface.
//!
//! They concern attributes and callbacks, whose meaning depends on the language of the caller.
//! Each host has one file, which holds all that the drop-in knows of that host's private functions.

#[cfg_attr(open_mpi, path = "open_mpi.rs")]
#[cfg_attr(not(open_mpi), path = "mpich.rs")]
mod bindings;

pub use bindings::Deleter;
