//! What every part of a window needs: its name, its engine, and this rank's side of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::activity::Activity;
use crate::error::{Error, Result};
use crate::progress::{Engine, Progress};
use crate::protocol::{Endpoint, LocalWindow};
use crate::sync::{Mutex, Thread};
use crate::trace::event;

pub(super) struct WindowContext {
    pub progress: Arc<Progress>,
    pub engine: Arc<Engine>,
    pub local: Arc<LocalWindow>,
    pub activity: Activity,
    /// Whether the window belongs to the safe API, whose epochs are the closures of threads.
    pub is_scoped: AtomicBool,
    /// The size of the elements that errors count in, or zero if they count bytes.
    pub element_bytes: AtomicUsize,
    name: Mutex<Option<String>>,
}

impl WindowContext {
    pub fn new(progress: Arc<Progress>, engine: Arc<Engine>, local: Arc<LocalWindow>) -> Self {
        let (activity, is_scoped, element_bytes, name) = Default::default();
        Self { progress, engine, local, activity, is_scoped, element_bytes, name }
    }

    pub fn name(&self) -> String {
        self.name.lock().clone().unwrap_or_else(|| self.local.id.to_string())
    }

    pub fn set_name(&self, name: &str) {
        *self.name.lock() = Some(name.to_owned());
    }

    /// Runs `step` on the endpoint, and sends what it puts out.
    #[inline]
    pub fn run<R>(
        &self,
        thread: &Thread,
        step: impl FnOnce(&mut Endpoint) -> Result<R>,
    ) -> Result<R> {
        self.progress.run(&self.engine, thread, step)
    }

    /// Makes an error from the window's name, and traces it.
    #[cold]
    #[inline(never)]
    pub fn refuse<T>(&self, error: impl FnOnce(String) -> Error) -> Result<T> {
        let error = match self.element_bytes.load(Relaxed) {
            0 => error(self.name()),
            bytes => error(self.name()).counted_in(bytes),
        };
        event!(WARN, %error, "refused");
        Err(error)
    }
}
