//! How a grid is cut into one block for each rank, and how a patch falls into those blocks.

use std::array;
use std::ops::Range;

use mpi::Rank;

use super::Patch;
use crate::collections::storage::{Piece, Rows};
use crate::{Error, Result};

/// The shape of a new [`Grid`](crate::Grid), and how it is cut. A bare shape converts into one.
///
/// ```
/// let spec = farside::GridSpec::new([1000, 2000]).ghosts([1, 1]).periodic([false, true]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GridSpec<const N: usize> {
    shape: [usize; N],
    ranks: Option<[usize; N]>,
    ghosts: [usize; N],
    periodic: [bool; N],
}

impl<const N: usize> GridSpec<N> {
    /// So many elements along each dimension, with no ghost cells.
    pub fn new(shape: [usize; N]) -> Self {
        Self { shape, ranks: None, ghosts: [0; N], periodic: [false; N] }
    }

    /// Cuts each dimension into so many blocks, which must make one for each rank. Ranks take the
    /// blocks in row-major order. By default the blocks are as near to cubes as the ranks allow.
    pub fn ranks(self, ranks: [usize; N]) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    /// Surrounds each block with so many ghost cells on both sides of each dimension. They may not
    /// be more than the grid has elements along that dimension.
    pub fn ghosts(self, ghosts: [usize; N]) -> Self {
        Self { ghosts, ..self }
    }

    /// Says in which dimensions the ghost cells beyond one edge copy the opposite edge.
    pub fn periodic(self, periodic: [bool; N]) -> Self {
        Self { periodic, ..self }
    }
}

impl<const N: usize> From<[usize; N]> for GridSpec<N> {
    fn from(shape: [usize; N]) -> Self {
        Self::new(shape)
    }
}

/// A [`GridSpec`] that has been checked, and whose cut is decided.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocks<const N: usize> {
    pub shape: [usize; N],
    ranks: [usize; N],
    ghosts: [usize; N],
    periodic: [bool; N],
}

/// The product of `factors`, or `usize::MAX` if that overflows.
pub(super) fn product<const N: usize>(factors: [usize; N]) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}

/// The distances between neighbours along each dimension of a row-major buffer.
pub(super) fn strides<const N: usize>(shape: [usize; N]) -> [isize; N] {
    let after = |dimension: usize| shape[dimension + 1..].iter().copied();
    array::from_fn(|dimension| after(dimension).fold(1, usize::wrapping_mul) as isize)
}

/// The offset of `point` in a buffer with these `strides`.
fn dot<const N: usize>(point: [usize; N], strides: [isize; N]) -> isize {
    point.into_iter().zip(strides).map(|(at, stride)| at as isize * stride).sum()
}

/// The point of `shape` that has this `number` in row-major order.
fn point<const N: usize>(shape: [usize; N], mut number: usize) -> [usize; N] {
    let mut point = [0; N];
    for (at, len) in point.iter_mut().zip(shape).rev() {
        (*at, number) = (number % len, number / len);
    }
    point
}

fn points<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..product(shape)).map(move |number| point(shape, number))
}

/// Gives each prime factor of `size`, the largest first, to the dimension with the longest blocks.
fn near_cubes<const N: usize>(shape: [usize; N], size: usize) -> [usize; N] {
    let (mut ranks, mut factors, mut rest) = ([1; N], Vec::new(), size);
    for factor in 2..=size {
        while rest.is_multiple_of(factor) {
            factors.push(factor);
            rest /= factor;
        }
    }
    for factor in factors.into_iter().rev() {
        let longest = (0..N).rev().max_by_key(|&d| shape[d].div_ceil(ranks[d]));
        ranks[longest.expect("a grid has a dimension")] *= factor;
    }
    ranks
}

impl<const N: usize> Blocks<N> {
    pub fn new(spec: GridSpec<N>, size: usize) -> Result<Self> {
        const { assert!(N > 0, "a grid has at least one dimension") };
        let GridSpec { shape, ranks, ghosts, periodic } = spec;
        let ranks = ranks.unwrap_or_else(|| near_cubes(shape, size));
        let problem = if product(ranks) != size {
            format!("cannot be cut into {ranks:?} blocks for {size} ranks")
        } else if (0..N).any(|d| ghosts[d] > shape[d]) {
            format!("is narrower than its {ghosts:?} ghost cells")
        } else if shape.iter().chain([&product(shape)]).any(|&len| len > isize::MAX as usize / 3) {
            "has more elements than the address space".into()
        } else {
            return Ok(Self { shape, ranks, ghosts, periodic });
        };
        Err(Error::Argument(format!("a grid of shape {shape:?} {problem}")))
    }

