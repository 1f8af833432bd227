//! Epochs in which the target takes no part (MPI 4.1, section 12.5.3).

use bytemuck::Pod;
use mpi::Rank;

use super::open_epochs::EpochKind;
use super::{Epoch, Window, elements_of};
use crate::sync::thread;
use crate::{Error, LockKind, Result};

impl<T: Pod> Window<T> {
    /// Runs `body` in an epoch that holds a lock on `rank` and reaches only that rank. Not
    /// collective. On return, even by an error or a panic, every operation is complete.
    ///
    /// Readers that come and go cannot starve a writer. The request for a remote lock travels
    /// with the operations: if code in `body` relies on the lock for anything else,
    /// [`flush`](Epoch::flush) first. Threads of one process that lock the same rank take turns;
    /// to work at once, they share one epoch.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// # let window = farside.allocate::<u64>(&farside.world(), 1)?;
    /// window.lock(farside::LockKind::Exclusive, 0, |epoch| {
    ///     let balance = epoch.read_value(0, 0)?;
    ///     epoch.write_value(2 * balance + 1, 0, 0)
    /// })?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn lock<'env, R, E: From<Error>>(
        &'env self,
        kind: LockKind,
        rank: Rank,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.lock_one(kind, rank, false, body)
    }

    /// Like [`lock`](Self::lock), but takes no lock at the target (`MPI_MODE_NOCHECK`). Not
    /// collective.
    ///
    /// # Safety
    ///
    /// Until this returns, no process holds or asks for a conflicting lock on `rank`.
    /// [`with_local`](Self::with_local) counts as an exclusive lock.
    #[inline]
    pub unsafe fn lock_unchecked<'env, R, E: From<Error>>(
        &'env self,
        kind: LockKind,
        rank: Rank,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.lock_one(kind, rank, true, body)
    }

    /// Runs `body` in an epoch that reaches every rank, and takes a shared lock on each when it
    /// is first accessed. Not collective. On return, even by an error or a panic, every operation
    /// is complete.
    ///
    /// Threads that call this at the same time share the locks, which last until all have left.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// # let window = farside.allocate::<u64>(&farside.world(), 1)?;
    /// window.lock_all(|epoch| {
    ///     std::thread::scope(|threads| {
    ///         let other = threads.spawn(|| epoch.fetch_add(1, 0, 0));
    ///         assert_ne!(epoch.fetch_add(1, 0, 0)?, other.join().unwrap()?);
    ///         Ok(())
    ///     })
    /// })?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn lock_all<'env, R, E: From<Error>>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.lock_every(false, body)
    }

    /// Like [`lock_all`](Self::lock_all), but takes no locks (`MPI_MODE_NOCHECK`). Not collective.
    ///
    /// # Safety
    ///
    /// Until every `lock_all` epoch of this process has ended, owned ones included, no process
    /// holds or asks for an exclusive lock in the window. [`with_local`](Self::with_local) counts
    /// as one.
    #[inline]
    pub unsafe fn lock_all_unchecked<'env, R, E: From<Error>>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.lock_every(true, body)
    }

    /// Lends this rank's elements to `body`, under an exclusive lock. Not collective, but it
    /// waits until no peer holds a lock on this rank, and peers wait until it returns.
    ///
    /// Inside an epoch that covers this rank, [`read`](Epoch::read) and [`write`](Epoch::write)
    /// its elements instead.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let window = farside.allocate::<f64>(&farside.world(), 4)?;
    /// window.with_local(|mine| mine.fill(0.25))?;
    /// assert_eq!(window.with_local(|mine| mine.iter().sum::<f64>())?, 1.0);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn with_local<R>(&self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        // SAFETY: the window's memory is initialised and aligned, and nothing else can reach it.
        self.alone(|| Ok(body(unsafe { &mut *elements_of(self.raw.local()) })))
    }

    /// Runs `body` while no operation of any rank or thread can touch this rank's memory.
    #[inline]
    pub(super) fn alone<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        self.lock(LockKind::Exclusive, self.rank(), |_| body())
    }

    #[inline(always)]
    fn lock_one<'env, R, E: From<Error>>(
        &'env self,
        kind: LockKind,
        rank: Rank,
        unchecked: bool,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        let epoch = Epoch::new(self, Some(rank));
        self.epoch_queue.scope(
            &self.raw,
            EpochKind::Lock(rank),
            #[inline(always)]
            move || self.raw.lock(kind, rank, unchecked),
            || body(&epoch),
            #[inline(always)]
            move || self.raw.unlock(rank),
        )
    }

    #[inline(always)]
    fn lock_every<'env, R, E: From<Error>>(
        &'env self,
        unchecked: bool,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.epoch_queue.scope(
            &self.raw,
            EpochKind::LockAll,
            #[inline(always)]
            move || self.join_lock_all(unchecked),
            || body(&Epoch::new(self, None)),
            #[inline(always)]
            move || self.leave_lock_all(),
        )
    }

    /// Joins the process's `lock_all` epoch, and opens that if nobody is in it.
    #[inline(always)]
    pub(super) fn join_lock_all(&self, unchecked: bool) -> Result<()> {
        let join = |count| (count > 0).then_some(count + 1);
        if !self.raw.is_passive() || self.count_sharers(join).is_none() {
            self.raw.lock_all(unchecked)?;
            self.count_sharers(|_| Some(1));
        }
        Ok(())
    }

    /// Completes the caller's operations, and closes the epoch if nobody else is in it.
    #[inline(always)]
    pub(super) fn leave_lock_all(&self) -> Result<()> {
        match self.count_sharers(|count| (count == 1).then_some(0)) {
            Some(_) => self.raw.unlock_all(),
            None => self.leave_others_in_lock_all(),
        }
    }

    /// The others keep the epoch open, so this thread completes its operations by a flush. They may
    /// all leave meanwhile, and then it falls to this thread to close the epoch after all.
    #[inline(never)]
    fn leave_others_in_lock_all(&self) -> Result<()> {
        let flushed = self.raw.flush_all();
        match self.count_sharers(|count| Some(count - 1)) {
            Some(0) => flushed.and(self.raw.unlock_all()),
            _ => flushed,
        }
    }

    /// Sets `sharers` to what `update` returns, unless that is `None`, and returns the same.
    #[inline(always)]
    fn count_sharers(&self, update: impl FnOnce(usize) -> Option<usize>) -> Option<usize> {
        self.sharers.with(thread::current(), |count| update(*count).inspect(|&new| *count = new))
    }
}
