//! Every other function of the host's `mpi.h`, passed on through the [gate](crate::gate).
//!
//! Each name goes to its own next definition, so a profiler that is loaded later sees the call.
#![allow(clippy::unused_unit, reason = "the list gives every function a result")]

use std::ffi::{c_int, c_void};

use mpi::ffi;

use crate::datatype::spares;
use crate::threads::callbacks;

macro_rules! wrapper {
    ($name:ident $($rest:tt)+) => {
        wrapper!([stringify!($name)] $($rest)+);
        wrapper!([concat!("P", stringify!($name))] $($rest)+);
    };
    (
        [$symbol:expr] ($($arg:ident: $type:ty),*) -> $result:ty
        $(, reduces($op:ident, $request:ident, $is_persistent:literal))?
        $(, after $preparation:expr)?
    ) => {
        export_as! {
            [$symbol] fn($($arg: $type),*) -> $result {
                $($preparation;)?
                // SAFETY: the caller's own arguments.
                let call = move || unsafe { call_next!($symbol, ($($arg: $type),*) -> $result) };
                $(
                    // SAFETY: the call stores a request there if it succeeds.
                    let call = move || unsafe {
                        callbacks::make_reduction($op, $request.cast(), $is_persistent, call)
                    };
                )?
                call()
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/wrappers.rs"));
