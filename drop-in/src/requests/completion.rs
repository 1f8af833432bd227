//! What a wait or test call does before, and between, the host's own.

use std::ffi::c_int;
use std::slice;
use std::sync::{Arc, Mutex};

use farside::raw::{self, Runtime};
use mpi::ffi::MPI_Request;
use smallvec::SmallVec;

use super::{Request, complete, hand_over, recycle};
use crate::failure::{Failure, contain};
use crate::host;
use crate::threads::callbacks;
use crate::window::Window;
use crate::{lock, polling, runtime};

/// What a call does with its requests. The calls on one request count as those on all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    GetStatus,
    TestSome,
    TestAll,
    WaitSome,
    WaitAll,
}

/// Held by the calls that get a status, which several threads may make on one request.
static ASKING: Mutex<()> = Mutex::new(());

/// The requests that a call was given.
#[derive(Clone, Copy)]
pub struct Requests {
    call: &'static str,
    first: *mut MPI_Request,
    count: c_int,
}

impl Requests {
    /// # Safety
    /// Unless it is null, `first` points to `count` requests for as long as this is used. They are
    /// writable, except for [`Kind::GetStatus`].
    #[inline(always)]
    pub unsafe fn new(call: &'static str, first: *const MPI_Request, count: c_int) -> Self {
        Self { call, first: first.cast_mut(), count }
    }

    /// Serves a call that the host does in `call`. If that blocks, `test` is its other form.
    #[inline(always)]
    pub fn serve(
        self,
        kind: Kind,
        call: impl FnOnce() -> c_int,
        test: impl FnMut(&mut c_int) -> c_int,
    ) -> c_int {
        let runtime = polling::needed();
        if runtime.is_none() && !callbacks::has_reductions() && !self.has_ours() {
            return call();
        }
        self.serve_in_full(kind, runtime, call, test)
    }

    #[inline(never)]
    fn serve_in_full(
        self,
        kind: Kind,
        polled: Option<&'static Runtime>,
        call: impl FnOnce() -> c_int,
        test: impl FnMut(&mut c_int) -> c_int,
    ) -> c_int {
        if !callbacks::has_reductions() {
            return self.serve_with_engine(kind, polled, call, test);
        }
        let serve = move || self.serve_with_engine(kind, polled, call, test);
        // SAFETY: the promise given to `new`.
        unsafe { callbacks::complete(self.first, self.count, serve) }
    }

    fn serve_with_engine(
        self,
        kind: Kind,
        polled: Option<&'static Runtime>,
        call: impl FnOnce() -> c_int,
        mut test: impl FnMut(&mut c_int) -> c_int,
    ) -> c_int {
        let mut ours = Ours { requests: SmallVec::new(), failures: Vec::new() };
        if self.has_ours() {
            ours.begin(self, kind);
        }
        let blocks = matches!(kind, Kind::WaitSome | Kind::WaitAll);
        let first = ours.requests.first().filter(|_| blocks).map(|&(_, request)| request);
        let runtime = if ours.requests.is_empty() { polled } else { first.and(runtime::running()) };
        let code = match runtime {
            None => call(),
            Some(runtime) if !blocks => {
                runtime.poll();
                call()
            }
            Some(runtime) => {
                let stall = first.map(|first| first.stall_report(self.call));
                polling::until(runtime, stall.as_ref().map(|stall| stall as _), |flag| {
                    ours.advance(Check::Look);
                    ours.hand_over_finished();
                    test(flag)
                })
            }
        };
        let raise = |_, (window, failure): (Arc<Window>, _)| window.raise(failure, self.call);
        ours.failures.into_iter().fold(code, raise)
    }

    #[inline]
    fn handles(&self) -> &[MPI_Request] {
        // SAFETY: the promise given to `new`.
        unsafe { callbacks::requests(self.first, self.count) }
    }

    /// Whether there are some, and nothing is left of them for the host.
    #[inline]
    pub fn are_all_null(self) -> bool {
        let handles = self.handles();
        !handles.is_empty() && handles.iter().all(|&handle| handle == host::REQUEST_NULL)
    }

    /// Ends them if there are some, and each was complete when it was made. Returns whether it did.
    #[inline]
    pub fn end_if_all_static(self) -> bool {
        let handles = self.handles();
        let ends = !handles.is_empty() && handles.iter().copied().all(complete::is_static);
        if ends {
            // SAFETY: the promise given to `new`.
            unsafe { slice::from_raw_parts_mut(self.first, handles.len()) }
                .fill(host::REQUEST_NULL);
        }
        ends
    }

    #[inline]
    fn has_ours(self) -> bool {
        Request::any_exists() && self.handles().iter().any(|&handle| Request::of(handle).is_some())
    }
}

