//! Windows that this rank has dropped while its peers may still use them.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::Progress;
use crate::protocol::LocalWindow;
use crate::sync::Mutex;

/// What must stay alive until no peer can touch a window's memory.
pub struct Closed {
    pub local: Arc<LocalWindow>,
    /// The user's memory, if the window is over some.
    pub owners: Vec<Box<dyn Send + Sync>>,
}

impl Drop for Closed {
    /// A halted engine touches nothing, but a neighbour's stores cannot be stopped.
    fn drop(&mut self) {
        if !self.local.neighbours_have_left() {
            mem::forget((self.local.clone(), mem::take(&mut self.owners)));
        } else if self.local.node.len() > 1 && !self.local.is_deserted() {
            // A rank of this node may still release the lock.
            mem::forget(self.local.own.control.clone());
        }
    }
}

#[derive(Default)]
pub struct ClosedWindows(Mutex<VecDeque<Closed>>);

impl ClosedWindows {
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

impl Progress {
    /// Keeps `closed` until no peer can touch its window: see [`LocalWindow::is_deserted`].
    pub fn keep(&self, closed: Closed) {
        if !closed.local.is_deserted() {
            self.closed.0.lock().push_back(closed);
            self.wake_thread_if_parked();
        }
        if self.check().is_err() {
            self.release_all_closed();
        }
    }

    pub fn closed_windows(&self) -> Vec<Arc<LocalWindow>> {
        self.closed.0.lock().iter().map(|closed| closed.local.clone()).collect()
    }

    /// Frees the deserted windows at the front, and with `thorough` those anywhere.
    pub fn release_closed(&self, thorough: bool) {
        let mut deserted = Vec::new();
        let mut windows = self.closed.0.lock();
        for _ in 0..windows.len() {
            if windows[0].local.is_deserted() {
                deserted.extend(windows.pop_front());
            } else if thorough {
                windows.rotate_left(1);
            } else {
                break;
            }
        }
        // The owners' destructors are user code, and may call back in.
        drop(windows);
    }

    /// For when the engines have halted.
    pub fn release_all_closed(&self) {
        let windows = mem::take(&mut *self.closed.0.lock());
        drop(windows);
    }
}
