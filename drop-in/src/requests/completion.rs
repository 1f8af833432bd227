//! What a wait or test call does before, and between, the host's own.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use farside::raw::{self, Runtime};
use mpi::ffi::MPI_Request;
use smallvec::SmallVec;

use super::{ANY_UNFINISHED, Operation, UNFINISHED, complete};
use crate::failure::contain;
use crate::host::{Handle, SUCCESS};
use crate::{lifecycle, lock, polling};

/// What a call needs of its requests before it returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    One,
    All,
}

/// The requests that a call was given.
#[derive(Clone, Copy)]
pub struct Requests {
    call: &'static str,
    first: *const MPI_Request,
    count: c_int,
}

impl Requests {
    /// # Safety
    /// Unless it is null, `first` points to `count` requests for as long as this is used.
    #[inline(always)]
    pub unsafe fn new(call: &'static str, first: *const MPI_Request, count: c_int) -> Self {
        Self { call, first, count }
    }

    /// Serves a call that the host does in `call`. If that blocks, `test` is its other form.
    #[inline(always)]
    pub fn serve(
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
        let mut ours = Ours { call: self.call, unfinished: self.unfinished(), code: SUCCESS };
        // This sends each operation off, so that the waits overlap.
        ours.advance(if need == Need::Nothing { Effort::Turn } else { Effort::Look });
        if need == Need::All {
            ours.advance(Effort::Wait);
        }
        let first = ours.unfinished.first().map(|(_, operation)| operation.clone());
        let runtime = match (&first, need) {
            (None, _) => polled,
            // It has just had its turn.
            (Some(_), Need::Nothing) => None,
            (Some(_), _) => lifecycle::running(),
        };
        let code = match runtime {
            None => call(),
            Some(runtime) if need == Need::Nothing => {
                runtime.poll();
                call()
            }
            Some(runtime) => {
                let stall = first.map(|first| move || first.describe_stall(self.call));
                polling::until(runtime, stall.as_ref().map(|stall| stall as _), |flag| {
                    ours.advance(Effort::Look);
                    test(flag)
                })
            }
        };
        if ours.code == SUCCESS { code } else { ours.code }
    }

    /// The unfinished ones of ours among them. The host reports bad arguments.
    fn unfinished(self) -> Unfinished {
        if !ANY_UNFINISHED.load(Relaxed) || self.first.is_null() || self.count < 0 {
            return Unfinished::new();
        }
        // SAFETY: the promise given to `new`.
        let requests = unsafe { std::slice::from_raw_parts(self.first, self.count as usize) };
        let unfinished = lock(&UNFINISHED);
        let find =
            |&request: &MPI_Request| Some((request, unfinished.get(&request.bits())?.clone()));
        requests.iter().filter_map(find).collect()
    }
}

type Unfinished = SmallVec<[(MPI_Request, Arc<Operation>); 4]>;

/// The operations among a call's requests.
struct Ours {
    call: &'static str,
    unfinished: Unfinished,
    /// That of the last one to fail.
    code: c_int,
}

/// How far to go for an unfinished operation.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    Look,
    /// Turn the engine too, until that leaves one unfinished. A turn serves all windows.
    Turn,
    Wait,
}

impl Ours {
    /// Completes the requests of those that have finished or failed.
    fn advance(&mut self, mut effort: Effort) {
        self.unfinished.retain(|(request, operation)| {
            match contain(|| Ok(operation.has_finished(effort)?)) {
                Ok(false) => {
                    effort = Effort::Look;
                    return true;
                }
                Ok(true) => {}
                Err(failure) => self.code = operation.window.raise(failure, self.call),
            }
            complete(*request);
            false
        });
    }
}

impl Operation {
    fn has_finished(&self, effort: Effort) -> farside::Result<bool> {
        let ask = |engine: &raw::Window| {
            let completion = &mut *lock(&self.completion);
            match effort {
                Effort::Look => engine.test_without_turn(completion),
                Effort::Turn => engine.test(completion),
                Effort::Wait => engine.wait(*completion).map(|()| true),
            }
        };
        // If its window is gone, the end of its epoch has finished it.
        self.window.while_open(ask).unwrap_or(Ok(true))
    }

    fn describe_stall(&self, call: &str) -> String {
        let completion = *lock(&self.completion);
        let describe = |engine: &raw::Window| engine.describe_stall(call, completion);
        self.window.while_open(describe).unwrap_or_else(|| format!("{call} waits for the host"))
    }
}
