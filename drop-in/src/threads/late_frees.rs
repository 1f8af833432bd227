//! Closes the [gate](crate::gate) while the host may still have to delete the attributes of an
//! object that the program has freed.
//!
//! The hosts do that when the last operation on the object ends, which may be in any pass of their
//! progress loop. So an object that gets an attribute also gets one of ours, whose deletion opens
//! the gate again. Open MPI does so for datatypes only, and MPICH for communicators too.

use std::ffi::{c_int, c_void};

#[cfg(not(open_mpi))]
use mpi::ffi::MPI_Comm;
use mpi::ffi::MPI_Datatype;

use crate::datatype::spares;
use crate::host::next;

/// Defines the module for one kind of object, given the host's functions for its attributes.
macro_rules! objects {
    (
        $module:ident: $type:ident, $null:ident,
        $create_key:ident, $free_key:ident, $set:ident, $get:ident
    ) => {
        pub mod $module {
            use std::collections::BTreeMap;
            use std::ffi::{c_int, c_void};
            use std::ptr::null_mut;
            use std::sync::Mutex;
            use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

            use mpi::ffi::{self, $type};

            use crate::gate::{self, Closure};
            use crate::host::{self, Handle, SUCCESS, next};
            use crate::lock;

            /// The key of our attribute, once the program has set one of its own.
            static KEY: Mutex<Option<c_int>> = Mutex::new(None);
            /// Whether there is a key, for a look without the lock.
            static HAS_KEY: AtomicBool = AtomicBool::new(false);
            /// The objects that the program has freed and the host has not.
            static FREED: Mutex<BTreeMap<usize, Closure>> = Mutex::new(BTreeMap::new());

            unsafe extern "C" fn copy(
                _: $type,
                _: c_int,
                _: *mut c_void,
                _: *mut c_void,
                copy: *mut c_void,
                keep: *mut c_int,
            ) -> c_int {
                // SAFETY: the host passes places for a value and a flag.
                unsafe { (*copy.cast::<*mut c_void>(), *keep) = (null_mut(), 1) };
                SUCCESS
            }

            extern "C" fn deleted(
                object: $type,
                _: c_int,
                _: *mut c_void,
                _: *mut c_void,
            ) -> c_int {
                lock(&FREED).remove(&object.bits());
                SUCCESS
            }

            fn is_marked(object: $type) -> bool {
                let Some(key) = *lock(&KEY) else { return false };
                let (mut value, mut found) = (null_mut::<c_void>(), 0);
                // SAFETY: `object` is the caller's, and the host stores one pointer.
                unsafe { ffi::$get(object, key, (&raw mut value).cast(), &mut found) };
                found != 0
            }

            /// Call this with the `code` of a call that sets an attribute of the program's.
            pub fn note_attribute(object: $type, code: c_int) -> c_int {
                if code == SUCCESS && gate::is_on() && !is_marked(object) {
                    // SAFETY: the callbacks have the right signatures, and `object` is live.
                    unsafe {
                        let key = *lock(&KEY).get_or_insert_with(|| {
                            let mut key = host::KEYVAL_INVALID;
                            ffi::$create_key(Some(copy), Some(deleted), &mut key, null_mut());
                            key
                        });
                        HAS_KEY.store(true, Relaxed);
                        next::$set(object, key, null_mut());
                    }
                }
                code
            }

            /// Runs `call`, which frees a caller's object.
            ///
            /// # Safety
            /// `place` is null or points to a handle.
            #[inline]
            pub unsafe fn free(place: *mut $type, call: impl FnOnce() -> c_int) -> c_int {
                // SAFETY: the caller's promise.
                let object = unsafe { place.as_ref() }.copied().filter(|it| *it != host::$null);
                let Some(object) = object.filter(|&it| HAS_KEY.load(Relaxed) && is_marked(it))
                else {
                    return call();
                };
                lock(&FREED).insert(object.bits(), gate::close());
                let code = call();
                if code != SUCCESS {
                    lock(&FREED).remove(&object.bits());
                }
                code
            }

            /// A later session needs a new key.
            pub fn forget_all() {
                HAS_KEY.store(false, Relaxed);
                lock(&FREED).clear();
                if let Some(mut key) = lock(&KEY).take() {
                    // SAFETY: the key is ours, and MPI still works.
                    unsafe { ffi::$free_key(&mut key) };
                }
            }
        }
    };
}

objects! {
    datatypes: MPI_Datatype, DATATYPE_NULL,
    PMPI_Type_create_keyval, PMPI_Type_free_keyval, PMPI_Type_set_attr, PMPI_Type_get_attr
}
#[cfg(not(open_mpi))]
objects! {
    communicators: MPI_Comm, COMM_NULL,
    PMPI_Comm_create_keyval, PMPI_Comm_free_keyval, PMPI_Comm_set_attr, PMPI_Comm_get_attr
}

pub fn forget_all() {
    datatypes::forget_all();
    #[cfg(not(open_mpi))]
    communicators::forget_all();
}

export! {
    fn MPI_Type_set_attr(datatype: MPI_Datatype, key: c_int, value: *mut c_void) -> c_int {
        spares::let_go(datatype);
        // SAFETY: the caller's own arguments.
        let code = unsafe { next::PMPI_Type_set_attr(datatype, key, value) };
        datatypes::note_attribute(datatype, code)
    }

    #[cfg(not(open_mpi))]
    fn MPI_Comm_set_attr(comm: MPI_Comm, key: c_int, value: *mut c_void) -> c_int {
        // SAFETY: the caller's own arguments.
        communicators::note_attribute(comm, unsafe { next::PMPI_Comm_set_attr(comm, key, value) })
    }

    #[cfg(not(open_mpi))]
    fn MPI_Attr_put(comm: MPI_Comm, key: c_int, value: *mut c_void) -> c_int {
        // SAFETY: the caller's own arguments. This is the older name of the same call.
        communicators::note_attribute(comm, unsafe { next::PMPI_Comm_set_attr(comm, key, value) })
    }

    #[cfg(not(open_mpi))]
    fn MPI_Comm_free(comm: *mut MPI_Comm) -> c_int {
        // SAFETY: the caller's own argument.
        unsafe { communicators::free(comm, || next::PMPI_Comm_free(comm)) }
    }
}
