//! Moves the kernels' data by Farside's array and mailbox, called as the guide shows.

use super::{Mover, Router, Sums, Table};
use crate::backend::check;
use farside::bytemuck::Pod;
use farside::{Array, Distribution, Farside, Mailbox, Op};
use mpi::Rank;
use mpi::traits::Communicator;

impl Mover for Farside {
    type Table = Array<u64>;
    type Sums = ListedSums;
    type Router<T: Pod> = Mailbox<T>;

    /// Farside chooses its own batches.
    const BATCHES: &[usize] = &[0];

    fn table(&self, len: usize) -> Array<u64> {
        check(self.array(&self.world(), len * self.world().size() as usize, Distribution::Block))
    }

    fn sums(&self, len: usize) -> ListedSums {
        let array =
            self.array(&self.world(), len * self.world().size() as usize, Distribution::Block);
        ListedSums { array: check(array), indices: vec![0; LIST], terms: vec![0.0; LIST] }
    }

    fn router<T: Pod>(&self) -> Mailbox<T> {
        check(self.mailbox(&self.world()))
    }
}

impl Table for Array<u64> {
    fn add_one(&mut self, indices: &[usize], _: usize) {
        check(self.scatter_op(indices, &[1], Op::Sum));
    }

    fn gather(&mut self, indices: &[usize], found: &mut [u64], _: usize) {
        check(Array::gather(self, indices, found));
    }

    fn complete(&mut self) {
        check(self.sync());
    }

    fn with_local(&mut self, body: impl FnOnce(&mut [u64])) {
        check(Array::with_local(self, body));
    }
}

/// The terms that are listed for one call.
const LIST: usize = 1 << 20;

pub struct ListedSums {
    array: Array<f64>,
    indices: Vec<usize>,
    terms: Vec<f64>,
}

impl Sums for ListedSums {
    fn add(&mut self, terms: impl Iterator<Item = (usize, f64)>, _: usize) {
        let (indices, listed) = (&mut self.indices[..LIST], &mut self.terms[..LIST]);
        let len = terms.fold(0, |len, term| {
            (indices[len], listed[len]) = term;
            if len + 1 == LIST {
                check(self.array.scatter_op(indices, listed, Op::Sum));
            }
            (len + 1) % LIST
        });
        check(self.array.scatter_op(&indices[..len], &listed[..len], Op::Sum));
    }

    fn with_local(&mut self, body: impl FnOnce(&mut [f64])) {
        check(self.array.with_local(body));
    }
}

impl<T: Pod> Router<T> for Mailbox<T> {
    fn route(
        &mut self,
        mut values: impl Iterator<Item = (usize, T)>,
        mut receive: impl FnMut(&[T]),
        _: usize,
    ) -> bool {
        let sent = self.exchange(
            |outbox| values.try_for_each(|(rank, value)| outbox.send(rank as Rank, value)),
            |values, _| {
                receive(values);
                Ok(())
            },
        );
        check(sent) > 0
    }
}
