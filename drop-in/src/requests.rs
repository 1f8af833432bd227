//! The requests of `MPI_Rput` and its kin, and the calls that complete requests.
//!
//! Every request is one of the host's, so the host itself deals with mixed arrays and statuses.
//! That of an unfinished operation is a generalised request. Each wait and test call first
//! completes those among its arguments that have finished, and then goes on to the host.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use farside::raw::{self, Runtime};
use mpi::ffi::{self, MPI_Request, MPI_Status};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::failure::{Outcome, contain};
use crate::host::{self, Handle, SUCCESS, next, output};
use crate::window::Window;
use crate::{lifecycle, lock, polling};

struct Operation {
    window: Arc<Window>,
    /// Each test may update it.
    completion: Mutex<raw::Request>,
}

impl Operation {
    fn describe_stall(&self, call: &str) -> String {
        let completion = *lock(&self.completion);
        let describe = |engine: &raw::Window| engine.describe_stall(call, completion);
        self.window.while_open(describe).unwrap_or_else(|| format!("{call} waits for the host"))
    }
}

/// The generalised requests that are not complete. The engine's own tests come through here, so
/// the lock is never held across a call to it.
static UNFINISHED: Mutex<FxHashMap<usize, Arc<Operation>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
/// Whether `UNFINISHED` has entries; written under its lock.
static ANY_UNFINISHED: AtomicBool = AtomicBool::new(false);

/// The request for an operation that has just been issued to `rank`.
pub fn for_operation(window: &Window, rank: c_int) -> Outcome<MPI_Request> {
    extern "C" fn query(_: *mut c_void, status: *mut MPI_Status) -> c_int {
        // SAFETY: the host passes a status to fill.
        unsafe {
            ((*status).MPI_SOURCE, (*status).MPI_TAG) = (ffi::MPI_ANY_SOURCE, ffi::MPI_ANY_TAG);
            ffi::PMPI_Status_set_elements(status, host::BYTE, 0);
            ffi::PMPI_Status_set_cancelled(status, 0)
        }
    }
    extern "C" fn free(_: *mut c_void) -> c_int {
        SUCCESS
    }
    extern "C" fn cancel(_: *mut c_void, _: c_int) -> c_int {
        SUCCESS
    }

    let completion = (rank != ffi::MPI_PROC_NULL).then(|| window.engine().request(rank)).flatten();
    let Some(completion) = completion else {
        // The cheapest request that is complete from the start, and it needs no communicator.
        let mut message = host::MESSAGE_NO_PROC;
        // SAFETY: nothing is received.
        return output(|request| unsafe {
            ffi::PMPI_Imrecv(null_mut(), 0, host::BYTE, &mut message, request)
        });
    };
    // SAFETY: the callbacks have the right signatures and use no state.
    let request = output(|request| unsafe {
        ffi::PMPI_Grequest_start(Some(query), Some(free), Some(cancel), null_mut(), request)
    })?;
    let operation = Arc::new(Operation { window: window.share(), completion: completion.into() });
    let mut unfinished = lock(&UNFINISHED);
    unfinished.insert(request.bits(), operation);
    ANY_UNFINISHED.store(true, Relaxed);
    Ok(request)
}

/// Tells the host that `request` is complete, if it is an unfinished one of ours.
fn complete(request: MPI_Request) {
    let mut unfinished = lock(&UNFINISHED);
    let operation = unfinished.remove(&request.bits());
    ANY_UNFINISHED.store(!unfinished.is_empty(), Relaxed);
    drop(unfinished);
    if operation.is_some() {
        // SAFETY: the request is ours, and only one thread can have removed it.
        unsafe { ffi::PMPI_Grequest_complete(request) };
    }
}

/// What a call needs of its requests before it returns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Nothing,
    One,
    All,
}

/// The requests that a call was given.
#[derive(Clone, Copy)]
struct Requests {
    call: &'static str,
    first: *const MPI_Request,
    count: c_int,
}

type Ours = SmallVec<[(MPI_Request, Arc<Operation>); 4]>;

impl Requests {
    /// The unfinished ones of ours among them. The host reports bad arguments.
    fn ours(self) -> Ours {
        if !ANY_UNFINISHED.load(Relaxed) || self.first.is_null() || self.count < 0 {
            return Ours::new();
        }
        // SAFETY: the caller passed so many requests.
        let requests = unsafe { std::slice::from_raw_parts(self.first, self.count as usize) };
        let unfinished = lock(&UNFINISHED);
        let find =
            |&request: &MPI_Request| Some((request, unfinished.get(&request.bits())?.clone()));
        requests.iter().filter_map(find).collect()
    }

    /// Completes and removes those of `ours` that have finished, after waiting if `wait`.
    /// An operation that has failed counts as finished, and sets `code`.
    fn advance(self, ours: &mut Ours, wait: bool, code: &mut c_int) {
        ours.retain(|(request, operation)| {
            let Operation { window, completion } = &**operation;
            let has_finished = |engine: &raw::Window| {
                let completion = &mut *lock(completion);
                if wait { engine.wait(*completion).map(|()| true) } else { engine.test(completion) }
            };
            // The end of its epoch has finished the operation, if its window is gone.
            match contain(|| Ok(window.while_open(has_finished).unwrap_or(Ok(true))?)) {
                Ok(false) => return true,
                Ok(true) => {}
                Err(failure) => *code = window.raise(failure, self.call),
            }
            complete(*request);
            false
        });
    }

