//! The few Fortran calls on windows that the host's bindings do not pass on to the C interface.
//!
//! They concern attributes and callbacks, whose meaning depends on the language of the caller.
//! Each ABI has one file, which holds all that the drop-in knows of its hosts' private functions.

#[cfg_attr(open_mpi, path = "open_mpi.rs")]
#[cfg_attr(mpich, path = "mpich.rs")]
#[cfg_attr(standard_abi, path = "standard.rs")]
mod bindings;

pub use bindings::Deleter;
