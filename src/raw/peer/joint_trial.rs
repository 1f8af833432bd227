//! Timing the ways to a neighbour while it times its own.
//!
//! A rank that is in a kernel copy answers no call or frame. So two that read from each other would
//! both keep to the kernel, as either finds the other ways slow when it tries them alone.

use std::sync::atomic::Ordering::Relaxed;

use crate::choice::Choice;
use crate::memory::{Control, Held};
use crate::sync::AtomicU32;
use crate::sync::thread::Tally;

/// Threads may undo each other's counts, on which only the choice depends.
pub(super) struct JointTrial {
    /// The `trials` in the control blocks of this rank and of the neighbour.
    own: Held<AtomicU32>,
    theirs: Held<AtomicU32>,
    /// What the neighbour showed at the last use.
    seen: Tally,
}

impl JointTrial {
    pub fn new(own: &Control, theirs: &Control) -> Self {
        let [own, theirs] = [own, theirs].map(|control| control.part(|it| &*it.header.trials));
        Self { own, theirs, seen: Tally::default() }
    }

    /// Comes before each use of `choice`. It begins a trial if the neighbour is about to.
    #[inline]
    pub fn keep_step<const WAYS: usize>(&self, choice: &Choice<WAYS>) {
        let theirs = u64::from(self.theirs.load(Relaxed));
        if self.seen.get() != theirs {
            self.seen.set(theirs);
            choice.cut_run();
        }
        if choice.is_ending_run() {
            self.own.fetch_add(1, Relaxed);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// A rank whose later way is by far the quicker, so that its runs are long.
    struct Rank(JointTrial, Choice<2>);

    impl Rank {
        fn pair() -> [Self; 2] {
            let [a, b] = &[(); 2].map(|()| Control::allocate(2, false).unwrap());
            [(a, b), (b, a)]
                .map(|(own, theirs)| Self(JointTrial::new(own, theirs), Choice::default()))
        }

        /// Makes a use, and returns whether it was timed.
        fn is_timed(&self) -> bool {
            self.0.keep_step(&self.1);
            let (way, is_timed) = self.1.next();
            if is_timed {
                self.1.record(way, [1000, 1][way]);
            }
            is_timed
        }
    }

    #[test]
    fn ranks_that_began_apart_come_to_time_their_ways_together() {
        let [leader, follower] = Rank::pair();
        (0..20).for_each(|_| _ = leader.is_timed());
        let uses = Vec::from_iter((0..200).map(|_| [follower.is_timed(), leader.is_timed()]));
        // The follower's first two uses are its first trial.
        let timed = |rank: usize| Vec::from_iter((2..uses.len()).filter(|&at| uses[at][rank]));
        let (follows, leads) = (timed(0), timed(1));
        assert_eq!([follows.len(), leads.len()], [6, 6]);
        assert!(follows.iter().zip(leads).all(|(follows, leads)| follows.abs_diff(leads) <= 1));
    }

    #[test]
    fn a_neighbour_that_keeps_timing_leaves_a_rank_some_of_each_run() {
        let [leader, follower] = Rank::pair();
        let is_timed = |_| {
            (0..100).for_each(|_| _ = leader.is_timed());
            follower.is_timed()
        };
        assert_eq!(Vec::from_iter((0..6).map(is_timed)), [true, true, false, true, true, false]);
    }
}
