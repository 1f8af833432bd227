//! The origin's way to one remote rank of one window, as far as issuing threads touch it.
//!
//! A window's peer and its channel share the [`Link`]. Any thread may add operations to its
//! `lanes`, and read the counts here that show how far they have got. The channel raises those
//! counts.

mod lanes;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use crossbeam_utils::CachePadded;

pub use self::lanes::Issued;
use super::Receipt;
use super::flags::{AtomicFlags, Flags, Lanes};
use super::lane::Lane;
use crate::protocol::budget::LaneBudget;
use crate::protocol::wire::Extent;
use crate::protocol::{Address, Limits, Route, Routing, WindowId};
use crate::sync::{AtomicU32, AtomicU64, Biased, Mutex, OnceLock, fence};

pub struct Link {
    pub window: WindowId,
    pub address: Address,
    pub route: Route,
    pub limits: Limits,
    /// The longest frame that the peer's credit allows now.
    frame_limit: AtomicUsize,
    pub flags: AtomicFlags,
    first_lane: Biased<Lane>,
    other_lanes: [OnceLock<Box<CachePadded<Biased<Lane>>>>; Lanes::COUNT - 1],
    /// One bit for each lane whose threads use the first instead, and for the first itself.
    moved_lanes: AtomicU32,
    budget: Arc<LaneBudget>,
    /// What the lanes hold of that budget.
    charged: AtomicIsize,
    /// The channel numbers its requests. These are the last one that has left, and the last one
    /// that is complete at both ends.
    pub(super) sent: AtomicU64,
    pub(super) acknowledged: AtomicU64,
    /// One more than the exchange fences that had ended when the channel last settled, or zero.
    pub(super) settled_after: AtomicU64,
    /// A *loan* is a batch or long transfer that uses a buffer of the program. These are the number
    /// of the last one made, and that up to which all have ended.
    loans: AtomicU64,
    pub(super) returned: AtomicU64,
    /// The loans up to here have left their lanes.
    pub(super) dispatched_loans: AtomicU64,
    pub(super) last_put_loan: AtomicU64,
    /// How many flushes have begun.
    pub(super) flushes: AtomicU64,
    /// This rank's claim on the target's lock in the open epoch, for the search for deadlocks.
    pub claim: AtomicU32,
    /// The first refusal that has not been reported, or else the last that has.
    refusal: Mutex<Option<Refusal>>,
    /// How many refusals there have been. Written under the lock of `refusal`.
    refusals: AtomicU32,
    /// The target's answer to `AskExtent`.
    pub extent: OnceLock<Extent>,
}

/// Why the target has not done an operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It does not expose these addresses.
    Unattached(Range<i128>),
    /// The lock was given up, to end the deadlock described.
    Withdrawn(String),
}

impl Link {
    pub fn new(
        window: WindowId,
        address: Address,
        routing: &Routing,
        budget: Arc<LaneBudget>,
    ) -> Self {
        let route = routing.route(address);
        let limits = *routing.limits(route);
        budget.change_lanes(1);
        Self {
            window,
            address,
            route,
            limits,
            frame_limit: limits.frame_within(routing.first_credit(address)).into(),
            flags: AtomicFlags::default(),
            first_lane: Biased::default(),
            other_lanes: Default::default(),
            moved_lanes: AtomicU32::new(1),
            budget,
            charged: AtomicIsize::new(0),
            sent: AtomicU64::default(),
            acknowledged: AtomicU64::default(),
            settled_after: AtomicU64::default(),
            loans: AtomicU64::default(),
            returned: AtomicU64::default(),
            dispatched_loans: AtomicU64::default(),
            last_put_loan: AtomicU64::default(),
            flushes: AtomicU64::default(),
            claim: AtomicU32::default(),
            refusal: Mutex::default(),
            refusals: AtomicU32::default(),
            extent: OnceLock::new(),
        }
    }

    pub(super) fn new_loan(&self) -> u64 {
        self.loans.fetch_add(1, Release) + 1
    }

    /// The number of the last request that has left.
    #[inline]
    pub fn last_sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// The last loan made.
    #[inline]
    pub fn last_loan(&self) -> u64 {
        self.loans.load(Acquire)
    }

