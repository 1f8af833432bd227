//! How the program hears of a failure: by a communicator's error handler, and `MPI_Error_string`.
//! Windows have [handlers of their own](crate::window::errhandlers).

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};

use mpi::ffi::{self, MPI_Comm};

use crate::arguments::copy_text;
use crate::failure::{Failure, Outcome, class, contain};
use crate::host::{self, SUCCESS, next};
use crate::runtime;

thread_local! {
    /// The cause of this thread's latest error of each class.
    static CAUSES: RefCell<BTreeMap<c_int, String>> = const { RefCell::new(BTreeMap::new()) };
}

impl Failure {
    /// Keeps the cause for `MPI_Error_string`. The program's own codes keep their text.
    pub fn record(&self, call: &str) {
        let (code, cause) = (self.code(), format!("{call}: {}", self.cause()));
        tracing::debug!(code, "{cause}");
        if class::name(code).is_some() {
            // A thread that is ending has nowhere to keep it.
            _ = CAUSES.try_with(|causes| causes.borrow_mut().insert(code, cause));
        }
    }

    /// Gives the failure to the error handler of `comm`.
    #[cold]
    pub fn raise_on(self, comm: MPI_Comm, call: &str) -> c_int {
        if comm == host::COMM_NULL {
            return self.raise(call);
        }
        // The host's fatal handler would print the class without the cause.
        if is_fatal(comm) {
            self.abort(call);
        }
        self.record(call);
        let code = self.code();
        // SAFETY: `comm` is a caller's communicator.
        unsafe { ffi::PMPI_Comm_call_errhandler(comm, code) };
        code
    }

    /// Raises a failure that belongs to no window or communicator. MPI 4 gives those to the
    /// handler of `MPI_COMM_SELF`, and older programs expect that of `MPI_COMM_WORLD`.
    #[cold]
    pub fn raise(self, call: &str) -> c_int {
        if !runtime::has_world() {
            self.abort(call);
        }
        let comm = if is_fatal(host::COMM_SELF) { host::COMM_WORLD } else { host::COMM_SELF };
        self.raise_on(comm, call)
    }
}

fn is_fatal(comm: MPI_Comm) -> bool {
    let mut handler = host::ERRORS_ARE_FATAL;
    // SAFETY: the handler is freed only if the host returned it.
    unsafe {
        if ffi::PMPI_Comm_get_errhandler(comm, &mut handler) != SUCCESS {
            return true;
        }
        let fatal = host::errhandlers::is_fatal(handler);
        next::PMPI_Errhandler_free(&mut handler);
        fatal
    }
}

/// Runs the body of a call that has no window or communicator, and returns its error code.
pub fn serve_without_window(call: &str, body: impl FnOnce() -> Outcome) -> c_int {
    contain(body).map_or_else(|failure| failure.raise(call), |()| SUCCESS)
}

export! {
    // Farside's codes are the classes themselves, which many programs compare codes with.
    fn MPI_Error_string(code: c_int, text: *mut c_char, len: *mut c_int) -> c_int {
        // SAFETY: the caller's own arguments.
        let status = unsafe { next::PMPI_Error_string(code, text, len) };
        let cause = CAUSES.try_with(|causes| causes.borrow().get(&code).cloned());
        if let (SUCCESS, Ok(Some(cause))) = (status, cause) {
            let full = format!("{}; last raised by {cause}", host::describe(code).trim_end());
            // SAFETY: the host accepted both pointers, and MPI requires a buffer of this length.
            unsafe { *len = copy_text(full.as_bytes(), text, ffi::MPI_MAX_ERROR_STRING as usize) };
        }
        status
    }
}
