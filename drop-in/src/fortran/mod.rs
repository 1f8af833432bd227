//! The few Fortran calls on windows that the host's bindings do not pass on to the C interface.
//!
//! They concern attributes and callbacks, whose meaning depends on the language of the caller.
//! Each file holds all that the drop-in knows of one family's private functions. The standard ABI
//! has none: bindings for it use the C interface alone.

#[cfg(mpich)]
mod mpich;
#[cfg(open_mpi)]
mod open_mpi;
