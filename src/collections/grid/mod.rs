//! An array of several dimensions: its patches, its ghost cells and its phases.

mod blocks;
#[cfg(feature = "ndarray")]
mod views;

use std::fmt::{self, Display};
use std::ops::Range;

use bytemuck::Pod;
use mpi::Rank;
use mpi::topology::Communicator;

pub use self::blocks::GridSpec;
use self::blocks::{Blocks, product, strides};
use super::storage::{Piece, Storage};
use crate::raw::Action;
use crate::window::kernel;
use crate::{Error, Farside, Number, Op, Request, Result, Window};

/// A box of a [`Grid`]: a range of indices along each dimension, as in `[0..2, 10..20]`.
pub type Patch<const N: usize> = [Range<usize>; N];

/// Elements of type `T` in `N` dimensions, of which each rank has one block.
///
/// Any thread of any rank reads, writes and updates patches, whichever blocks they span. Buffers
/// and blocks are row-major; with the `ndarray` feature they can be views. Completion, conflicts
/// and dropping are as for an [`Array`](crate::Array).
///
/// ```
/// # let farside = farside::initialize()?;
/// let matrix = farside.grid::<i32, 2>(&farside.world(), [4, 6])?;
/// matrix.write([1..3, 2..5], &[1, 2, 3, 4, 5, 6])?;
/// matrix.sync()?;
/// let mut column = [0; 4];
/// matrix.read([0..4, 3..4], &mut column)?;
/// assert_eq!(column, [0, 2, 5, 0]);
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Grid<T, const N: usize> {
    storage: Storage<T>,
    blocks: Blocks<N>,
}

impl Farside {
    /// Creates a grid of zeroed elements, from a shape or a [`GridSpec`]. Collective over `comm`,
    /// whose ranks give the same arguments; if it fails on one rank, it fails on all.
    pub fn grid<T: Pod, const N: usize>(
        &self,
        comm: &impl Communicator,
        spec: impl Into<GridSpec<N>>,
    ) -> Result<Grid<T, N>> {
        let (spec, (rank, size)) = (spec.into(), self.rank_and_size(comm)?);
        let local = spec.local_len(rank, size);
        Grid::over(self.allocate_for::<Grid<T, N>, T>(comm, local, 1, spec)?, spec)
    }
}

impl<const N: usize> GridSpec<N> {
    /// The elements that `rank` of `size` ranks stores, ghost cells included.
    pub(crate) fn local_len(self, rank: usize, size: usize) -> Result<usize> {
        Ok(product(Blocks::new(self, size)?.padded_shape(rank)))
    }
}

impl<T: Pod, const N: usize> Grid<T, N> {
    /// Every rank of `window` makes this call, and has the elements that are due to it.
    pub(crate) fn over(window: Window<T>, spec: GridSpec<N>) -> Result<Self> {
        let blocks = Blocks::new(spec, window.size() as usize)?;
        Ok(Self { storage: Storage::new(window)?, blocks })
    }

    /// The number of elements along each dimension. Not collective.
    pub fn shape(&self) -> [usize; N] {
        self.blocks.shape
    }

    /// This process's rank. Not collective.
    pub fn rank(&self) -> Rank {
        self.storage.window.rank()
    }

    /// The number of ranks. Not collective.
    pub fn size(&self) -> Rank {
        self.storage.window.size()
    }

    /// Sets what errors and stall reports call the grid at this rank. Not collective.
    pub fn set_name(&self, name: &str) {
        self.storage.window.set_name(name);
    }

    /// The block of `rank`, which may be empty. Not collective.
    pub fn patch_of(&self, rank: Rank) -> Result<Patch<N>> {
        Ok(self.blocks.patch_of(self.storage.raw().check_rank(rank)? as usize))
    }

    /// The block of this rank. Not collective.
    pub fn local_patch(&self) -> Patch<N> {
        self.blocks.patch_of(self.rank() as usize)
    }

    /// The shape of this rank's elements: its block, with the ghost cells around it. Not
    /// collective.
    pub fn local_shape(&self) -> [usize; N] {
        self.blocks.padded_shape(self.rank() as usize)
    }

    fn check_patch(&self, patch: [Range<u128>; N]) -> Result<Patch<N>> {
        for (dimension, (range, len)) in patch.iter().zip(self.shape()).enumerate() {
            if range.start > range.end || range.end > len as u128 {
                return self.storage.out_of_range(dimension, range.clone(), len);
            }
        }
        Ok(patch.map(|range| range.start as usize..range.end as usize))
    }

