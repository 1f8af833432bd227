//! Which epochs each thread has opened and not yet closed.
//!
//! The closure of an epoch may be suspended in a stackful coroutine. So epochs close in any order,
//! on any thread, or never, and nothing here points into a stack. Each thread has a list of slots
//! that are never freed. Only that thread fills and reads them; whoever closes an epoch empties
//! its slot. When a thread has ended and all its slots are empty, a new thread takes the list over.

use std::cell::Cell;
use std::iter;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use mpi::Rank;

use super::locked;
use crate::sync::thread_local;

/// An epoch that a thread has or wants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EpochKind {
    Lock(Rank),
    LockAll,
    Fence,
    Access,
    Exposure,
}

impl EpochKind {
    /// The rank of an open lock is never negative, which leaves those numbers to the other kinds.
    #[inline]
    fn code(self) -> i32 {
        match self {
            Self::Lock(rank) => rank,
            Self::LockAll => -1,
            Self::Fence => -2,
            Self::Access => -3,
            Self::Exposure => -4,
        }
    }

    fn from_code(code: i32) -> Self {
        [Self::LockAll, Self::Fence, Self::Access, Self::Exposure]
            .into_iter()
            .find(|kind| kind.code() == code)
            .unwrap_or(Self::Lock(code))
    }
}

/// Aligned so that the slots of different threads share no cache line.
#[derive(Default)]
#[repr(align(128))]
struct Slot {
    /// What identifies the window, or zero if the slot is empty.
    window: AtomicUsize,
    kind: AtomicI32,
    next: OnceLock<&'static Slot>,
}

impl Slot {
    #[inline]
    fn is_empty(&self) -> bool {
        self.window.load(Relaxed) == 0
    }

    fn and_following(&'static self) -> impl Iterator<Item = &'static Self> {
        iter::successors(Some(self), |slot| slot.next.get().copied())
    }
}

/// The lists of threads that have ended.
static SPARE: Mutex<Vec<&'static Slot>> = Mutex::new(Vec::new());

/// Makes the thread's list a spare one when the thread ends.
struct ListGuard;

impl Drop for ListGuard {
    fn drop(&mut self) {
        locked(&SPARE).extend(FIRST.try_with(Cell::take).ok().flatten());
    }
}

thread_local! {
    // It has no destructor, so that epochs still work in the destructors of other thread-locals.
    static FIRST: Cell<Option<&'static Slot>> = const { Cell::new(None) };
}
thread_local! {
    static LIST_GUARD: ListGuard = const { ListGuard };
}

/// Counts as an open epoch of the thread that made it, until it is dropped.
pub(super) struct OpenEpoch(&'static Slot);

impl OpenEpoch {
    /// `window` is not zero, and differs between windows.
    #[inline]
    pub fn new(window: usize, kind: EpochKind) -> Self {
        let mut slot = FIRST.with(Cell::get).unwrap_or_else(take_list);
        while !slot.is_empty() {
            slot = slot.next.get_or_init(|| Box::leak(Box::default()));
        }
        slot.kind.store(kind.code(), Relaxed);
        slot.window.store(window, Relaxed);
        Self(slot)
    }
}

impl Drop for OpenEpoch {
    #[inline]
    fn drop(&mut self) {
        self.0.window.store(0, Relaxed);
    }
}

/// Gives the calling thread a list of empty slots, and returns the first.
#[cold]
fn take_list() -> &'static Slot {
    let mut spare = locked(&SPARE);
    let unused = spare.iter().position(|first| first.and_following().all(Slot::is_empty));
    let first = unused.map_or_else(|| &*Box::leak(Box::default()), |at| spare.swap_remove(at));
    FIRST.with(|own| own.set(Some(first)));
    // Fails only in another thread-local's destructor; the list then stays taken.
    let _ = LIST_GUARD.try_with(|_| ());
    first
}

/// The window and kind of each open epoch of the calling thread. Nested ones come outermost first.
pub(super) fn of_this_thread() -> impl Iterator<Item = (usize, EpochKind)> {
    let slots = FIRST.with(Cell::get).into_iter().flat_map(Slot::and_following);
    slots
        .map(|slot| (slot.window.load(Relaxed), EpochKind::from_code(slot.kind.load(Relaxed))))
        .filter(|&(window, _)| window != 0)
}
