//! The origin's count of the credit that it has used at one target.

use crate::protocol::{Address, Routing};

/// The first credit covers at most so many frames, however short they are.
const FRAMES_PER_CREDIT: usize = 512;

/// This process's credit with one target, which the channels of all their windows share.
pub struct Account {
    pub credit: usize,
    /// What the requests that are not known to be complete have taken of it.
    pub(super) used: usize,
    /// The part of `used` that no reply has been asked for.
    pub(super) unasked: usize,
    /// What each request takes beyond its bytes, and those of its reply and long transfer.
    pub(super) overhead: usize,
}

impl Account {
    pub fn new(routing: &Routing, target: Address) -> Self {
        let credit = routing.first_credit(target);
        Self { credit, used: 0, unasked: 0, overhead: (credit / FRAMES_PER_CREDIT).max(16) }
    }

    /// Whether idle channels tie up most of the credit. A single channel asks for a reply at half.
    pub fn is_tied_up(&self) -> bool {
        self.unasked > self.credit / 4 * 3
    }
}
