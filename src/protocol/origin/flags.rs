//! The flags of a link, which issuing threads and the engine change at the same time.
//!
//! Every change is one atomic read-modify-write: the engine may record a lock's ack while the
//! thread that asked for the lock is still marking a lane.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::protocol::wire::Opening;
use crate::sync::{Atomic, LockKind};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// One bit for each lane that may hold operations.
        const LANES = (1 << Lanes::COUNT) - 1;
        /// The engine knows to send the lanes if nobody else does.
        const LISTED = 1 << 8;
        /// The next frame asks for a shared lock.
        const WANTS_SHARED = 1 << 9;
        const WANTS_EXCLUSIVE = 1 << 10;
        /// The next frame waits for the target's post.
        const WANTS_POST = 1 << 11;
        /// The target has acknowledged the lock.
        const LOCK_HELD = 1 << 12;
        /// The link has a refusal to report.
        const FAULTED = 1 << 13;
        /// An operation or a request may be incomplete.
        const UNSETTLED = 1 << 14;
        const OPENINGS = Self::WANTS_SHARED.bits() | Self::WANTS_EXCLUSIVE.bits() | Self::WANTS_POST.bits();
    }
}

const OPENINGS: [(Flags, Opening); 3] = [
    (Flags::WANTS_SHARED, Opening::Lock(LockKind::Shared)),
    (Flags::WANTS_EXCLUSIVE, Opening::Lock(LockKind::Exclusive)),
    (Flags::WANTS_POST, Opening::Start),
];

/// A set of a link's lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lanes(u32);

impl Lanes {
    pub const COUNT: usize = 8;
    pub const ALL: Self = Self(Flags::LANES.bits());

    pub fn only(lane: usize) -> Self {
        Self(1 << lane)
    }

    pub(super) fn with(self, bits: u32) -> Self {
        Self(self.0 | bits)
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn has_first(self) -> bool {
        self.0 & 1 != 0
    }

    pub(super) fn but_first(self) -> Self {
        Self(self.0 & !1)
    }
}

impl Iterator for Lanes {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let lowest = (self.0 != 0).then(|| self.0.trailing_zeros() as usize);
        self.0 &= self.0.wrapping_sub(1);
        lowest
    }
}

// `atomic` would fall back to a lock for a type that the CPU cannot handle.
const _: () = assert!(atomic::Atomic::<u32>::is_lock_free());

/// [`Flags`] that any thread may change.
#[derive(Default)]
pub struct AtomicFlags(Atomic<u32>);

impl AtomicFlags {
    #[inline]
    pub fn load(&self) -> Flags {
        Flags::from_bits_retain(self.0.load(Acquire))
    }

    /// Sets `flags`, and returns those that were set before.
    pub fn insert(&self, flags: Flags) -> Flags {
        Flags::from_bits_retain(self.0.fetch_or(flags.bits(), AcqRel))
    }

    /// Clears `flags`, and returns those of them that were set.
    #[inline]
    pub fn take(&self, flags: Flags) -> Flags {
        if !self.load().intersects(flags) {
            return Flags::empty();
        }
        Flags::from_bits_retain(self.0.fetch_and(!flags.bits(), AcqRel)) & flags
    }

    /// Returns true if the link was not listed: the caller must then tell the engine.
    #[inline]
    pub fn mark_lane(&self, lane: usize) -> bool {
        let marks = Flags::from_bits_retain(1 << lane) | Flags::LISTED | Flags::UNSETTLED;
        !self.insert(marks).contains(Flags::LISTED)
    }

    #[inline]
    pub fn has_lane(&self, lane: usize) -> bool {
        self.load().contains(Flags::from_bits_retain(1 << lane))
    }

    #[inline]
    pub fn unsettle(&self) {
        if !self.load().contains(Flags::UNSETTLED) {
            self.insert(Flags::UNSETTLED);
        }
    }

    /// Clears `UNSETTLED`, unless a lane is marked or an opening is wanted.
    #[inline]
    pub fn try_settle(&self) -> bool {
        let flags = self.load();
        let settled = (flags - Flags::UNSETTLED).bits();
        !flags.intersects(Flags::LANES | Flags::OPENINGS)
            && (flags.bits() == settled
                || self.0.compare_exchange(flags.bits(), settled, AcqRel, Acquire).is_ok())
    }

    #[inline]
    pub fn take_lanes(&self, lanes: Lanes) -> Lanes {
        Lanes(self.take(Flags::from_bits_retain(lanes.0)).bits())
    }

    /// Clears `LISTED`, unless a lane is marked.
    pub fn try_unlist(&self) -> bool {
        let flags = self.load();
        let unlisted = (flags - Flags::LISTED).bits();
        !flags.intersects(Flags::LANES)
            && self.0.compare_exchange(flags.bits(), unlisted, AcqRel, Acquire).is_ok()
    }

    /// Has the next frame carry `opening`.
    pub fn want(&self, opening: Opening) {
        self.insert(OPENINGS.iter().find(|entry| entry.1 == opening).expect("a complete table").0);
    }

    #[inline]
    pub fn wants_opening(&self) -> bool {
        self.load().intersects(Flags::OPENINGS)
    }

    #[inline]
    pub fn take_opening(&self) -> Option<Opening> {
        let taken = self.take(Flags::OPENINGS);
        OPENINGS.iter().find(|entry| taken.contains(entry.0)).map(|entry| entry.1)
    }
}
