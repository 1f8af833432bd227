//! Choosing among a few ways to do something, by which has been fastest. Each way is timed for a
//! few uses, the winner then gets a long run of them, and all are timed again. The caller says what
//! one *use* is: an operation, or a period of many.

use crate::sync::thread::Tally;

/// How many uses of each way are timed. The first meets what the way before has left, at this end
/// and at the peer's, and may seem quicker or slower for that. Of the others the quickest counts, as
/// one may be interrupted.
const TIMED: u64 = if cfg!(test) { 1 } else { 3 };
/// The uses that the winner gets before all are timed again. They are multiplied by how many times
/// faster it was than the slowest way, and double if it wins again.
const RUN: u64 = if cfg!(test) { 2 } else { 128 };
const LONGEST_RUN: u64 = 32 * RUN;
/// Doubling ends here. The winner's own cost does not show that another way has become quicker.
const LONGEST_HABIT: u64 = 4 * RUN;

/// The cost of a way that cannot be taken.
pub const IMPOSSIBLE: u64 = u64::MAX;

/// Ways are numbered from zero. Threads that use a choice at the same time may undo each other's
/// counts; only a guess rests on them.
///
/// With `IN_STEP` all runs are equally long, so choices that are used alike are timed together.
pub struct Choice<const WAYS: usize, const IN_STEP: bool = false> {
    /// The uses timed in this round, one way after the other.
    timed: Tally,
    /// The uses that have gone before those, to warm up the first way.
    warming: Tally,
    /// The least cost of each way in this round, in any unit.
    least: [Tally; WAYS],
    winner: Tally,
    /// The length of the winner's run, and what is left of it.
    run: Tally,
    left: Tally,
}

impl<const WAYS: usize, const IN_STEP: bool> Default for Choice<WAYS, IN_STEP> {
    fn default() -> Self {
        let (timed, warming, winner, run, left) = Default::default();
        Self { timed, warming, least: std::array::from_fn(|_| Tally::default()), winner, run, left }
    }
}

impl<const WAYS: usize, const IN_STEP: bool> Choice<WAYS, IN_STEP> {
    /// The way for the next use, and whether to [`record`](Self::record) its cost.
    #[inline]
    pub fn next(&self) -> (usize, bool) {
        let Some(left) = self.left.get().checked_sub(1) else { return (self.timed_way(), true) };
        self.left.set(left);
        (self.winner.get() as usize, false)
    }

    /// [`next`](Self::next), if that is an untimed use of `way`. Returns whether it was.
    #[inline]
    pub fn try_repeat(&self, way: usize) -> bool {
        let left = self.left.get().checked_sub(1).filter(|_| self.winner.get() == way as u64);
        left.inspect(|&left| self.left.set(left)).is_some()
    }

    fn timed_way(&self) -> usize {
        (self.timed.get() / TIMED) as usize
    }

    /// Takes the cost of a use of `way`, if that is the one being timed.
    pub fn record(&self, way: usize, cost: u64) {
        let (timed, least) = (self.timed.get(), &self.least[way]);
        if way != self.timed_way() {
            return;
        }
        let earlier_uses = timed - way as u64 * TIMED;
        least.set(if earlier_uses <= 1 { cost } else { cost.min(least.get()) }.max(1));
        self.timed.set((timed + 1) % (WAYS as u64 * TIMED));
        if self.timed.get() == 0 {
            self.begin_run();
        }
    }

    /// [`record`](Self::record), where the first way takes so many `uses` to get its memory back
    /// into the caches. Without those it would lose again just for having lost before.
    pub fn record_once_warm(&self, way: usize, cost: u64, uses: u64) {
        if way == 0 && self.warming.get() < uses {
            self.warming.add(1);
        } else {
            self.record(way, cost);
        }
    }

