//! The window of a collection: its lifelong epoch, its transfers, and the phases that lend it.

use std::fmt::Display;
use std::ops::Range;

use bytemuck::Pod;
use mpi::Rank;
use scopeguard::{ScopeGuard, guard};

use crate::raw::{self, Action, BarrierKind, Input, Left, Output, Run, Shape, Target};
use crate::window::{Pending, elements_of, or_abort, refuse_collective, watched};
use crate::{Epoch, Error, Request, Result, Window};

/// What the ranks have agreed that this one may do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Permit {
    Everything,
    Reading,
    /// Some rank may hold a mutable slice. It stays so if a phase fails to begin or end.
    Nothing,
}

pub(super) struct Storage<T> {
    pub window: Window<T>,
    permit: Permit,
}

/// `count` rows of `len` elements, which start at element `first` and lie `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub first: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

impl Rows {
    pub fn one(first: usize, len: usize) -> Self {
        Self { first: first as isize, len, count: 1, stride: 0 }
    }

    fn shape<T>(self) -> Shape<'static> {
        let (len, count) = (self.len * size_of::<T>(), self.count);
        if count == 1 || self.stride == self.len as isize {
            return Shape::Bytes(len * count);
        }
        Shape::Strided(Run { offset: 0, len, count, stride: self.stride * size_of::<T>() as isize })
    }
}

/// What a transfer moves between a buffer and one rank.
pub(super) struct Piece {
    pub local: Rows,
    pub rank: Rank,
    pub target: Rows,
}

impl<T: Pod> Storage<T> {
    pub fn new(window: Window<T>) -> Result<Self> {
        window.raw.lock_all(true)?;
        Ok(Self { window, permit: Permit::Everything })
    }

    #[inline]
    pub fn raw(&self) -> &raw::Window {
        &self.window.raw
    }

    /// Fails unless the phase allows an access that reads, or that `writes`.
    #[inline]
    pub fn check(&self, writes: bool) -> Result<()> {
        match self.permit {
            Permit::Everything => Ok(()),
            Permit::Reading if !writes => Ok(()),
            Permit::Reading => self.refuse("write", "the ranks are reading in place"),
            Permit::Nothing => self.refuse("access it", "an earlier phase has not ended"),
        }
    }

    #[cold]
    fn refuse(&self, call: &str, reason: &'static str) -> Result<()> {
        self.raw().refuse(|window| Error::WrongEpoch { window, call: call.into(), reason })
    }

