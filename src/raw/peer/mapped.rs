//! A peer that this process reaches by loads and stores: its memory, its lock and its posts.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::memory::{Control, Held, Pair, ProcessPage, Run, Sink};
use crate::protocol::{Claim, LocalWindow};
use crate::sync::{AtomicU32, AtomicU64, LockKind, Ticket};

pub(in crate::raw) struct Mapped {
    pub base: usize,
    pub control: Control,
    /// This process's, kept here to save atomics three loads.
    pub process_page: &'static ProcessPage,
    /// What this rank's control block holds about the peer, and the peer's about this rank.
    pair: Held<Pair>,
    their_pair: Held<Pair>,
    /// This rank's posts and completes to the peer. Reading them back from there would be a miss.
    posts: AtomicU32,
    completes: AtomicU32,
    /// The `passed_at` of the ticket that holds the peer's lock, with a bit above it, or zero.
    passed_at: AtomicU64,
    is_own: bool,
}

/// Adds one to a count that one thread at a time writes, and shows the result to the peer.
fn announce(count: &AtomicU32, shown: &AtomicU32) {
    let next = count.load(Relaxed).wrapping_add(1);
    count.store(next, Relaxed);
    shown.store(next, Release);
}

impl Mapped {
    /// The neighbour at `place`.
    pub fn new(local: &LocalWindow, place: usize) -> Self {
        let neighbour = &local.neighbours[place];
        Self {
            base: neighbour.base,
            control: neighbour.control.clone(),
            process_page: local.gate_users.own,
            pair: local.own.control.part(|control| &control.pairs[place]),
            their_pair: neighbour.control.part(|control| &control.pairs[local.place]),
            posts: AtomicU32::new(0),
            completes: AtomicU32::new(0),
            passed_at: AtomicU64::new(0),
            is_own: place == local.place,
        }
    }

    /// # Safety
    /// The bytes must lie within the peer's memory.
    #[inline]
    pub unsafe fn block(&self, offset: isize, len: usize) -> Sink<'static> {
        // SAFETY: the caller's promise.
        unsafe { Sink::new(ptr::with_exposed_provenance(self.base), Run::block(offset, len)) }
    }

    pub fn post(&self) {
        announce(&self.posts, &self.pair.posted);
    }

    pub fn complete(&self) {
        announce(&self.completes, &self.their_pair.completed);
    }

    /// Whether the peer has posted for this rank's open access epoch.
    pub fn has_posted(&self) -> bool {
        self.their_pair.posted.load(Acquire).wrapping_sub(self.completes.load(Relaxed)) as i32 > 0
    }

    /// Whether the peer has completed for every post of this rank.
    pub fn has_completed(&self) -> bool {
        self.pair.completed.load(Acquire).wrapping_sub(self.posts.load(Relaxed)) as i32 >= 0
    }

    /// Takes the peer's lock, or else returns the ticket to wait with. `may_relax` is that of the
    /// window's gate users.
    #[inline(always)]
    pub fn try_lock(&self, kind: LockKind, may_relax: impl FnOnce() -> bool) -> Option<Ticket> {
        let lock = &self.control.header.lock;
        if self.is_own && matches!(kind, LockKind::Shared) && lock.try_share_as_owner(may_relax) {
            return None;
        }
        Some(lock.request(kind)).filter(|&ticket| !lock.is_granted(ticket))
    }

    /// Shows stall reports and the search for deadlocks the state of this rank's [`Claim`].
    #[inline]
    pub fn set_claim(&self, state: u32) {
        self.pair.claim.store(state, Relaxed);
    }

    /// For a lock that had to be waited for.
    pub fn set_passed_at(&self, passed_at: Option<u32>) {
        self.passed_at.store(passed_at.map_or(0, |at| 1 << 32 | u64::from(at)), Relaxed);
    }

    /// Returns whether that was a fence too.
    #[inline(always)]
    pub fn unlock(&self, kind: LockKind) -> bool {
        self.pair.claim.store(Claim::NONE, Relaxed);
        let lock = &self.control.header.lock;
        let has_ticket = !(self.is_own && lock.try_release_as_owner());
        if has_ticket {
            if let passed_at @ 1.. = self.passed_at.load(Relaxed) {
                self.passed_at.store(0, Relaxed);
                lock.report_hold(Some(passed_at as u32));
            }
            lock.release(kind);
        }
        has_ticket
    }
}
