//! A `lock_all` epoch that is a value, and so outlives any closure.

use std::fmt;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use mpi::Rank;
use scopeguard::defer;

use super::request::RawWindow;
use super::{DynamicWindow, Epoch, Number, OwnedWindow, Request, Window};
use crate::{Op, Result, raw};

/// A [`lock_all`](Window::lock_all) epoch that a struct can keep, from `lock_all_owned` on a window
/// in an [`Arc`]. Any thread may use, close or drop it.
///
/// It has the operations of an [`Epoch`]. It could be leaked, so those that keep a buffer take
/// only a `'static` one: lend any other in a [`batch`](Epoch::batch), or give a vector to a
/// request. Its requests borrow nothing, so they can be stored, or spawned as tasks.
///
/// While it is open, this rank's other epochs are [`Error::WrongEpoch`](crate::Error::WrongEpoch)
/// unless they are `lock_all` too. A rank that it has accessed cannot be locked exclusively, as
/// `with_local` does.
///
/// ```
/// use std::sync::Arc;
///
/// # let farside = farside::initialize()?;
/// let window = Arc::new(farside.allocate::<u64>(&farside.world(), 8)?);
/// let epoch = window.lock_all_owned()?;
/// epoch.fetch_add(3, 0, 7)?;
/// let request = epoch.request_get(vec![0; 2], 0, 6)?;
/// let task = std::thread::spawn(|| pollster::block_on(request));
/// assert_eq!(task.join().unwrap()?, [0, 3]);
/// epoch.close()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub struct OwnedEpoch<T: Pod> {
    /// Always initialised, and borrows the window in `shared`. A function that takes this value
    /// may drop that window, and the compiler would assume a bare reference valid until it returns.
    epoch: MaybeUninit<Epoch<'static, T>>,
    shared: Arc<Shared<T>>,
}

/// What an epoch shares with its requests.
struct Shared<T> {
    window: Arc<dyn Holder<T>>,
    /// Set once a thread has begun to close the epoch. A request then waits for `closed`.
    is_closing: AtomicBool,
    /// How closing has ended.
    closed: OnceLock<Result<()>>,
}

impl<T: Pod> RawWindow for Shared<T> {
    fn raw(&self) -> &raw::Window {
        &self.window.window().raw
    }

    fn check_closing(&self) -> Result<()> {
        match self.is_closing.load(Acquire) {
            true => self.closed.get_or_init(|| Ok(())).clone(),
            false => Ok(()),
        }
    }
}

/// A window of any kind.
trait Holder<T>: Send + Sync {
    fn window(&self) -> &Window<T>;
}

macro_rules! holders {
    ($($holder:ident $(: $bound:ident)?),*) => {$(
        impl<T: Pod $(+ $bound)?> $holder<T> {
            /// Opens a [`lock_all`](Window::lock_all) epoch that lasts until the result is closed
            /// or dropped. Not collective.
            pub fn lock_all_owned(self: &Arc<Self>) -> Result<OwnedEpoch<T>> {
                OwnedEpoch::open(self.clone())
            }
        }

        impl<T: Pod $(+ $bound)?> Holder<T> for $holder<T> {
            fn window(&self) -> &Window<T> {
                self
            }
        }
    )*};
}

holders!(Window, OwnedWindow: Send, DynamicWindow: Send);

impl<T: Pod> OwnedEpoch<T> {
    fn open(holder: Arc<dyn Holder<T>>) -> Result<Self> {
        // SAFETY: the `Arc` keeps the window in place for as long as the epoch exists, and no
        // method of an `Epoch` returns a reference that outlives its borrow of that epoch.
        let window: &'static Window<T> = unsafe { &*std::ptr::from_ref(holder.window()) };
        window.epoch_queue.open_owned(&window.raw, || window.join_lock_all(false))?;
        window.raw.count_owned_epochs(1);
        let shared = Shared { window: holder, is_closing: false.into(), closed: OnceLock::new() };
        Ok(Self { epoch: MaybeUninit::new(Epoch::new(window, None)), shared: Arc::new(shared) })
    }

    /// The epoch's window, for its barriers and signals. Not collective.
    pub fn window(&self) -> &Window<T> {
        self.shared.window.window()
    }

    /// Completes the operations, those of requests included, and releases the locks. Dropping the
    /// epoch does the same. An error also goes to each request that gives its buffer back later.
    /// Not collective.
    pub fn close(self) -> Result<()> {
        self.end()
    }

    fn end(&self) -> Result<()> {
        let close = || {
            let window = self.window();
            self.shared.is_closing.store(true, Release);
            defer!(window.raw.count_owned_epochs(-1));
            window.epoch_queue.close_owned(|| window.leave_lock_all())
        };
        self.shared.closed.get_or_init(close).clone()
    }

    /// An [`Epoch::request_put`] that may outlive the epoch. Not collective.
    #[inline]
    pub fn request_put(
        &self,
        data: Vec<T>,
        rank: Rank,
        offset: usize,
    ) -> Result<Request<'static, Vec<T>>> {
        Ok(Epoch::request_put(self, data, rank, offset)?.keeping(self.shared.clone()))
    }

    /// An [`Epoch::request_get`] that may outlive the epoch. Not collective.
    #[inline]
    pub fn request_get(
        &self,
        buffer: Vec<T>,
        rank: Rank,
        offset: usize,
    ) -> Result<Request<'static, Vec<T>>> {
        Ok(Epoch::request_get(self, buffer, rank, offset)?.keeping(self.shared.clone()))
    }
}

impl<T: Number> OwnedEpoch<T> {
    /// An [`Epoch::request_get_accumulate`] that may outlive the epoch. Not collective.
    #[inline]
    pub fn request_get_accumulate(
        &self,
        data: &[T],
        old: Vec<T>,
        rank: Rank,
        offset: usize,
        op: Op,
    ) -> Result<Request<'static, Vec<T>>> {
        let request = Epoch::request_get_accumulate(self, data, old, rank, offset, op)?;
        Ok(request.keeping(self.shared.clone()))
    }
}

impl<T: Pod> Deref for OwnedEpoch<T> {
    type Target = Epoch<'static, T>;

    #[inline]
    fn deref(&self) -> &Epoch<'static, T> {
        // SAFETY: it is initialised from the start.
        unsafe { self.epoch.assume_init_ref() }
    }
}

impl<T: Pod> Drop for OwnedEpoch<T> {
    fn drop(&mut self) {
        drop(self.end());
    }
}

impl<T: Pod> fmt::Debug for OwnedEpoch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedEpoch").field("window", &self.raw.name()).finish_non_exhaustive()
    }
}
