//! The safe API over [`raw`]: typed windows, closure-scoped epochs and their operations.
//!
//! Two rules make it sound.
//!
//! - A buffer that an operation keeps is borrowed for longer than the closure of its epoch, and
//!   the epoch finishes its operations, or ends the job, however that closure is left.
//! - A reference to window memory exists only while the rank holds its own exclusive lock, which
//!   keeps out the peers' locks. The raw window refuses that lock in a fence or exposure epoch,
//!   and outside those it lets no other operation through.
//!
//! An operation that still reads or fills a buffer after its call has returned has a *loan* of it.
//! The loan ends when the operation is locally complete, as after a local flush.
//!
//! A [`Window`] owns its raw window and an `EpochQueue`, and any thread may use it. An [`Epoch`]
//! borrows the window, and any thread may use it while its closure runs. No shared state points
//! into the stack of such a closure, which a coroutine may suspend, resume elsewhere or forget.

mod accumulate;
mod active;
mod create;
mod dynamic;
mod epoch;
mod epoch_queue;
mod exit;
mod layout;
mod notify;
mod number;
mod open_epochs;
mod owned;
mod owned_epoch;
mod passive;
mod request;
mod segment;
mod start;
mod steps;
mod unwind;

use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use mpi::Rank;

pub(crate) use self::accumulate::kernel;
pub use self::active::Exposure;
pub use self::dynamic::DynamicWindow;
pub use self::epoch::Epoch;
use self::epoch_queue::EpochQueue;
pub use self::layout::Layout;
pub use self::number::{Number, ValueIndex};
pub use self::owned::OwnedWindow;
pub use self::owned_epoch::OwnedEpoch;
pub(crate) use self::request::Pending;
pub use self::request::{Buffer, BufferMut, Request};
pub use self::segment::Segment;
pub use self::start::{Farside, initialize, initialize_with, run};
pub use self::steps::Steps;
pub(crate) use self::unwind::{or_abort, refuse_collective, watched};
use crate::raw;
use crate::sync::Biased;
use crate::{Error, Result};

/// Elements of type `T` at each rank of a group, which all of them can read and write.
///
/// [`Farside`] creates windows. Operations are issued in an [`Epoch`]:
///
/// | Epoch | Who takes part |
/// |---|---|
/// | [`lock`](Self::lock), [`lock_all`](Self::lock_all), [`OwnedEpoch`] | the origin alone |
/// | [`access`](Self::access) and [`expose`](Self::expose) | origins and their targets |
/// | [`fence`](Self::fence) | every rank |
///
/// A closure may return any error type that [`Error`] converts into. If nothing else names that
/// type, end the closure with `Ok::<_, farside::Error>(())`.
///
/// Threads may share a window. One that opens an epoch waits for the epochs of other threads that
/// stand in its way; if its own do, it gets [`Error::WrongEpoch`].
///
/// The closure of an epoch may be suspended in a stackful coroutine, and such epochs may close in
/// any order. Until it closes, an epoch belongs to the thread that opened it.
///
/// Dropping a window never blocks. The rank goes on serving its peers, and the memory is released
/// once all ranks have dropped or [freed](Self::free) theirs.
pub struct Window<T> {
    pub(crate) raw: raw::Window,
    /// Raw displacements in one element: 1, or the size of `T` in a dynamic window.
    scale: usize,
    epoch_queue: EpochQueue,
    /// How many threads and owned epochs share the raw window's one `lock_all` epoch. It is zero
    /// while that is opening or closing.
    sharers: Biased<usize>,
    /// Held during a barrier, which takes one thread of a rank at a time.
    in_barrier: Mutex<()>,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Window<T> {
    /// # Safety
    ///
    /// The window's memory holds elements of `T`, and is the window's alone until that has closed.
    pub(crate) unsafe fn from_raw(mut raw: raw::Window) -> Self {
        raw.scope_epochs();
        raw.count_in_elements(size_of::<T>());
        let scale = if raw.flavor() == raw::Flavor::Dynamic { size_of::<T>() } else { 1 };
        let (epoch_queue, sharers, in_barrier) = Default::default();
        Self { raw, scale, epoch_queue, sharers, in_barrier, element: PhantomData }
    }

    /// This process's rank in the window's group. Not collective.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.raw.rank()
    }

    /// The number of ranks in the window's group. Not collective.
    #[inline]
    pub fn size(&self) -> Rank {
        self.raw.size()
    }

    /// The number of elements at this rank; zero in a dynamic window. Not collective.
    pub fn len(&self) -> usize {
        self.raw.local().bytes / size_of::<T>()
    }

    /// Whether [`len`](Self::len) is zero. Not collective.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of elements at `rank`. Not collective.
    pub fn len_at(&self, rank: Rank) -> Result<usize> {
        Ok(self.raw.bytes_at(rank)? / size_of::<T>())
    }

    /// Whether operations on `rank` are loads and stores rather than messages. Not collective.
    pub fn is_mapped(&self, rank: Rank) -> bool {
        self.raw.is_mapped(rank)
    }

    /// What errors, traces and stall reports call the window. Not collective.
    pub fn name(&self) -> String {
        self.raw.name()
    }

    /// Sets the [`name`](Self::name) at this rank. Not collective.
    pub fn set_name(&self, name: &str) {
        self.raw.set_name(name);
    }

    /// Waits until every rank has called it. Collective, and allowed in any epoch. It completes
    /// no operation: flush or end the epoch first.
    pub fn barrier(&self) -> Result<()> {
        unwind::refuse_collective(|| self.raw.runtime());
        let _in_barrier = locked(&self.in_barrier);
        self.raw.barrier()
    }

    /// A memory barrier (`MPI_Win_sync`). A loop of these also serves peers, sooner than the
    /// background thread would. Not collective.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.raw.sync()
    }

    /// Drops the window and waits until every rank has dropped or freed it. Collective.
    pub fn free(self) -> Result<()> {
        unwind::refuse_collective(|| self.raw.runtime());
        self.raw.free()
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window")
            .field("name", &self.raw.name())
            .field("rank", &self.raw.rank())
            .field("size", &self.raw.size())
            .finish_non_exhaustive()
    }
}

/// The size of `len` elements, if a slice can be that long.
fn bytes_of<T>(len: usize) -> Result<usize> {
    let array = std::alloc::Layout::array::<T>(len).map_err(|_| {
        let element = std::any::type_name::<T>();
        Error::Argument(format!("{len} elements of {element} are more than the address space"))
    })?;
    Ok(array.size())
}

/// The elements of a raw segment, whose base may be null or unaligned if it is empty.
pub(crate) fn elements_of<T>(segment: raw::Segment) -> *mut [T] {
    let len = segment.bytes / size_of::<T>();
    let base = if len == 0 { NonNull::dangling().as_ptr() } else { segment.base.cast() };
    std::ptr::slice_from_raw_parts_mut(base, len)
}

/// No user code runs under this module's mutexes, so a poisoned one still holds a whole value.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