    /// The indices of block number `block` along dimension `d`.
    fn range(&self, d: usize, block: usize) -> Range<usize> {
        let bound =
            |block| (block as u128 * self.shape[d] as u128 / self.ranks[d] as u128) as usize;
        bound(block)..bound(block + 1)
    }

    /// The number of the block along dimension `d` whose range has `index`.
    fn block_at(&self, d: usize, index: usize) -> usize {
        (((index as u128 + 1) * self.ranks[d] as u128 - 1) / self.shape[d] as u128) as usize
    }

    pub fn patch_of(&self, rank: usize) -> Patch<N> {
        let block = point(self.ranks, rank);
        array::from_fn(|d| self.range(d, block[d]))
    }

    /// The shape of the memory of `rank`, ghost cells included.
    pub fn padded_shape(&self, rank: usize) -> [usize; N] {
        let patch = self.patch_of(rank);
        array::from_fn(|d| patch[d].len() + 2 * self.ghosts[d])
    }

    /// Cuts `patch`, which lies within the grid, by owner. In the local buffer its first corner is
    /// element `first`, and neighbours along each dimension are `steps` apart.
    pub fn pieces(
        self,
        patch: Patch<N>,
        first: isize,
        steps: [isize; N],
    ) -> impl Iterator<Item = Piece> {
        let is_empty = patch.iter().any(Range::is_empty);
        let blocks: Patch<N> = array::from_fn(|d| match is_empty {
            true => 0..0,
            false => self.block_at(d, patch[d].start)..self.block_at(d, patch[d].end - 1) + 1,
        });
        points(blocks.each_ref().map(Range::len)).flat_map(move |block| {
            let rank = dot(array::from_fn(|d| blocks[d].start + block[d]), strides(self.ranks));
            let (theirs, their_steps) =
                (self.patch_of(rank as usize), strides(self.padded_shape(rank as usize)));
            let corner: [usize; N] = array::from_fn(|d| patch[d].start.max(theirs[d].start));
            let mut shape: [usize; N] =
                array::from_fn(|d| patch[d].end.min(theirs[d].end) - corner[d]);
            let ours = first + dot(array::from_fn(|d| corner[d] - patch[d].start), steps);
            let theirs =
                dot(array::from_fn(|d| corner[d] - theirs[d].start + self.ghosts[d]), their_steps);

            // One operation has one stride on each side. So a piece is a whole plane if the rows of
            // the buffer are contiguous, and else one row. `shape` is left to count the pieces.
            let (last, len) = (N - 1, shape[N - 1]);
            let (mut local, mut target) = (Rows::one(0, len), Rows::one(0, len));
            if steps[last] != 1 && len > 1 {
                local = Rows { first: 0, len: 1, count: len, stride: steps[last] };
            } else if let Some(d) = last.checked_sub(1) {
                (local.count, local.stride) = (shape[d], steps[d]);
                (target.count, target.stride) = (shape[d], their_steps[d]);
                shape[d] = shape[d].min(1);
            }
            shape[last] = len.min(1);
            points(shape).map(move |at| Piece {
                local: Rows { first: ours + dot(at, steps), ..local },
                rank: rank as Rank,
                target: Rows { first: theirs + dot(at, their_steps), ..target },
            })
        })
    }

    /// Pairs the ghost cells in the memory of `rank` with the elements that they copy.
    pub fn ghost_pieces(self, rank: usize) -> impl Iterator<Item = Piece> {
        const OWN: usize = 2;
        let (own, steps) = (self.patch_of(rank), strides(self.padded_shape(rank)));
        // Along each dimension the memory has five stretches: ghosts beyond the grid's edge, ghosts
        // within the grid, the block itself, and the two kinds of ghosts on its other side. These
        // are the indices of the grid that each stands for.
        let stretches: [[Range<usize>; 5]; N] = array::from_fn(|d| {
            let (Range { start, end }, len, ghosts) =
                (own[d].clone(), self.shape[d], self.ghosts[d]);
            let (before, after) =
                (ghosts.saturating_sub(start), (end + ghosts).saturating_sub(len));
            [
                len - before..len,
                start + before - ghosts..start,
                start..end,
                end..end + ghosts - after,
                0..after,
            ]
        });
        let is_wanted = move |which: &[usize; N]| {
            *which != [OWN; N] && (0..N).all(|d| self.periodic[d] || which[d].abs_diff(OWN) < 2)
        };
        points([5; N]).filter(is_wanted).flat_map(move |which| {
            let corner = array::from_fn(|d| stretches[d][..which[d]].iter().map(Range::len).sum());
            self.pieces(
                array::from_fn(|d| stretches[d][which[d]].clone()),
                dot(corner, steps),
                steps,
            )
        })
    }
}
