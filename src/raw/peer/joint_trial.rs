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
    /// What the neighbour showed when this rank last joined it.
    joined: Tally,
}

impl JointTrial {
    pub fn new(own: &Control, theirs: &Control) -> Self {
        let [own, theirs] = [own, theirs].map(|control| control.part(|it| &*it.header.trials));
        Self { own, theirs, joined: Tally::default() }
    }

    /// Comes before each use of `choice`. It begins a trial if the neighbour is beginning one.
    #[inline]
    pub fn keep_step<const WAYS: usize>(&self, choice: &Choice<WAYS>) {
        let is_beginning = |trials: u32| trials % 2 == 1;
        let (own, theirs) = (self.own.load(Relaxed), self.theirs.load(Relaxed));
        if is_beginning(theirs) && self.joined.get() != u64::from(theirs) {
            self.joined.set(theirs.into());
            choice.end_run();
        }
        if is_beginning(own) != choice.is_beginning_trial() {
            self.own.store(own.wrapping_add(1), Relaxed);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Makes a use in which the later way is the quicker, and returns whether it was timed.
    fn is_timed(trial: &JointTrial, choice: &Choice<2>) -> bool {
        trial.keep_step(choice);
        let (way, is_timed) = choice.next();
        if is_timed {
            choice.record(way, [1000, 1][way]);
        }
        is_timed
    }

    #[test]
    fn a_rank_joins_a_trial_once_and_only_at_its_beginning() {
        let [first, second] = [(); 2].map(|()| Control::allocate(2, false).unwrap());
        let (leader, follower) =
            (JointTrial::new(&first, &second), JointTrial::new(&second, &first));
        let (leads, follows) = Default::default();
        let timed_uses = |uses| (0..uses).filter(|_| is_timed(&follower, &follows)).count();
        assert_eq!(timed_uses(4), 2);

        assert!(is_timed(&leader, &leads));
        assert_eq!(timed_uses(8), 2, "a leader that stands still is followed once");

        assert!(is_timed(&leader, &leads));
        leads.end_run();
        assert!(is_timed(&leader, &leads) && is_timed(&leader, &leads));
        assert_eq!(timed_uses(8), 0, "a trial that is under way is not joined");
    }
}
