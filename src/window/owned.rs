//! Windows over memory that the program already has (MPI 4.1, section 12.2.1).

use std::fmt::Display;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::{fmt, mem};

use bytemuck::Pod;
use mpi::topology::Communicator;

use super::unwind::{or_abort, watched};
use super::{Farside, Window, locked};
use crate::raw::{Left, Memory};
use crate::{Error, Result};

/// A [`Window`] over a vector, from [`Farside::window_from`].
pub struct OwnedWindow<T> {
    window: Window<T>,
    /// Shared with the raw window, which keeps it for as long as peers can reach it.
    elements: Arc<Mutex<Vec<T>>>,
}

impl Farside {
    /// Creates a window over a vector or boxed slice, without copying it. Collective over `comm`;
    /// if it fails on one rank, it fails on all.
    ///
    /// Peers reach this memory by messages, on one host too, so
    /// [`allocate`](Self::allocate) is faster there.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let window = farside.window_from(&farside.world(), vec![1, 2, 3])?;
    /// window.fence(|epoch| epoch.put(&[9], window.rank(), 1))?;
    /// assert_eq!(window.into_vec(), [1, 9, 3]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn window_from<T: Pod + Send>(
        &self,
        comm: &impl Communicator,
        elements: impl Into<Vec<T>>,
    ) -> Result<OwnedWindow<T>> {
        let mut elements = elements.into();
        let (bytes, base) = (size_of_val(&elements[..]), elements.as_mut_ptr().cast());
        // SAFETY: the raw window keeps the vector, and only `into_vec` touches it, after closing.
        let mut window = unsafe { self.create(comm, Ok(Memory::Existing { base, bytes })) }?;
        let elements = Arc::new(Mutex::new(elements));
        window.raw.keep_until_closed(Box::new(Arc::clone(&elements)));
        Ok(OwnedWindow { window, elements })
    }

    /// Runs `body` with a window over `elements`, then frees the window. Collective over `comm`.
    /// A panic in `body` ends the job, and so does an error that leaves other ranks waiting in a
    /// fence or barrier of the window.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let mut counts = [0_u32; 4];
    /// farside.with_window(&farside.world(), &mut counts, |window| {
    ///     window.lock_all(|epoch| epoch.fetch_add(5, window.rank(), 2))
    /// })?;
    /// assert_eq!(counts, [0, 0, 5, 0]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn with_window<T: Pod, R, E: From<Error> + Display>(
        &self,
        comm: &impl Communicator,
        elements: &mut [T],
        body: impl FnOnce(&Window<T>) -> Result<R, E>,
    ) -> Result<R, E> {
        let (bytes, base) = (size_of_val(elements), elements.as_mut_ptr().cast());
        // SAFETY: `body` cannot keep the window, which is closed or the job ended before return.
        let window = unsafe { self.create(comm, Ok(Memory::Existing { base, bytes })) }?;
        let outcome = or_abort(&window.raw, "a window over borrowed memory", || body(&window));
        let mut watchdog = None;
        let outcome = watched(&window.raw, Left::Window, &mut watchdog, outcome);
        window.reclaim_memory();
        outcome
    }
}

impl<T: Pod> Window<T> {
    /// Frees the window. If that fails, peers may still write its memory, so the job ends.
    fn reclaim_memory(self) {
        let runtime = self.raw.runtime().clone();
        if let Err(error) = self.free() {
            runtime.abort(&format!("cannot take back the memory of a window: {error}"));
        }
    }
}

impl<T: Pod> OwnedWindow<T> {
    /// Waits until every rank has dropped or freed the window, and returns the vector.
    /// Collective. It works after MPI has been finalised too.
    pub fn into_vec(self) -> Vec<T> {
        self.window.reclaim_memory();
        mem::take(&mut locked(&self.elements))
    }
}

impl<T> Deref for OwnedWindow<T> {
    type Target = Window<T>;

    #[inline]
    fn deref(&self) -> &Window<T> {
        &self.window
    }
}

impl<T> fmt::Debug for OwnedWindow<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.window.fmt(f)
    }
}