    /// The last loan that a put has made.
    pub fn last_put_loan(&self) -> u64 {
        self.last_put_loan.load(Relaxed)
    }

    /// Whether the loan, and every one before it, has ended.
    #[inline]
    pub fn has_returned(&self, loan: u64) -> bool {
        self.returned.load(Acquire) >= loan
    }

    /// Whether the loan will end with nobody sending the lanes.
    pub fn has_dispatched(&self, loan: u64) -> bool {
        self.dispatched_loans.load(Relaxed) >= loan
    }

    /// Whether an operation still needs a buffer of the program.
    #[inline]
    pub fn is_borrowing(&self) -> bool {
        !self.has_returned(self.last_loan())
    }

    /// Whether no operation or opening waits to be sent, and none to be confirmed. Without the
    /// engine's lock this is only a hint.
    #[inline]
    pub fn seems_idle(&self) -> bool {
        !self.flags.load().intersects(Flags::LANES | Flags::OPENINGS)
            && self.acknowledged.load(Relaxed) == self.sent.load(Relaxed)
            // A long transfer counts as sent only with its last piece.
            && !self.is_borrowing()
    }

    /// Whether a flush has nothing to send, to wait for or to report.
    #[inline]
    pub fn is_complete(&self) -> bool {
        !self.flags.load().intersects(Flags::UNSETTLED | Flags::OPENINGS | Flags::FAULTED)
    }

    /// Whether the channel is still settled, now that so many exchange `fences` have ended.
    #[inline]
    pub fn is_settled(&self, fences: u32) -> bool {
        self.is_complete() && self.settled_after.load(Relaxed) == u64::from(fences) + 1
    }

    /// Whether a local flush has nothing to wait for, and nothing to report.
    #[inline]
    pub fn is_locally_complete(&self) -> bool {
        !self.is_borrowing() && !self.has_unreported_refusal()
    }

    #[inline]
    pub fn has_reached(&self, receipt: Receipt) -> bool {
        self.acknowledged.load(Acquire) >= receipt.acknowledged
            && self.has_returned(receipt.returned)
            && self.sent.load(Relaxed) >= receipt.sent
    }

    /// Every flush that begins after this call covers the operations issued before it.
    pub fn flushes(&self) -> u64 {
        fence(SeqCst);
        self.flushes.load(Relaxed)
    }

    #[cold]
    pub(super) fn record_refusal(&self, refusal: Refusal) {
        let mut kept = self.refusal.lock();
        if !self.has_unreported_refusal() {
            *kept = Some(refusal);
        }
        self.refusals.fetch_add(1, Relaxed);
        self.flags.insert(Flags::FAULTED);
    }

    #[inline]
    pub fn has_unreported_refusal(&self) -> bool {
        self.flags.load().contains(Flags::FAULTED)
    }

    /// Whether the refusal to report is that of a lock.
    pub fn was_withdrawn(&self) -> bool {
        self.has_unreported_refusal() && matches!(*self.refusal.lock(), Some(Refusal::Withdrawn(_)))
    }

    /// Why the target has refused an access since the last call, if it has.
    #[inline]
    pub fn take_refusal(&self) -> Option<Refusal> {
        /// Under the lock, so that no later refusal replaces the one that is being taken.
        #[cold]
        fn take(link: &Link) -> Option<Refusal> {
            let kept = link.refusal.lock();
            kept.clone().filter(|_| !link.flags.take(Flags::FAULTED).is_empty())
        }
        self.has_unreported_refusal().then(|| take(self))?
    }

    /// How many refusals there have been.
    #[inline]
    pub fn refusals(&self) -> u32 {
        self.refusals.load(Relaxed)
    }

    /// Only for a link that has had a refusal.
    #[cold]
    pub fn kept_refusal(&self) -> Refusal {
        self.refusal.lock().clone().expect("there has been one")
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let lanes = Lanes::ALL.filter_map(|index| self.made_lane(index)).count();
        self.budget.change_lanes(-(lanes as isize));
        self.budget.change_bytes(-self.charged.load(Relaxed));
    }
}
