//! Open MPI's bindings look into its own objects in four calls, which are therefore replaced whole.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use mpi::ffi::{self, MPI_Aint};

use crate::arguments::Out;
use crate::host::{Handle, SUCCESS};
use crate::reporting::serve_without_window;
use crate::threads::late_frees;
use crate::window::attributes::{self, Deleter, Language};
use crate::window::errhandlers::{self, Action};
use crate::window::handles::{from_fortran, to_fortran};
use crate::window::serve;

type DeleteFunction =
    unsafe extern "C" fn(&mut c_int, &mut c_int, &mut MPI_Aint, &mut MPI_Aint, &mut c_int);

fn deleter(function: DeleteFunction, state: MPI_Aint) -> Deleter {
    Deleter::Fortran(Arc::new(move |win, mut key, attribute| {
        let (mut win, mut value, mut code) = (to_fortran(win), attribute.value, SUCCESS);
        // SAFETY: the program registered the subroutine with this signature.
        unsafe { function(&mut win, &mut key, &mut value, &mut { state }, &mut code) };
        code
    }))
}

/// Defines a subroutine under the names that Fortran compilers give it, and the one that `mpi_f08`
/// calls. Its body gives the error code, which becomes the last argument.
macro_rules! subroutine {
    ($lower:literal $upper:literal fn $arguments:tt $body:block) => {
        subroutine!(@as "mpi_" "pmpi_" $lower "" $arguments $body);
        subroutine!(@as "mpi_" "pmpi_" $lower "_" $arguments $body);
        subroutine!(@as "mpi_" "pmpi_" $lower "__" $arguments $body);
        subroutine!(@as "MPI_" "PMPI_" $upper "" $arguments $body);
        subroutine!(@with export_as [concat!("ompi_", $lower, "_f")] $arguments $body);
    };
    (@as $usual:literal $profiling:literal $name:literal $end:literal $($rest:tt)+) => {
        subroutine! {
            @with export_profiled [concat!($usual, $name, $end), concat!($profiling, $name, $end)]
            $($rest)+
        }
    };
    (@with $export:ident $names:tt ($($arg:ident: $type:ty),+) $body:block) => {
        $export! {
            $names fn($($arg: $type,)+ error: Option<&mut c_int>) -> () {
                let code = $body;
                if let Some(error) = error {
                    *error = code;
                }
            }
        }
    };
}

subroutine! {
    "win_get_attr" "WIN_GET_ATTR"
    fn(win: &c_int, key: &c_int, value: Out<MPI_Aint>, flag: Out<c_int>) {
        serve(from_fortran(*win), "MPI_Win_get_attr", |win| {
            win.get_attribute(*key, value, flag, Language::Fortran)
        })
    }
}

subroutine! {
    "win_set_attr" "WIN_SET_ATTR"
    fn(win: &c_int, key: &c_int, value: &MPI_Aint) {
        serve(from_fortran(*win), "MPI_Win_set_attr", |win| {
            win.set_attribute(*key, *value, Language::Fortran)
        })
    }
}

subroutine! {
    "win_create_keyval" "WIN_CREATE_KEYVAL"
    fn(_copy: *const c_void, function: DeleteFunction, key: Out<c_int>, state: &MPI_Aint) {
        serve_without_window("MPI_Win_create_keyval", || {
            key.checked()?;
            key.set(attributes::create_key(deleter(function, *state))?)
        })
    }
}

subroutine! {
    "win_create_errhandler" "WIN_CREATE_ERRHANDLER"
    fn(function: unsafe extern "C" fn(*mut c_int, *mut c_int), handle: Out<c_int>) {
        serve_without_window("MPI_Win_create_errhandler", || {
            let created = errhandlers::create(Action::Fortran(function))?;
            // SAFETY: the host made this handle.
            handle.set(unsafe { ffi::PMPI_Errhandler_c2f(created) })
        })
    }
}

// The bindings set the attributes of other objects through this internal function.
export_as! {
    ["ompi_attr_set_aint"]
    fn(
        kind: c_int, object: usize, table: usize, key: c_int, value: MPI_Aint, own: bool
    ) -> c_int {
        /// `TYPE_ATTR` of `ompi_attribute_type_t`.
        const DATATYPE: c_int = 2;
        // SAFETY: the caller's own arguments.
        let code = unsafe {
            call_next!(
                "ompi_attr_set_aint",
                (kind: c_int, object: usize, table: usize, key: c_int, value: MPI_Aint, own: bool)
                    -> c_int
            )
        };
        if kind == DATATYPE {
            late_frees::datatypes::note_attribute(Handle::from_bits(object), code);
        }
        code
    }
}
