//! A series of fence epochs that need not shut the peers out in between.
//!
//! Where a fence is a barrier, as among mapped ranks, the series is one fence epoch, and each step
//! ends with a barrier that matches only other steps. If it matched the closing fence too, a rank
//! that took fewer steps could leave, and lend out memory that another still writes.

use std::fmt::Display;

use bytemuck::Pod;

use super::unwind::{or_abort, refuse_collective};
use super::{Epoch, Window};
use crate::raw::Left;
use crate::{Error, Result};

impl<T: Pod> Window<T> {
    /// Runs `body` with a way to take any number of steps, each of which is a fence epoch.
    /// Collective, and every rank takes the same number of steps. An error from `body` may end the
    /// job if the others take more.
    ///
    /// Where [`fence`](Self::fence) costs two barriers, as between mapped ranks, a step costs one.
    /// In return [`with_local`](Self::with_local) may be refused: read this rank through an epoch.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let window = farside.allocate::<u64>(&farside.world(), 2)?;
    /// let (rank, next) = (window.rank(), (window.rank() + 1) % window.size());
    /// window.fence_steps(|steps| {
    ///     for round in 1..10 {
    ///         steps.step(|epoch| {
    ///             assert_eq!(epoch.read_value(rank, (round + 1) % 2)?, round as u64 - 1);
    ///             epoch.write_value(round as u64, next, round % 2)
    ///         })?;
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn fence_steps<R, E: From<Error> + Display>(
        &self,
        body: impl FnOnce(&mut Steps<'_, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        let steps = &mut Steps { window: self };
        if !self.raw.fences_by_barrier() {
            return body(steps);
        }
        self.between_fences(Left::Steps, || body(steps))
    }
}

/// The steps of [`Window::fence_steps`].
#[derive(Debug)]
pub struct Steps<'window, T: Pod> {
    window: &'window Window<T>,
}

impl<T: Pod> Steps<'_, T> {
    /// Runs `body` in an epoch that reaches every rank, and then a fence. Collective.
    ///
    /// On return, also with an error, the operations from and to this rank are complete. A panic
    /// in `body` ends the job.
    #[inline]
    pub fn step<'env, R, E: From<Error> + Display>(
        &'env mut self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        let (window, raw) = (self.window, &self.window.raw);
        if !raw.fences_by_barrier() {
            return window.fence(body);
        }
        refuse_collective(|| raw.runtime());
        let result = or_abort(raw, "a fence epoch", || body(&Epoch::new(window, None)));
        let stepped = raw.step();
        result.and_then(|value| Ok(stepped.map(|()| value)?))
    }
}
