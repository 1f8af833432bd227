//! Learning that a derived type is gone, and its handle free for reuse.
//!
//! In Open MPI a program has one reference to each type, so `MPI_Type_free` tells; an attribute
//! there costs more than making the type. In MPICH, `MPI_Type_get_contents` gives further
//! references under the same handle, and only the deletion of an attribute tells of the last.

use std::ffi::c_int;

use mpi::ffi::MPI_Datatype;

#[cfg(not(open_mpi))]
pub use self::attribute::{stop_watching, watch};
use super::{Datatype, KNOWN};
use crate::host::{Handle, next};
use crate::threads::late_frees;

/// # Safety
/// The type is being freed, so that no call uses it. Operations do not keep their layouts.
unsafe fn forget(handle: MPI_Datatype) {
    // To free a predefined type is an error, which leaves it in use.
    if Datatype::known(handle).is_some_and(|datatype| !datatype.is_predefined) {
        // SAFETY: the caller's promise.
        unsafe { KNOWN.remove(handle.bits()) };
    }
}

export! {
    fn MPI_Type_free(datatype: *mut MPI_Datatype) -> c_int {
        // SAFETY: the caller's own argument.
        unsafe {
            if cfg!(open_mpi) && !datatype.is_null() {
                forget(*datatype);
            }
            late_frees::datatypes::free(datatype, || next::PMPI_Type_free(datatype))
        }
    }
}

#[cfg(not(open_mpi))]
mod attribute {
    use std::ffi::c_void;
    use std::ptr::null_mut;
    use std::sync::Mutex;

    use mpi::ffi;

    use super::{MPI_Datatype, c_int, forget};
    use crate::failure::Outcome;
    use crate::host::{self, SUCCESS, check, next, output};
    use crate::lock;

    static KEY: Mutex<Option<c_int>> = Mutex::new(None);

    extern "C" fn deleted(handle: MPI_Datatype, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        // SAFETY: the host is freeing the type.
        unsafe { forget(handle) };
        SUCCESS
    }

    fn key() -> Outcome<c_int> {
        let (mut key, copy) = (lock(&KEY), host::TYPE_NULL_COPY_FN);
        // SAFETY: both callbacks have the right signature.
        let create =
            |key| unsafe { ffi::PMPI_Type_create_keyval(copy, Some(deleted), key, null_mut()) };
        let made = key.map_or_else(|| output(create), Ok)?;
        Ok(*key.insert(made))
    }

    /// Has a caller's type forgotten when it is freed.
    pub fn watch(handle: MPI_Datatype) -> Outcome {
        // SAFETY: `handle` is a live type.
        check(unsafe { next::PMPI_Type_set_attr(handle, key()?, null_mut()) })
    }

    pub fn stop_watching() -> Outcome {
        let key = lock(&KEY).take();
        // SAFETY: the key is ours, and MPI still works.
        key.map_or(Ok(()), |mut key| check(unsafe { ffi::PMPI_Type_free_keyval(&mut key) }))
    }
}
