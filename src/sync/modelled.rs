//! The names of `native.rs` on loom, which then sees every access that threads share.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, Sub};
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use loom::thread::yield_now;

pub use loom::cell::UnsafeCell;
pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, fence};

/// loom's macro, for a variable that is declared with a `const` block.
macro_rules! modelled_thread_local {
    (static $name:ident: $type:ty = const $value:block;) => {
        loom::thread_local!(static $name: $type = $value);
    };
}
pub(crate) use modelled_thread_local as thread_local;

pub type Atomic<T> = <T as Word>::Atomic;

pub trait Word {
    type Atomic;
}

impl Word for u32 {
    type Atomic = AtomicU32;
}

loom::thread_local!(static HAS_UNFENCED_STORE: Cell<bool> = Cell::new(false));

fn on_store(order: Ordering) {
    if order == SeqCst {
        HAS_UNFENCED_STORE.with(|has| has.set(true));
    }
}

/// loom lets a `SeqCst` load pass an earlier `SeqCst` store, so a fence goes between the two. A
/// weaker store gets none, or it would hide a fence that the code lacks.
fn before_load(order: Ordering) {
    if order == SeqCst && HAS_UNFENCED_STORE.with(Cell::take) {
        fence(SeqCst);
    }
}

macro_rules! updates {
    ($int:ty: $($name:ident),*) => {$(
        #[allow(dead_code, reason = "not every type uses every update")]
        pub fn $name(&self, value: $int, order: Ordering) -> $int {
            on_store(order);
            self.0.$name(value, order)
        }
    )*};
}

/// loom's atomic, without two behaviours that no machine has.
macro_rules! atomic {
    ($name:ident, $int:ty) => {
        #[derive(Default)]
        pub struct $name(loom::sync::atomic::$name);

        impl $name {
            pub fn new(value: $int) -> Self {
                Self(value.into())
            }

            pub fn load(&self, order: Ordering) -> $int {
                before_load(order);
                self.0.load(order)
            }

            /// loom may order a store before a swap that did not see it, and so lose an unlock.
            pub fn store(&self, value: $int, order: Ordering) {
                self.swap(value, order);
            }

            updates!($int: swap, fetch_add, fetch_sub, fetch_or, fetch_and, fetch_max);

            #[allow(dead_code, reason = "not every type uses every update")]
            pub fn compare_exchange(
                &self,
                old: $int,
                new: $int,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$int, $int> {
                self.0.compare_exchange(old, new, success, failure).inspect(|_| on_store(success))
            }
        }

        impl Deref for $name {
            type Target = loom::sync::atomic::$name;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    };
}
atomic!(AtomicU64, u64);
atomic!(AtomicUsize, usize);

pub struct Backoff;

impl Backoff {
    pub fn new() -> Self {
        Self
    }

    pub fn snooze(&self) {
        yield_now();
    }
}

/// loom's mutex is made on first use, so that `new` can be `const` for statics that no model uses.
#[derive(Default)]
pub struct Mutex<T>(std::sync::OnceLock<loom::sync::Mutex<()>>, std::sync::Mutex<T>);

pub struct Guard<'a, T>(std::sync::MutexGuard<'a, T>, #[expect(dead_code)] LoomGuard<'a>);
type LoomGuard<'a> = loom::sync::MutexGuard<'a, ()>;

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::OnceLock::new(), std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let held = self.0.get_or_init(Default::default).lock().unwrap();
        Guard(self.1.lock().unwrap(), held)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

pub struct OnceLock<T> {
    is_set: AtomicBool,
    setting: Mutex<()>,
    value: std::sync::OnceLock<T>,
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self { is_set: false.into(), setting: Mutex::new(()), value: Default::default() }
    }
}

impl<T> OnceLock<T> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| self.value.get().unwrap())
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let _setting = self.setting.lock();
            let value = self.value.get_or_init(make);
            self.is_set.store(true, Release);
            value
        })
    }

    pub fn set(&self, value: T) -> Result<(), T> {
        let mut value = Some(value);
        self.get_or_init(|| value.take().unwrap());
        value.map_or(Ok(()), Err)
    }
}

pub struct OnceBox<T>(OnceLock<Box<T>>);

