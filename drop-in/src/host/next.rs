//! The host's own versions of the functions that this library wraps.

use std::ffi::{c_char, c_int, c_void};

use mpi::ffi::*;

macro_rules! host_functions {
    ($(
        $(#[$attribute:meta])*
        fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $result:ty;
    )+) => {$(
        $(#[$attribute])*
        #[inline]
        pub unsafe fn $name($($arg: $type),*) -> $result {
            // SAFETY: the caller's promise.
            unsafe { call_next!(stringify!($name), ($($arg: $type),*) -> $result) }
        }
    )+};
}

/// The next definition of `name`, which ends with a zero.
pub fn find(name: &str) -> *mut c_void {
    let address = super::loading::look_up(name);
    if address.is_null() {
        super::give_up(&format!(
            "no library after libfarside_mpi.so defines {}: build it with the \
             program's MPI, and link it ahead of that",
            name.trim_end_matches('\0')
        ));
    }
    address
}

type Requests = *mut MPI_Request;
type Statuses = *mut MPI_Status;
type Text = *const c_char;
type Int = *mut c_int;

host_functions! {
    fn PMPI_Init_thread(
        argc: Int, argv: *mut *mut *mut c_char, required: c_int, provided: Int,
    ) -> c_int;
    fn PMPI_Query_thread(provided: Int) -> c_int;
    fn PMPI_Finalize() -> c_int;
    #[cfg(sessions)]
    fn PMPI_Session_init(
        info: MPI_Info, handler: MPI_Errhandler, session: *mut MPI_Session,
    ) -> c_int;
    #[cfg(sessions)]
    fn PMPI_Session_finalize(session: *mut MPI_Session) -> c_int;

    fn PMPI_Comm_set_attr(comm: MPI_Comm, key: c_int, value: *mut c_void) -> c_int;
    #[cfg(not(open_mpi))]
    fn PMPI_Comm_free(comm: *mut MPI_Comm) -> c_int;
    fn PMPI_Type_set_attr(datatype: MPI_Datatype, key: c_int, value: *mut c_void) -> c_int;
    fn PMPI_Type_vector(
        count: c_int, length: c_int, stride: c_int, item: MPI_Datatype, made: *mut MPI_Datatype,
    ) -> c_int;
    fn PMPI_Type_create_subarray(
        dimensions: c_int, sizes: *const c_int, subsizes: *const c_int, starts: *const c_int,
        order: c_int, item: MPI_Datatype, made: *mut MPI_Datatype,
    ) -> c_int;
    fn PMPI_Type_create_keyval(
        copy: MPI_Type_copy_attr_function, delete: MPI_Type_delete_attr_function, key: Int,
        state: *mut c_void,
    ) -> c_int;
    fn PMPI_Type_get_contents(
        datatype: MPI_Datatype, most_integers: c_int, most_addresses: c_int, most_types: c_int,
        integers: Int, addresses: *mut MPI_Aint, types: *mut MPI_Datatype,
    ) -> c_int;
    #[cfg(large_counts)]
    fn PMPI_Type_get_contents_c(
        datatype: MPI_Datatype, most_integers: MPI_Count, most_addresses: MPI_Count,
        most_large: MPI_Count, most_types: MPI_Count, integers: Int, addresses: *mut MPI_Aint,
        large: *mut MPI_Count, types: *mut MPI_Datatype,
    ) -> c_int;
    fn PMPI_Type_free(datatype: *mut MPI_Datatype) -> c_int;
    fn PMPI_Comm_spawn(
        program: Text, arguments: *const Text, count: c_int, info: MPI_Info, root: c_int,
        comm: MPI_Comm, children: *mut MPI_Comm, codes: Int,
    ) -> c_int;
    fn PMPI_Comm_spawn_multiple(
        len: c_int, programs: *const Text, arguments: *const *const Text, counts: *const c_int,
        infos: *const MPI_Info, root: c_int, comm: MPI_Comm, children: *mut MPI_Comm, codes: Int,
    ) -> c_int;
    fn PMPI_Intercomm_merge(inter: MPI_Comm, is_high: c_int, merged: *mut MPI_Comm) -> c_int;
    fn PMPI_Comm_disconnect(comm: *mut MPI_Comm) -> c_int;
    fn PMPI_Group_free(group: *mut MPI_Group) -> c_int;
    fn PMPI_Error_string(code: c_int, text: *mut c_char, len: Int) -> c_int;
    fn PMPI_Errhandler_free(handler: *mut MPI_Errhandler) -> c_int;
    fn PMPI_Win_create_errhandler(
        function: MPI_Win_errhandler_function, handler: *mut MPI_Errhandler,
    ) -> c_int;
    #[cfg(stateful_errhandlers)]
    fn PMPIX_Win_create_errhandler_x(
        function: MPIX_Win_errhandler_function_x, destructor: MPIX_Destructor_function,
        state: *mut c_void, handler: *mut MPI_Errhandler,
    ) -> c_int;
    fn PMPI_Win_create_keyval(
        copy: MPI_Win_copy_attr_function, delete: MPI_Win_delete_attr_function, key: Int,
        state: *mut c_void,
    ) -> c_int;
    fn PMPI_Win_free(win: *mut MPI_Win) -> c_int;
    fn PMPI_Win_set_errhandler(win: MPI_Win, handler: MPI_Errhandler) -> c_int;
    fn PMPI_Win_get_attr(win: MPI_Win, key: c_int, value: *mut Int, flag: Int) -> c_int;
    fn PMPI_Win_free_keyval(key: Int) -> c_int;

    fn PMPI_Imrecv(
        buffer: *mut c_void, count: c_int, datatype: MPI_Datatype, message: *mut MPI_Message,
        request: Requests,
    ) -> c_int;
    fn PMPI_Start(request: Requests) -> c_int;
    fn PMPI_Startall(count: c_int, requests: Requests) -> c_int;
    fn PMPI_Wait(request: Requests, status: Statuses) -> c_int;
    fn PMPI_Waitall(count: c_int, requests: Requests, statuses: Statuses) -> c_int;
    fn PMPI_Waitany(count: c_int, requests: Requests, index: Int, status: Statuses) -> c_int;
    fn PMPI_Waitsome(
        count: c_int, requests: Requests, done: Int, indices: Int, statuses: Statuses,
    ) -> c_int;
    fn PMPI_Test(request: Requests, flag: Int, status: Statuses) -> c_int;
    fn PMPI_Testall(count: c_int, requests: Requests, flag: Int, statuses: Statuses) -> c_int;
    fn PMPI_Testany(
        count: c_int, requests: Requests, index: Int, flag: Int, status: Statuses,
    ) -> c_int;
    fn PMPI_Testsome(
        count: c_int, requests: Requests, done: Int, indices: Int, statuses: Statuses,
    ) -> c_int;
    fn PMPI_Request_free(request: Requests) -> c_int;
    fn PMPI_Request_get_status(request: MPI_Request, flag: Int, status: Statuses) -> c_int;
    #[cfg(status_arrays)]
    fn PMPI_Request_get_status_all(
        count: c_int, requests: Requests, flag: Int, statuses: Statuses,
    ) -> c_int;
    #[cfg(status_arrays)]
    fn PMPI_Request_get_status_any(
        count: c_int, requests: Requests, index: Int, flag: Int, status: Statuses,
    ) -> c_int;
    #[cfg(status_arrays)]
    fn PMPI_Request_get_status_some(
        count: c_int, requests: Requests, done: Int, indices: Int, statuses: Statuses,
    ) -> c_int;

    fn PMPI_Barrier(comm: MPI_Comm) -> c_int;
    fn PMPI_Recv(
        buffer: *mut c_void, count: c_int, datatype: MPI_Datatype, source: c_int, tag: c_int,
        comm: MPI_Comm, status: Statuses,
    ) -> c_int;
    fn PMPI_Probe(source: c_int, tag: c_int, comm: MPI_Comm, status: Statuses) -> c_int;
    fn PMPI_Iprobe(source: c_int, tag: c_int, comm: MPI_Comm, flag: Int, status: Statuses) -> c_int;
}
