//! Patches and blocks as `ndarray` views.

use std::array;
use std::fmt::Display;

use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dim, Dimension, IntoDimension};

use super::Grid;
use crate::collections::storage::Piece;
use crate::raw::Action;
use crate::window::kernel;
use crate::{Error, Number, Op, Result};

type View<'a, T, const N: usize> = ArrayView<'a, T, Dim<[usize; N]>>;
type ViewMut<'a, T, const N: usize> = ArrayViewMut<'a, T, Dim<[usize; N]>>;

/// With the `ndarray` feature. A patch is given by its first `corner`, and has the shape of the
/// view, whose strides may be any.
impl<T: Pod, const N: usize> Grid<T, N>
where
    Dim<[usize; N]>: Dimension,
    [usize; N]: IntoDimension<Dim = Dim<[usize; N]>>,
{
    /// Cuts a patch by owner. The local rows of the pieces are the elements of a view with this
    /// shape and these strides.
    fn view_pieces(
        &self,
        corner: [usize; N],
        shape: &[usize],
        strides: &[isize],
    ) -> Result<impl Iterator<Item = Piece>> {
        let range = |d: usize| corner[d] as u128..corner[d] as u128 + shape[d] as u128;
        Ok(self.blocks.pieces(
            self.check_patch(array::from_fn(range))?,
            0,
            array::from_fn(|d| strides[d]),
        ))
    }

    /// A [`read`](Self::read) into a view. Not collective.
    ///
    /// ```
    /// use farside::ndarray::{Array2, array, s};
    ///
    /// # let farside = farside::initialize()?;
    /// let matrix = farside.grid::<f64, 2>(&farside.world(), [8, 8])?;
    /// matrix.write_view([3, 3], array![[1.0, 2.0], [3.0, 4.0]].t())?;
    /// let mut copy = Array2::zeros((2, 3));
    /// matrix.read_view([3, 3], copy.slice_mut(s![.., 1..]))?;
    /// assert_eq!(copy, array![[0.0, 1.0, 3.0], [0.0, 2.0, 4.0]]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn read_view(&self, corner: [usize; N], mut buffer: ViewMut<'_, T, N>) -> Result<()> {
        let start = buffer.as_mut_ptr();
        let pieces = self.view_pieces(corner, buffer.shape(), buffer.strides())?;
        // SAFETY: the pieces are the elements of the view.
        unsafe { self.storage.transfer(Action::Get, start, pieces) }
    }

    /// A [`write`](Self::write) of a view. Not collective.
    pub fn write_view(&self, corner: [usize; N], values: View<'_, T, N>) -> Result<()> {
        self.send_view(Action::Put, corner, values)
    }

    /// An [`accumulate`](Self::accumulate) of a view. Not collective.
    pub fn accumulate_view(
        &self,
        corner: [usize; N],
        operands: View<'_, T, N>,
        op: Op,
    ) -> Result<()>
    where
        T: Number,
    {
        self.send_view(Action::Accumulate(kernel::<T>(op)?), corner, operands)
    }

    fn send_view(&self, action: Action, corner: [usize; N], view: View<'_, T, N>) -> Result<()> {
        let pieces = self.view_pieces(corner, view.shape(), view.strides())?;
        // SAFETY: the pieces are the elements of the view, which the action only reads.
        unsafe { self.storage.transfer(action, view.as_ptr(), pieces) }
    }

    /// [`with_local`](Self::with_local) with a view. Collective.
    pub fn with_local_view<R>(&mut self, body: impl FnOnce(ViewMut<'_, T, N>) -> R) -> Result<R> {
        let shape = self.local_shape();
        self.with_local(|mine| body(ViewMut::from_shape(shape, mine).expect("it has that shape")))
    }

    /// [`read_in_place`](Self::read_in_place) with a view. Collective.
    pub fn read_in_place_view<R, E: From<Error> + Display>(
        &mut self,
        body: impl FnOnce(&Self, View<'_, T, N>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.read_in_place(|grid, mine| {
            body(grid, View::from_shape(grid.local_shape(), mine).expect("it has that shape"))
        })
    }
}