/// Those among a call's requests that stand for Farside's operations, and not the host's.
struct Ours {
    /// Those that are still ours, each with its index.
    requests: SmallVec<(usize, &'static Request), 4>,
    /// Raised when the call is over, as an error handler may do anything.
    failures: Vec<(Arc<Window>, Failure)>,
}

/// How far to go for an unfinished operation.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Check {
    /// Only see whether it has finished.
    Look,
    /// Poll the engine too. A poll serves all windows, so once it has left one request unfinished,
    /// the others are only looked at.
    Poll,
    Wait,
}

impl Ours {
    /// Does all that comes before the host's call.
    fn begin(&mut self, given: Requests, kind: Kind) {
        let _asking = (kind == Kind::GetStatus).then(|| lock(&ASKING));
        let mut has_others = false;
        if kind != Kind::WaitAll {
            self.requests.reserve(given.handles().len());
        }
        for index in 0..given.handles().len() {
            let handle = given.handles()[index];
            let is_answered = |request: &Request| {
                kind == Kind::WaitAll
                    && self.requests.last().is_some_and(|last| last.1.is_like(request))
            };
            match Request::of(handle) {
                // The wait for its like covers it, and a burst to one rank has many of those.
                // SAFETY: the promise given to `Requests::new`, and it is in no list.
                Some(request) if is_answered(request) => unsafe {
                    recycle(&mut *given.first.add(index), request);
                },
                Some(request) => self.requests.push((index, request)),
                None => has_others |= handle != host::REQUEST_NULL,
            }
        }
        match kind {
            Kind::WaitAll => {
                // This sends each operation off, so that the waits overlap.
                if self.requests.len() > 1 {
                    self.advance(Check::Look);
                }
                self.advance(Check::Wait);
            }
            Kind::WaitSome => self.advance(Check::Look),
            _ => self.advance(Check::Poll),
        }
        match kind {
            Kind::TestAll if !self.requests.iter().all(|(_, request)| request.has_finished()) => {}
            Kind::TestAll if !has_others => self.recycle(given),
            Kind::WaitAll => self.recycle(given),
            _ => self.hand_over_finished(),
        }
    }

    /// Marks those that have finished or failed.
    fn advance(&mut self, mut check: Check) {
        for run in self.requests.chunk_by(|(_, a), (_, b)| Arc::ptr_eq(&a.window, &b.window)) {
            let window = &run[0].1.window;
            let mut fail = |failure| self.failures.push((Arc::clone(window), failure));
            let advanced = window.while_open(|engine| {
                // Equal requests, as those of a burst to one rank are, need only one answer.
                let (mut asked, mut answer) = (None, None);
                for (_, request) in run {
                    if request.completion.get() != asked {
                        asked = request.completion.get();
                        answer = asked.and_then(|asked| check.run(engine, asked, &mut fail));
                    }
                    request.completion.set(answer);
                }
            });
            // If the window is gone, the end of their epoch has finished them.
            if advanced.is_none() {
                run.iter().for_each(|(_, request)| request.completion.set(None));
            }
        }
    }

    fn recycle(&mut self, given: Requests) {
        for &(index, request) in &self.requests {
            // SAFETY: the promise given to `Requests::new`, and the list is cleared below.
            unsafe { recycle(&mut *given.first.add(index), request) };
        }
        self.requests.clear();
    }

    fn hand_over_finished(&mut self) {
        self.requests.retain(|(_, request)| {
            let has_finished = request.has_finished();
            if has_finished {
                // SAFETY: it is finished, and leaves this list.
                unsafe { hand_over(request.handle) };
            }
            !has_finished
        });
    }
}

impl Check {
    /// What is left of `completion` afterwards.
    fn run(
        &mut self,
        engine: &raw::Window,
        mut completion: raw::Request,
        fail: impl FnOnce(Failure),
    ) -> Option<raw::Request> {
        let has_finished = contain(|| match self {
            Self::Look => Ok(engine.test_without_turn(&mut completion)?),
            Self::Poll => Ok(engine.test(&mut completion)?),
            Self::Wait => Ok(engine.wait(completion).map(|()| true)?),
        });
        if has_finished.map_err(fail) != Ok(false) {
            return None;
        }
        *self = Self::Look;
        Some(completion)
    }
}

impl Request {
    /// Describes what `call` waits for, even when the request is no longer ours.
    fn stall_report(&self, call: &'static str) -> impl Fn() -> String + use<> {
        let (window, completion) = (Arc::clone(&self.window), self.completion.get());
        move || {
            let describe = |asked| window.while_open(|engine| engine.describe_stall(call, asked));
            completion.and_then(describe).unwrap_or_else(|| format!("{call} waits for the host"))
        }
    }
}
