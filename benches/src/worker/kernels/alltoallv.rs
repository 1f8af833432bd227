//! Moves the kernels' data by `MPI_Alltoallv`, as a careful programmer would without Farside.
//!
//! One pass sorts values into buckets that are reused. Indices become 32-bit offsets by a shift and
//! a mask, a rank's own bucket is never copied, and the loops over a table prefetch.

use super::{Addressed, Mover, Router, Sums, Table, visit_prefetched};
use crate::backend::Host;
use farside::bytemuck::{Pod, cast_slice, cast_slice_mut};
use mpi::Count;
use mpi::datatype::{Partition, PartitionMut};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

impl Mover for Host {
    type Table = Blocks;
    type Sums = RoutedSums;
    type Router<T: Pod> = Buckets<T>;

    const BATCHES: &[usize] = &[1 << 12, 1 << 14, 1 << 16, 1 << 18];

    fn table(&self, len: usize) -> Blocks {
        let (slots, answers, replies) = Default::default();
        Blocks { local: vec![0; len], offsets: Buckets::new(), slots, answers, replies }
    }

    fn sums(&self, len: usize) -> RoutedSums {
        RoutedSums { local: vec![0.0; len], terms: Buckets::new() }
    }

    fn router<T: Pod>(&self) -> Buckets<T> {
        Buckets::new()
    }
}

/// Where each rank's part of a buffer starts, and how long it is.
struct Parts {
    starts: Vec<usize>,
    lens: Vec<usize>,
}

fn all_to_all_v<T: Pod>(from: &[T], sent: &Parts, to: &mut [T], received: &Parts) {
    let bytes = |lens: &[usize]| {
        Vec::from_iter(lens.iter().map(|len| Count::try_from(len * size_of::<T>()).unwrap()))
    };
    let from = Partition::new(cast_slice::<T, u8>(from), bytes(&sent.lens), bytes(&sent.starts));
    let mut to = PartitionMut::new(
        cast_slice_mut::<T, u8>(to),
        bytes(&received.lens),
        bytes(&received.starts),
    );
    SimpleCommunicator::world().all_to_all_varcount_into(&from, &mut to);
}

pub struct Buckets<T> {
    rank: usize,
    /// The buckets, one after the other, and where the next value of each goes.
    values: Vec<T>,
    ends: Vec<usize>,
    /// The last exchange, without this rank's own bucket.
    sent: Parts,
    received: Parts,
    incoming: Vec<T>,
}

impl<T: Pod> Buckets<T> {
    fn new() -> Self {
        let world = SimpleCommunicator::world();
        let zeros = || vec![0; world.size() as usize];
        let parts = || Parts { starts: zeros(), lens: zeros() };
        let (values, incoming) = Default::default();
        Self {
            rank: world.rank() as usize,
            values,
            ends: zeros(),
            sent: parts(),
            received: parts(),
            incoming,
        }
    }

    /// Empties the buckets, and makes each hold `batch` values.
    fn clear(&mut self, batch: usize) {
        self.values.resize(batch * self.ends.len(), T::zeroed());
        self.incoming.resize(batch * self.ends.len(), T::zeroed());
        for (rank, end) in self.ends.iter_mut().enumerate() {
            (*end, self.sent.starts[rank], self.received.starts[rank]) =
                (rank * batch, rank * batch, rank * batch);
        }
    }

    /// Returns where the value lies.
    #[inline]
    fn push(values: &mut [T], ends: &mut [usize], rank: usize, value: T) -> usize {
        let slot = ends[rank];
        (values[slot], ends[rank]) = (value, slot + 1);
        slot
    }

    /// Sends the buckets, and `flags` with their lengths. Returns the union of all ranks' flags.
    fn exchange(&mut self, flags: usize) -> usize {
        let lens = self.ends.iter().zip(&self.sent.starts).map(|(end, start)| end - start);
        let (told, mut heard) =
            (Vec::from_iter(lens.flat_map(|len| [len, flags])), vec![0; 2 * self.ends.len()]);
        SimpleCommunicator::world().all_to_all_into(&told[..], &mut heard[..]);
        for rank in (0..self.ends.len()).filter(|&rank| rank != self.rank) {
            (self.sent.lens[rank], self.received.lens[rank]) = (told[2 * rank], heard[2 * rank]);
        }
        all_to_all_v(&self.values, &self.sent, &mut self.incoming, &self.received);
        heard.chunks(2).fold(0, |all, pair| all | pair[1])
    }

    /// What `rank` has sent to this one, and where that starts in its buffer.
    fn values_from(&self, rank: usize) -> (usize, &[T]) {
        let start = self.received.starts[rank];
        match rank == self.rank {
            true => (start, &self.values[start..self.ends[rank]]),
            false => (start, &self.incoming[start..][..self.received.lens[rank]]),
        }
    }
}

