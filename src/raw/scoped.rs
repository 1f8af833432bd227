//! What the safe API needs beyond MPI's calls. Its epochs are scopes, which several threads may
//! try to enter at once.

use super::Window;
use crate::error::{Error, Result};
use crate::sync::thread;

impl Window {
    /// From now on only a fence ends a fence epoch, and an epoch that is refused leaves no trace
    /// event, because the caller may just wait its turn.
    pub(crate) fn scope_epochs(&mut self) {
        self.is_scoped = true;
        self.epochs.with(thread::current(), |epochs| epochs.keep_fences());
    }

    /// Drives the engine until `done`, which depends on other threads of this process.
    pub(crate) fn wait_for_threads(&self, call: &str, done: impl FnMut() -> bool) -> Result<()> {
        let stall = || self.port.stalled(call, "another thread of this rank to leave its epoch");
        self.progress().wait(done, stall)
    }

    /// Makes an error from the window's name, and traces it.
    pub(crate) fn refuse<T>(&self, error: impl FnOnce(String) -> Error) -> Result<T> {
        self.port.refuse(error)
    }
}
