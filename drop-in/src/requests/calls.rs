//! The C functions that complete or free requests.

use std::ffi::c_int;

use mpi::ffi::{self, MPI_Request, MPI_Status};

use super::completion::{Kind, Requests};
use super::{Request, recycle, try_end};
use crate::host::{SUCCESS, next};
use crate::threads::callbacks;

type Int = *mut c_int;
type Statuses = *mut MPI_Status;

/// Defines calls that do not block: the host's own, once `$count` requests at `$first` are updated.
macro_rules! tests {
    ($(
        $(#[$attribute:meta])*
        $kind:ident $name:ident = $host:ident($($arg:ident: $type:ty),+ $(,)?)
        on $first:expr, $count:expr;
    )+) => {
        export! {
            $($(#[$attribute])* fn $name($($arg: $type),+) -> c_int {
                // SAFETY: the caller's own arguments.
                unsafe {
                    let requests = Requests::new(stringify!($name), $first, $count);
                    requests.serve(Kind::$kind, move || next::$host($($arg),+), |_| SUCCESS)
                }
            })+
        }
    };
}

tests! {
    TestAll MPI_Test = PMPI_Test(
        request: *mut MPI_Request, flag: Int, status: Statuses,
    ) on request, 1;
    TestAll MPI_Testall = PMPI_Testall(
        count: c_int, requests: *mut MPI_Request, flag: Int, statuses: Statuses,
    ) on requests, count;
    TestSome MPI_Testany = PMPI_Testany(
        count: c_int, requests: *mut MPI_Request, index: Int, flag: Int, status: Statuses,
    ) on requests, count;
    TestSome MPI_Testsome = PMPI_Testsome(
        count: c_int, requests: *mut MPI_Request, done: Int, indices: Int, statuses: Statuses,
    ) on requests, count;
    GetStatus MPI_Request_get_status = PMPI_Request_get_status(
        request: MPI_Request, flag: Int, status: Statuses,
    ) on &raw const request, 1;
    #[cfg(status_arrays)]
    GetStatus MPI_Request_get_status_all = PMPI_Request_get_status_all(
        count: c_int, requests: *mut MPI_Request, flag: Int, statuses: Statuses,
    ) on requests, count;
    #[cfg(status_arrays)]
    GetStatus MPI_Request_get_status_any = PMPI_Request_get_status_any(
        count: c_int, requests: *mut MPI_Request, index: Int, flag: Int, status: Statuses,
    ) on requests, count;
    #[cfg(status_arrays)]
    GetStatus MPI_Request_get_status_some = PMPI_Request_get_status_some(
        count: c_int, requests: *mut MPI_Request, done: Int, indices: Int, statuses: Statuses,
    ) on requests, count;
}

export! {
    fn MPI_Wait(first: *mut MPI_Request, status: Statuses) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe {
            if status == ffi::RSMPI_STATUS_IGNORE && !callbacks::has_reductions()
                && first.as_mut().is_some_and(try_end)
            {
                return SUCCESS;
            }
            Requests::new("MPI_Wait", first, 1).serve(
                Kind::WaitAll,
                move || next::PMPI_Wait(first, status),
                move |flag| next::PMPI_Test(first, flag, status),
            )
        }
    }

    fn MPI_Waitall(count: c_int, first: *mut MPI_Request, statuses: Statuses) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe {
            let requests = Requests::new("MPI_Waitall", first, count);
            if statuses == ffi::RSMPI_STATUSES_IGNORE && !callbacks::has_reductions()
                && requests.end_if_all_static()
            {
                return SUCCESS;
            }
            requests.serve(
                Kind::WaitAll,
                move || match requests.are_all_null() && statuses == ffi::RSMPI_STATUSES_IGNORE {
                    true => SUCCESS,
                    false => next::PMPI_Waitall(count, first, statuses),
                },
                move |flag| next::PMPI_Testall(count, first, flag, statuses),
            )
        }
    }

    fn MPI_Waitany(count: c_int, first: *mut MPI_Request, index: Int, status: Statuses) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe {
            Requests::new("MPI_Waitany", first, count).serve(
                Kind::WaitSome,
                move || next::PMPI_Waitany(count, first, index, status),
                move |flag| next::PMPI_Testany(count, first, index, flag, status),
            )
        }
    }

    fn MPI_Waitsome(
        count: c_int, first: *mut MPI_Request, done: Int, indices: Int, statuses: Statuses,
    ) -> c_int {
        // SAFETY: the caller's own arguments; `done` is read only if the host has written it.
        unsafe {
            Requests::new("MPI_Waitsome", first, count).serve(
                Kind::WaitSome,
                move || next::PMPI_Waitsome(count, first, done, indices, statuses),
                move |flag| {
                    let code = next::PMPI_Testsome(count, first, done, indices, statuses);
                    *flag = (code == SUCCESS && *done != 0).into();
                    code
                },
            )
        }
    }

    // The operation goes on, and a flush or the end of its epoch finishes it.
    fn MPI_Request_free(request: *mut MPI_Request) -> c_int {
        // SAFETY: the caller's own argument.
        unsafe {
            if Request::any_exists()
                && let Some(place) = request.as_mut()
                && let Some(ours) = Request::of(*place)
            {
                recycle(place, ours);
                return SUCCESS;
            }
            let free = || next::PMPI_Request_free(request);
            if callbacks::has_reductions() { callbacks::complete(request, 1, free) } else { free() }
        }
    }
}
