//! An array with global indices: its single elements, its ranges and its phases.

mod buckets;
mod bulk;
mod by_owner;
mod placement;

use std::fmt::{self, Display};
use std::iter::StepBy;
use std::ops::Range;

use bytemuck::Pod;
use mpi::Rank;
use mpi::topology::Communicator;

use self::by_owner::Sorter;
pub use self::placement::Distribution;
use self::placement::Placement;
use super::storage::{Piece, Storage};
use crate::memory::heap::{HUGE_PAGE, ask_for_huge_pages};
use crate::raw::Action;
use crate::sync::Mutex;
use crate::window::kernel;
use crate::{Error, Farside, Number, Op, Request, Result, Window};

/// A rank with so many bytes asks for huge pages, as a TLB cannot hold enough small ones.
const LARGE: usize = 8 << 20;

/// Elements of type `T` spread over the ranks, which any thread of any rank reaches by index.
///
/// | For | Read | Write | Update atomically |
/// |---|---|---|---|
/// | a list of indices | [`gather`](Self::gather) | [`scatter`](Self::scatter) | [`scatter_op`](Self::scatter_op), [`scatter_fetch_op`](Self::scatter_fetch_op) |
/// | a range | [`read`](Self::read), [`request_read`](Self::request_read) | [`write`](Self::write) | [`accumulate`](Self::accumulate) |
/// | one element | [`get`](Self::get) | [`set`](Self::set) | [`update`](Self::update), [`fetch_and_op`](Self::fetch_and_op), [`compare_and_swap`](Self::compare_and_swap) |
///
/// None of these is collective, and each is done with your buffers when it returns. One that
/// returns remote data costs a round trip, so ask for many elements at once. A bad index or length
/// is an error that leaves the array as it was.
///
/// A thread sees its own writes. Others see them after a [`flush`](Self::flush), or the next
/// collective call. Until then, accesses to one element conflict if one of them writes and not all
/// are atomic; the values are then unspecified, but nothing worse happens.
///
/// Dropping an array completes this rank's writes. Its elements stay within the others' reach until
/// they have dropped it too.
///
/// ```
/// use farside::{Distribution, Op};
///
/// # let farside = farside::initialize()?;
/// let counts = farside.array::<u64>(&farside.world(), 10, Distribution::Block)?;
/// counts.scatter_op(&[3, 9, 3], &[1], Op::Sum)?;
/// counts.sync()?;
/// assert_eq!(counts.get(3)?, 2 * counts.size() as u64);
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Array<T> {
    storage: Storage<T>,
    placement: Placement,
    /// The sorters that no call is using.
    sorters: Mutex<Vec<Sorter<T>>>,
}

impl Farside {
    /// Creates an array of `len` zeroed elements in all. Collective over `comm`, whose ranks give
    /// the same arguments; if it fails on one rank, it fails on all.
    pub fn array<T: Pod>(
        &self,
        comm: &impl Communicator,
        len: usize,
        distribution: Distribution,
    ) -> Result<Array<T>> {
        let (rank, size) = self.rank_and_size(comm)?;
        let local = Placement::new(distribution, len, size).indices_of(rank).len();
        let is_large = local.saturating_mul(size_of::<T>()) >= LARGE;
        let align = if is_large { HUGE_PAGE } else { 1 };
        let window =
            self.allocate_for::<Array<T>, T>(comm, Ok(local), align, (len, distribution))?;
        if is_large {
            // SAFETY: this is the window's memory, with that alignment.
            unsafe { ask_for_huge_pages(window.raw.local().base, window.raw.local().bytes) };
        }
        Array::over(window, len, distribution)
    }
}

impl<T: Pod> Array<T> {
    /// Every rank of `window` makes this call, and has the elements that are due to it.
    pub(crate) fn over(window: Window<T>, len: usize, distribution: Distribution) -> Result<Self> {
        let placement = Placement::new(distribution, len, window.size() as usize);
        Ok(Self { storage: Storage::new(window)?, placement, sorters: Mutex::default() })
    }

    /// The number of elements at all ranks together. Not collective.
    pub fn len(&self) -> usize {
        self.placement.len
    }

    /// Whether [`len`](Self::len) is zero. Not collective.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// This process's rank. Not collective.
    pub fn rank(&self) -> Rank {
        self.storage.window.rank()
    }

    /// The number of ranks. Not collective.
    pub fn size(&self) -> Rank {
        self.storage.window.size()
    }

    /// Sets what errors and stall reports call the array at this rank. Not collective.
    pub fn set_name(&self, name: &str) {
        self.storage.window.set_name(name);
    }

    /// The rank that has element `index`, and its position among that rank's. Not collective.
    #[inline]
    pub fn locate(&self, index: usize) -> Result<(Rank, usize)> {
        if index >= self.len() {
            return self.out_of_range(index, 1);
        }
        let (rank, offset) = self.placement.locate(index);
        Ok((rank as Rank, offset))
    }

    /// The indices of this rank's elements, in their order. Not collective.
    pub fn local_indices(&self) -> StepBy<Range<usize>> {
        self.placement.indices_of(self.rank() as usize)
    }

    #[cold]
    fn out_of_range<R>(&self, start: usize, len: usize) -> Result<R> {
        self.storage.out_of_range(0, start as u128..start as u128 + len as u128, self.len())
    }