    /// Cuts `patch` by owner. The local rows of the pieces lie within a buffer of `len` elements,
    /// which an error calls `name`.
    fn pieces(
        &self,
        patch: Patch<N>,
        name: &str,
        len: usize,
    ) -> Result<impl Iterator<Item = Piece>> {
        let patch = self.check_patch(patch.map(|range| range.start as u128..range.end as u128))?;
        let shape = patch.each_ref().map(Range::len);
        self.storage.check_len(name, len, product(shape))?;
        Ok(self.blocks.pieces(patch, 0, strides(shape)))
    }

    /// Fills `buffer` with `patch`, which has as many elements. Not collective.
    pub fn read(&self, patch: Patch<N>, buffer: &mut [T]) -> Result<()> {
        let pieces = self.pieces(patch, "buffer", buffer.len())?;
        // SAFETY: the pieces lie within the buffer.
        unsafe { self.storage.transfer(Action::Get, buffer.as_mut_ptr(), pieces) }
    }

    /// A [`read`](Self::read) that goes on while the caller does something else. Not collective.
    pub fn request_read(&self, patch: Patch<N>, buffer: Vec<T>) -> Result<Request<'_, Vec<T>>> {
        let pieces = self.pieces(patch, "buffer", buffer.len())?;
        // SAFETY: the pieces lie within the buffer.
        unsafe { self.storage.request(buffer, pieces) }
    }

    /// Sets `patch` to `values`. Not collective.
    pub fn write(&self, patch: Patch<N>, values: &[T]) -> Result<()> {
        let pieces = self.pieces(patch, "values", values.len())?;
        // SAFETY: the pieces lie within the values.
        unsafe { self.storage.transfer(Action::Put, values.as_ptr(), pieces) }
    }

    /// The same as [`Array::flush`](crate::Array::flush). Not collective.
    pub fn flush(&self) -> Result<()> {
        self.storage.raw().flush_all()
    }

    /// The same as [`Array::sync`](crate::Array::sync). Collective.
    pub fn sync(&self) -> Result<()> {
        self.storage.sync()
    }

    /// Copies into every ghost cell the element that it stands for, corners included. Those beyond
    /// an edge that is not periodic keep their values. Collective, with a [`sync`](Self::sync)
    /// before and after.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let spec = farside::GridSpec::new([2, 3]).ghosts([0, 1]).periodic([false, true]);
    /// let mut grid = farside.grid::<u8, 2>(&farside.world(), spec)?;
    /// grid.write([0..2, 0..3], b"abcdef")?;
    /// grid.update_ghosts()?;
    /// // On a single rank:
    /// assert_eq!(grid.with_local(|mine| mine.to_vec())?, b"cabcafdefd");
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn update_ghosts(&mut self) -> Result<()> {
        self.sync()?;
        let (mine, pieces) =
            (self.storage.raw().local().base, self.blocks.ghost_pieces(self.rank() as usize));
        // SAFETY: the pieces lie within this rank's memory. No slice of it exists, and no patch
        // includes a ghost cell.
        unsafe { self.storage.transfer(Action::Get, mine.cast(), pieces) }?;
        self.sync()
    }

    /// As [`Array::with_local`](crate::Array::with_local). The elements have the
    /// [`local_shape`](Self::local_shape). Collective.
    pub fn with_local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.storage.with_local(body)
    }

    /// As [`Array::read_in_place`](crate::Array::read_in_place). The elements have the
    /// [`local_shape`](Self::local_shape). Collective.
    pub fn read_in_place<R, E: From<Error> + Display>(
        &mut self,
        body: impl FnOnce(&Self, &[T]) -> Result<R, E>,
    ) -> Result<R, E> {
        Storage::read_in_place(self, |grid| &mut grid.storage, |grid| &grid.storage, body)
    }
}

impl<T: Number, const N: usize> Grid<T, N> {
    /// Combines `operands` into the elements of `patch`, each atomically. Not collective.
    pub fn accumulate(&self, patch: Patch<N>, operands: &[T], op: Op) -> Result<()> {
        let action = Action::Accumulate(kernel::<T>(op)?);
        let pieces = self.pieces(patch, "operands", operands.len())?;
        // SAFETY: the pieces lie within the operands.
        unsafe { self.storage.transfer(action, operands.as_ptr(), pieces) }
    }
}

impl<T, const N: usize> fmt::Debug for Grid<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grid")
            .field("blocks", &self.blocks)
            .field("window", &self.storage.window)
            .finish()
    }
}
