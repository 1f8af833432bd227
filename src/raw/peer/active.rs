//! Long puts and gets on a neighbour's own memory in epochs of fence or start.
//!
//! The kernel can copy them once the neighbour shows its [`Admission`](crate::protocol::Admission).
//! No reply tells what frames cost in such an epoch, and the neighbour's share of the work delays
//! only the next. So the first long operation chooses the way for the whole epoch, and is timed until
//! its like in a later one.

use super::Remote;
use super::direct::{CLASSES, TRIP_BYTES, class_of, cost};
use crate::choice::Choice;
use crate::error::Result;
use crate::memory::Control;
use crate::protocol::{Link, LongBuffer, Route};
use crate::sync::thread::Tally;

const KERNEL: usize = 0;

/// Shorter operations are quicker in the frame that closes the epoch.
const SHORTEST_COPY: usize = if cfg!(test) { 16 } else { TRIP_BYTES as usize };
/// The origin waits a nanosecond for each so many bytes, as the neighbour may still be reading
/// the last epoch's frames.
const BYTES_PER_NANO: u64 = 4;

/// The kernel or frames, for operations of one kind and about one length. Ranks that exchange data
/// wait for each other, so a trial shows something only if they try the same way together.
#[derive(Default)]
struct Trial {
    choice: Choice<2, true>,
    /// Of the last use: its way, and one more than the time at which it began if it is timed.
    way: Tally,
    started: Tally,
    len: Tally,
}

impl Trial {
    fn next(&self, now: u64, len: usize) -> usize {
        if let Some(started) = self.started.get().checked_sub(1) {
            let took = cost(now.saturating_sub(started), self.len.get() as usize);
            self.choice.record(self.way.get() as usize, took);
        }
        let (way, is_timed) = self.choice.next();
        self.way.set(way as u64);
        self.len.set(len as u64);
        self.started.set(if is_timed { now + 1 } else { 0 });
        way
    }
}

/// What an origin keeps about its active epochs on one neighbour. Threads may undo each other's
/// writes, on which only the choice depends.
pub(in crate::raw) struct ActiveEpochs {
    control: Control,
    /// This rank's among those of the node.
    place: usize,
    /// For puts and for gets.
    trials: [[Trial; CLASSES]; 2],
    /// If the latest epoch is such a one, the number of its first request, and otherwise zero.
    first_request: Tally,
    /// One more than the way that it has chosen, or zero.
    way: Tally,
}

impl ActiveEpochs {
    pub fn new(control: &Control, place: usize) -> Self {
        let (trials, first_request, way) = Default::default();
        Self { control: control.clone(), place, trials, first_request, way }
    }

    /// Notes the first access to the neighbour in an epoch of any kind.
    #[inline]
    pub fn open(&self, is_active: bool, link: &Link) {
        self.first_request.set(if is_active { link.last_sent() + 1 } else { 0 });
        self.way.set(0);
    }

    /// Whether a contiguous put or get of so many bytes is one of this module's.
    #[inline]
    pub fn covers(&self, len: usize) -> bool {
        len >= SHORTEST_COPY && self.first_request.get() != 0
    }

    /// Whether the link cannot be settled, as nothing has asked the neighbour if it is in the epoch.
    #[inline]
    pub fn is_unconfirmed(&self, link: &Link) -> bool {
        link.last_sent() < self.first_request.get()
    }

    fn way_for(&self, buffer: LongBuffer, now: u64) -> usize {
        let trial = &self.trials[usize::from(buffer.is_get())][class_of(buffer.len())];
        let way = self
            .way
            .get()
            .checked_sub(1)
            .map_or_else(|| trial.next(now, buffer.len()), |way| way as usize);
        self.way.set(way as u64 + 1);
        way
    }
}

impl Remote<'_> {
    /// Has the kernel copy to or from `address`, if that is the faster way and the neighbour is ready
    /// in time. Returns whether it did.
    #[inline(never)]
    pub(super) fn try_active_copy(
        self,
        epochs: &ActiveEpochs,
        buffer: LongBuffer,
        address: usize,
    ) -> Result<bool> {
        let (Self { context, link, rank, .. }, started) = (self, self.nanos());
        if epochs.way_for(buffer, started) != KERNEL {
            return Ok(false);
        }
        // `None` while the neighbour is not ready.
        let attempt = || {
            context.progress.bypass(&context.engine, |endpoint, transport| {
                let Some(admission) = endpoint.admission(link) else { return Some(false) };
                let is_ready = admission.is_shown(&epochs.control, epochs.place);
                is_ready.then(|| transport.copy_directly(link.address, buffer, address))
            })
        };
        let (mut outcome, deadline) =
            (Ok(None), started + (buffer.len() as u64 + TRIP_BYTES) / BYTES_PER_NANO);
        let is_over = || {
            outcome = attempt();
            outcome != Ok(None) || self.nanos() > deadline
        };
        let stall = || context.stalled_on_rank("an operation", rank);
        context.progress.wait(Route::Inbox, is_over, stall)?;
        Ok(outcome? == Some(true))
    }
}
