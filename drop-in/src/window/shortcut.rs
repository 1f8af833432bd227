//! Calls that go straight to the engine's window.

use std::ffi::c_int;

use farside::raw;
use mpi::ffi::MPI_Win;

use super::{handles, serve};
use crate::failure::{Failure, Outcome, contain};
use crate::host::SUCCESS;

/// A caller's handle, with the engine's window unless that allows no shortcuts.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shortcut {
    pub handle: MPI_Win,
    engine: Option<&'static raw::Window>,
}

impl Shortcut {
    #[inline(always)]
    pub fn on(handle: MPI_Win) -> Self {
        Self { handle, engine: handles::engine_of(handle) }
    }

    #[inline(always)]
    pub fn is_all_mapped(self) -> bool {
        self.engine.is_some_and(raw::Window::is_all_mapped)
    }

    /// Gives the code of the `call`, unless `attempt` says that it has done nothing.
    #[inline(always)]
    pub fn run(
        self,
        call: &'static str,
        attempt: impl FnOnce(&raw::Window) -> Outcome<bool>,
    ) -> Option<c_int> {
        let engine = self.engine?;
        match contain(
            #[inline(always)]
            move || attempt(engine),
        ) {
            Ok(is_done) => is_done.then_some(SUCCESS),
            Err(failure) => Some(raise_on(self.handle, call, failure)),
        }
    }
}

#[cold]
#[inline(never)]
fn raise_on(handle: MPI_Win, call: &'static str, failure: Failure) -> c_int {
    serve(handle, call, |_| Err(failure))
}
