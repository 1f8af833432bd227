//! A lock that costs plain loads and stores while one thread alone uses it.
//!
//! A thread that takes the lock [`STREAK`] times in a row becomes its owner. The owner enters by
//! naming the lock in its own record and then finding that it is still the owner. Any other
//! thread takes the spin lock, clears `owner`, and waits until the old owner is out; the
//! asymmetric fence makes sure that at least one of the two sees the other.
//!
//! `owner` and `streak` are written only under the spin lock. A thread holds one biased lock at
//! a time, and never waits while it does.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::asymmetric::{self, Reach};
use super::spin::Held;
use super::{AtomicPtr, Backoff, IS_MODELLED, RawSpinLock, Thread, UnsafeCell};

/// Long enough that the heavy fences of threads taking turns cost no more than the bias saves.
const STREAK: u32 = if IS_MODELLED { 2 } else { 512 };

#[derive(Default)]
pub struct Biased<T> {
    owner: AtomicPtr<Thread>,
    value: UnsafeCell<T>,
    guests: RawSpinLock,
    /// The index of the last thread to take the spin lock, and how often in a row it has.
    streak: UnsafeCell<(usize, u32)>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Biased<T> {}

impl<T> Biased<T> {
    /// Runs `section` under the lock; `thread` is the caller's own record.
    #[inline(always)]
    pub fn with<R>(&self, thread: &'static Thread, section: impl FnOnce(&mut T) -> R) -> R {
        self.run(
            self.enter_as_owner(thread).unwrap_or_else(|| self.enter_as_guest(thread)),
            section,
        )
    }

    /// Runs `section` if the caller is the owner, or if that `is_worth_locking` for.
    #[inline(always)]
    pub fn with_if_owned_or<R>(
        &self,
        thread: &'static Thread,
        is_worth_locking: impl FnOnce() -> bool,
        section: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        let held = match self.enter_as_owner(thread) {
            Some(held) => held,
            None if is_worth_locking() => self.enter_as_guest(thread),
            None => return None,
        };
        Some(self.run(held, section))
    }

    /// Makes the caller the owner now, where the heavy fence exists.
    pub fn bias_to(&self, thread: &'static Thread) {
        let _held = self.enter_as_guest(thread);
        self.set_owner(thread);
    }

    fn set_owner(&self, thread: &'static Thread) {
        if asymmetric::is_available() {
            self.owner.store(ptr::from_ref(thread).cast_mut(), Relaxed);
        }
    }

    #[inline(always)]
    fn run<R>(&self, _held: Held<'_>, section: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: `_held` excludes every other thread, as the module's comment explains.
        self.value.with_mut(
            #[inline(always)]
            |value| section(unsafe { &mut *value }),
        )
    }

    #[inline]
    fn enter_as_owner(&self, thread: &'static Thread) -> Option<Held<'_>> {
        debug_assert_eq!(thread.inside.load(Relaxed), 0, "biased locks do not nest");
        thread.inside.store(self.address(), Release);
        let held = Held(&thread.inside);
        asymmetric::light();
        ptr::eq(self.owner.load(Acquire), thread).then_some(held)
    }

    #[cold]
    fn enter_as_guest(&self, thread: &'static Thread) -> Held<'_> {
        let held = self.guests.lock();
        // SAFETY: `owner` is null or was made from a `&'static Thread`.
        if let Some(owner) = unsafe { self.owner.load(Relaxed).as_ref() }
            && !ptr::eq(owner, thread)
        {
            self.evict(owner);
        }
        let streak = self.streak.with_mut(|streak| {
            // SAFETY: the spin lock is held.
            let (last, times) = unsafe { &mut *streak };
            *times = if *last == thread.index { times.wrapping_add(1) } else { 1 };
            *last = thread.index;
            *times
        });
        if streak == STREAK {
            self.set_owner(thread);
        }
        held
    }

    #[cold]
    fn evict(&self, owner: &Thread) {
        self.owner.store(ptr::null_mut(), Relaxed);
        asymmetric::heavy(Reach::Process);
        let backoff = Backoff::new();
        while owner.inside.load(Acquire) == self.address() {
            backoff.snooze();
        }
    }

    #[inline]
    fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}
