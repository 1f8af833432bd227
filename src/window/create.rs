//! What creating any window takes, and allocated windows (MPI 4.1, sections 12.2.2 and 12.2.3).

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Condvar, Mutex};
use std::thread::{self, ThreadId};

use bytemuck::Pod;
use mpi::topology::Communicator;
use scopeguard::guard;

use super::unwind::refuse_collective;
use super::{Farside, Window, bytes_of, locked};
use crate::raw::{Memory, WindowSpec};
use crate::transport::Comm;
use crate::{Error, Result};

impl Farside {
    /// Creates a window with `len` zeroed elements at this rank; `len` may differ by rank and be
    /// zero. Collective over `comm`; if it fails on one rank, it fails on all.
    ///
    /// This is the fastest kind of window: ranks on one host reach it by loads and stores.
    ///
    /// ```
    /// let farside = farside::initialize()?;
    /// let window = farside.allocate::<f64>(&farside.world(), 100)?;
    /// assert_eq!(window.len(), 100);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn allocate<T: Pod>(&self, comm: &impl Communicator, len: usize) -> Result<Window<T>> {
        let align = align_of::<T>();
        let memory = bytes_of::<T>(len).map(|bytes| Memory::Allocate { bytes, align });
        // SAFETY: the window owns its memory.
        unsafe { self.create(comm, memory) }
    }

    /// Like [`allocate`](Self::allocate), but the ranks' elements follow each other in memory and
    /// every rank has a [`Segment`](super::Segment) of every other. Collective over `comm`, whose
    /// ranks must share a host, as those from `split_shared` do.
    pub fn allocate_shared<T: Pod>(
        &self,
        comm: &impl Communicator,
        len: usize,
    ) -> Result<Window<T>> {
        let align = align_of::<T>();
        let memory =
            bytes_of::<T>(len).map(|bytes| Memory::Shared { bytes, align, contiguous: true });
        // SAFETY: the window owns its memory.
        unsafe { self.create(comm, memory) }
    }

    /// This process's rank in `comm`, and the size of that. MPI would end the job if it were asked
    /// after it has been finalised.
    pub(crate) fn rank_and_size(&self, comm: &impl Communicator) -> Result<(usize, usize)> {
        self.runtime.check().map(|()| (comm.rank() as usize, comm.size() as usize))
    }

    /// Allocates the window of a collection `C`, aligned to at least `align`. Fails unless all
    /// ranks name the same `C` and give the same `arguments`.
    pub(crate) fn allocate_for<C, T: Pod>(
        &self,
        comm: &impl Communicator,
        len: Result<usize>,
        align: usize,
        arguments: impl Hash,
    ) -> Result<Window<T>> {
        let (align, name) = (align.max(align_of::<T>()), std::any::type_name::<C>());
        let memory = len.and_then(bytes_of::<T>).map(|bytes| Memory::Allocate { bytes, align });
        refuse_collective(|| &self.runtime);
        let _reserved = reserve_communicator(comm.as_raw().0 as usize);
        // SAFETY: the window owns its memory.
        let window = unsafe { self.create_reserved(comm, memory, name) }?;
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(arguments);
        // SAFETY: rsmpi's communicators are valid.
        let [ones, zeros] = unsafe { Comm::new(comm.as_raw()) }.bitwise_or([hash, !hash])?;
        // Some bit is a one at some rank and a zero at another.
        if ones & zeros != 0 {
            return Err(Error::Argument(format!("the ranks differ in their arguments for {name}")));
        }
        Ok(window)
    }

    /// # Safety
    ///
    /// Existing memory holds elements of `T`, and is the window's alone until that has closed.
    pub(super) unsafe fn create<T: Pod>(
        &self,
        comm: &impl Communicator,
        memory: Result<Memory>,
    ) -> Result<Window<T>> {
        refuse_collective(|| &self.runtime);
        let _reserved = reserve_communicator(comm.as_raw().0 as usize);
        // SAFETY: the caller's promise.
        unsafe { self.create_reserved(comm, memory, std::any::type_name::<T>()) }
    }

    /// Fails unless all ranks give the same `name`, which is that of the element or collection.
    ///
    /// # Safety
    ///
    /// As for `create`, and the communicator is reserved.
    unsafe fn create_reserved<T: Pod>(
        &self,
        comm: &impl Communicator,
        memory: Result<Memory>,
        name: &'static str,
    ) -> Result<Window<T>> {
        let (unit, element) = (size_of::<T>(), std::any::type_name::<T>());
        let spec = if unit == 0 {
            Err(Error::Argument(format!("a window cannot hold {element}, whose size is zero")))
        } else {
            memory.map(|memory| WindowSpec { memory, unit, element: name })
        };
        // SAFETY: rsmpi's communicators are valid, and the caller answers for the memory.
        unsafe { Ok(Window::from_raw(self.runtime.create_window(comm.as_raw(), spec)?)) }
    }
}

/// Keeps other threads from creating a window on a communicator until the result is dropped.
///
/// MPI forbids concurrent collectives on one communicator. Those of two creations would match each
/// other, and a rank would take the wrong bytes for the description of a peer's memory.
fn reserve_communicator(handle: usize) -> impl Sized {
    /// A communicator's handle for each thread that creates a window or waits to, oldest first.
    static QUEUE: Mutex<Vec<(usize, ThreadId)>> = Mutex::new(Vec::new());
    static MOVED_UP: Condvar = Condvar::new();

    let me = (handle, thread::current().id());
    let mut queue = locked(&QUEUE);
    queue.push(me);
    let is_behind =
        |queue: &mut Vec<_>| queue.iter().find(|&&(used, _)| used == handle) != Some(&me);
    drop(MOVED_UP.wait_while(queue, is_behind));
    guard((), move |()| {
        let mut queue = locked(&QUEUE);
        queue.retain(|&other| other != me);
        // Notifying is a system call, even if nobody waits.
        if !queue.is_empty() {
            MOVED_UP.notify_all();
        }
    })
}
