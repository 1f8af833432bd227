//! Holding back a loop over short blocks whose strides crowd the cache.
//!
//! At strides like 4 KiB the blocks fall into few sets. If the CPU runs far ahead, the lines that it
//! fetches evict each other before they are used. Idle stores fill its queue and hold it back. That
//! makes the loop up to four times faster on some CPUs and twice slower on others, so it is timed.

use std::ptr;
use std::sync::LazyLock;
use std::time::Instant;

use super::Blocks;
use super::racy::{LINE, PAGE};
use crate::choice::Choice;

/// The fewest lines that a set of the L1 cache holds.
const WAYS: usize = 8;
/// Addresses this far apart share a set.
const SET_DISTANCE: usize = PAGE;
/// Strides that are no multiple of this use enough sets.
const CROWDED_STRIDE: usize = 512;

/// Each way is that many rounds of idle stores after a block.
type Rounds = Choice<4>;

/// By the crowding of each side, and by the number of blocks within a factor of four.
static CHOICES: LazyLock<[[[Rounds; 4]; 4]; 4]> = LazyLock::new(Default::default);

/// From 0 for blocks that have enough sets, to 3 for those that all share one.
#[inline(always)]
fn crowding(stride: isize, count: usize) -> usize {
    let alignment = stride.trailing_zeros().min(SET_DISTANCE.ilog2());
    let overflows = stride != 0 && count > 2 * WAYS * (SET_DISTANCE >> alignment);
    match 1usize << alignment {
        _ if !overflows => 0,
        SET_DISTANCE => 3,
        2048 => 2,
        CROWDED_STRIDE.. => 1,
        _ => 0,
    }
}

/// How one loop is held back.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    way: usize,
    /// If the loop is timed, what for and when it began.
    trial: Option<(&'static Rounds, Instant)>,
}

impl Pace {
    pub const FREE: Self = Self { way: 0, trial: None };

    #[inline(always)]
    pub fn of(blocks: &Blocks) -> Self {
        let Blocks { to_stride, from_stride, len, count, .. } = *blocks;
        let is_round = |stride: isize| stride.cast_unsigned().is_multiple_of(CROWDED_STRIDE);
        if len <= LINE && count > 2 * WAYS && (is_round(to_stride) || is_round(from_stride)) {
            Self::choose([to_stride, from_stride], count)
        } else {
            Self::FREE
        }
    }

    #[inline(never)]
    fn choose(strides: [isize; 2], count: usize) -> Self {
        let [to, from] = strides.map(|stride| crowding(stride, count));
        if to + from == 0 {
            return Self::FREE;
        }
        let class = ((count / (2 * WAYS)).ilog2() as usize / 2).min(3);
        let choice = &CHOICES[to][from][class];
        let (way, is_timed) = choice.next();
        Self { way, trial: is_timed.then(|| (choice, Instant::now())) }
    }

    #[inline(always)]
    pub fn is_free(self) -> bool {
        self.way == 0
    }

    #[inline(always)]
    pub fn after_block(self, idle: &mut [u64; 5]) {
        for _ in 0..self.way {
            // SAFETY: a reference.
            idle.iter_mut().for_each(|word| unsafe { ptr::write_volatile(word, 0) });
        }
    }

    /// Ends a loop over so many blocks.
    #[inline(always)]
    pub fn finish(self, count: usize) {
        #[cold]
        fn record(choice: &Rounds, way: usize, started: Instant, count: usize) {
            choice.record(way, (started.elapsed().as_nanos() as u64) * 1000 / count as u64);
        }
        self.trial.inspect(|&(choice, started)| record(choice, self.way, started, count));
    }
}
