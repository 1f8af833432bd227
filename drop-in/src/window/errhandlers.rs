//! The error handlers of windows (MPI 4.1, section 9.3.2).
//!
//! The host makes each handle, so that it can convert it for Fortran, but never calls the handler.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use mpi::ffi::{self, MPI_Errhandler, MPI_Win};

use super::Window;
use crate::arguments::{Out, null_argument};
use crate::failure::{Failure, Outcome, class};
use crate::host::errhandlers::{errors_return, is_fatal};
use crate::host::{self, Handle, SUCCESS, next, output};
use crate::lock;
use crate::reporting::serve_without_window;

/// What a handler does.
#[derive(Clone, Copy)]
pub enum Action {
    Abort,
    Return,
    C(unsafe extern "C" fn(*mut MPI_Win, *mut c_int, ...)),
    #[cfg(open_mpi)]
    Fortran(unsafe extern "C" fn(*mut c_int, *mut c_int)),
    /// MPICH's extension with a state, on which its Fortran bindings are built.
    #[cfg(stateful_errhandlers)]
    Stateful(unsafe extern "C" fn(MPI_Win, c_int, *mut c_void), *mut c_void),
}

pub(super) struct Errhandler {
    handle: MPI_Errhandler,
    action: Action,
}

// SAFETY: MPI lets any thread use a handle and call a handler.
unsafe impl Send for Errhandler {}
// SAFETY: as for `Send`.
unsafe impl Sync for Errhandler {}

impl Drop for Errhandler {
    fn drop(&mut self) {
        if !matches!(self.action, Action::Abort | Action::Return) {
            // SAFETY: this is the one reference that the host gave out.
            unsafe { next::PMPI_Errhandler_free(&mut self.handle) };
        }
    }
}

/// One entry for each reference that the program got from us and has yet to free. The host does
/// not count them, so it must not see them freed: not even those to its predefined handlers.
static LENT: Mutex<BTreeMap<usize, Vec<Arc<Errhandler>>>> = Mutex::new(BTreeMap::new());

fn lend(handler: Arc<Errhandler>) -> MPI_Errhandler {
    let handle = handler.handle;
    lock(&LENT).entry(handle.bits()).or_default().push(handler);
    handle
}

fn take_back(handle: MPI_Errhandler) -> Option<Arc<Errhandler>> {
    lock(&LENT).get_mut(&handle.bits())?.pop()
}

fn find(handle: MPI_Errhandler) -> Outcome<Arc<Errhandler>> {
    let action = if handle == errors_return() {
        Action::Return
    } else if is_fatal(handle) {
        Action::Abort
    } else {
        let lent = lock(&LENT).get(&handle.bits()).and_then(|lent| lent.last().cloned());
        let cause = "the error handler did not come from MPI_Win_create_errhandler, or is freed";
        return lent.ok_or_else(|| Failure::new(class::ARG, cause));
    };
    Ok(Arc::new(Errhandler { handle, action }))
}

/// A new handler with a handle from the host.
pub fn create(action: Action) -> Outcome<MPI_Errhandler> {
    // SAFETY: the host only stores the function, so its type does not matter.
    let handle = output(|handle| unsafe {
        let never_called = std::mem::transmute::<*const c_void, ffi::MPI_Win_errhandler_function>(
            libc::abort as _,
        );
        next::PMPI_Win_create_errhandler(never_called, handle)
    })?;
    Ok(lend(Arc::new(Errhandler { handle, action })))
}

impl Window {
    /// Gives the failure to this window's handler, and returns its code.
    #[cold]
    #[inline(never)]
    pub fn raise(&self, failure: Failure, call: &str) -> c_int {
        failure.record(call);
        self.call_handler(failure, call)
    }

    fn call_handler(&self, failure: Failure, call: &str) -> c_int {
        let handler = lock(&self.state).errhandler.clone();
        let action = handler.as_ref().map_or(Action::Abort, |handler| handler.action);
        if let Action::Abort = action {
            failure.abort(call);
        }
        let code = failure.code();
        let (mut win, mut argument) = (self.handle, code);
        // SAFETY: the program registered the function with this signature.
        unsafe {
            match action {
                Action::Abort | Action::Return => {}
                Action::C(function) => function(&mut win, &mut argument),
                #[cfg(open_mpi)]
                Action::Fortran(function) => {
                    function(&mut super::handles::to_fortran(win), &mut argument)
                }
                #[cfg(stateful_errhandlers)]
                Action::Stateful(function, state) => function(win, code, state),
            }
        }
        code
    }
}

export! {
    fn MPI_Win_create_errhandler(
        function: ffi::MPI_Win_errhandler_function, handle: Out<MPI_Errhandler>,
    ) -> c_int {
        serve_without_window("MPI_Win_create_errhandler", || {
            handle.checked()?;
            handle.set(create(Action::C(function.ok_or_else(null_argument)?))?)
        })
    }

    #[cfg(stateful_errhandlers)]
    fn MPIX_Win_create_errhandler_x(
        function: ffi::MPIX_Win_errhandler_function_x, destructor: ffi::MPIX_Destructor_function,
        state: *mut c_void, out: Out<MPI_Errhandler>,
    ) -> c_int {
        serve_without_window("MPIX_Win_create_errhandler_x", || {
            out.checked()?;
            let action = Action::Stateful(function.ok_or_else(null_argument)?, state);
            // SAFETY: the caller's own arguments. The host runs the destructor.
            let handle = output(|handle| unsafe {
                next::PMPIX_Win_create_errhandler_x(function, destructor, state, handle)
            })?;
            out.set(lend(Arc::new(Errhandler { handle, action })))
        })
    }

    fn MPI_Win_set_errhandler(win: MPI_Win, handle: MPI_Errhandler) on any win {
        let handler = find(handle)?;
        // The old one is dropped after the lock, because it may run a destructor.
        let _old = lock(&win.state).errhandler.replace(handler);
        Ok(())
    }

    fn MPI_Win_get_errhandler(win: MPI_Win, handle: Out<MPI_Errhandler>) on any win {
        handle.checked()?;
        let handler = lock(&win.state).errhandler.clone();
        handle.set(lend(handler.map_or_else(|| find(host::ERRORS_ARE_FATAL), Ok)?))
    }

    fn MPI_Win_call_errhandler(win: MPI_Win, code: c_int) on any win {
        let cause = format!("{}: {}", win.name(), host::describe(code));
        win.call_handler(Failure::new(code, cause), "MPI_Win_call_errhandler");
        Ok(())
    }

    fn MPI_Errhandler_free(handle: *mut MPI_Errhandler) -> c_int {
        // SAFETY: the caller's own argument.
        unsafe {
            if handle.as_ref().and_then(|handle| take_back(*handle)).is_none() {
                return next::PMPI_Errhandler_free(handle);
            }
            *handle = host::ERRHANDLER_NULL;
        }
        SUCCESS
    }
}