    /// Cuts a range by owner. The local rows of the pieces lie within a buffer of `len` elements.
    fn pieces(&self, start: usize, len: usize) -> Result<impl Iterator<Item = Piece>> {
        match start.checked_add(len) {
            Some(end) if end <= self.len() => Ok(self.placement.pieces(start, len)),
            _ => self.out_of_range(start, len),
        }
    }

    /// The element at `index`. Not collective.
    #[inline]
    pub fn get(&self, index: usize) -> Result<T> {
        let (rank, offset) = self.locate(index)?;
        self.storage.epoch(false)?.read_value(rank, offset)
    }

    /// Sets the element at `index`. Not collective.
    #[inline]
    pub fn set(&self, index: usize, value: T) -> Result<()> {
        let (rank, offset) = self.locate(index)?;
        self.storage.epoch(true)?.write_value(value, rank, offset)
    }

    /// Atomically replaces the element at `index` with `new` if it has the bits of `expected`, and
    /// returns its former value. `T` has at most 16 bytes. Not collective.
    #[inline]
    pub fn compare_and_swap(&self, index: usize, expected: T, new: T) -> Result<T> {
        let (rank, offset) = self.locate(index)?;
        self.storage.epoch(true)?.compare_and_swap(expected, new, rank, offset)
    }

    /// Fills `buffer` with the elements from `start` on. Not collective.
    pub fn read(&self, start: usize, buffer: &mut [T]) -> Result<()> {
        let pieces = self.pieces(start, buffer.len())?;
        // SAFETY: the pieces lie within the buffer.
        unsafe { self.storage.transfer(Action::Get, buffer.as_mut_ptr(), pieces) }
    }

    /// A [`read`](Self::read) that goes on while the caller does something else. Not collective.
    pub fn request_read(&self, start: usize, buffer: Vec<T>) -> Result<Request<'_, Vec<T>>> {
        let pieces = self.pieces(start, buffer.len())?;
        // SAFETY: the pieces lie within the buffer.
        unsafe { self.storage.request(buffer, pieces) }
    }

    /// Sets the elements from `start` on to `values`. Not collective.
    pub fn write(&self, start: usize, values: &[T]) -> Result<()> {
        let pieces = self.pieces(start, values.len())?;
        // SAFETY: the pieces lie within the values.
        unsafe { self.storage.transfer(Action::Put, values.as_ptr(), pieces) }
    }

    /// Waits until the writes and updates of this rank so far have reached their owners. Not
    /// collective.
    pub fn flush(&self) -> Result<()> {
        self.storage.raw().flush_all()
    }

    /// Waits until every rank has called it, and all their writes and updates so far have reached
    /// their owners. Collective.
    pub fn sync(&self) -> Result<()> {
        self.storage.sync()
    }

    /// Lends `body` this rank's elements, which are those of
    /// [`local_indices`](Self::local_indices). Collective, with a [`sync`](Self::sync) before and
    /// after. A panic in `body` ends the job.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let mut squares = farside.array(&farside.world(), 100, farside::Distribution::Cyclic)?;
    /// let indices = squares.local_indices();
    /// squares.with_local(|mine| mine.iter_mut().zip(indices).for_each(|(x, i)| *x = i * i))?;
    /// assert_eq!(squares.get(9)?, 81);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn with_local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.storage.with_local(body)
    }

    /// Runs `body` in a phase in which all ranks read and none writes, and lends it the array and
    /// this rank's elements. Collective, with a [`sync`](Self::sync) before and after. A write is
    /// [`Error::WrongEpoch`] meanwhile, and a panic in `body` ends the job.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// # let mut array = farside.array::<u32>(&farside.world(), 100, farside::Distribution::Block)?;
    /// array.set(99, 7)?;
    /// let sum = array.read_in_place(|array, mine| array.get(99).map(|last| last + mine[0]))?;
    /// assert_eq!(sum, 7);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn read_in_place<R, E: From<Error> + Display>(
        &mut self,
        body: impl FnOnce(&Self, &[T]) -> Result<R, E>,
    ) -> Result<R, E> {
        Storage::read_in_place(self, |array| &mut array.storage, |array| &array.storage, body)
    }
}

impl<T: Number> Array<T> {
    /// Atomically combines `operand` into the element at `index`. Not collective.
    #[inline]
    pub fn update(&self, index: usize, operand: T, op: Op) -> Result<()> {
        let (rank, offset) = self.locate(index)?;
        self.storage.epoch(op != Op::NoOp)?.accumulate(&[operand], rank, offset, op)
    }

    /// An [`update`](Self::update) that returns the former value. Not collective.
    #[inline]
    pub fn fetch_and_op(&self, index: usize, operand: T, op: Op) -> Result<T> {
        let (rank, offset) = self.locate(index)?;
        self.storage.epoch(op != Op::NoOp)?.fetch_and_op(operand, rank, offset, op)
    }

    /// Combines `operands` into the elements from `start` on, each atomically. Not collective.
    pub fn accumulate(&self, start: usize, operands: &[T], op: Op) -> Result<()> {
        let (action, pieces) =
            (Action::Accumulate(kernel::<T>(op)?), self.pieces(start, operands.len())?);
        // SAFETY: the pieces lie within the operands.
        unsafe { self.storage.transfer(action, operands.as_ptr(), pieces) }
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array")
            .field("len", &self.placement.len)
            .field("distribution", &self.placement.distribution)
            .field("window", &self.storage.window)
            .finish()
    }
}
