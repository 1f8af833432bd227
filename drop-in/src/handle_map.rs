//! A map from the host's handles that is read with plain loads.
//!
//! The library's loom models compile this file too, so it uses nothing of the drop-in but `lock`.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(all(test, loom)))]
use std::sync::{
    Mutex,
    atomic::{AtomicPtr, AtomicUsize},
};

#[cfg(all(test, loom))]
use loom::sync::{
    Mutex,
    atomic::{AtomicPtr, AtomicUsize},
};

use super::lock;

/// The key of an unused node. No handle has these bits.
const VACANT: usize = usize::MAX;

/// A hash table of `BUCKETS` chains, a power of two.
///
/// A node is never freed and never leaves its chain, so a reader can always walk on. A removed
/// entry leaves its node to the next one in that chain.
pub struct HandleMap<T, const BUCKETS: usize> {
    chains: [AtomicPtr<Node<T>>; BUCKETS],
    inserting: Mutex<()>,
}

#[repr(C)]
struct Node<T> {
    key: AtomicUsize,
    /// Set unless `key` is `VACANT`. Filled only while it is, by one insert at a time.
    value: UnsafeCell<MaybeUninit<T>>,
    next: *const Node<T>,
}

impl<T: Send + Sync + 'static, const BUCKETS: usize> HandleMap<T, BUCKETS> {
    #[cfg(not(all(test, loom)))]
    pub const fn new() -> Self {
        Self { chains: [const { AtomicPtr::new(null_mut()) }; BUCKETS], inserting: Mutex::new(()) }
    }

    #[inline]
    fn chain(&self, key: usize) -> &AtomicPtr<Node<T>> {
        const GOLDEN_RATIO: u32 = 0x9e37_79b1;
        let hash = (key as u32).wrapping_mul(GOLDEN_RATIO);
        &self.chains[(hash >> (u32::BITS - BUCKETS.ilog2())) as usize]
    }

    #[inline]
    fn nodes(chain: &AtomicPtr<Node<T>>) -> impl Iterator<Item = &'static Node<T>> {
        let mut next = chain.load(Acquire).cast_const();
        std::iter::from_fn(move || {
            // SAFETY: nodes are never freed.
            let node = unsafe { next.as_ref() }?;
            next = node.next;
            Some(node)
        })
    }

    /// The value of `key`, valid until it is removed.
    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<&T> {
        let node = Self::nodes(self.chain(key)).find(|node| node.key.load(Acquire) == key)?;
        // SAFETY: the value was written before its key.
        Some(unsafe { (*node.value.get()).assume_init_ref() })
    }

    /// [`get`](Self::get), if the key is the first of its chain, as nearly all are.
    #[inline]
    pub fn glance(&self, key: usize) -> Option<&T> {
        // SAFETY: nodes are never freed.
        let node = unsafe { self.chain(key).load(Acquire).as_ref() }?;
        // SAFETY: the value was written before its key.
        (node.key.load(Acquire) == key).then(|| unsafe { (*node.value.get()).assume_init_ref() })
    }

    /// Adds `value` unless `key` has one. Returns the value in the map, and whether it is new.
    pub fn insert(&self, key: usize, value: T) -> (&T, bool) {
        let _inserting = lock(&self.inserting);
        // SAFETY: the lock keeps other inserts out.
        unsafe { self.insert_alone(key, value) }
    }

    /// [`insert`](Self::insert) without its lock.
    ///
    /// # Safety
    /// No other thread inserts meanwhile.
    #[inline(always)]
    pub unsafe fn insert_alone(&self, key: usize, value: T) -> (&T, bool) {
        if let Some(present) = self.get(key) {
            return (present, false);
        }
        let chain = self.chain(key);
        let vacant = Self::nodes(chain).find(|node| node.key.load(Acquire) == VACANT);
        let node = vacant.unwrap_or_else(|| {
            let (key, value) = (AtomicUsize::new(VACANT), UnsafeCell::new(MaybeUninit::uninit()));
            let node = Box::leak(Box::new(Node { key, value, next: chain.load(Relaxed) }));
            chain.store(node, Release);
            node
        });
        // SAFETY: nobody reads the value of a vacant node.
        let value = unsafe { (*node.value.get()).write(value) };
        node.key.store(key, Release);
        (value, true)
    }

    /// # Safety
    /// No other call uses `key` or its value any more.
    pub unsafe fn remove(&self, key: usize) {
        if let Some(node) = Self::nodes(self.chain(key)).find(|node| node.key.load(Acquire) == key)
        {
            // SAFETY: the caller's promise.
            unsafe { node.vacate() };
        }
    }

    /// # Safety
    /// No other call uses the map or any value any more.
    pub unsafe fn clear(&self) {
        for node in self.chains.iter().flat_map(Self::nodes) {
            // SAFETY: the caller's promise.
            unsafe { node.vacate() };
        }
    }
}

/// loom's atomics cannot be made in a constant.
#[cfg(all(test, loom))]
impl<T, const BUCKETS: usize> Default for HandleMap<T, BUCKETS> {
    fn default() -> Self {
        Self {
            chains: [(); BUCKETS].map(|()| AtomicPtr::new(null_mut())),
            inserting: Mutex::new(()),
        }
    }
}

impl<T> Node<T> {
    /// # Safety
    /// Nobody else uses the node's key or its value any more.
    unsafe fn vacate(&self) {
        if self.key.load(Relaxed) != VACANT {
            // SAFETY: the node has a value, which the caller says is unused.
            unsafe { (*self.value.get()).assume_init_drop() };
            self.key.store(VACANT, Release);
        }
    }
}
