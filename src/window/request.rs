//! Operations that complete one by one (MPI 4.1, section 12.3.5).

use std::mem::{self, MaybeUninit};
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use bytemuck::Pod;
use mpi::Rank;
use smallvec::SmallVec;

use super::{Epoch, Number};
use crate::{Op, Result, raw};

/// How long the first poll of a future waits for the answer. A neighbour answers sooner than that,
/// and sooner than some executors would poll again.
const FIRST_POLL: Duration = Duration::from_micros(2);
/// Reading the clock takes longer than a poll of the inbox, so that wait does it only this often.
const POLLS_PER_CLOCK: u32 = 4;
/// For so long a future has its executor poll it again at once, and so drives the engine. After
/// that it leaves this to the background thread, so that a wait for a lock does not keep a core
/// busy.
const EAGER_POLLS: Duration = Duration::from_millis(20);

/// What a request can send: a `Vec<T>`, or a reference to a slice, array or vector that outlives
/// the epoch. The trait is sealed.
pub trait Buffer<'env, T>: sealed::Readable<T> {}

/// What a request can fill: a `Vec<T>`, or a mutable reference to a slice, array or vector that
/// outlives the epoch. The trait is sealed.
pub trait BufferMut<'env, T>: sealed::Writable<T> {}

/// Only types with two properties may be buffers. Their elements stay in place when the buffer is
/// moved into a request. And if the request is leaked, nobody can reach them before `'env` ends.
mod sealed {
    pub trait Readable<T> {
        fn elements(&self) -> &[T];
    }

    pub trait Writable<T> {
        fn elements(&mut self) -> &mut [T];
    }
}

impl<T> Buffer<'_, T> for Vec<T> {}
impl<T> sealed::Readable<T> for Vec<T> {
    fn elements(&self) -> &[T] {
        self
    }
}

impl<'env, 'a: 'env, T, S: AsRef<[T]> + ?Sized> Buffer<'env, T> for &'a S {}
impl<T, S: AsRef<[T]> + ?Sized> sealed::Readable<T> for &S {
    fn elements(&self) -> &[T] {
        S::as_ref(self)
    }
}

impl<T> BufferMut<'_, T> for Vec<T> {}
impl<T> sealed::Writable<T> for Vec<T> {
    fn elements(&mut self) -> &mut [T] {
        self
    }
}

impl<'env, 'a: 'env, T, S: AsMut<[T]> + ?Sized> BufferMut<'env, T> for &'a mut S {}
impl<T, S: AsMut<[T]> + ?Sized> sealed::Writable<T> for &mut S {
    fn elements(&mut self) -> &mut [T] {
        S::as_mut(self)
    }
}

/// An operation in flight, which gives its buffer back once it is done with it: by
/// [`wait`](Self::wait), or as a [`Future`] under any executor.
///
/// Dropping a request that owns a vector waits for the operation.
///
/// ```
/// # let farside = farside::initialize()?;
/// # let window = farside.allocate::<u8>(&farside.world(), 64)?;
/// window.lock_all(|epoch| {
///     let first = epoch.request_get(vec![1; 32], 0, 0)?;
///     let second = epoch.request_get(vec![1; 32], 0, 32)?;
///     assert_eq!(first.wait()?, pollster::block_on(second)?);
///     Ok(())
/// })?;
/// # Ok::<(), farside::Error>(())
/// ```
#[must_use = "only the request gives the buffer back"]
pub struct Request<'epoch, B> {
    window: WindowOf<'epoch>,
    /// One for each rank that is not yet done with the buffer.
    pending: Pending,
    first_polled: Option<Instant>,
    /// `None` once it has been given back, and initialised until then. `MaybeUninit` keeps the
    /// compiler from assuming that a `&mut` in it is the only way to its elements.
    buffer: Option<MaybeUninit<B>>,
}

pub(crate) type Pending = SmallVec<raw::Request, 1>;

/// What keeps a request's window alive.
pub(super) enum WindowOf<'epoch> {
    Borrowed(&'epoch raw::Window),
    Shared(Arc<dyn RawWindow>),
}

/// An owned epoch as its requests see it, without the type of its elements.
pub(super) trait RawWindow: Send + Sync {
    fn raw(&self) -> &raw::Window;

    /// Fails if the epoch has closed with an error, which may have left the request undone.
    fn check_closing(&self) -> Result<()>;
}

impl Deref for WindowOf<'_> {
    type Target = raw::Window;

    #[inline]
    fn deref(&self) -> &raw::Window {
        match self {
            Self::Borrowed(window) => window,
            Self::Shared(window) => window.raw(),
        }
    }
}

