//! The primitives that threads and processes synchronise with.
//!
//! Everything else takes its atomics and locks from here, so that loom can stand in for them.

pub mod asymmetric;
mod biased;
#[cfg_attr(all(feature = "static-tls", target_arch = "x86_64", not(loom)), path = "static_slot.rs")]
mod slot;
mod spin;
mod table;
pub mod thread;
mod ticket;

use std::sync::{MutexGuard, PoisonError};

pub use std::sync::OnceLock;
pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};

pub use atomic::Atomic;
pub use biased::Biased;
pub use crossbeam_utils::Backoff;
pub use spin::{RawSpinLock, SpinLock};
pub use table::Table;
pub use thread::Thread;
pub use ticket::{LockKind, Ticket, TicketLock, Turn};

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
struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
