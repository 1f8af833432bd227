//! An open access epoch: its puts, gets and flushes (MPI 4.1, sections 12.3 and 12.5.4).

use std::marker::PhantomData;
use std::{fmt, slice};

use bytemuck::Pod;
use mpi::Rank;

use super::Window;
use super::unwind::then_close;
use crate::raw::{self, COPIED_PUT_BYTES, Input, Output, RefusalCount, Shape, Target};
use crate::{Error, Result};

/// The right to access a window, for as long as a closure runs. Threads may share it.
///
/// No method is collective. Each names its target by a rank and an offset in elements. Misuse is
/// an error that leaves the target untouched and the epoch open.
///
/// Operations differ in when your buffer is yours again:
///
/// - On return: [`write`](Self::write), [`read`](Self::read), [`accumulate`](Self::accumulate),
///   [`fetch_and_op`](Self::fetch_and_op), [`compare_and_swap`](Self::compare_and_swap),
///   [`put_notify`](Self::put_notify).
/// - When the epoch or [`batch`](Self::batch) ends, as it is borrowed for `'env`:
///   [`put`](Self::put), [`get`](Self::get), [`get_accumulate`](Self::get_accumulate),
///   [`fetch_and_op_into`](Self::fetch_and_op_into),
///   [`compare_and_swap_into`](Self::compare_and_swap_into).
/// - From a [`Request`](crate::Request): [`request_put`](Self::request_put),
///   [`request_get`](Self::request_get), [`request_get_accumulate`](Self::request_get_accumulate).
///
/// The operations of one thread on one rank take effect in the order issued. Data has reached its
/// target after a [`flush`](Self::flush) or the end of the epoch. Until then, accesses to one
/// element from different threads or ranks conflict if one of them writes and not all are atomic;
/// the values are then unspecified, but nothing worse happens.
pub struct Epoch<'env, T> {
    pub(super) raw: &'env raw::Window,
    /// The window's own `scale`.
    scale: usize,
    /// The one rank that an epoch of `lock` or `batch_on` may reach. The raw window would also let
    /// it reach a rank that another closure has locked. But that closure may end first, or may be
    /// holding a slice of the rank's memory.
    only: Option<Rank>,
    /// Invariant, so that `'env` cannot shrink to let in a buffer that dies before the epoch.
    borrows: PhantomData<fn(&'env T) -> &'env T>,
}

impl<'env, T: Pod> Epoch<'env, T> {
    /// The caller completes the epoch's operations locally before `'env` ends.
    #[inline(always)]
    pub(crate) fn new(window: &'env Window<T>, only: Option<Rank>) -> Self {
        Self { raw: &window.raw, scale: window.scale, only, borrows: PhantomData }
    }

    /// Starts to copy `data` to `rank`, at `offset`. Not collective.
    #[inline(always)]
    pub fn put(&self, data: &'env [T], rank: Rank, offset: usize) -> Result<()> {
        // SAFETY: `data` is borrowed until the epoch has completed its operations.
        unsafe { self.start_put(data, rank, offset) }
    }

    /// Starts to fill `buffer` from `rank`, at `offset`. Not collective.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// # let window = farside.allocate::<u32>(&farside.world(), 8)?;
    /// let mut copy = [1; 8];
    /// window.lock_all(|epoch| epoch.get(&mut copy, 0, 0))?;
    /// assert_eq!(copy, [0; 8]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline(always)]
    pub fn get(&self, buffer: &'env mut [T], rank: Rank, offset: usize) -> Result<()> {
        // SAFETY: `buffer` is borrowed until the epoch has completed its operations.
        unsafe { self.start_get(buffer, rank, offset) }
    }

    /// A [`put`](Self::put) that is done with `data` on return. Up to 1 KiB are copied; for longer
    /// data it waits until that has been sent. Not collective.
    #[inline(always)]
    pub fn write(&self, data: &[T], rank: Rank, offset: usize) -> Result<()> {
        // SAFETY: `release` ends the loan.
        unsafe { self.start_put(data, rank, offset) }?;
        self.release(data, rank)
    }

