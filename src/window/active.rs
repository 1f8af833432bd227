//! Epochs in which the target takes part (MPI 4.1, sections 12.5.1 and 12.5.2).

use std::fmt::{self, Display};
use std::sync::Mutex;

use bytemuck::Pod;
use mpi::Rank;

use super::open_epochs::EpochKind;
use super::unwind::{or_abort, refuse_collective, watched};
use super::{Epoch, Window, locked};
use crate::raw::{self, FenceHints, Left};
use crate::{Error, Result};

const OPENING: FenceHints = FenceHints { no_precede: true, no_succeed: false };
const CLOSING: FenceHints = FenceHints { no_precede: false, no_succeed: true };

impl<T: Pod> Window<T> {
    /// Runs `body` between two fences, in an epoch that reaches every rank. Collective.
    ///
    /// No operation reaches a rank before it has made this call. On return, also with an error,
    /// the operations from and to this rank are complete. A panic in `body` ends the job.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let window = farside.allocate::<i32>(&farside.world(), 1)?;
    /// let next = (window.rank() + 1) % window.size();
    /// window.fence(|epoch| epoch.put(&[7], next, 0))?;
    /// assert_eq!(window.with_local(|mine| mine[0])?, 7);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn fence<'env, R, E: From<Error> + Display>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.between_fences(Left::Epoch, || body(&Epoch::new(self, None)))
    }

    /// Runs `body` in a fence epoch. If it fails, `left` says which calls this rank has thereby
    /// skipped, in which its peers may wait for it.
    #[inline]
    pub(super) fn between_fences<R, E: From<Error> + Display>(
        &self,
        left: Left,
        body: impl FnOnce() -> Result<R, E>,
    ) -> Result<R, E> {
        let (raw, mut watchdog) = (&self.raw, None);
        refuse_collective(|| raw.runtime());
        let body = || watched(raw, left, &mut watchdog, or_abort(raw, "a fence epoch", body));
        self.epoch_queue.scope(
            raw,
            EpochKind::Fence,
            || raw.fence(OPENING),
            body,
            || raw.fence(CLOSING),
        )
    }

    /// Runs `body` in an epoch that reaches `targets` (`MPI_Win_start` and `MPI_Win_complete`).
    /// Not collective, but each target must name this rank in a call of [`expose`](Self::expose).
    ///
    /// On return the buffers are free and the gets have arrived; puts are complete at a target
    /// when its `expose` returns. A panic in `body` ends the job.
    ///
    /// A rank that is both target and origin calls `access` inside `expose`:
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let window = farside.allocate::<i32>(&farside.world(), 1)?;
    /// let (rank, size) = (window.rank(), window.size());
    /// let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);
    /// window.expose(&[previous], |_| {
    ///     window.access(&[next], |epoch| epoch.write_value(rank, next, 0))
    /// })?;
    /// assert_eq!(window.with_local(|mine| mine[0])?, previous);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn access<'env, R, E: From<Error>>(
        &'env self,
        targets: &[Rank],
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        let raw = &self.raw;
        let body = || or_abort(raw, "an access epoch", || body(&Epoch::new(self, None)));
        self.epoch_queue.scope(
            raw,
            EpochKind::Access,
            || raw.start(targets),
            body,
            || raw.complete(),
        )
    }

    /// Opens this rank's elements to `origins`, runs `body`, and waits until each origin has
    /// finished its [`access`](Self::access) (`MPI_Win_post` and `MPI_Win_wait`). Not collective.
    /// A panic in `body` ends the job.
    pub fn expose<R, E: From<Error> + Display>(
        &self,
        origins: &[Rank],
        body: impl FnOnce(&Exposure<'_>) -> Result<R, E>,
    ) -> Result<R, E> {
        let (raw, mut watchdog) = (&self.raw, None);
        let exposure = Exposure { raw, finished: Mutex::new(false) };
        let body = || {
            let outcome = or_abort(raw, "an exposure epoch", || body(&exposure));
            watched(raw, Left::Epoch, &mut watchdog, outcome)
        };
        let close = || if *locked(&exposure.finished) { Ok(()) } else { raw.wait_exposure() };
        self.epoch_queue.scope(raw, EpochKind::Exposure, || raw.post(origins), body, close)
    }
}

/// An open exposure epoch, inside [`Window::expose`].
pub struct Exposure<'window> {
    raw: &'window raw::Window,
    /// Set by the first test that succeeds, which has also ended the raw window's epoch.
    finished: Mutex<bool>,
}

impl Exposure<'_> {
    /// Whether every origin has finished, so that `expose` would return at once
    /// (`MPI_Win_test`). Not collective, and never blocks.
    pub fn test(&self) -> Result<bool> {
        let mut finished = locked(&self.finished);
        *finished = *finished || self.raw.test_exposure()?;
        Ok(*finished)
    }
}

impl fmt::Debug for Exposure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exposure").field("window", &self.raw.name()).finish_non_exhaustive()
    }
}
