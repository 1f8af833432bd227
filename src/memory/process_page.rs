//! Shared memory that a process has once, for all its windows: the doorbell that wakes its
//! background thread, and a mark for each thread that shows when it is passing a gate.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::Block;
use super::heap::{self, Location};
use crate::sync::{AtomicU32, Backoff, IS_MODELLED, sleep_while, wake_all};

/// Threads with a higher index have no mark, and take a gate's lock for every atomic.
const MARKS: usize = if IS_MODELLED { 2 } else { 128 };

/// All zeros is the initial state.
#[repr(C)]
pub struct ProcessPage {
    pub doorbell: CachePadded<Doorbell>,
    /// Odd while the thread of that index is passing a relaxed gate. Only that thread writes it.
    pub(super) marks: [CachePadded<AtomicU32>; MARKS],
}

impl ProcessPage {
    /// The page of this process, and where its neighbours find it.
    pub fn own() -> (&'static Self, Location) {
        static BLOCK: OnceLock<(Block, Location)> = OnceLock::new();
        let (block, location) = BLOCK.get_or_init(|| {
            let block = Block::new(size_of::<Self>(), align_of::<Self>()).expect("a few pages");
            let location = block.location();
            (block, location)
        });
        // SAFETY: the block is zeroed, large enough and never dropped.
        (unsafe { &*block.as_ptr().cast() }, *location)
    }

    /// # Safety
    /// `location` must come from [`own`](Self::own) in a process of this host.
    pub unsafe fn map(location: Location) -> io::Result<&'static Self> {
        // SAFETY: the caller's promise; mappings last for ever.
        Ok(unsafe { &*heap::map(location)?.cast() })
    }

    /// A process page that no other test shares.
    #[cfg(test)]
    pub fn leaked() -> &'static Self {
        let marks = std::array::from_fn(|_| CachePadded::default());
        Box::leak(Box::new(Self { doorbell: CachePadded::default(), marks }))
    }

    /// Returns once every thread that is passing a gate now has left it.
    pub(super) fn wait_for_marks(&self) {
        for mark in &self.marks {
            let seen = mark.load(Acquire);
            let backoff = Backoff::new();
            while seen % 2 == 1 && mark.load(Acquire) == seen {
                backoff.snooze();
            }
        }
    }
}

/// Wakes a process's background thread, from that process or a neighbour.
#[derive(Default)]
#[repr(C)]
pub struct Doorbell(AtomicU32);

impl Doorbell {
    /// Read this before looking for work, and pass it to `sleep`: no ring in between is lost.
    pub fn rings(&self) -> u32 {
        self.0.load(SeqCst)
    }

    pub fn ring(&self) {
        self.0.fetch_add(1, SeqCst);
        wake_all(&self.0);
    }

    /// Sleeps until the next ring after `rings`, or for `limit`; may return early.
    pub fn sleep(&self, rings: u32, limit: Option<Duration>) {
        sleep_while(&self.0, rings, limit);
    }
}
