//! Whole kernels, on Farside's arrays and mailboxes or on a bucketed `MPI_Alltoallv`.
//!
//! The kernels are the same code for both. Each returns nanoseconds for each update, key or edge of
//! one rank.

mod alltoallv;
mod collections;
mod graphs;
mod tables;

use super::timer::{Timer, Timing};
use crate::case::Operation;
use farside::bytemuck::{self, Pod, Zeroable};
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use std::time::Instant;

/// How a library moves a kernel's data. Every call of these traits is collective.
pub trait Mover {
    type Table: Table;
    type Sums: Sums;
    type Router<T: Pod>: Router<T>;

    /// The batch lengths that a program would have to choose from. The fastest counts.
    const BATCHES: &[usize];

    /// A table of zeros, with a block of `len` at each rank. That is a power of two.
    fn table(&self, len: usize) -> Self::Table;
    fn sums(&self, len: usize) -> Self::Sums;
    fn router<T: Pod>(&self) -> Self::Router<T>;
}

pub trait Table {
    fn add_one(&mut self, indices: &[usize], batch: usize);
    fn gather(&mut self, indices: &[usize], found: &mut [u64], batch: usize);
    /// Waits until all additions are complete.
    fn complete(&mut self);
    fn with_local(&mut self, body: impl FnOnce(&mut [u64]));
}

/// A table of real numbers.
pub trait Sums {
    /// Adds each number to the element whose index is beside it.
    fn add(&mut self, terms: impl Iterator<Item = (usize, f64)>, batch: usize);
    /// Lends this rank's block, once all additions are complete.
    fn with_local(&mut self, body: impl FnOnce(&mut [f64]));
}

/// A word on its way to an element of a rank's block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "bytemuck")]
#[repr(C, packed(4))]
pub struct Addressed {
    offset: u32,
    word: u64,
}

pub trait Router<T> {
    /// Brings each value to the `receive` of the rank beside it. Returns whether any rank had one.
    fn route(
        &mut self,
        values: impl Iterator<Item = (usize, T)>,
        receive: impl FnMut(&[T]),
        batch: usize,
    ) -> bool;
}

pub fn measure(mover: &impl Mover, timer: &Timer, table_bytes: usize) -> f64 {
    match timer.case.operation {
        Operation::Histogram => tables::histogram(mover, timer, table_bytes),
        Operation::Gather => tables::gather(mover, timer, table_bytes),
        Operation::CountKeys => tables::count_keys(mover, timer, table_bytes),
        Operation::Bfs => graphs::bfs(mover, timer, table_bytes),
        Operation::PageRank => graphs::page_rank(mover, timer, table_bytes),
        other => unreachable!("{other} has no table"),
    }
}

/// Tries `round` with each of the `batches`, and then times it with the fastest.
fn time(timer: &Timer, batches: &[usize], mut round: impl FnMut(usize)) -> Timing {
    // MPI counts the bytes of all buckets together in 32 bits.
    let fitting = batches.partition_point(|batch| batch * timer.role.ranks as usize <= 1 << 26);
    let batches = &batches[..fitting.max(1)];
    let (world, mut rounds) = (SimpleCommunicator::world(), 0);
    let mut best_of_two = |&&batch: &&usize| {
        let once = |_| {
            timer.show_life();
            let start = Instant::now();
            round(batch);
            sum(start.elapsed().as_nanos() as u64)
        };
        rounds += 2;
        (0..2).map(once).min()
    };
    let &batch = batches
        .iter()
        .min_by_key(|batch| (batches.len() > 1).then(|| best_of_two(batch)))
        .expect("a batch");
    let timing = timer.time_between(|| world.barrier(), |rounds| rounds.for_each(|_| round(batch)));
    Timing { rounds: rounds + timing.rounds, ..timing }
}

/// Over all ranks; integers wrap.
fn sum<T: Equivalence + Default>(own: T) -> T {
    let mut sum = T::default();
    SimpleCommunicator::world().all_reduce_into(&own, &mut sum, SystemOperation::sum());
    sum
}

/// Maps random bits to a number below `bound`.
#[inline]
fn below(bits: u64, bound: usize) -> usize {
    ((u128::from(bits) * bound as u128) >> u64::BITS) as usize
}

/// Calls `visit` with each item and its element of `table`, which it has asked for in good time.
#[inline]
fn visit_prefetched<I, T>(
    items: &[I],
    table: &mut [T],
    place: impl Fn(&I) -> usize,
    mut visit: impl FnMut(&I, &mut [T], usize),
) {
    const AHEAD: usize = 128;
    for (position, item) in items.iter().enumerate() {
        #[cfg(target_arch = "x86_64")]
        if let Some(later) = items.get(position + AHEAD) {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: a prefetch never faults.
            unsafe { _mm_prefetch(table.as_ptr().wrapping_add(place(later)).cast(), _MM_HINT_T0) };
        }
        visit(item, table, place(item));
    }
}
