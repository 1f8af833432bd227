//! Failed calls: their error class and their cause.
//!
//! A [`Failure`] belongs to the call that made it, until that gives it to an error handler.

pub mod class;

use std::any::Any;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use farside::Error;

pub type Outcome<T = ()> = Result<T, Failure>;

/// An error code and its cause. Boxed, so that an outcome fits a register.
pub struct Failure(Box<(c_int, String)>);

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
            Error::NoEpoch { .. } | Error::WrongEpoch { .. } | Error::Deadlock { .. } => {
                class::RMA_SYNC
            }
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
