//! Which rank has which element of an array, and where.

use std::iter::StepBy;
use std::ops::Range;

use mpi::Rank;
use multiversion::multiversion;

use crate::collections::storage::{Piece, Rows};

/// How the elements of an [`Array`](crate::Array) are dealt to the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Distribution {
    /// Each rank has `len.div_ceil(ranks)` consecutive elements, as far as they last.
    Block,
    /// Element `i` is at rank `i % ranks`.
    Cyclic,
}

#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub distribution: Distribution,
    pub len: usize,
    pub ranks: usize,
    /// What an index is divided by: the length of a block, or the number of ranks.
    divisor: usize,
    /// `u64::MAX / divisor`.
    reciprocal: u64,
}

impl Placement {
    pub fn new(distribution: Distribution, len: usize, ranks: usize) -> Self {
        let divisor = match distribution {
            Distribution::Block => len.div_ceil(ranks).max(1),
            Distribution::Cyclic => ranks,
        };
        Self { distribution, len, ranks, divisor, reciprocal: u64::MAX / divisor as u64 }
    }

    /// The owner of `index`, and the offset there. It multiplies by the reciprocal, since a
    /// division would take longer than all the rest of an update.
    #[inline]
    pub fn locate(self, index: usize) -> (usize, usize) {
        // The quotient, or one less.
        let estimate = ((index as u128 * u128::from(self.reciprocal)) >> u64::BITS) as usize;
        let quotient = estimate + usize::from(index - estimate * self.divisor >= self.divisor);
        let remainder = index - quotient * self.divisor;
        match self.distribution {
            Distribution::Block => (quotient, remainder),
            Distribution::Cyclic => (remainder, quotient),
        }
    }

    /// [`locate`](Self::locate) for each of `indices`, in an array of fewer than 2^32 elements.
    pub fn locate_narrow(self, indices: &[usize], [ranks, offsets]: [&mut [u32]; 2]) {
        #[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
        fn divide(
            indices: &[usize],
            divisor: u32,
            reciprocal: u32,
            quotients: &mut [u32],
            remainders: &mut [u32],
        ) {
            for ((&index, quotient), remainder) in indices.iter().zip(quotients).zip(remainders) {
                let estimate =
                    ((u64::from(index as u32) * u64::from(reciprocal)) >> u32::BITS) as u32;
                let rest = index as u32 - estimate * divisor;
                *quotient = estimate + u32::from(rest >= divisor);
                *remainder = if rest >= divisor { rest - divisor } else { rest };
            }
        }
        let (divisor, reciprocal) = (self.divisor as u32, (self.reciprocal >> u32::BITS) as u32);
        match self.distribution {
            Distribution::Block => divide(indices, divisor, reciprocal, ranks, offsets),
            Distribution::Cyclic => divide(indices, divisor, reciprocal, offsets, ranks),
        }
    }

    /// The first of `indices` that lies outside the array.
    pub fn first_outside(self, indices: &[usize]) -> Option<usize> {
        #[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
        fn any_outside(indices: &[usize], len: usize) -> bool {
            indices.iter().fold(false, |any, &index| any | (index >= len))
        }
        let find = || indices.iter().copied().find(|&index| index >= self.len);
        any_outside(indices, self.len).then(find).flatten()
    }

    /// The indices of the elements of `rank`, in the order in which it stores them.
    pub fn indices_of(self, rank: usize) -> StepBy<Range<usize>> {
        let bound = |rank: usize| rank.saturating_mul(self.divisor).min(self.len);
        match self.distribution {
            Distribution::Block => (bound(rank)..bound(rank + 1)).step_by(1),
            Distribution::Cyclic => (rank..self.len).step_by(self.ranks),
        }
    }

    /// What each rank has of `len` elements from `start` on, which lie within the array.
    pub fn pieces(self, start: usize, len: usize) -> impl Iterator<Item = Piece> {
        let mut first = 0;
        std::iter::from_fn(move || {
            let left = Some(len - first).filter(|&left| left > 0)?;
            let (rank, offset) = self.locate(start + first);
            let (local, step) = match self.distribution {
                Distribution::Block => {
                    let rows = Rows::one(first, left.min(self.divisor - offset));
                    (rows, rows.len)
                }
                Distribution::Cyclic if first == self.ranks => return None,
                Distribution::Cyclic => {
                    let (count, stride) = (left.div_ceil(self.ranks), self.ranks as isize);
                    (Rows { count, stride, ..Rows::one(first, 1) }, 1)
                }
            };
            first += step;
            let target = Rows::one(offset, local.len * local.count);
            Some(Piece { local, rank: rank as Rank, target })
        })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn locating_agrees_with_division() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..100_000 {
            let len = (random.usize(..) >> random.u32(..64)).max(1);
            let ranks = random.usize(1..1 << 20);
            let block = len.div_ceil(ranks);
            for index in [0, len - 1, random.usize(..len), random.usize(..len) / block * block] {
                let locate = |distribution| {
                    let (placement, mut narrow) =
                        (Placement::new(distribution, len, ranks), [[0]; 2]);
                    let wide = placement.locate(index);
                    if len < 1 << 32 {
                        placement
                            .locate_narrow(&[index], narrow.each_mut().map(|one| &mut one[..]));
                        assert_eq!(narrow, [[wide.0 as u32], [wide.1 as u32]]);
                    }
                    wide
                };
                assert_eq!(locate(Distribution::Block), (index / block, index % block));
                assert_eq!(locate(Distribution::Cyclic), (index % ranks, index / ranks));
            }
        }
    }
}
