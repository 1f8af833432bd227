//! The lock of a window: shared or exclusive, granted in the order asked for.
//!
//! It is two counters, so it works in shared memory, and the engine can queue on it for a remote
//! origin without blocking. Each counter holds exclusive locks in its low half and shared ones in
//! its high half. A carry out of the low half reaches both counters at the same place in the
//! queue, because an exclusive lock is released in its turn, so wrapping does no harm.

use std::sync::atomic::Ordering::{Acquire, SeqCst};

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
            LockKind::Exclusive => released == ticket.ahead,
        }
    }

    #[inline]
    pub fn release(&self, kind: LockKind) {
        self.released.fetch_add(kind.weight(), SeqCst);
    }
}
