//! Learning that a derived type is gone, and its handle free for reuse.
//!
//! `MPI_Type_free` usually tells, and an attribute would cost as much as making the type. But in
//! MPICH, `MPI_Type_get_contents` gives further references under the same handle. A type that is
//! forgotten when one of those is freed is just decoded again, unless another thread is using it.
//! So there, a program with `MPI_THREAD_MULTIPLE` needs an attribute, which goes with the last one.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use mpi::ffi::{self, MPI_Datatype};

use super::{Datatype, KNOWN, spares};
use crate::failure::Outcome;
use crate::host::{self, Handle, SUCCESS, check, next, output};
use crate::lock;
use crate::threads::late_frees;

static KEY: Mutex<Option<c_int>> = Mutex::new(None);

extern "C" fn deleted(handle: MPI_Datatype, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: the host is freeing the type, so no call uses it. Operations do not keep layouts.
    unsafe { KNOWN.remove(handle.bits()) };
    SUCCESS
}

fn key() -> Outcome<c_int> {
    let (mut key, copy) = (lock(&KEY), host::TYPE_NULL_COPY_FN);
    // SAFETY: both callbacks have the right signature.
    let create =
        |key| unsafe { next::PMPI_Type_create_keyval(copy, Some(deleted), key, null_mut()) };
    let made = key.map_or_else(|| output(create), Ok)?;
    Ok(*key.insert(made))
}

/// Has a caller's type forgotten when its last reference is freed.
pub fn watch(handle: MPI_Datatype) -> Outcome {
    // SAFETY: `handle` is a live type.
    check(unsafe { next::PMPI_Type_set_attr(handle, key()?, null_mut()) })
}

pub fn stop_watching() -> Outcome {
    let key = lock(&KEY).take();
    // SAFETY: the key is ours, and MPI still works.
    key.map_or(Ok(()), |mut key| check(unsafe { ffi::PMPI_Type_free_keyval(&mut key) }))
}

/// # Safety
/// As for `MPI_Type_free`.
pub unsafe fn free(datatype: *mut MPI_Datatype) -> c_int {
    // SAFETY: the caller's promise. No other call uses a type that is not watched.
    unsafe {
        // To free a predefined type is an error, which leaves it in use.
        if let Some(&handle) = datatype.as_ref()
            && Datatype::known(handle).is_some_and(|it| !it.is_predefined && !it.is_watched)
        {
            KNOWN.remove(handle.bits());
        }
        late_frees::datatypes::free(datatype, || next::PMPI_Type_free(datatype))
    }
}

export! {
    fn MPI_Type_free(datatype: *mut MPI_Datatype) -> c_int {
        // SAFETY: the caller's own argument.
        unsafe {
            if let Some(handle) = datatype.as_mut()
                && Datatype::known(*handle).is_some_and(|known| spares::give(*handle, known))
            {
                *handle = host::DATATYPE_NULL;
                return SUCCESS;
            }
            free(datatype)
        }
    }
}
