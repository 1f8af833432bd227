//! What the cases need of a library, shaped like Farside's safe API.
//!
//! Nothing here returns an error: a call that fails reports its case as refused and ends the job.

mod farside;
mod host;

pub use self::farside::check;
pub use host::Host;

use crate::case::Memory;
use ::farside::{LockKind, Number};
use mpi::Rank;
use mpi::datatype::{Equivalence, SystemDatatype};
use std::fmt::Debug;

/// An element of a window: a word, or a byte for sizes that are not whole words.
pub trait Element:
    Number + Equivalence<Out = SystemDatatype> + Default + PartialEq + Debug + Send + Sync
{
    /// A value that differs from those of nearby indices.
    fn pattern(index: usize) -> Self;
    /// The value after `step` has been added `times` times.
    fn plus(self, step: Self, times: usize) -> Self;
}

impl Element for u64 {
    fn pattern(index: usize) -> Self {
        index as u64
    }

    fn plus(self, step: Self, times: usize) -> Self {
        self.wrapping_add(step.wrapping_mul(times as u64))
    }
}

impl Element for u8 {
    fn pattern(index: usize) -> Self {
        // A prime, so that data misplaced by a power of two shows.
        (index % 251) as u8
    }

    fn plus(self, step: Self, times: usize) -> Self {
        self.wrapping_add(step.wrapping_mul(times as u8))
    }
}

pub trait Backend {
    type Window<T: Element>: Window<T>;

    /// A window over the world, with `regions` regions of `len` elements at each rank. Collective.
    fn create<T: Element>(&self, memory: Memory, regions: usize, len: usize) -> Self::Window<T>;
}

pub trait Window<T: Element> {
    /// A strided layout at the target.
    type Layout: Sync;
    /// Borrows buffers for `'env`, and is done with them before that ends.
    type Epoch<'env>: Epoch<'env, T, Layout = Self::Layout>
    where
        Self: 'env;

    /// What [`fences`](Self::fences) lends for opening fence epochs.
    type Fences<'window>
    where
        Self: 'window;

    fn strided(blocks: usize, block: usize, stride: usize) -> Self::Layout;
    /// The offsets at which this rank's regions start.
    fn regions(&self) -> &[usize];
    /// Lends each of this rank's regions in turn. Collective, while no rank accesses the window.
    fn with_regions(&self, body: impl FnMut(&mut [T]));
    fn barrier(&self);
    fn free(self);

    fn lock<'env>(&'env self, kind: LockKind, rank: Rank, body: impl FnOnce(&Self::Epoch<'env>));
    fn lock_all<'env>(&'env self, body: impl FnOnce(&Self::Epoch<'env>));
    /// Runs `body`, which may open any number of fence epochs in a row.
    fn fences<R>(&self, body: impl FnOnce(&mut Self::Fences<'_>) -> R) -> R;
    fn fence<'env>(fences: &'env mut Self::Fences<'_>, body: impl FnOnce(&Self::Epoch<'env>))
    where
        Self: 'env;
    /// Exposes the window to `source` and accesses `target`, which are the same in every call.
    fn pscw<'env>(&'env self, source: Rank, target: Rank, body: impl FnOnce(&Self::Epoch<'env>));
    /// Runs `body` in a part of a lock_all epoch that reaches `rank`, and waits for its fetches.
    fn batch<'part>(
        epoch: &'part Self::Epoch<'_>,
        rank: Rank,
        body: impl FnOnce(&Self::Epoch<'part>),
    );

    /// Writes `value` to element 0 of `rank`, and then tells it that `turn` has come. Turns count
    /// from 1. The library may use element 1.
    fn hand_over(&self, epoch: &Self::Epoch<'_>, value: T, rank: Rank, turn: usize);
    /// Waits for `turn`, and returns the value that came with it.
    fn take_over(&self, epoch: &Self::Epoch<'_>, turn: usize) -> T;
}

/// Accumulates add.
pub trait Epoch<'env, T>: Sync {
    type Layout;

    fn put(&self, data: &'env [T], rank: Rank, at: usize);
    fn get(&self, buffer: &'env mut [T], rank: Rank, at: usize);
    fn accumulate(&self, data: &'env [T], rank: Rank, at: usize);
    fn get_accumulate(&self, data: &'env [T], old: &'env mut [T], rank: Rank, at: usize);
    fn fetch_add(&self, operand: &'env T, old: &'env mut T, rank: Rank, at: usize);
    fn compare_and_swap(
        &self,
        expected: &'env T,
        new: &'env T,
        old: &'env mut T,
        rank: Rank,
        at: usize,
    );

    fn put_strided(&self, data: &'env [T], rank: Rank, at: usize, layout: &Self::Layout);
    fn get_strided(&self, buffer: &'env mut [T], rank: Rank, at: usize, layout: &Self::Layout);
    fn accumulate_strided(&self, data: &'env [T], rank: Rank, at: usize, layout: &Self::Layout);

    fn flush(&self, rank: Rank);
    fn flush_all(&self);
}
