//! Intel MPI's own notified operations, refused because the host cannot be given our windows.

use std::ffi::c_int;

use crate::failure::{Failure, class};

/// None of the arguments is read, so none is declared.
macro_rules! refuse {
    ($($name:ident)+) => {
        export! {
            $(fn $name() -> c_int {
                let cause = "Farside does not provide this extension of Intel MPI";
                Failure::new(class::UNSUPPORTED_OPERATION, cause).raise(stringify!($name))
            })+
        }
    };
}

refuse! {
    MPIX_Win_create_notify MPIX_Win_free_notify MPIX_Win_get_notify MPIX_Win_set_notify
    MPIX_Win_get_notify_request MPIX_Put_notify MPIX_Put_notify_c MPIX_Get_notify MPIX_Get_notify_c
}
