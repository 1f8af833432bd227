//! The host MPI library: its constants, its handles, and its own versions of wrapped functions.

pub mod family;
pub mod info;
pub mod next;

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
constants!("FARSIDE_" COMBINERS: [c_int; 17]);
constants!("FARSIDE_" OPS: [ffi::MPI_Op; 14]);
constants!("FARSIDE_" PAIRS: [[ffi::MPI_Datatype; 3]; 9]);
constants!("FARSIDE_" BYTE: ffi::MPI_Datatype);
constants!("FARSIDE_" ERRHANDLER_NULL ERRORS_ABORT: ffi::MPI_Errhandler);
constants!("FARSIDE_" COMM_NULL_COPY_FN: ffi::MPI_Comm_copy_attr_function);
#[cfg(not(open_mpi))]
constants!("FARSIDE_" COMM_DUP_FN: ffi::MPI_Comm_copy_attr_function);
constants!("FARSIDE_" TYPE_NULL_COPY_FN: ffi::MPI_Type_copy_attr_function);
constants!("FARSIDE_" WIN_NULL_COPY_FN: ffi::MPI_Win_copy_attr_function);
constants!("FARSIDE_" WIN_NULL_DELETE_FN: ffi::MPI_Win_delete_attr_function);
#[cfg(sessions)]
constants!("FARSIDE_" SESSION_NULL: ffi::MPI_Session);
constants!("RSMPI_" UNDEFINED THREAD_MULTIPLE: c_int);
constants!("RSMPI_" COMM_WORLD COMM_SELF COMM_NULL: ffi::MPI_Comm);
constants!("RSMPI_" ERRORS_ARE_FATAL ERRORS_RETURN: ffi::MPI_Errhandler);
constants!("RSMPI_" DATATYPE_NULL: ffi::MPI_Datatype);
constants!("RSMPI_" GROUP_NULL: ffi::MPI_Group);
constants!("RSMPI_" INFO_NULL: ffi::MPI_Info);
constants!("RSMPI_" MESSAGE_NO_PROC: ffi::MPI_Message);
constants!("RSMPI_" REQUEST_NULL: ffi::MPI_Request);
constants!("RSMPI_" WIN_NULL: ffi::MPI_Win);

pub const SUCCESS: c_int = 0;

/// The standard's error classes.
pub mod class {
    macro_rules! classes {
        ($($name:ident = $value:ident),+ $(,)?) => {
            $(pub const $name: i32 = mpi::ffi::$value as i32;)+

            /// The name of a class in `mpi.h`, if Farside raises it.
            pub fn name(class: i32) -> Option<&'static str> {
                match class {
                    $($name => Some(stringify!($value)),)+
                    _ => None,
                }
            }
        };
    }

    classes! {
        ARG = MPI_ERR_ARG, ASSERT = MPI_ERR_ASSERT, BASE = MPI_ERR_BASE, BUFFER = MPI_ERR_BUFFER,
        COMM = MPI_ERR_COMM, COUNT = MPI_ERR_COUNT, DISP = MPI_ERR_DISP, GROUP = MPI_ERR_GROUP,
        INFO_VALUE = MPI_ERR_INFO_VALUE, INTERN = MPI_ERR_INTERN, KEYVAL = MPI_ERR_KEYVAL,
        LOCKTYPE = MPI_ERR_LOCKTYPE, NO_MEM = MPI_ERR_NO_MEM, OP = MPI_ERR_OP,
        OTHER = MPI_ERR_OTHER, RANK = MPI_ERR_RANK, RMA_ATTACH = MPI_ERR_RMA_ATTACH,
        RMA_FLAVOR = MPI_ERR_RMA_FLAVOR, RMA_RANGE = MPI_ERR_RMA_RANGE,
        RMA_SHARED = MPI_ERR_RMA_SHARED, RMA_SYNC = MPI_ERR_RMA_SYNC, SIZE = MPI_ERR_SIZE,
        TRUNCATE = MPI_ERR_TRUNCATE, TYPE = MPI_ERR_TYPE, WIN = MPI_ERR_WIN,
        UNSUPPORTED_OPERATION = MPI_ERR_UNSUPPORTED_OPERATION,
    }
}

/// A handle of the host: an integer in MPICH and a pointer in Open MPI.
pub trait Handle: Copy {
    /// The handle as a number, which is not zero for a valid one.
    fn bits(self) -> usize;
    fn from_bits(bits: usize) -> Self;
}

macro_rules! handles {
    ($($type:ident)+) => {$(
        impl Handle for ffi::$type {
            #[inline(always)]
            fn bits(self) -> usize {
                #[cfg(not(open_mpi))]
                return self.0 as u32 as usize;
                #[cfg(open_mpi)]
                return self.0 as usize;
            }

            fn from_bits(bits: usize) -> Self {
                Self(bits as _)
            }
        }
    )+};
}

handles!(MPI_Datatype MPI_Errhandler MPI_Group MPI_Op MPI_Request MPI_Win);

/// Turns the code that a host function returned into an outcome.
#[inline]
pub fn check(code: c_int) -> Outcome {
    if code == SUCCESS { Ok(()) } else { Err(failure(code)) }
}

/// The value that a host function stores through the pointer that it is given.
#[inline]
pub fn output<T>(call: impl FnOnce(*mut T) -> c_int) -> Outcome<T> {
    let mut value = std::mem::MaybeUninit::zeroed();
    check(call(value.as_mut_ptr()))?;
    // SAFETY: MPI returns integers, pointers and handles, for all of which zero is valid too.
    Ok(unsafe { value.assume_init() })
}

/// Whether a condition holds on any rank of `comm`, given whether it does `here`. Collective.
pub fn any_rank(here: bool, comm: ffi::MPI_Comm) -> Outcome<bool> {
    let here = u8::from(here);
    // SAFETY: one byte is read and one written.
    let anywhere = output(|anywhere: *mut u8| unsafe {
        ffi::PMPI_Allreduce(
            (&raw const here).cast(),
            anywhere.cast(),
            1,
            BYTE,
            ffi::RSMPI_BOR,
            comm,
        )
    })?;
    Ok(anywhere != 0)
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
