//! Strided and indexed access, in elements.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use mpi::Rank;

use super::accumulate::kernel;
use super::epoch::{input, output, same_len};
use super::{Epoch, Number, bytes_of};
use crate::raw::{self, Input, Output, Run, Shape};
use crate::{Error, Op, Result};

/// An ordered choice of elements from a buffer or a window, like an MPI datatype.
///
/// An operation with layouts pairs the n-th chosen element of one side with the n-th of the
/// other. It does not keep the layouts. Making one is not collective, and fails only if it reaches
/// beyond the address space.
///
/// ```
/// use farside::Layout;
///
/// # let farside = farside::initialize()?;
/// let matrix = farside.allocate::<u32>(&farside.world(), 3 * 4)?;
/// let (packed, column) = (Layout::contiguous(3)?, Layout::strided(3, 1, 4)?);
/// matrix.fence(|epoch| epoch.put_layout(&[1, 2, 3], &packed, 0, 1, &column))?;
/// # assert_eq!(matrix.with_local(|all| all.to_vec())?, [0, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0]);
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone)]
pub struct Layout<T> {
    blocks: Blocks,
    len: usize,
    /// One past the highest element chosen.
    end: usize,
    element: PhantomData<fn(T) -> T>,
}

#[derive(Clone, Debug)]
enum Blocks {
    Contiguous(usize),
    Strided(Run),
    Indexed(raw::Layout),
}

impl<T: Pod> Layout<T> {
    /// The first `len` elements. Not collective.
    #[inline]
    pub fn contiguous(len: usize) -> Result<Self> {
        let blocks = Blocks::Contiguous(bytes_of::<T>(len)?);
        Ok(Self { blocks, len, end: len, element: PhantomData })
    }

    /// `count` blocks of `block` elements, which start `stride` elements apart. Not collective.
    #[inline]
    pub fn strided(count: usize, block: usize, stride: usize) -> Result<Self> {
        let len = count.saturating_mul(block);
        if len == 0 || count == 1 {
            return Self::contiguous(len);
        }
        let end = (count - 1).saturating_mul(stride).saturating_add(block);
        bytes_of::<T>(end.max(len))?;
        let size = size_of::<T>();
        let run = Run { offset: 0, len: block * size, count, stride: (stride * size) as isize };
        Ok(Self { blocks: Blocks::Strided(run), len, end, element: PhantomData })
    }

    /// The elements in `blocks`, in the order given. Not collective.
    ///
    /// ```
    /// let layout = farside::Layout::<f32>::indexed([8..10, 0..1, 4..7])?;
    /// assert_eq!(layout.len(), 6);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn indexed(blocks: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let (mut layout, mut len, mut end) = (raw::Layout::default(), 0_usize, 0);
        for block in blocks.into_iter().filter(|block| block.start != block.end) {
            if block.start > block.end {
                return Err(Error::Argument(format!("the block {block:?} ends before it starts")));
            }
            let bytes = bytes_of::<T>(block.start)?..bytes_of::<T>(block.end)?;
            layout.push(Run::block(bytes.start as isize, bytes.len()))?;
            len = len.saturating_add(block.len());
            end = end.max(block.end);
        }
        Ok(Self { blocks: Blocks::Indexed(layout), len, end, element: PhantomData })
    }

    /// The number of elements chosen. Not collective.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no element is chosen. Not collective.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    fn shape(&self) -> Shape<'_> {
        match &self.blocks {
            Blocks::Contiguous(bytes) => Shape::Bytes(*bytes),
            Blocks::Strided(run) => Shape::Strided(*run),
            Blocks::Indexed(layout) => Shape::Repeated { layout, count: 1, extent: 0 },
        }
    }
}

impl<T> fmt::Debug for Layout<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layout").field("len", &self.len).field("bytes", &self.blocks).finish()
    }
}

impl<'env, T: Pod> Epoch<'env, T> {
    /// A [`put`](Self::put) of the elements that `local` chooses from `data`, to those that
    /// `target` chooses from `offset` on. Not collective.
    #[inline]
    pub fn put_layout(
        &self,
        data: &'env [T],
        local: &Layout<T>,
        rank: Rank,
        offset: usize,
        target: &Layout<T>,
    ) -> Result<()> {
        let from = Input { shape: self.fit(data, local, rank, target)?, ..input(data) };
        // SAFETY: the shape lies within `data`, which is borrowed until the put is complete.
        unsafe { self.raw.put(from, self.target(rank, offset, target.shape())?) }
    }

    /// A [`get`](Self::get) of the elements that `target` chooses from `offset` on, into those
    /// that `local` chooses from `buffer`. Not collective.
    #[inline]
    pub fn get_layout(
        &self,
        buffer: &'env mut [T],
        local: &Layout<T>,
        rank: Rank,
        offset: usize,
        target: &Layout<T>,
    ) -> Result<()> {
        let into = Output { shape: self.fit(buffer, local, rank, target)?, ..output(buffer) };
        // SAFETY: the shape lies within `buffer`, which is borrowed until the get is complete.
        unsafe { self.raw.get(into, self.target(rank, offset, target.shape())?) }
    }

    /// The shape of `local`, if it lies within `buffer` and is as long as `target`.
    #[inline]
    fn fit<'a>(
        &self,
        buffer: &[T],
        local: &'a Layout<T>,
        rank: Rank,
        target: &Layout<T>,
    ) -> Result<Shape<'a>> {
        if local.end > buffer.len() {
            let (end, len) = (local.end, buffer.len());
            return self.raw.refuse(|window| {
                Error::Argument(format!(
                    "{window}: a layout spans {end} elements of a buffer of {len}"
                ))
            });
        }
        same_len(self.raw, rank, local.len, target.len)?;
        Ok(local.shape())
    }
}

impl<'env, T: Number> Epoch<'env, T> {
    /// An [`accumulate`](Self::accumulate) with the layouts of [`put_layout`](Self::put_layout).
    /// Not collective.
    #[inline]
    pub fn accumulate_layout(
        &self,
        data: &[T],
        local: &Layout<T>,
        rank: Rank,
        offset: usize,
        target: &Layout<T>,
        op: Op,
    ) -> Result<()> {
        let operand = Input { shape: self.fit(data, local, rank, target)?, ..input(data) };
        let to = self.target(rank, offset, target.shape())?;
        // SAFETY: the shape lies within `data`, which is read before the call returns.
        unsafe { self.raw.accumulate(kernel::<T>(op)?, operand, to) }
    }

    /// A [`get_accumulate`](Self::get_accumulate) with layouts; `local` applies to both `data`
    /// and `old`. Not collective.
    #[inline]
    #[expect(clippy::too_many_arguments, reason = "those of `accumulate_layout`, and `old`")]
    pub fn get_accumulate_layout(
        &self,
        data: &[T],
        old: &'env mut [T],
        local: &Layout<T>,
        rank: Rank,
        offset: usize,
        target: &Layout<T>,
        op: Op,
    ) -> Result<()> {
        let mut operand = input(data);
        if op != Op::NoOp {
            operand.shape = self.fit(data, local, rank, target)?;
        }
        let old = Output { shape: self.fit(old, local, rank, target)?, ..output(old) };
        let at = self.target(rank, offset, target.shape())?;
        // SAFETY: the shapes lie within the slices. `data` is read before the call returns, and
        // `old` is borrowed until the operation is complete.
        unsafe { self.raw.get_accumulate(kernel::<T>(op)?, operand, old, at) }
    }
}