impl<T: Pod> Router<T> for Buckets<T> {
    fn route(
        &mut self,
        mut values: impl Iterator<Item = (usize, T)>,
        mut receive: impl FnMut(&[T]),
        batch: usize,
    ) -> bool {
        const HAS_MORE: usize = 1;
        const HAS_ANY: usize = 2;
        let mut any = false;
        loop {
            self.clear(batch);
            let (buckets, ends) = (&mut self.values[..], &mut self.ends[..]);
            let is_full = values.any(|(rank, value)| {
                (Self::push(buckets, ends, rank, value) + 1) & (batch - 1) == 0
            });
            let has_any = self.ends != self.sent.starts;
            let flags =
                self.exchange(usize::from(is_full) * HAS_MORE + usize::from(has_any) * HAS_ANY);
            (0..self.ends.len()).for_each(|rank| receive(self.values_from(rank).1));
            any |= flags & HAS_ANY != 0;
            if flags & HAS_MORE == 0 {
                return any;
            }
        }
    }
}

pub struct RoutedSums {
    local: Vec<f64>,
    terms: Buckets<Addressed>,
}

impl Sums for RoutedSums {
    fn add(&mut self, terms: impl Iterator<Item = (usize, f64)>, batch: usize) {
        let (shift, mask) = (self.local.len().ilog2(), self.local.len() - 1);
        let terms = terms.map(|(index, term)| {
            (index >> shift, Addressed { offset: (index & mask) as u32, word: term.to_bits() })
        });
        let add = |terms: &[Addressed]| {
            visit_prefetched(
                terms,
                &mut self.local,
                |term| term.offset as usize,
                |term, sums, at| {
                    sums[at] += f64::from_bits(term.word);
                },
            );
        };
        self.terms.route(terms, add, batch);
    }

    fn with_local(&mut self, body: impl FnOnce(&mut [f64])) {
        body(&mut self.local);
    }
}

pub struct Blocks {
    local: Vec<u64>,
    offsets: Buckets<u32>,
    /// In a gather: the place of each index among the buckets, the words at those places, and the
    /// words for other ranks.
    slots: Vec<u32>,
    answers: Vec<u64>,
    replies: Vec<u64>,
}

impl Blocks {
    /// Sends each index to its owner. Every rank has as many.
    #[inline]
    fn send(&mut self, indices: &[usize], batch: usize, mut note: impl FnMut(usize, usize)) {
        let (shift, mask) = (self.local.len().ilog2(), self.local.len() - 1);
        self.offsets.clear(batch);
        let (buckets, ends) = (&mut self.offsets.values[..], &mut self.offsets.ends[..]);
        for (position, index) in indices.iter().enumerate() {
            note(position, Buckets::push(buckets, ends, index >> shift, (index & mask) as u32));
        }
        self.offsets.exchange(0);
    }
}

impl Table for Blocks {
    fn add_one(&mut self, indices: &[usize], batch: usize) {
        for indices in indices.chunks(batch) {
            self.send(indices, batch, |_, _| ());
            for rank in 0..self.offsets.ends.len() {
                let (_, offsets) = self.offsets.values_from(rank);
                visit_prefetched(
                    offsets,
                    &mut self.local,
                    |&at| at as usize,
                    |_, words, at| words[at] += 1,
                );
            }
        }
    }

    fn gather(&mut self, indices: &[usize], found: &mut [u64], batch: usize) {
        let (ranks, mut slots) = (self.offsets.ends.len(), std::mem::take(&mut self.slots));
        slots.resize(batch, 0);
        self.answers.resize(batch * ranks, 0);
        self.replies.resize(batch * ranks, 0);
        for (indices, found) in indices.chunks(batch).zip(found.chunks_mut(batch)) {
            self.send(indices, batch, |position, slot| slots[position] = slot as u32);
            for rank in 0..ranks {
                let (start, offsets) = self.offsets.values_from(rank);
                let words =
                    if rank == self.offsets.rank { &mut self.answers } else { &mut self.replies };
                let (words, mut position) = (&mut words[start..], 0);
                visit_prefetched(
                    offsets,
                    &mut self.local,
                    |&at| at as usize,
                    |_, table, at| {
                        words[position] = table[at];
                        position += 1;
                    },
                );
            }
            all_to_all_v(
                &self.replies,
                &self.offsets.received,
                &mut self.answers,
                &self.offsets.sent,
            );
            found
                .iter_mut()
                .zip(&slots)
                .for_each(|(word, &slot)| *word = self.answers[slot as usize]);
        }
        self.slots = slots;
    }

    fn complete(&mut self) {}

    fn with_local(&mut self, body: impl FnOnce(&mut [u64])) {
        body(&mut self.local);
    }
}
