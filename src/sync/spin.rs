//! A lock for short critical sections that yields while it waits and works across processes.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{AtomicUsize, Backoff, UnsafeCell};

/// All zeros is the unlocked state.
#[derive(Default)]
#[repr(C)]
pub struct RawSpinLock {
    taken: AtomicUsize,
    /// Threads in `lock`. Newcomers stand back for them, or a polling loop would starve them.
    waiting: AtomicUsize,
}

/// Clears a word when it is dropped.
pub struct Held<'a>(pub(super) &'a AtomicUsize);

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl RawSpinLock {
    #[inline]
    pub fn try_lock(&self) -> Option<Held<'_>> {
        if self.waiting.load(Relaxed) == 0 { self.take() } else { None }
    }

    #[inline]
    pub fn lock(&self) -> Held<'_> {
        self.try_lock().unwrap_or_else(|| self.queue_up())
    }

    #[inline]
    fn take(&self) -> Option<Held<'_>> {
        (self.taken.load(Relaxed) == 0 && self.taken.swap(1, Acquire) == 0)
            .then(|| Held(&self.taken))
    }

    #[cold]
    fn queue_up(&self) -> Held<'_> {
        self.waiting.fetch_add(1, Relaxed);
        let backoff = Backoff::new();
        loop {
            backoff.snooze();
            if let Some(held) = self.take() {
                self.waiting.fetch_sub(1, Relaxed);
                return held;
            }
        }
    }
}

pub struct SpinLock<T> {
    lock: RawSpinLock,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub fn new(value: T) -> Self {
        Self { lock: RawSpinLock::default(), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn with<R>(&self, section: impl FnOnce(&mut T) -> R) -> R {
        self.run(self.lock.lock(), section)
    }

    #[inline]
    pub fn try_with<R>(&self, section: impl FnOnce(&mut T) -> R) -> Option<R> {
        Some(self.run(self.lock.try_lock()?, section))
    }

    #[inline(always)]
    fn run<R>(&self, _held: Held<'_>, section: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: `_held` is this lock's, so no other reference to the value exists.
        self.value.with_mut(|value| section(unsafe { &mut *value }))
    }
}
