//! MPICH's bindings, and Intel's, reach attributes through internal functions.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use mpi::ffi::{MPI_Aint, MPI_Comm, MPI_Datatype, MPI_Win, MPI_Win_delete_attr_function};

use crate::arguments::Out;
use crate::threads::late_frees;
use crate::window::attributes::{self, Deleter, Language};
use crate::window::serve;

/// `MPIR_ATTR_PTR` and `MPIR_ATTR_AINT` of `MPIR_Attr_type`.
const POINTER: c_int = 0;
const INTEGER: c_int = 1;

/// A function of the bindings that calls the program's callback in the manner of its language.
type Proxy = unsafe extern "C" fn(
    MPI_Win_delete_attr_function,
    MPI_Win,
    c_int,
    c_int,
    MPI_Aint,
    *mut c_void,
) -> c_int;

fn language(kind: c_int) -> Language {
    if kind == POINTER { Language::C } else { Language::Fortran }
}

export_as! {
    ["MPII_Win_get_attr"]
    fn(win: MPI_Win, key: c_int, value: Out<MPI_Aint>, flag: Out<c_int>, kind: c_int) -> c_int {
        serve(win, "MPI_Win_get_attr", |win| win.get_attribute(key, value, flag, language(kind)))
    }
}

export_as! {
    ["MPII_Win_set_attr"]
    fn(win: MPI_Win, key: c_int, value: MPI_Aint, kind: c_int) -> c_int {
        serve(win, "MPI_Win_set_attr", |win| win.set_attribute(key, value, language(kind)))
    }
}

export_as! {
    ["MPII_Keyval_set_proxy"]
    fn(key: c_int, copy: *const c_void, proxy: Proxy) -> () {
        attributes::change_deleter(key, |deleter| {
            let Deleter::C(function @ Some(_), state) = *deleter else { return };
            let state = state.expose_provenance();
            *deleter = Deleter::Fortran(Arc::new(move |win, key, attribute| {
                let kind = if attribute.set_by == Language::C { POINTER } else { INTEGER };
                let state = ptr::with_exposed_provenance_mut(state);
                // SAFETY: the bindings registered the proxy for this function.
                unsafe { proxy(function, win, key, kind, attribute.value, state) }
            }));
        });
        // SAFETY: the caller's own arguments, and every key is one that the host knows.
        unsafe {
            call_next!(
                "MPII_Keyval_set_proxy", (key: c_int, copy: *const c_void, proxy: Proxy) -> ()
            )
        }
    }
}

/// Defines the function by which Fortran sets an attribute on one kind of object.
macro_rules! attribute_setter {
    ($symbol:literal, $type:ty, $objects:ident) => {
        export_as! {
            [$symbol] fn(object: $type, key: c_int, value: MPI_Aint, kind: c_int) -> c_int {
                // SAFETY: the caller's own arguments.
                late_frees::$objects::note_attribute(object, unsafe {
                    call_next!(
                        $symbol, (object: $type, key: c_int, value: MPI_Aint, kind: c_int) -> c_int
                    )
                })
            }
        }
    };
}

attribute_setter!("MPII_Type_set_attr", MPI_Datatype, datatypes);
attribute_setter!("MPII_Comm_set_attr", MPI_Comm, communicators);
