//! Owned, zeroed memory, either mappable by neighbours or private.

use std::alloc::{self, Layout};
use std::ptr;
use std::sync::Arc;

use super::arenas::{self as heap, Location};
use super::huge_pages::{HUGE_PAGE, collapse_touched};
use super::mapping::Mapping;
use crate::error::{Error, Result};
use crate::trace::event;

/// Blocks never share a cache line.
const MIN_ALIGN: usize = 64;
/// Long copies are fastest between equally aligned pages.
const PAGE: usize = 4096;

/// Zeroed memory that is freed on drop.
///
/// A window over [`Memory::Existing`](crate::raw::Memory::Existing) that lies within a block is
/// mapped by its peers on the host: this is `MPI_Alloc_mem`. A forked child gets a copy.
pub struct Block {
    start: usize,
    bytes: usize,
    source: Source,
}

enum Source {
    Heap,
    /// The address and layout from the global allocator.
    Private(usize, Layout),
    /// The block is another's, and this keeps it mapped.
    View {
        _mapping: Arc<Mapping>,
    },
}

impl Block {
    /// Allocates memory that peers on the host can map, or private memory if there is none.
    /// `align` is a power of two; blocks are aligned to at least 64 bytes.
    pub fn new(bytes: usize, align: usize) -> Result<Self> {
        let layout = Self::layout(bytes, align)?;
        match heap::allocate(layout.size(), layout.align()) {
            Ok(start) => Ok(Self { start, bytes: layout.size(), source: Source::Heap }),
            Err(error) => {
                event!(DEBUG, bytes, %error, "no shared memory; peers will send messages");
                Self::private(bytes, align)
            }
        }
    }

    /// Allocates memory that only this process can reach.
    pub(crate) fn private(bytes: usize, align: usize) -> Result<Self> {
        let wanted = Self::layout(bytes, align)?;
        // Aligned by hand: with a low alignment the allocator need not touch the pages to zero
        // them.
        let layout = Layout::from_size_align(wanted.size() + wanted.align(), 1)
            .map_err(|_| refused(bytes))?;
        // SAFETY: the size is not zero.
        let address = unsafe { alloc::alloc_zeroed(layout) }.expose_provenance();
        if address == 0 {
            return Err(refused(bytes));
        }
        let start = address.next_multiple_of(wanted.align());
        Ok(Self { start, bytes: wanted.size(), source: Source::Private(address, layout) })
    }

    /// Allocates like [`new`](Self::new), but a forked child shares the memory.
    pub(crate) fn inheritable(bytes: usize, align: usize) -> Result<Self> {
        let page = rustix::param::page_size();
        let pages = bytes.max(1).checked_next_multiple_of(page).ok_or_else(|| refused(bytes))?;
        let block = Self::new(pages, align.max(page))?;
        heap::share_with_children(block.start..block.start + block.bytes);
        Ok(block)
    }

    /// This process's view of `bytes` bytes that a process of this host has located.
    pub(crate) fn map(location: Location, bytes: usize) -> std::io::Result<Self> {
        let (start, _mapping) = heap::view(location)?;
        Ok(Self { start, bytes, source: Source::View { _mapping } })
    }

    /// Fails if no block can have this size and alignment.
    pub(crate) fn layout(bytes: usize, align: usize) -> Result<Layout> {
        if !align.is_power_of_two() {
            return Err(Error::Argument(format!("the alignment {align} is not a power of two")));
        }
        let size =
            bytes.max(1).checked_next_multiple_of(MIN_ALIGN).ok_or_else(|| refused(bytes))?;
        let least = if bytes >= PAGE { PAGE } else { MIN_ALIGN };
        Layout::from_size_align(size, align.max(least)).map_err(|_| refused(bytes))
    }

    /// The start of the memory.
    pub fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start)
    }

    /// Asks for huge pages under the parts of a large block that have been touched, which copies
    /// them once. The kernel may have or allow none.
    pub fn use_huge_pages(&self) {
        if matches!(self.source, Source::Heap) && self.bytes >= HUGE_PAGE {
            collapse_touched(self.start..self.start + self.bytes);
        }
    }

    pub(crate) fn location(&self) -> Location {
        if matches!(self.source, Source::Private(..)) {
            Location::default()
        } else {
            heap::locate(self.as_ptr(), self.bytes)
        }
    }
}

fn refused(bytes: usize) -> Error {
    Error::OutOfMemory { bytes, reason: "the system has not that much memory to give".into() }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the memory came from the allocator that gets it back, and the block owns it.
        unsafe {
            match self.source {
                Source::Private(address, layout) => {
                    alloc::dealloc(ptr::with_exposed_provenance_mut(address), layout);
                }
                Source::Heap => heap::free(self.start, self.bytes),
                Source::View { .. } => {}
            }
        }
    }
}