impl<'env, T: Pod> Epoch<'env, T> {
    /// A [`put`](Self::put) with a request. Its completion frees the buffer; the data has arrived
    /// only after a flush. Not collective.
    #[inline]
    pub fn request_put<B: Buffer<'env, T>>(
        &self,
        data: B,
        rank: Rank,
        offset: usize,
    ) -> Result<Request<'_, B>> {
        Request::start(self.raw, data, |data, pending| {
            let data = data.elements();
            // SAFETY: the request keeps the buffer until the put is locally complete.
            unsafe { self.start_put(data, rank, offset) }?;
            pending.extend(self.raw.request_for_put(rank, size_of_val(data)));
            Ok(())
        })
    }

    /// A [`get`](Self::get) with a request. Not collective.
    #[inline]
    pub fn request_get<B: BufferMut<'env, T>>(
        &self,
        buffer: B,
        rank: Rank,
        offset: usize,
    ) -> Result<Request<'_, B>> {
        Request::start(self.raw, buffer, |into, pending| {
            // SAFETY: the request keeps the buffer until the get is locally complete.
            unsafe { self.start_get(into.elements(), rank, offset) }?;
            pending.extend(self.raw.request(rank));
            Ok(())
        })
    }
}

impl<'env, T: Number> Epoch<'env, T> {
    /// A [`get_accumulate`](Self::get_accumulate) with a request for `old`. Not collective.
    ///
    /// A plain [`accumulate`](Self::accumulate) needs no request: it is done with its data on
    /// return.
    #[inline]
    pub fn request_get_accumulate<B: BufferMut<'env, T>>(
        &self,
        data: &[T],
        old: B,
        rank: Rank,
        offset: usize,
        op: Op,
    ) -> Result<Request<'_, B>> {
        Request::start(self.raw, old, |old, pending| {
            // SAFETY: the request keeps the buffer until the operation is locally complete.
            unsafe { self.start_get_accumulate(data, old.elements(), rank, offset, op) }?;
            pending.extend(self.raw.request(rank));
            Ok(())
        })
    }
}

impl<'epoch, B> Request<'epoch, B> {
    /// `start` issues the operations on the buffer, and lists their requests.
    #[inline]
    pub(crate) fn start(
        window: &'epoch raw::Window,
        buffer: B,
        start: impl FnOnce(&mut B, &mut Pending) -> Result<()>,
    ) -> Result<Self> {
        let (window, pending) = (WindowOf::Borrowed(window), Pending::new());
        let mut request = Self { window, pending, first_polled: None, buffer: None };
        let buffer = request.buffer.insert(MaybeUninit::new(buffer));
        // SAFETY: initialised on the line above.
        start(unsafe { buffer.assume_init_mut() }, &mut request.pending)?;
        Ok(request)
    }

    /// The same request, which keeps its `window` instead of borrowing it.
    #[inline]
    pub(super) fn keeping(mut self, window: Arc<dyn RawWindow>) -> Request<'static, B> {
        let (pending, buffer) = (mem::take(&mut self.pending), self.buffer.take());
        Request { window: WindowOf::Shared(window), pending, first_polled: None, buffer }
    }

    /// Whether [`wait`](Self::wait) would return at once. Not collective, and never blocks.
    #[inline]
    pub fn test(&mut self) -> Result<bool> {
        while let Some(last) = self.pending.last_mut()
            && self.window.test(last)?
        {
            self.pending.pop();
        }
        Ok(self.pending.is_empty())
    }

    /// Waits until the operation is done with the buffer, and returns that. Not collective.
    #[inline]
    pub fn wait(mut self) -> Result<B> {
        self.finish()
    }

    #[inline]
    fn finish(&mut self) -> Result<B> {
        let mut waited = Ok(());
        while let Some(last) = self.pending.pop() {
            waited = waited.and(self.window.wait(last));
        }
        if let WindowOf::Shared(window) = &self.window {
            waited = waited.and_then(|()| window.check_closing());
        }
        let buffer = self.buffer.take().expect("a request was polled after it had finished");
        // SAFETY: the buffer is initialised, and even a failed wait has ended the loan.
        let buffer = unsafe { buffer.assume_init() };
        waited.map(|()| buffer)
    }
}

impl<B> Future for Request<'_, B> {
    type Output = Result<B>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<B>> {
        if let (None, Some(&last)) = (self.first_polled, self.pending.last()) {
            let (mut polls, mut started) = (0_u32, None);
            self.window.wait_unless(last, || {
                polls += 1;
                polls.is_multiple_of(POLLS_PER_CLOCK)
                    && started.get_or_insert_with(Instant::now).elapsed() >= FIRST_POLL
            })?;
        }
        if self.test()? {
            return Poll::Ready(self.finish());
        }
        if self.first_polled.get_or_insert_with(Instant::now).elapsed() < EAGER_POLLS {
            context.waker().wake_by_ref();
        } else {
            self.window.runtime().wake_later(context.waker().clone());
        }
        Poll::Pending
    }
}

impl<B> Unpin for Request<'_, B> {}

impl<B> Drop for Request<'_, B> {
    #[inline]
    fn drop(&mut self) {
        // A borrowed buffer outlives the epoch, so only a vector needs the wait. In a panic the
        // vector is leaked instead, as the target may never answer.
        let leaks = !self.pending.is_empty() && thread::panicking();
        if mem::needs_drop::<B>() && self.buffer.is_some() && !leaks {
            drop(self.finish());
        }
    }
}

impl<B> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("pending", &self.pending).finish_non_exhaustive()
    }
}