    /// Serves a call that the host does in `call`. If that blocks, `test` is its other form.
    #[inline(always)]
    fn serve(
        self,
        need: Need,
        call: impl FnOnce() -> c_int,
        test: impl FnMut(&mut c_int) -> c_int,
    ) -> c_int {
        let runtime = polling::needed();
        if !ANY_UNFINISHED.load(Relaxed) && runtime.is_none() {
            return call();
        }
        self.serve_with_engine(need, runtime, call, test)
    }

    #[inline(never)]
    fn serve_with_engine(
        self,
        need: Need,
        polled: Option<&'static Runtime>,
        call: impl FnOnce() -> c_int,
        mut test: impl FnMut(&mut c_int) -> c_int,
    ) -> c_int {
        let (mut ours, mut our_code) = (self.ours(), SUCCESS);
        // Testing sends each operation off, so that the waits overlap.
        self.advance(&mut ours, false, &mut our_code);
        if need == Need::All {
            self.advance(&mut ours, true, &mut our_code);
        }
        let runtime = if ours.is_empty() { polled } else { lifecycle::running() };
        let code = match runtime {
            None => call(),
            Some(runtime) if need == Need::Nothing => {
                runtime.poll();
                call()
            }
            Some(runtime) => {
                let stall =
                    ours.first().cloned().map(|(_, first)| move || first.describe_stall(self.call));
                polling::until(runtime, stall.as_ref().map(|stall| stall as _), |flag| {
                    self.advance(&mut ours, false, &mut our_code);
                    test(flag)
                })
            }
        };
        if our_code == SUCCESS { code } else { our_code }
    }
}

type Int = *mut c_int;
type Statuses = *mut MPI_Status;

/// Defines calls that do not block: the host's own, once `$count` requests at `$first` are updated.
macro_rules! tests {
    ($(
        $(#[$attribute:meta])*
        $name:ident = $host:ident($($arg:ident: $type:ty),+ $(,)?) on $first:expr, $count:expr;
    )+) => {
        export! {
            $($(#[$attribute])* fn $name($($arg: $type),+) -> c_int {
                let requests = Requests { call: stringify!($name), first: $first, count: $count };
                // SAFETY: the caller's own arguments.
                let call = move || unsafe { next::$host($($arg),+) };
                requests.serve(Need::Nothing, call, |_| SUCCESS)
            })+
        }
    };
}

tests! {
    MPI_Test = PMPI_Test(request: *mut MPI_Request, flag: Int, status: Statuses) on request, 1;
    MPI_Testall = PMPI_Testall(
        count: c_int, requests: *mut MPI_Request, flag: Int, statuses: Statuses,
    ) on requests, count;
    MPI_Testany = PMPI_Testany(
        count: c_int, requests: *mut MPI_Request, index: Int, flag: Int, status: Statuses,
    ) on requests, count;
    MPI_Testsome = PMPI_Testsome(
        count: c_int, requests: *mut MPI_Request, done: Int, indices: Int, statuses: Statuses,
    ) on requests, count;
    MPI_Request_get_status = PMPI_Request_get_status(
        request: MPI_Request, flag: Int, status: Statuses,
    ) on &raw const request, 1;
    #[cfg(status_arrays)]
    MPI_Request_get_status_all = PMPI_Request_get_status_all(
        count: c_int, requests: *mut MPI_Request, flag: Int, statuses: Statuses,
    ) on requests, count;
    #[cfg(status_arrays)]
    MPI_Request_get_status_any = PMPI_Request_get_status_any(
        count: c_int, requests: *mut MPI_Request, index: Int, flag: Int, status: Statuses,
    ) on requests, count;
    #[cfg(status_arrays)]
    MPI_Request_get_status_some = PMPI_Request_get_status_some(
        count: c_int, requests: *mut MPI_Request, done: Int, indices: Int, statuses: Statuses,
    ) on requests, count;
}

export! {
    fn MPI_Wait(first: *mut MPI_Request, status: Statuses) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe {
            Requests { call: "MPI_Wait", first, count: 1 }.serve(
                Need::All,
                move || next::PMPI_Wait(first, status),
                move |flag| next::PMPI_Test(first, flag, status),
            )
        }
    }

    fn MPI_Waitall(count: c_int, first: *mut MPI_Request, statuses: Statuses) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe {
            Requests { call: "MPI_Waitall", first, count }.serve(
                Need::All,
                move || next::PMPI_Waitall(count, first, statuses),
                move |flag| next::PMPI_Testall(count, first, flag, statuses),
            )
        }
    }

    fn MPI_Waitany(count: c_int, first: *mut MPI_Request, index: Int, status: Statuses) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe {
            Requests { call: "MPI_Waitany", first, count }.serve(
                Need::One,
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
            Requests { call: "MPI_Waitsome", first, count }.serve(
                Need::One,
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
            if ANY_UNFINISHED.load(Relaxed) && !request.is_null() {
                complete(*request);
            }
            next::PMPI_Request_free(request)
        }
    }
}
