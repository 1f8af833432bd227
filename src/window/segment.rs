//! Loads and stores on the memory of a mapped rank (MPI 4.1, section 12.2.3).

use std::marker::PhantomData;

use bytemuck::Pod;
use mpi::Rank;

use super::{Epoch, elements_of};
use crate::Result;
use crate::memory::racy;

/// The elements of a rank on this host, for plain loads and stores during an epoch.
///
/// Peers may write them at any time, so a segment hands out values and never references. A load
/// that races with a store gives an unspecified value. To order them, the writer calls
/// [`sync`](Epoch::sync) before it tells the reader, and the reader after it has been told.
#[derive(Clone, Copy, Debug)]
pub struct Segment<'epoch, T> {
    elements: *mut [T],
    epoch: PhantomData<&'epoch ()>,
}

// SAFETY: a segment is an address that other processes use concurrently in any case.
unsafe impl<T: Pod> Send for Segment<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Pod> Sync for Segment<'_, T> {}

impl<T: Pod> Epoch<'_, T> {
    /// The elements of `rank`, if this process has them mapped, as it always has in a
    /// [shared window](crate::Farside::allocate_shared). Not collective.
    ///
    /// ```
    /// use farside::mpi::traits::Communicator;
    ///
    /// # let farside = farside::initialize()?;
    /// let host = farside.world().split_shared(0);
    /// let table = farside.allocate_shared::<u32>(&host, if host.rank() == 0 { 256 } else { 0 })?;
    /// table.with_local(|mine| mine.fill(9))?;
    /// table.fence(|epoch| {
    ///     let segment = epoch.segment(0)?.expect("a shared window is mapped");
    ///     assert_eq!(segment.load(255), 9);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn segment(&self, rank: Rank) -> Result<Option<Segment<'_, T>>> {
        self.check(rank)?;
        let Some(segment) = self.raw.shared_query(rank)? else { return Ok(None) };
        let elements = elements_of::<T>(segment);
        if !elements.is_empty() {
            // An epoch takes a lock, or waits for a post, only with its first operation. After this
            // one, `rank` cannot be holding a slice of its elements.
            self.read_value(rank, 0)?;
        }
        Ok(Some(Segment { elements, epoch: PhantomData }))
    }
}

impl<T: Pod> Segment<'_, T> {
    /// The number of elements. Not collective.
    #[inline]
    pub fn len(&self) -> usize {
        self.elements.len()
    }

    /// Whether there are no elements. Not collective.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.elements.is_empty()
    }

    /// The element at `index`. Not collective.
    ///
    /// # Panics
    ///
    /// If `index` is out of range.
    #[inline]
    pub fn load(&self, index: usize) -> T {
        // SAFETY: the epoch keeps the memory mapped and free of references; any bits are a `T`.
        unsafe { racy::load(self.element(index)) }
    }

    /// Sets the element at `index`. Not collective.
    ///
    /// # Panics
    ///
    /// If `index` is out of range.
    #[inline]
    pub fn store(&self, index: usize, value: T) {
        // SAFETY: the epoch keeps the memory mapped and free of references.
        unsafe { racy::store(self.element(index), value) }
    }

    /// The first element, for code that keeps writers away by its own means. Not collective.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.elements.cast()
    }

    #[inline]
    fn element(&self, index: usize) -> *mut T {
        assert!(index < self.len(), "index {index} is outside a segment of {}", self.len());
        self.as_ptr().wrapping_add(index)
    }
}