impl<T> OnceBox<T> {
    pub fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get(&self) -> Option<&T> {
        self.0.get().map(|value| &**value)
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> Box<T>) -> &T {
        self.get().unwrap_or_else(|| {
            let made = make();
            self.0.get_or_init(|| made)
        })
    }
}

/// Each of crossbeam's calls is one step here; the two queues' interplay is Farside's own.
pub struct ArrayQueue<T> {
    items: Mutex<VecDeque<T>>,
    capacity: usize,
    len: AtomicUsize,
}

impl<T> ArrayQueue<T> {
    pub fn new(capacity: usize) -> Self {
        Self { items: Mutex::new(VecDeque::new()), capacity, len: AtomicUsize::new(0) }
    }

    pub fn push(&self, item: T) -> Result<(), T> {
        let mut items = self.items.lock();
        if items.len() == self.capacity {
            return Err(item);
        }
        items.push_back(item);
        self.len.store(items.len(), Relaxed);
        Ok(())
    }

    pub fn pop(&self) -> Option<T> {
        let mut items = self.items.lock();
        items.pop_front().inspect(|_| self.len.store(items.len(), Relaxed))
    }

    pub fn push_mut(&mut self, item: T) -> Result<(), T> {
        self.push(item)
    }

    pub fn pop_mut(&mut self) -> Option<T> {
        self.pop()
    }

    pub fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }
}

pub struct SegQueue<T>(ArrayQueue<T>);

impl<T> SegQueue<T> {
    pub fn new() -> Self {
        Self(ArrayQueue::new(usize::MAX))
    }

    pub fn push(&self, item: T) {
        assert!(self.0.push(item).is_ok());
    }
}

impl<T> Deref for SegQueue<T> {
    type Target = ArrayQueue<T>;

    fn deref(&self) -> &ArrayQueue<T> {
        &self.0
    }
}

/// A model has to repeat itself exactly, so any two readings of the clock are a second apart.
#[derive(Clone, Copy)]
pub struct Instant;

impl Instant {
    pub fn now() -> Self {
        Self
    }

    pub fn elapsed(self) -> Duration {
        Self - self
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, _: Self) -> Duration {
        Duration::from_secs(1)
    }
}

loom::lazy_static! {
    static ref SLEEPERS: (loom::sync::Mutex<()>, loom::sync::Condvar) = Default::default();
}

/// A sleep without a limit that nobody ends is a deadlock, which loom reports.
pub fn sleep_while(word: &AtomicU32, value: u32, limit: Option<Duration>) {
    if limit.is_some() {
        return yield_now();
    }
    let held = SLEEPERS.0.lock().unwrap();
    if word.load(Relaxed) == value {
        drop(SLEEPERS.1.wait(held));
    }
}

pub fn wake_all(_: &AtomicU32) {
    let _held = SLEEPERS.0.lock().unwrap();
    SLEEPERS.1.notify_all();
}

/// A light fence updates a word of its own thread, and a heavy one updates those of all threads.
/// So the two are ordered one way or the other, and a light fence is ordered with nothing else.
pub mod asymmetric {
    use std::sync::atomic::Ordering::AcqRel;

    use super::{AtomicU32, SeqCst, fence};
    use crate::sync::thread;

    loom::lazy_static! {
        /// By the index of the thread.
        static ref WORDS: [AtomicU32; 3] = Default::default();
    }

    /// Call this before any thread starts: loom orders each use of a static after its creation.
    pub fn prepare() {
        let _ = &*WORDS;
    }

    pub enum Reach {
        Process,
        Host,
    }

    pub fn is_available() -> bool {
        true
    }

    pub fn light() {
        WORDS[thread::current().index].swap(0, AcqRel);
    }

    pub fn heavy(_: Reach) {
        fence(SeqCst);
        WORDS.iter().for_each(|word| _ = word.swap(0, AcqRel));
    }
}

pub mod slot {
    use super::Cell;
    use crate::sync::Thread;

    loom::thread_local!(static CURRENT: Cell<Option<&'static Thread>> = Cell::new(None));

    pub fn get() -> Option<&'static Thread> {
        CURRENT.with(Cell::get)
    }

    pub fn replace(record: Option<&'static Thread>) -> Option<&'static Thread> {
        CURRENT.with(|current| current.replace(record))
    }
}
