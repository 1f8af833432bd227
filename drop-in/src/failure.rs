//! Failed calls: their error class, their cause, and how the program hears of them.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use farside::Error;
use mpi::ffi::{self, MPI_Comm};

use crate::export::copy_text;
use crate::host::{self, SUCCESS, class, next};
use crate::lifecycle;

pub type Outcome<T = ()> = Result<T, Failure>;

/// An error code and its cause. Boxed, so that an outcome fits a register.
pub struct Failure(Box<(c_int, String)>);

thread_local! {
    /// The cause of this thread's latest error of each class.
    static CAUSES: RefCell<BTreeMap<c_int, String>> = const { RefCell::new(BTreeMap::new()) };
}

impl Failure {
    #[cold]
    pub fn new(code: c_int, cause: impl Into<String>) -> Self {
        Self(Box::new((code, cause.into())))
    }

    pub fn code(&self) -> c_int {
        self.0.0
    }

    pub fn cause(&self) -> &str {
        &self.0.1
    }

    /// Keeps the cause for `MPI_Error_string` and returns the code.
    pub fn record(self, call: &str) -> c_int {
        let (code, cause) = (self.code(), format!("{call}: {}", self.cause()));
        tracing::debug!(code, "{cause}");
        // A thread that is ending has nowhere to keep it.
        _ = CAUSES.try_with(|causes| causes.borrow_mut().insert(code, cause));
        code
    }

    /// Ends the job, as `MPI_ERRORS_ARE_FATAL` does.
    pub fn abort(self, call: &str) -> ! {
        let class = class::name(self.code()).unwrap_or("MPI error");
        lifecycle::abort(&format!("{class} in {call}: {}", self.cause()))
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
        let code = self.record(call);
        // SAFETY: `comm` is a caller's communicator.
        unsafe { ffi::PMPI_Comm_call_errhandler(comm, code) };
        code
    }

    /// Raises a failure that belongs to no window or communicator. MPI 4 gives those to the
    /// handler of `MPI_COMM_SELF`, and older programs expect that of `MPI_COMM_WORLD`.
    #[cold]
    pub fn raise(self, call: &str) -> c_int {
        if !lifecycle::has_world() {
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
        let fatal = handler == host::ERRORS_ARE_FATAL || handler == host::ERRORS_ABORT;
        next::PMPI_Errhandler_free(&mut handler);
        fatal
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Rank { .. } => class::RANK,
            Error::Range { range, .. } if range.start < 0 => class::DISP,
            Error::Range { .. } | Error::Unattached { .. } => class::RMA_RANGE,
            Error::Overlap { .. } => class::RMA_ATTACH,
            Error::NoEpoch { .. } | Error::WrongEpoch { .. } => class::RMA_SYNC,
            Error::NotDynamic { .. } => class::RMA_FLAVOR,
            Error::Length { .. } => class::TRUNCATE,
            Error::Operation { .. } => class::OP,
            Error::Argument(_) | Error::Setting { .. } => class::ARG,
            Error::OutOfMemory { .. } => class::NO_MEM,
            Error::NotShareable(_) => class::RMA_SHARED,
            Error::Mpi { code, .. } => *code,
            Error::Protocol(_) | Error::Panic(_) => class::INTERN,
            _ => class::OTHER,
        };
        Self::new(code, error.to_string())
    }
}

/// Runs `body`, and turns a panic into a failure.
#[inline(always)]
pub fn contain<T>(body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    #[cold]
    fn panicked(payload: Box<dyn Any + Send>) -> Failure {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
        Failure::new(class::INTERN, format!("Farside panicked: {text}"))
    }
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(panicked(payload)))
}

/// Runs the body of a call that has no window or communicator, and returns its error code.
pub fn serve(call: &str, body: impl FnOnce() -> Outcome) -> c_int {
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
