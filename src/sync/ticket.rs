//! The lock of a window: shared or exclusive, granted in the order asked for.
//!
//! It is two counters, so it works in shared memory, and the engine can queue on it for a remote
//! origin without blocking. Each counter holds exclusive locks in its low half and shared ones in
//! its high half. A carry out of the low half reaches both counters at the same place in the
//! queue, because an exclusive lock is released in its turn, so wrapping does no harm.
//!
//! Every `lock_all` locks its own rank, so that case has a flag, which a plain store clears.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::AtomicU64;

/// The two kinds of passive-target lock (MPI 4.1, section 12.5.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Excludes only exclusive locks.
    Shared,
    /// Excludes every other lock.
    Exclusive,
}

impl LockKind {
    #[inline]
    fn weight(self) -> u64 {
        match self {
            Self::Shared => 1 << 32,
            Self::Exclusive => 1,
        }
    }
}

/// All zeros is the unlocked state.
#[derive(Default)]
#[repr(C)]
pub struct TicketLock {
    requested: AtomicU64,
    released: AtomicU64,
    /// Not zero while the lock's own rank shares it without a ticket.
    owner_shares: AtomicU64,
}

/// A place in the queue. It must be held, and then released, for later ones to get their turn.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub kind: LockKind,
    ahead: u64,
}

impl TicketLock {
    #[inline]
    pub fn request(&self, kind: LockKind) -> Ticket {
        Ticket { kind, ahead: self.requested.fetch_add(kind.weight(), SeqCst) }
    }

    #[inline]
    pub fn is_granted(&self, ticket: Ticket) -> bool {
        let released = self.released.load(Acquire);
        match ticket.kind {
            LockKind::Shared => released as u32 == ticket.ahead as u32,
            LockKind::Exclusive => released == ticket.ahead && self.owner_shares.load(SeqCst) == 0,
        }
    }

    /// Takes a shared lock for the rank that owns this one, if no exclusive one is held or queued.
    /// The rank must have released its last lock here.
    #[inline]
    pub fn try_share_as_owner(&self) -> bool {
        self.owner_shares.swap(1, SeqCst);
        let is_free = self.requested.load(SeqCst) as u32 == self.released.load(Acquire) as u32;
        if !is_free {
            self.owner_shares.store(0, Release);
        }
        is_free
    }

    /// Releases the owner's shared lock if `try_share_as_owner` took it; returns whether it did.
    #[inline]
    pub fn try_release_as_owner(&self) -> bool {
        let is_shared = self.owner_shares.load(Relaxed) != 0;
        if is_shared {
            self.owner_shares.store(0, Release);
        }
        is_shared
    }

    #[inline]
    pub fn release(&self, kind: LockKind) {
        self.released.fetch_add(kind.weight(), SeqCst);
    }
}
