//! The host MPI library: its constants, its handles, and its own versions of wrapped functions.
//!
//! A [`Handle`] is the host's own, and any thread may use it. [`next`] calls the host's version of
//! a function that this library defines too. [`library`] and [`family`] find out which library the
//! host is. What they look up never changes, and all threads share it.

pub mod constructors;
pub mod errhandlers;
pub mod family;
pub mod info;
pub mod libfabric;
pub mod library;
pub mod loading;
pub mod next;
pub mod profiler;

use std::ffi::{CStr, c_int};

use mpi::ffi;

use crate::failure::{Failure, Outcome};

/// Declares constants of `constants.c` or of rsmpi, whose symbols begin with `$prefix`.
macro_rules! constants {
    ($prefix:literal $($name:ident)+: $type:ty) => {
        unsafe extern "C" {
            $(#[link_name = concat!($prefix, stringify!($name))] pub safe static $name: $type;)+
        }
    };
}

constants!("FARSIDE_" KEYVAL_INVALID WIN_BASE WIN_SIZE WIN_DISP_UNIT WIN_MODEL WIN_UNIFIED: c_int);
constants!("FARSIDE_" WIN_CREATE_FLAVOR WIN_FLAVOR_CREATE WIN_FLAVOR_ALLOCATE: c_int);
constants!("FARSIDE_" WIN_FLAVOR_SHARED WIN_FLAVOR_DYNAMIC: c_int);
constants!("FARSIDE_" ORDER_C DISTRIBUTE_CYCLIC DISTRIBUTE_NONE DISTRIBUTE_DFLT_DARG: c_int);
constants!("FARSIDE_" RELEASE: [u32; 2]);
constants!("FARSIDE_" COMBINERS: [c_int; 17]);
constants!("FARSIDE_" OPS: [ffi::MPI_Op; 14]);
constants!("FARSIDE_" PAIRS: [[ffi::MPI_Datatype; 3]; 9]);
constants!("FARSIDE_" BYTE: ffi::MPI_Datatype);
constants!("FARSIDE_" ERRHANDLER_NULL ERRORS_ABORT: ffi::MPI_Errhandler);
constants!("FARSIDE_" COMM_NULL_COPY_FN COMM_DUP_FN: ffi::MPI_Comm_copy_attr_function);
constants!("FARSIDE_" COMM_NULL_DELETE_FN: ffi::MPI_Comm_delete_attr_function);
constants!("FARSIDE_" TYPE_NULL_COPY_FN: ffi::MPI_Type_copy_attr_function);
constants!("FARSIDE_" WIN_NULL_COPY_FN: ffi::MPI_Win_copy_attr_function);
constants!("FARSIDE_" WIN_NULL_DELETE_FN: ffi::MPI_Win_delete_attr_function);
#[cfg(sessions)]
constants!("FARSIDE_" SESSION_NULL: ffi::MPI_Session);
constants!("RSMPI_" UNDEFINED COMM_TYPE_SHARED: c_int);
constants!("RSMPI_" THREAD_SINGLE THREAD_FUNNELED THREAD_SERIALIZED THREAD_MULTIPLE: c_int);
constants!("RSMPI_" COMM_WORLD COMM_SELF COMM_NULL: ffi::MPI_Comm);
constants!("RSMPI_" ERRORS_ARE_FATAL ERRORS_RETURN: ffi::MPI_Errhandler);
constants!("RSMPI_" DATATYPE_NULL: ffi::MPI_Datatype);
constants!("RSMPI_" GROUP_NULL: ffi::MPI_Group);
constants!("RSMPI_" INFO_NULL: ffi::MPI_Info);
constants!("RSMPI_" MESSAGE_NO_PROC: ffi::MPI_Message);
constants!("RSMPI_" REQUEST_NULL: ffi::MPI_Request);
constants!("RSMPI_" WIN_NULL: ffi::MPI_Win);

pub const SUCCESS: c_int = 0;

/// A handle of the host: an integer in the MPICH ABI, and a pointer in the others.
pub trait Handle: Copy {
    /// The handle as a number, which is not zero for a valid one.
    fn bits(self) -> usize;
    fn from_bits(bits: usize) -> Self;
}

/// An integer or handle that a host function can store over a zero.
pub trait Zero {
    const ZERO: Self;
}

impl Zero for c_int {
    const ZERO: Self = 0;
}

impl Zero for isize {
    const ZERO: Self = 0;
}

impl Zero for i64 {
    const ZERO: Self = 0;
}

macro_rules! handles {
    ($($type:ident)+) => {$(
        impl Handle for ffi::$type {
            #[inline]
            fn bits(self) -> usize {
                #[cfg(mpich)]
                return self.0 as u32 as usize;
                #[cfg(not(mpich))]
                return self.0 as usize;
            }

            fn from_bits(bits: usize) -> Self {
                Self(bits as _)
            }
        }

        impl Zero for ffi::$type {
            const ZERO: Self = Self(0 as _);
        }
    )+};
}

handles!(MPI_Comm MPI_Datatype MPI_Errhandler MPI_Group MPI_Info MPI_Op MPI_Request MPI_Win);

/// Turns the code that a host function returned into an outcome.
#[inline]
pub fn check(code: c_int) -> Outcome {
    if code == SUCCESS { Ok(()) } else { Err(failure(code)) }
}

/// The value that a host function stores through the pointer that it is given.
#[inline]
pub fn output<T: Zero>(call: impl FnOnce(*mut T) -> c_int) -> Outcome<T> {
    let mut value = T::ZERO;
    check(call(&raw mut value)).map(|()| value)
}

/// The bits that are set on any rank of `comm`, given those that are set `here`. Collective.
pub fn union_over_ranks(here: u8, comm: ffi::MPI_Comm) -> Outcome<u8> {
    let mut anywhere = 0u8;
    let (from, into) = ((&raw const here).cast(), (&raw mut anywhere).cast());
    // SAFETY: one byte is read and one written.
    check(unsafe { ffi::PMPI_Allreduce(from, into, 1, BYTE, ffi::RSMPI_BOR, comm) })?;
    Ok(anywhere)
}

/// Ends a process in which the host cannot be called, with a message.
fn give_up(message: &str) -> ! {
    // SAFETY: no communicator is given.
    unsafe { farside::raw::abort(None, message) }
}

#[cold]
fn failure(code: c_int) -> Failure {
    Failure::new(code, format!("the host MPI library failed: {}", describe(code)))
}

/// The host's text for an error code.
pub fn describe(code: c_int) -> String {
    let mut text = [0u8; ffi::MPI_MAX_ERROR_STRING as usize + 1];
    // SAFETY: the buffer has the length that MPI asks for.
    unsafe { next::PMPI_Error_string(code, text.as_mut_ptr().cast(), &mut 0) };
    until_zero(&text)
}

/// The string that the host left in a zeroed buffer.
fn until_zero(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}