    fn begin_run(&self) {
        self.warming.set(0);
        // The simulator has only ties. They go to the later way, so that it meets those.
        let winner = (0..WAYS).rev().min_by_key(|&way| self.least[way].get()).unwrap_or(0);
        let possible = self.least.iter().map(Tally::get).filter(|&cost| cost != IMPOSSIBLE);
        let by_lead =
            RUN.saturating_mul(possible.max().unwrap_or(0)) / self.least[winner].get().max(1);
        let by_habit = if winner as u64 == self.winner.get() { 2 * self.run.get() } else { 0 };
        self.winner.set(winner as u64);
        self.run.set(if IN_STEP {
            RUN
        } else {
            by_lead.max(by_habit.min(LONGEST_HABIT)).clamp(RUN, LONGEST_RUN)
        });
        self.left.set(self.run.get());
    }

    /// Passes over the way that is being timed, as if it had cost so much.
    pub fn skip(&self, way: usize, cost: u64) {
        (0..TIMED).for_each(|_| self.record(way, cost));
    }

    /// Ends the winner's run sooner if a use of it has cost much more than another way would have.
    pub fn doubt(&self, cost: u64) {
        let others = (0..WAYS).filter(|&way| way as u64 != self.winner.get());
        if others.into_iter().any(|way| cost / 2 > self.least[way].get()) {
            self.left.set(self.left.get() / 2);
        }
    }

    /// Ends the winner's run now if a use of another way has cost less. Returns whether it did.
    pub fn challenge(&self, cost: u64) -> bool {
        let is_beaten = cost < self.least[self.winner.get() as usize].get();
        if is_beaten {
            self.left.set(0);
        }
        is_beaten
    }

    /// Ends the winner's run, unless it has only just begun.
    pub fn cut_run(&self) {
        if self.run.get().saturating_sub(self.left.get()) >= RUN / 2 {
            self.left.set(0);
        }
    }

    /// Whether the next use is the last of a run.
    #[inline]
    pub fn is_ending_run(&self) -> bool {
        self.left.get() == 1
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// How many of 1,000 uses go each way, if they cost so much.
    fn shares(choice: &Choice<3>, costs: [u64; 3]) -> [u32; 3] {
        let mut shares = [0; 3];
        for _ in 0..1000 {
            match choice.next() {
                (way, true) if costs[way] == IMPOSSIBLE => choice.skip(way, IMPOSSIBLE),
                (way, is_timed) => {
                    if is_timed {
                        choice.record(way, costs[way])
                    } else {
                        choice.doubt(costs[way])
                    }
                    shares[way] += 1;
                }
            }
        }
        shares
    }

    #[test]
    fn the_fastest_way_gets_nearly_all_uses_until_another_is_faster() {
        let choice = Choice::default();
        assert!(shares(&choice, [10, 200, 300])[0] > 900);
        assert!(shares(&choice, [4000, 200, 300])[1] > 900);
        assert!(shares(&choice, [4000, IMPOSSIBLE, 100])[2] > 900);
    }

    #[test]
    fn a_way_that_keeps_winning_is_tried_more_rarely() {
        let choice = Choice::<2>::default();
        let runs = [[9, 8], [9, 8], [9, 8], [9, 8], [8, 9], [8, 9]].map(|costs| {
            (0..2).for_each(|way| choice.skip(way, costs[way]));
            std::iter::repeat_with(|| choice.next()).take_while(|(_, is_timed)| !is_timed).count()
        });
        assert_eq!(runs.map(|run| run as u64 / RUN), [1, 2, 4, 4, 1, 2]);
    }

    #[test]
    fn a_way_is_not_judged_while_it_warms_up() {
        let choice = Choice::<2>::default();
        for _ in 0..2 {
            for (way, cost) in [(0, 9), (0, 9), (0, 1), (1, 5)] {
                assert_eq!(choice.next(), (way, true));
                choice.record_once_warm(way, cost, 2);
            }
            assert_eq!(choice.next(), (0, false));
            choice.cut_run();
        }
    }

    #[test]
    fn only_a_cheaper_use_of_another_way_ends_a_run() {
        let choice = Choice::<2>::default();
        choice.skip(0, 300);
        choice.skip(1, 100);
        assert!(!choice.challenge(100));
        assert_eq!(choice.next(), (1, false));
        assert!(choice.challenge(99));
        assert_eq!(choice.next(), (0, true));
    }
}
