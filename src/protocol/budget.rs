//! One budget for all that a process holds for its links, however many windows and peers it has.
//!
//! | Part | At most | For |
//! |---|---|---|
//! | Lanes | 1/4 | Operations that are being gathered into frames |
//! | Backlog | 1/32 | Frames that wait for credit |
//! | Unsent | 1/16 | Frames that the transport has not got rid of, and the places for replies |
//! | Spare | 1/32 | Buffers for reuse |
//! | First credit | 1/4 | An equal share for every process, which it may send without asking |
//! | Lent credit | the rest | Origins that have run out, divided evenly among them |
//!
//! *Credit* is the number of bytes that an origin may have unanswered at a target, over all their
//! windows. It bounds what waits there for a lock or an epoch, and the host's queue of unexpected
//! messages. A link with nothing unanswered may always send one frame, so that a window which
//! waits for a lock cannot hold up another. If that frame may have to wait, it is a short one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::output::Outputs;
use super::wire::Message;
use super::{Address, Routing, WindowId};

/// A lane may always hold so much.
pub const SMALLEST_LANE: usize = 256;
/// By how much an origin's credit grows each time that it runs out.
const GROWTH: usize = 4;

impl Routing {
    pub(super) fn backlog_bytes(&self) -> usize {
        self.budget / 32
    }

    pub(super) fn unsent_bytes(&self) -> usize {
        self.budget / 16
    }

    pub(super) fn spare_bytes(&self) -> usize {
        self.budget / 32
    }

    fn first_credit_each(&self) -> usize {
        self.budget / 4 / self.nodes.len()
    }

    /// The credit that this process and `peer` have with each other at the start.
    pub(super) fn first_credit(&self, peer: Address) -> usize {
        self.limits(self.route(peer)).credit.min(self.first_credit_each())
    }

    /// What is left for lanes and for lending.
    fn unreserved_bytes(&self) -> usize {
        let first_credit = self.mpi.credit.min(self.first_credit_each()) * self.nodes.len();
        self.budget - self.backlog_bytes() - self.unsent_bytes() - self.spare_bytes() - first_credit
    }
}

/// The memory of all lanes, which issuing threads take as they need it.
pub struct LaneBudget {
    limit: usize,
    used: AtomicUsize,
    lanes: AtomicUsize,
}

impl LaneBudget {
    pub fn new(routing: &Routing) -> Self {
        Self { limit: routing.budget / 4, used: AtomicUsize::new(0), lanes: AtomicUsize::new(0) }
    }

    /// A quarter of the limit goes to whichever lanes come first.
    pub fn is_plentiful(&self) -> bool {
        self.used.load(Relaxed) <= self.limit / 4
    }

    /// How much a lane may hold now. The other three quarters are divided evenly.
    pub fn allowance(&self) -> usize {
        if self.is_plentiful() {
            return usize::MAX;
        }
        (self.limit / 4 * 3 / self.lanes.load(Relaxed).max(1)).max(SMALLEST_LANE)
    }

    pub fn change_bytes(&self, change: isize) {
        self.used.fetch_add(change as usize, Relaxed);
    }

    pub fn change_lanes(&self, change: isize) {
        self.lanes.fetch_add(change as usize, Relaxed);
    }
}

/// The credit that an origin has beyond its first.
#[derive(Default)]
struct Borrower {
    extra: usize,
    /// Whether it has run out since the last review.
    has_asked: bool,
}

/// Lends credit to the origins that run out, and takes it back when others need it.
#[derive(Default)]
pub struct Lender {
    borrowers: FxHashMap<Address, Borrower>,
    lent: usize,
    /// How often there was too little since the last review.
    shortages: usize,
    /// The bytes of the requests that wait for a lock or an epoch. They stay even when their
    /// credit is taken back, so they count twice.
    pub waiting: usize,
}

impl Lender {
    /// Gives more credit to an origin that has run out, if there is some.
    #[cold]
    pub fn handle_shortage(
        &mut self,
        origin: Address,
        routing: &Routing,
        lanes: &LaneBudget,
        out: &mut Outputs,
    ) {
        let (first, limits) = (routing.first_credit(origin), routing.limits(routing.route(origin)));
        if first >= limits.most_credit {
            return;
        }
        let in_use = lanes.used.load(Relaxed) + self.waiting;
        let lendable = routing.unreserved_bytes().saturating_sub(in_use);
        let others = self.borrowers.len() - usize::from(self.borrowers.contains_key(&origin));
        let borrower = self.borrowers.entry(origin).or_default();
        borrower.has_asked = true;
        let wanted = (GROWTH * (first + borrower.extra)).min(limits.most_credit) - first;
        let available = borrower.extra + lendable.saturating_sub(self.lent);
        let extra = wanted.min(lendable / (others + 1)).min(available);
        if extra > borrower.extra {
            self.lent += extra - borrower.extra;
            borrower.extra = extra;
            announce(origin, first + extra, out);
        }
        self.shortages += usize::from(extra < wanted);
        // A review goes through all borrowers, so it waits for as many shortages. That keeps the
        // cost of each shortage constant.
        if self.shortages > self.borrowers.len() {
            self.review(lendable, routing, out);
        }
    }

    /// Cuts every borrower down to an even share, and halves the credit of those that have enough.
    fn review(&mut self, lendable: usize, routing: &Routing, out: &mut Outputs) {
        let share = lendable / self.borrowers.len();
        self.shortages = 0;
        self.borrowers.retain(|&origin, Borrower { extra, has_asked }| {
            let first = routing.first_credit(origin);
            let kept = match std::mem::take(has_asked) {
                true => Some(share.min(*extra)),
                false => Some(share.min(*extra / 2)).filter(|&kept| kept > first),
            };
            let cut = *extra - kept.unwrap_or(0);
            if cut > 0 {
                (self.lent, *extra) = (self.lent - cut, *extra - cut);
                announce(origin, first + *extra, out);
            }
            kept.is_some()
        });
    }
}

fn announce(origin: Address, credit: usize, out: &mut Outputs) {
    out.send(origin, WindowId::NONE, Message::Credit(credit as u64));
}
