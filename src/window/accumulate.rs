//! Operations that are atomic per element (MPI 4.1, section 12.3.4).

use std::ptr;

use bytemuck::Pod;
use mpi::Rank;

use super::epoch::{input, output, same_len};
use super::{Epoch, Number};
use crate::raw::Kernel;
use crate::{Op, Result};

impl<'env, T: Number> Epoch<'env, T> {
    /// Starts to combine `data` into the elements of `rank` from `offset` on. Not collective.
    ///
    /// Each element changes atomically. An `op` that MPI does not define on `T` is
    /// [`Error::Operation`](crate::Error::Operation).
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let window = farside.allocate::<f64>(&farside.world(), 2)?;
    /// window.fence(|epoch| epoch.accumulate(&[1.5, -1.0], 0, 0, farside::Op::Max))?;
    /// assert_eq!(window.lock_all(|epoch| epoch.read_value(0, 0))?, 1.5);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline(always)]
    pub fn accumulate(&self, data: &[T], rank: Rank, offset: usize, op: Op) -> Result<()> {
        let operand = input(data);
        let to = self.target(rank, offset, operand.shape)?;
        // SAFETY: the shape is that of the slice, which is read before the call returns.
        unsafe { self.raw.accumulate(kernel::<T>(op)?, operand, to) }
    }

    /// An [`accumulate`](Self::accumulate) that also starts to fetch the former values into
    /// `old`, which is as long as `data`. With [`Op::NoOp`], `data` is ignored and may be empty.
    /// Not collective.
    #[inline(always)]
    pub fn get_accumulate(
        &self,
        data: &[T],
        old: &'env mut [T],
        rank: Rank,
        offset: usize,
        op: Op,
    ) -> Result<()> {
        // SAFETY: `old` is borrowed until the epoch has completed its operations.
        unsafe { self.start_get_accumulate(data, old, rank, offset, op) }
    }

    /// Combines `operand` into one element, waits, and returns the former value. Not collective.
    /// [`Op::NoOp`] makes it an atomic read, and [`Op::Replace`] a swap.
    #[inline(always)]
    pub fn fetch_and_op(&self, operand: T, rank: Rank, offset: usize, op: Op) -> Result<T> {
        let (mut old, before) = (T::zeroed(), self.raw.refusals_by(rank));
        // SAFETY: the wait ends the loan.
        unsafe { self.start_fetch(operand, &mut old, rank, offset, op) }?;
        self.wait_for_fetch(rank, before)?;
        Ok(old)
    }

    /// A [`fetch_and_op`](Self::fetch_and_op) with [`Op::Sum`]. Not collective.
    #[inline(always)]
    pub fn fetch_add(&self, operand: T, rank: Rank, offset: usize) -> Result<T> {
        self.fetch_and_op(operand, rank, offset, Op::Sum)
    }

    /// A [`fetch_and_op`](Self::fetch_and_op) that does not wait, so that many share a round
    /// trip. Not collective.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// # let window = farside.allocate::<u64>(&farside.world(), 1)?;
    /// let mut tickets = [0; 100];
    /// window.lock_all(|epoch| {
    ///     for ticket in &mut tickets {
    ///         epoch.fetch_and_op_into(1, ticket, 0, 0, farside::Op::Sum)?;
    ///     }
    ///     Ok(())
    /// })?;
    /// assert!(tickets.is_sorted_by(|a, b| a < b));
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline(always)]
    pub fn fetch_and_op_into(
        &self,
        operand: T,
        old: &'env mut T,
        rank: Rank,
        offset: usize,
        op: Op,
    ) -> Result<()> {
        // SAFETY: `old` is borrowed until the epoch has completed its operations.
        unsafe { self.start_fetch(operand, old, rank, offset, op) }
    }

    /// # Safety
    ///
    /// On success, `old` stays borrowed and untouched until the operation is locally complete.
    #[inline(always)]
    pub(super) unsafe fn start_get_accumulate(
        &self,
        data: &[T],
        old: &mut [T],
        rank: Rank,
        offset: usize,
        op: Op,
    ) -> Result<()> {
        if op != Op::NoOp {
            same_len(self.raw, rank, data.len(), old.len())?;
        }
        let old = output(old);
        let at = self.target(rank, offset, old.shape)?;
        // SAFETY: the shapes are those of the slices; `data` is read before the call returns.
        unsafe { self.raw.get_accumulate(kernel::<T>(op)?, input(data), old, at) }
    }

    /// # Safety
    ///
    /// As for `start_get_accumulate`.
    #[inline(always)]
    unsafe fn start_fetch(
        &self,
        operand: T,
        old: &mut T,
        rank: Rank,
        offset: usize,
        op: Op,
    ) -> Result<()> {
        let (kernel, at) = (kernel::<T>(op)?, self.displacement(rank, offset)?);
        let (operand, old) = (ptr::from_ref(&operand).cast(), ptr::from_mut(old).cast());
        // SAFETY: a `Number` is one element of its kernel; `operand` is read before the return.
        unsafe { self.raw.fetch_and_op(kernel, operand, old, rank, at) }
    }
}

impl<'env, T: Pod> Epoch<'env, T> {
    /// Atomically replaces an element with `new` if it has the bits of `expected`, waits, and
    /// returns the former value. `T` has at most 16 bytes. Not collective.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// # let window = farside.allocate::<i32>(&farside.world(), 1)?;
    /// let me = window.rank() + 1;
    /// let elected = window.lock_all(|epoch| epoch.compare_and_swap(0, me, 0, 0))? == 0;
    /// # assert!(elected);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline(always)]
    pub fn compare_and_swap(&self, expected: T, new: T, rank: Rank, offset: usize) -> Result<T> {
        let (mut old, before) = (T::zeroed(), self.raw.refusals_by(rank));
        // SAFETY: the wait ends the loan.
        unsafe { self.start_swap(expected, new, &mut old, rank, offset) }?;
        self.wait_for_fetch(rank, before)?;
        Ok(old)
    }

    /// A [`compare_and_swap`](Self::compare_and_swap) that does not wait, so that many share a
    /// round trip. Not collective.
    #[inline(always)]
    pub fn compare_and_swap_into(
        &self,
        expected: T,
        new: T,
        old: &'env mut T,
        rank: Rank,
        offset: usize,
    ) -> Result<()> {
        // SAFETY: `old` is borrowed until the epoch has completed its operations.
        unsafe { self.start_swap(expected, new, old, rank, offset) }
    }

    /// # Safety
    ///
    /// On success, `old` stays borrowed and untouched until the operation is locally complete.
    #[inline(always)]
    unsafe fn start_swap(
        &self,
        expected: T,
        new: T,
        old: &mut T,
        rank: Rank,
        offset: usize,
    ) -> Result<()> {
        let at = self.displacement(rank, offset)?;
        let (expected, new) = (ptr::from_ref(&expected).cast(), ptr::from_ref(&new).cast());
        let old = ptr::from_mut(old).cast();
        // SAFETY: all three point to a `T`, and the inputs are read before the call returns.
        unsafe { self.raw.compare_and_swap(size_of::<T>(), new, expected, old, rank, at) }
    }
}

#[inline]
pub(crate) fn kernel<T: Number>(op: Op) -> Result<Kernel> {
    Kernel::new(op, T::ELEMENT)
}
