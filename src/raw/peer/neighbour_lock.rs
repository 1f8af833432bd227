//! The lock of a neighbour whose memory is reached by messages.
//!
//! While that lock is free, the origin takes it in the neighbour's control block, with no message.
//! The epoch's operations then carry no lock, so they may be calls or kernel copies. A lock that
//! would have to wait, or whose frames would, rides with the first frame instead, as it does to
//! another host.

use std::sync::atomic::Ordering::Relaxed;

use crate::memory::{Control, Held};
use crate::protocol::Claim;
use crate::sync::{AtomicU32, LockKind};

pub(in crate::raw) struct NeighbourLock {
    control: Control,
    /// In that block, where the neighbour finds it for stall reports. Only the thread that opens
    /// or closes the epoch writes it.
    claim: Held<AtomicU32>,
}

impl NeighbourLock {
    /// `place` is this rank's among those of the node.
    pub fn new(control: &Control, place: usize) -> Self {
        let claim = control.part(|control| &control.pairs[place].visitor_claim);
        Self { control: control.clone(), claim }
    }

    /// `locker` is the thread that calls `lock`, if it is that call.
    #[inline]
    pub fn try_take(&self, kind: LockKind, locker: Option<usize>) -> bool {
        let is_held = self.control.header.lock.try_take(kind);
        if is_held {
            self.claim.store(Claim::state(kind, false, locker) | Claim::IN_MEMORY, Relaxed);
        }
        is_held
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.claim.load(Relaxed) != Claim::NONE
    }

    /// The lock must be held, and the epoch's operations complete.
    #[inline]
    pub fn release(&self, kind: LockKind) {
        self.claim.store(Claim::NONE, Relaxed);
        self.control.header.lock.release(kind);
    }
}
