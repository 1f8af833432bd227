//! Notified access: operations that tell their target when the data has arrived.

use bytemuck::Pod;
use mpi::Rank;

use super::{Epoch, Number, Window};
use crate::{Op, Result};

impl<T: Pod> Epoch<'_, T> {
    /// A [`write`](Self::write) that then adds one to the counter `signal` of `rank`, in the same
    /// message if the data is small. Whoever sees the count sees the data. Not collective, and it
    /// needs no flush.
    ///
    /// Each rank of a window has [`SIGNALS`](crate::SIGNALS) counters, which start at zero.
    ///
    /// On a [dynamic window](crate::DynamicWindow), this and every other call that changes a signal
    /// first waits for a round trip. If `rank` has refused an access, the call returns that error
    /// and leaves the signal alone.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let window = farside.allocate::<u64>(&farside.world(), 2)?;
    /// let next = (window.rank() + 1) % window.size();
    /// window.lock_all(|epoch| {
    ///     epoch.put_notify(&[4, 2], next, 0, 0)?;
    ///     window.wait_signal(0, 1)?;
    ///     assert_eq!(epoch.read_value(window.rank(), 1)?, 2);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn put_notify(&self, data: &[T], rank: Rank, offset: usize, signal: usize) -> Result<()> {
        self.raw.check_signal(signal)?;
        let refusals = self.raw.refusals_by(rank);
        // SAFETY: `release` ends the loan, whatever becomes of the signal.
        unsafe { self.start_put(data, rank, offset) }?;
        let signalled = self.raw.signal_since(rank, signal, Some(refusals));
        let released = self.release(data, rank);
        signalled.and(released)
    }

    /// Adds one to the counter `signal` of `rank`, once the operations issued to that rank so far
    /// have reached it. Not collective.
    #[inline]
    pub fn notify(&self, rank: Rank, signal: usize) -> Result<()> {
        self.check(rank)?;
        self.raw.signal(rank, signal)
    }

    /// Sets the counter `signal` of `rank` to `value`, once the operations issued to that rank so
    /// far have reached it. Short ones share its message. Not collective, and it needs no flush.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// # let window = farside.allocate::<u8>(&farside.world(), 64)?;
    /// const LENGTH: usize = 0;
    /// window.lock_all(|epoch| {
    ///     epoch.write(b"hello", 0, 0)?;
    ///     epoch.set_signal(0, LENGTH, 5)
    /// })?;
    /// assert_eq!(window.wait_signal(LENGTH, 1)?, 5);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn set_signal(&self, rank: Rank, signal: usize, value: u64) -> Result<()> {
        self.check(rank)?;
        self.raw.set_signal(rank, signal, value)
    }
}

impl<T: Number> Epoch<'_, T> {
    /// An [`accumulate`](Self::accumulate) with a signal, as in [`put_notify`](Self::put_notify).
    /// Not collective.
    #[inline]
    pub fn accumulate_notify(
        &self,
        data: &[T],
        rank: Rank,
        offset: usize,
        op: Op,
        signal: usize,
    ) -> Result<()> {
        self.raw.check_signal(signal)?;
        let refusals = self.raw.refusals_by(rank);
        self.accumulate(data, rank, offset, op)?;
        self.raw.signal_since(rank, signal, Some(refusals))
    }
}

impl<T: Pod> Window<T> {
    /// Waits until this rank's counter `signal` is at least `count`, and returns its value. Not
    /// collective, and it needs no epoch.
    #[inline]
    pub fn wait_signal(&self, signal: usize, count: u64) -> Result<u64> {
        self.raw.wait_signal(signal, count)
    }

    /// Waits until any pair of a signal and a count in `wanted` would end a
    /// [`wait_signal`](Self::wait_signal). Returns the position of the first such pair, and the
    /// value of its counter. Not collective, and it needs no epoch.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// # let window = farside.allocate::<u8>(&farside.world(), 0)?;
    /// window.lock_all(|epoch| epoch.notify(window.rank(), 7))?;
    /// assert_eq!(window.wait_any_signal(&[(3, 1), (7, 1)])?, (1, 1));
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn wait_any_signal(&self, wanted: &[(usize, u64)]) -> Result<(usize, u64)> {
        self.raw.wait_any_signal(wanted)
    }

    /// The value of this rank's counter `signal`, without waiting. Not collective.
    #[inline]
    pub fn signal_count(&self, signal: usize) -> Result<u64> {
        self.raw.signal_count(signal)
    }
}
