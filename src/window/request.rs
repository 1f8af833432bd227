//! Operations that complete one by one (MPI 4.1, section 12.3.5).

use std::mem::{self, MaybeUninit};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, thread};

use bytemuck::Pod;
use mpi::Rank;

use super::{Epoch, Number};
use crate::{Op, Result, raw};

/// What a request can send: a `Vec<T>`, or a reference to a slice, array or vector that outlives
/// the epoch. The trait is sealed.
pub trait Buffer<'env, T>: sealed::Readable<T> {}

/// What a request can fill: a `Vec<T>`, or a mutable reference to a slice, array or vector that
/// outlives the epoch. The trait is sealed.
pub trait BufferMut<'env, T>: sealed::Writable<T> {}

/// The elements stay in place when a buffer is moved, and out of reach for `'env` if it is leaked.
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
    window: &'epoch raw::Window,
    /// `None` once the operation is done with the buffer.
    pending: Option<raw::Request>,
    /// Always initialised. The wrapper keeps the compiler from assuming that a `&mut` in it is the
    /// only way to its elements.
    buffer: Option<MaybeUninit<B>>,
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
        self.request(data, |data| {
            let data = data.elements();
            // SAFETY: the request keeps the buffer until the put is locally complete.
            unsafe { self.start_put(data, rank, offset) }?;
            Ok(self.raw.request_for_put(rank, size_of_val(data)))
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
        self.request(buffer, |into| {
            // SAFETY: the request keeps the buffer until the get is locally complete.
            unsafe { self.start_get(into.elements(), rank, offset) }?;
            Ok(self.raw.request(rank))
        })
    }

    #[inline]
    fn request<B>(
        &self,
        buffer: B,
        start: impl FnOnce(&mut B) -> Result<Option<raw::Request>>,
    ) -> Result<Request<'_, B>> {
        let mut request = Request { window: self.raw, pending: None, buffer: None };
        let buffer = request.buffer.insert(MaybeUninit::new(buffer));
        // SAFETY: initialised on the line above.
        request.pending = start(unsafe { buffer.assume_init_mut() })?;
        Ok(request)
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
        self.request(old, |old| {
            // SAFETY: the request keeps the buffer until the operation is locally complete.
            unsafe { self.start_get_accumulate(data, old.elements(), rank, offset, op) }?;
            Ok(self.raw.request(rank))
        })
    }
}

impl<B> Request<'_, B> {
    /// Whether [`wait`](Self::wait) would return at once. Not collective, and never blocks.
    #[inline]
    pub fn test(&mut self) -> Result<bool> {
        if let Some(pending) = &mut self.pending
            && self.window.test(pending)?
        {
            self.pending = None;
        }
        Ok(self.pending.is_none())
    }

    /// Waits until the operation is done with the buffer, and returns that. Not collective.
    #[inline]
    pub fn wait(mut self) -> Result<B> {
        self.finish()
    }

    #[inline]
    fn finish(&mut self) -> Result<B> {
        let waited = self.pending.take().map_or(Ok(()), |pending| self.window.wait(pending));
        let buffer = self.buffer.take().expect("a request was polled after it had finished");
        // SAFETY: the buffer is initialised, and even a failed wait has ended the loan.
        let buffer = unsafe { buffer.assume_init() };
        waited.map(|()| buffer)
    }
}

impl<B> Future for Request<'_, B> {
    type Output = Result<B>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<B>> {
        if self.test()? {
            return Poll::Ready(self.finish());
        }
        self.window.runtime().wake_later(context.waker().clone());
        Poll::Pending
    }
}

impl<B> Unpin for Request<'_, B> {}

impl<B> Drop for Request<'_, B> {
    #[inline]
    fn drop(&mut self) {
        // A borrowed buffer outlives the epoch. In a panic, leaking a vector beats waiting.
        let leaks = self.pending.is_some() && thread::panicking();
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
