//! The machine's own primitives. `modelled.rs` has the same names on loom.

use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use rustix::thread::futex;

pub use std::sync::OnceLock;
pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};
pub use std::thread_local;
pub use std::time::Instant;

pub use atomic::Atomic;
pub use crossbeam_queue::{ArrayQueue, SegQueue};
pub use crossbeam_utils::Backoff;
pub use once_cell::race::OnceBox;

/// A mutex without poisoning: a panic in the engine is reported as an error instead.
#[derive(Debug, Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An `UnsafeCell` with the interface of loom's, which checks each access.
#[derive(Default)]
#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub fn with<R>(&self, access: impl FnOnce(*const T) -> R) -> R {
        access(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

/// If `word` holds `value`, sleeps until a [`wake_all`] or for `limit`; may return early.
pub fn sleep_while(word: &AtomicU32, value: u32, limit: Option<Duration>) {
    let limit = limit.map(|limit| limit.try_into().expect("a short nap"));
    // Each error (changed already, timed out, interrupted) means only that the sleep is over.
    let _ = futex::wait(word, futex::Flags::empty(), value, limit.as_ref());
}

/// Wakes the threads of any process that sleep on `word`.
pub fn wake_all(word: &AtomicU32) {
    futex::wake(word, futex::Flags::empty(), i32::MAX as u32).expect("a valid futex");
}
