//! Closes the [gate] while the host's progress loop may call the program.
//!
//! That is so while a nonblocking or persistent reduction with an operation of the program's is
//! active. Except for [late frees](super::late_frees), other callbacks run within the call that
//! causes them: the hosts copy attributes in `MPI_Comm_idup` itself, and call a generalised
//! request's functions only when they are given that request.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mpi::ffi::{self, MPI_Op, MPI_Request};
use smallvec::SmallVec;

use crate::gate::{self, Closure};
use crate::host::{self, Handle, SUCCESS, next};
use crate::lock;

/// The requests of reductions with the program's operations. Those that are active close the gate.
static REDUCTIONS: Mutex<BTreeMap<usize, Option<Closure>>> = Mutex::new(BTreeMap::new());
static HAS_REDUCTIONS: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn has_reductions() -> bool {
    HAS_REDUCTIONS.load(Relaxed)
}

fn with_reductions<T>(body: impl FnOnce(&mut BTreeMap<usize, Option<Closure>>) -> T) -> T {
    let mut reductions = lock(&REDUCTIONS);
    let result = body(&mut reductions);
    HAS_REDUCTIONS.store(!reductions.is_empty(), Relaxed);
    result
}

/// Runs `call`, which makes the request of a reduction with `op`.
///
/// # Safety
/// If `call` succeeds, it has stored a request at `request`.
pub unsafe fn make_reduction(
    op: MPI_Op,
    request: *mut MPI_Request,
    is_persistent: bool,
    call: impl FnOnce() -> c_int,
) -> c_int {
    if !gate::is_on() || host::OPS.contains(&op) {
        return call();
    }
    let closure = (!is_persistent).then(gate::close);
    let code = call();
    if code == SUCCESS {
        // SAFETY: the caller's promise.
        with_reductions(|reductions| reductions.insert(unsafe { *request }.bits(), closure));
    }
    code
}

/// The `count` requests at `first`. None if the arguments are bad, which the host reports.
///
/// # Safety
/// Unless it is null, `first` points to `count` requests, which do not change during `'a`.
#[inline]
pub unsafe fn requests<'a>(first: *const MPI_Request, count: c_int) -> &'a [MPI_Request] {
    if first.is_null() || count < 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(first, count as usize) }
}

/// Runs `call`, which may complete or free any of `count` requests at `first`.
///
/// # Safety
/// Unless it is null, `first` points to `count` requests.
#[cold]
pub unsafe fn complete(
    first: *const MPI_Request,
    count: c_int,
    call: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    let given = unsafe { requests(first, count) }.iter().map(|handle| handle.bits()).enumerate();
    let watched: SmallVec<_, 4> =
        with_reductions(|all| given.filter(|(_, bits)| all.contains_key(bits)).collect());
    let code = call();
    for (index, bits) in watched {
        // SAFETY: the caller's promise.
        let handle = unsafe { *first.add(index) };
        if handle == host::REQUEST_NULL {
            with_reductions(|reductions| reductions.remove(&bits));
        } else if has_ended(handle) {
            with_reductions(|reductions| reductions.get_mut(&bits).and_then(Option::take));
        }
    }
    code
}

/// Whether a live request is complete or inactive.
fn has_ended(handle: MPI_Request) -> bool {
    let mut flag = 0;
    // SAFETY: the request is the caller's.
    unsafe { next::PMPI_Request_get_status(handle, &mut flag, ffi::RSMPI_STATUS_IGNORE) };
    flag != 0
}

/// # Safety
/// Unless it is null, `first` points to `count` requests.
#[inline]
unsafe fn start(first: *const MPI_Request, count: c_int) {
    if has_reductions() {
        // SAFETY: the caller's promise.
        for handle in unsafe { requests(first, count) } {
            lock(&REDUCTIONS).entry(handle.bits()).and_modify(|it| *it = Some(gate::close()));
        }
    }
}

export! {
    fn MPI_Start(request: *mut MPI_Request) -> c_int {
        // SAFETY: the caller's own argument.
        unsafe {
            start(request, 1);
            next::PMPI_Start(request)
        }
    }

    fn MPI_Startall(count: c_int, requests: *mut MPI_Request) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe {
            start(requests, count);
            next::PMPI_Startall(count, requests)
        }
    }
}

// MPICH calls such a function in every pass of its progress loop, and only the function knows for
// how long. Farside's own hook comes by the `PMPIX_` name, and so does not close the gate.
#[cfg(async_hook)]
export_as! {
    ["MPIX_Async_start"]
    fn(poll: *mut u8, state: *mut u8, stream: c_int) -> c_int {
        std::mem::forget(gate::close());
        // SAFETY: the caller's own arguments.
        unsafe {
            call_next!("MPIX_Async_start", (poll: *mut u8, state: *mut u8, stream: c_int) -> c_int)
        }
    }
}
