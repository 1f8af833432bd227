//! Where the operations of a transfer go, and what they must fetch and leave behind.
//!
//! Element `i` of a window starts as `T::pattern(i)`. Each thread has an area of it, divided into
//! slots, and each operation of a burst has a slot to itself. What a put writes and where a get
//! reads change with the round, so that stale data shows.

use crate::backend::Element;
use crate::case::{Case, Operation};

/// Elements between the starts of a strided layout's blocks.
pub const STRIDE: usize = 1024;
/// The least that a thread's operations are scattered over.
const AREA_BYTES: usize = 1 << 20;
/// Elements by which data shifts between rounds: a cache line of words, to keep its alignment.
const SHIFT: usize = 8;
const SHIFTS: usize = 8;

pub struct Pattern<T> {
    operation: Operation,
    /// Elements in one operation.
    pub count: usize,
    block: Option<usize>,
    /// Elements in the window.
    pub len: usize,
    /// By thread: the index at which each operation of a burst starts.
    pub starts: Vec<Vec<usize>>,
    /// What puts write and accumulates add. The first element is 1.
    pub source: Vec<T>,
}

impl<T: Element> Pattern<T> {
    pub fn new(case: &Case) -> Self {
        let count = case.bytes / size_of::<T>();
        let span = case.block.map_or(count, |block| count / block * STRIDE);
        let slots = (AREA_BYTES / size_of::<T>() / span).max(case.burst).next_power_of_two();
        let area = slots * span + SHIFTS * SHIFT;
        // An odd step visits every slot once.
        let start = |thread, k: usize| thread * area + (k * 40503 + 17) % slots * span;
        let starts = |thread| (0..case.burst).map(|k| start(thread, k)).collect();
        Self {
            operation: case.operation,
            count,
            block: case.block,
            len: (case.threads * area).next_multiple_of(case.regions),
            starts: (0..case.threads).map(starts).collect(),
            source: (0..count + SHIFTS * SHIFT).map(|index| T::pattern(3 * index + 1)).collect(),
        }
    }

    /// Where in `source` the data of a round's `k`th put starts.
    #[inline(always)]
    pub fn put_shift(round: usize, k: usize) -> usize {
        (round + k) % SHIFTS * SHIFT
    }

    /// How far past their starts a round's gets read.
    #[inline(always)]
    pub fn get_shift(round: usize) -> usize {
        round % 2 * SHIFT
    }

    /// The index of the `element`th element of the operation at `start`.
    #[inline(always)]
    fn index(&self, start: usize, element: usize) -> usize {
        start + self.block.map_or(element, |block| element / block * STRIDE + element % block)
    }

    /// What the operation at `start` finds in `round`.
    #[inline(always)]
    pub fn fetched(&self, round: usize, start: usize, element: usize) -> T {
        let index = self.index(start, element);
        match self.operation {
            Operation::Get => T::pattern(index + Self::get_shift(round)),
            _ => T::pattern(index).plus(self.source[element], round),
        }
    }

    /// The window of a rank that has been the target of `rounds` rounds.
    pub fn window_after(&self, rounds: usize) -> Vec<T> {
        let mut window: Vec<T> = (0..self.len).map(T::pattern).collect();
        if rounds == 0 || self.operation == Operation::Get {
            return window;
        }
        for (k, &start) in self.starts.iter().flat_map(|starts| starts.iter().enumerate()) {
            for element in 0..self.count {
                window[self.index(start, element)] = match self.operation {
                    Operation::Put => self.source[Self::put_shift(rounds - 1, k) + element],
                    _ => self.fetched(rounds, start, element),
                };
            }
        }
        window
    }
}
