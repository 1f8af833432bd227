//! Values that live as long as a communicator: MPI's attributes.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use mpi::ffi::{self, MPI_Comm};

use super::comm::{Comm, checked, output};
use crate::error::Result;

/// A value kept with each communicator for as long as that exists (an MPI attribute).
pub struct CommCache<T> {
    key: c_int,
    values: PhantomData<Arc<T>>,
}

unsafe extern "C" fn copy_nothing(
    _: MPI_Comm,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    flag: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes a place for the flag.
    unsafe { *flag = 0 };
    0
}

unsafe extern "C" fn drop_value<T>(
    _: MPI_Comm,
    _: c_int,
    value: *mut c_void,
    _: *mut c_void,
) -> c_int {
    // SAFETY: `set` stored this pointer, and MPI deletes an attribute once.
    drop(unsafe { Arc::from_raw(value.cast::<T>()) });
    0
}

impl<T> CommCache<T> {
    pub fn new() -> Result<Self> {
        // SAFETY: callbacks of the right types, and a place for the result.
        let key = unsafe {
            output(|key| {
                checked!(PMPI_Comm_create_keyval(
                    Some(copy_nothing),
                    Some(drop_value::<T>),
                    key,
                    ptr::null_mut()
                ))
            })?
        };
        Ok(Self { key, values: PhantomData })
    }

    pub fn get(&self, comm: Comm) -> Result<Option<Arc<T>>> {
        let mut value = ptr::null::<T>();
        // SAFETY: only `set` stores under this key, and the communicator keeps its count alive.
        unsafe {
            let found = output(|found| {
                checked!(PMPI_Comm_get_attr(comm.0, self.key, (&raw mut value).cast(), found))
            })?;
            Ok((found != 0).then(|| {
                Arc::increment_strong_count(value);
                Arc::from_raw(value)
            }))
        }
    }

    pub fn set(&self, comm: Comm, value: Arc<T>) -> Result<()> {
        // SAFETY: `drop_value` takes the count back.
        unsafe {
            checked!(PMPI_Comm_set_attr(comm.0, self.key, Arc::into_raw(value).cast_mut().cast()))
        }
    }

    /// Lets MPI forget the key once its last value is gone. The cache must not be used again.
    pub fn retire(&self) -> Result<()> {
        // SAFETY: a key that `new` made.
        unsafe { checked!(PMPI_Comm_free_keyval(&mut { self.key })) }
    }
}

/// Has `MPI_Finalize` drop `value` first of all, while MPI still works (MPI 4.1, section 11.2.4).
pub fn at_finalize<T: Send + Sync>(value: T) -> Result<()> {
    let cache = CommCache::new()?;
    // SAFETY: a constant.
    cache.set(Comm(unsafe { ffi::RSMPI_COMM_SELF }), Arc::new(value))?;
    cache.retire()
}