    /// The collection's epoch, if the phase allows an access that reads, or that `writes`. It never
    /// ends, so use only those of its operations that are done with their buffers on return.
    #[inline]
    pub fn epoch(&self, writes: bool) -> Result<Epoch<'_, T>> {
        self.check(writes).map(|()| Epoch::new(&self.window, None))
    }

    #[cold]
    pub fn out_of_range<R>(&self, dimension: usize, range: Range<u128>, len: usize) -> Result<R> {
        self.raw().refuse(|window| Error::Index { window, dimension, range, len })
    }

    /// Fails unless the buffer that the caller knows as `name` has the `wanted` length.
    pub fn check_len(&self, name: &str, len: usize, wanted: usize) -> Result<()> {
        if len == wanted {
            return Ok(());
        }
        self.raw().refuse(|window| {
            Error::Argument(format!("{window}: `{name}` has {len} elements instead of {wanted}"))
        })
    }

    /// Starts `action`, which is a put, get or accumulate, on each piece, and lists its requests.
    ///
    /// # Safety
    /// The local rows from `buffer` must be valid for the action until those requests are complete.
    unsafe fn start(
        &self,
        action: Action,
        buffer: *const T,
        pieces: impl Iterator<Item = Piece>,
        pending: &mut Pending,
    ) -> Result<()> {
        self.check(action.writes())?;
        let (raw, mut ranks) = (self.raw(), smallvec::SmallVec::<Rank, 8>::new());
        let on_failure = self.flush_on_failure();
        for Piece { local, rank, target } in pieces {
            let (base, shape) = (buffer.wrapping_offset(local.first).cast(), local.shape::<T>());
            let at = Target { rank, displacement: target.first, shape: target.shape::<T>() };
            // SAFETY: the caller's promise.
            unsafe {
                match action {
                    Action::Accumulate(kernel) => raw.accumulate(kernel, Input { base, shape }, at),
                    Action::Put => raw.put(Input { base, shape }, at),
                    _ => raw.get(Output { base: base.cast_mut(), shape }, at),
                }
            }?;
            if ranks.last() != Some(&rank) {
                ranks.push(rank);
            }
        }
        // All leave before any is waited for, so they take one round trip together.
        for mut request in ranks.into_iter().filter_map(|rank| raw.request(rank)) {
            raw.test_without_turn(&mut request)?;
            pending.push(request);
        }
        ScopeGuard::into_inner(on_failure);
        Ok(())
    }

    /// A guard for errors and panics: dropping it waits until no operation uses a buffer of the
    /// caller's. After success, the caller disarms it with `into_inner`.
    pub fn flush_on_failure(&self) -> ScopeGuard<(), impl FnOnce(())> {
        guard((), |()| drop(self.raw().flush_local_all()))
    }

    /// Does `action` on each piece, and waits until it is done with the buffer.
    ///
    /// # Safety
    /// The local rows from `buffer` must be valid for the action.
    pub unsafe fn transfer(
        &self,
        action: Action,
        buffer: *const T,
        pieces: impl Iterator<Item = Piece>,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the request is waited for.
        let start =
            |(): &mut (), pending: &mut _| unsafe { self.start(action, buffer, pieces, pending) };
        Request::start(self.raw(), (), start)?.wait()
    }

    /// Starts to get each piece into `buffer`.
    ///
    /// # Safety
    /// The local rows must lie within `buffer`.
    pub unsafe fn request(
        &self,
        buffer: Vec<T>,
        pieces: impl Iterator<Item = Piece>,
    ) -> Result<Request<'_, Vec<T>>> {
        // SAFETY: the caller's promise, and the request keeps the vector.
        Request::start(self.raw(), buffer, |buffer, pending| unsafe {
            self.start(Action::Get, buffer.as_mut_ptr(), pieces, pending)
        })
    }

    /// Completes this rank's operations, and waits until all ranks have.
    pub fn sync(&self) -> Result<()> {
        self.raw().flush_all()?;
        self.window.barrier()
    }

    /// Begins or ends a phase. Each kind of phase has its own kind of barrier, which it passes at
    /// both ends. So a rank is inside a phase only while all others are in the same one, or are
    /// waiting at its ends, even if the ranks' calls do not match.
    fn change_phase(&mut self, call: &str, barrier: BarrierKind, next: Permit) -> Result<()> {
        refuse_collective(|| self.raw().runtime());
        self.permit = Permit::Nothing;
        self.raw().flush_all()?;
        self.raw().barrier_of(call, barrier)?;
        self.permit = next;
        Ok(())
    }

    pub fn with_local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        const CALL: &str = "with_local";
        self.check(true)?;
        self.change_phase(CALL, BarrierKind::Fence, Permit::Nothing)?;
        // SAFETY: every rank has completed its operations, and issues none until all have left.
        let mine = unsafe { &mut *elements_of(self.raw().local()) };
        let result = or_abort(self.raw(), CALL, || body(mine));
        self.change_phase(CALL, BarrierKind::Fence, Permit::Everything).map(|()| result)
    }

    /// Lends `body` the `collection` and its local elements. `of` and `shared` both give its
    /// storage, which cannot stay borrowed mutably while `body` has the collection.
    pub fn read_in_place<C, R, E: From<Error> + Display>(
        collection: &mut C,
        of: fn(&mut C) -> &mut Self,
        shared: fn(&C) -> &Self,
        body: impl FnOnce(&C, &[T]) -> Result<R, E>,
    ) -> Result<R, E> {
        const CALL: &str = "read_in_place";
        of(collection).check(true)?;
        of(collection).change_phase(CALL, BarrierKind::Step, Permit::Reading)?;
        let (raw, mut watchdog) = (shared(collection).raw(), None);
        // SAFETY: every rank has completed its operations, and only reads until all have left.
        let mine = unsafe { &*elements_of(raw.local()) };
        let result = or_abort(raw, CALL, || {
            watched(raw, Left::Epoch, &mut watchdog, body(collection, mine))
        });
        let ended = of(collection).change_phase(CALL, BarrierKind::Step, Permit::Everything);
        result.and_then(|value| Ok(ended.map(|()| value)?))
    }
}

impl<T> Drop for Storage<T> {
    fn drop(&mut self) {
        // After a failure of the engine there is nothing left to complete.
        drop(self.window.raw.unlock_all());
    }
}