    /// A [`write`](Self::write) of one element. Not collective.
    #[inline(always)]
    pub fn write_value(&self, value: T, rank: Rank, offset: usize) -> Result<()> {
        self.write(slice::from_ref(&value), rank, offset)
    }

    /// A [`get`](Self::get) that waits for its data. Not collective. Each call to a remote rank
    /// is a round trip; many gets in a [`batch`](Self::batch) share one.
    #[inline(always)]
    pub fn read(&self, buffer: &mut [T], rank: Rank, offset: usize) -> Result<()> {
        let before = self.raw.refusals_by(rank);
        // SAFETY: the wait ends the loan.
        unsafe { self.start_get(buffer, rank, offset) }?;
        self.wait_for_fetch(rank, before)
    }

    /// A [`read`](Self::read) of one element. Not collective.
    #[inline(always)]
    pub fn read_value(&self, rank: Rank, offset: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.read(slice::from_mut(&mut value), rank, offset)?;
        Ok(value)
    }

    /// Runs `body` in a part of the epoch that ends with
    /// [`flush_local_all`](Self::flush_local_all), so that its buffers are yours again while the
    /// epoch goes on. Not collective. Threads may each run their own batches.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// # let window = farside.allocate::<u64>(&farside.world(), 4096)?;
    /// window.lock_all(|epoch| {
    ///     let mut found = vec![0; 1000];
    ///     for round in 0..3 {
    ///         epoch.batch(|batch| {
    ///             for (i, slot) in found.chunks_mut(1).enumerate() {
    ///                 batch.get(slot, 0, (i * 37 + round) % 4096)?;
    ///             }
    ///             Ok(())
    ///         })?;
    ///         assert_eq!(found.iter().sum::<u64>(), 0);
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline(always)]
    pub fn batch<'batch, R, E: From<Error>>(
        &'batch self,
        body: impl FnOnce(&Epoch<'batch, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        then_close(
            || body(&self.part(self.only)),
            #[inline(always)]
            || self.flush_local_all(),
        )
    }

    /// A [`batch`](Self::batch) that reaches only `rank`, and ends with
    /// [`flush_local`](Self::flush_local). It costs less, and does not wait for what other threads
    /// have issued to other ranks. Not collective.
    #[inline(always)]
    pub fn batch_on<'batch, R, E: From<Error>>(
        &'batch self,
        rank: Rank,
        body: impl FnOnce(&Epoch<'batch, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.check(rank)?;
        then_close(
            || body(&self.part(Some(rank))),
            #[inline(always)]
            move || self.raw.flush_local(rank),
        )
    }

    /// The caller completes the part's operations locally before its borrow of this epoch ends.
    #[inline(always)]
    fn part(&self, only: Option<Rank>) -> Epoch<'_, T> {
        Epoch { raw: self.raw, scale: self.scale, only, borrows: PhantomData }
    }

    /// Waits until the operations issued to `rank` so far are complete, there and here. Not
    /// collective.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        self.check(rank)?;
        self.raw.flush(rank)
    }

    /// Waits until the operations issued to `rank` so far are done with their buffers. Not
    /// collective.
    #[inline(always)]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        self.check(rank)?;
        self.raw.flush_local(rank)
    }

    /// A [`flush`](Self::flush) of every rank that the epoch has accessed. Not collective.
    #[inline(always)]
    pub fn flush_all(&self) -> Result<()> {
        self.only.map_or_else(|| self.raw.flush_all(), |rank| self.raw.flush(rank))
    }

    /// A [`flush_local`](Self::flush_local) of every rank that the epoch has accessed. Not
    /// collective.
    #[inline(always)]
    pub fn flush_local_all(&self) -> Result<()> {
        self.only.map_or_else(|| self.raw.flush_local_all(), |rank| self.raw.flush_local(rank))
    }

    /// The same as [`Window::sync`]. Not collective.
    #[inline(always)]
    pub fn sync(&self) -> Result<()> {
        self.raw.sync()
    }

    /// # Safety
    ///
    /// On success, `data` stays borrowed until the put is locally complete.
    #[inline(always)]
    pub(super) unsafe fn start_put(&self, data: &[T], rank: Rank, offset: usize) -> Result<()> {
        let from = input(data);
        // SAFETY: the shape is that of the slice, and the caller keeps it borrowed.
        unsafe { self.raw.put(from, self.target(rank, offset, from.shape)?) }
    }

    /// # Safety
    ///
    /// On success, `buffer` stays borrowed and untouched until the get is locally complete.
    #[inline(always)]
    pub(super) unsafe fn start_get(
        &self,
        buffer: &mut [T],
        rank: Rank,
        offset: usize,
    ) -> Result<()> {
        let into = output(buffer);
        // SAFETY: the shape is that of the slice, and the caller keeps it borrowed.
        unsafe { self.raw.get(into, self.target(rank, offset, into.shape)?) }
    }

    /// Waits for what an operation fetches from `rank`, whose refusals were counted `before` it.
    #[inline(always)]
    pub(super) fn wait_for_fetch(&self, rank: Rank, before: RefusalCount) -> Result<()> {
        self.raw.flush_local(rank)?;
        self.raw.check_refusals_since(rank, before)
    }

    /// Waits until a put of `data` to `rank` no longer reads it.
    #[inline(always)]
    pub(super) fn release(&self, data: &[T], rank: Rank) -> Result<()> {
        if size_of_val(data) <= COPIED_PUT_BYTES { Ok(()) } else { self.raw.flush_local(rank) }
    }

    #[inline(always)]
    pub(super) fn target<'a>(
        &self,
        rank: Rank,
        offset: usize,
        shape: Shape<'a>,
    ) -> Result<Target<'a>> {
        Ok(Target { rank, displacement: self.displacement(rank, offset)?, shape })
    }

    /// The raw displacement of `offset`. It saturates, so that a huge offset is out of range
    /// instead of wrapping into it.
    #[inline(always)]
    pub(super) fn displacement(&self, rank: Rank, offset: usize) -> Result<isize> {
        self.check(rank)?;
        Ok(offset.saturating_mul(self.scale).try_into().unwrap_or(isize::MAX))
    }

    /// Fails if the epoch is for one rank, and `rank` is another.
    #[inline(always)]
    pub(super) fn check(&self, rank: Rank) -> Result<()> {
        match self.only {
            Some(locked) if locked != rank => out_of_reach(self.raw, rank),
            _ => Ok(()),
        }
    }
}

impl<T> fmt::Debug for Epoch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").field("window", &self.raw.name()).finish_non_exhaustive()
    }
}

#[cold]
fn out_of_reach(raw: &raw::Window, rank: Rank) -> Result<()> {
    raw.check_rank(rank)?;
    raw.refuse(|window| Error::NoEpoch { window, rank })
}

#[inline]
pub(super) fn input<T>(data: &[T]) -> Input<'static> {
    Input { base: data.as_ptr().cast(), shape: Shape::Bytes(size_of_val(data)) }
}

#[inline]
pub(super) fn output<T>(buffer: &mut [T]) -> Output<'static> {
    Output { shape: Shape::Bytes(size_of_val(buffer)), base: buffer.as_mut_ptr().cast() }
}

/// Fails unless both sides of an operation hold the same number of elements.
#[inline]
pub(super) fn same_len(raw: &raw::Window, rank: Rank, local: usize, target: usize) -> Result<()> {
    if local == target {
        return Ok(());
    }
    raw.refuse(|window| Error::Length { window, rank, local, target, in_elements: true })
}
