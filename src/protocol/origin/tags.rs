//! The tags of long transfers.
//!
//! The origin picks the tag, from one range for puts and another for gets. Messages from A to B
//! are A's puts and B's gets, so the two ranges keep their choices apart.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use crate::sync::{AtomicU32, AtomicU64};

struct Direction {
    next: AtomicU32,
    /// One bit for each tag in flight.
    in_flight: Box<[AtomicU64]>,
}

pub struct Tags {
    each: u16,
    /// Puts, then gets.
    directions: [Direction; 2],
}

impl Tags {
    /// The tag of frames; those of long transfers follow it.
    pub const FRAMES: u16 = 0;
    /// Twice this stays below 32,767, the least `MPI_TAG_UB` that the standard allows.
    pub const EACH: u16 = 8192;

    pub fn new(each: u16) -> Self {
        let direction = || Direction {
            next: AtomicU32::new(0),
            in_flight: (0..each.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
        };
        Self { each, directions: [direction(), direction()] }
    }

    /// A tag that is not in flight, or `None` if a round of the counter found none.
    pub fn acquire(&self, is_get: bool) -> Option<u16> {
        let direction = &self.directions[usize::from(is_get)];
        let free = (0..self.each)
            .map(|_| (direction.next.fetch_add(1, Relaxed) % u32::from(self.each)) as u16)
            .find(|&index| {
                let bit = 1 << (index % 64);
                direction.in_flight[usize::from(index / 64)].fetch_or(bit, AcqRel) & bit == 0
            })?;
        Some(1 + u16::from(is_get) * self.each + free)
    }

    pub fn release(&self, tag: u16) {
        let (direction, index) = ((tag - 1) / self.each, (tag - 1) % self.each);
        let word = &self.directions[usize::from(direction)].in_flight[usize::from(index / 64)];
        word.fetch_and(!(1 << (index % 64)), Release);
    }
}

#[cfg(all(test, loom))]
impl Tags {
    /// Free tags whose counters stand at `count`.
    pub fn used_up_to(each: u16, count: u32) -> Self {
        let tags = Self::new(each);
        tags.directions.iter().for_each(|direction| direction.next.store(count, Relaxed));
        tags
    }
}
