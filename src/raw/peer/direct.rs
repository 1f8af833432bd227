//! Operations on a neighbour's own memory that are complete when their call returns.
//!
//! While a link is idle, an operation on one run of blocks has up to four ways:
//!
//! | Way | For | Fastest |
//! |---|---|---|
//! | A frame | Any | In bursts, and for long ones |
//! | A call, which the target answers in place | Short ones | Alone, while the target polls |
//! | A call whose data goes past the caches | Puts and gets of some kilobytes | The same, between far cores |
//! | A copy by the kernel | Puts and gets of one block | While the target computes, or does the same |
//!
//! Which of these holds changes while a program runs, so all are timed now and then. Epochs of
//! fence and start have their own trial, in `active`.

use super::call::Caller;
use super::joint_trial::JointTrial;
use super::{ActiveEpochs, NeighbourLock, Remote};
use crate::choice::{Choice, IMPOSSIBLE};
use crate::error::Result;
use crate::memory::{Control, Run};
use crate::protocol::wire::Action;
use crate::protocol::{CallRequest, LocalWindow, LongBuffer};
use crate::sync::Thread;
use crate::sync::thread::Tally;
use crate::transport::{CALL_BYTES, writes_in_a_lap};

const FRAME: usize = 0;
const KERNEL: usize = 1;
const STREAMED_CALL: usize = 2;
/// Last in a trial, so that a neighbour which lags in a joint one has left the kernel by then.
const CALL: usize = 3;

/// Up to this length, a call to a target that polls beats a streamed one and the kernel. It ends a
/// class.
const SHORT_BYTES: usize = if cfg!(test) { 8 } else { 2 << 10 };

/// A short copy by the kernel must win by this factor. Otherwise two ranks that read from each other
/// could both keep to it, as a call then waits for the other's copy to end.
const SHORT_COPY_HANDICAP: u64 = 2;

/// Frames are warmed up for a trial only where no call can stand in for them. The simulator has no
/// caches.
const LONGEST_COLD: usize = if cfg!(test) { LONGEST_COPY } else { CALL_BYTES };

/// Longer copies would hold up the engine, and their operations should return at once.
const LONGEST_COPY: usize = 4 << 20;
/// Lengths within a factor of four share a choice: up to 512 bytes, and so on up to the longest.
/// The longest call ends a class.
pub(super) const CLASSES: usize = 8;
/// Roughly the bytes that take as long as a round trip. A time is divided by the length plus this,
/// so that different lengths of one class can be compared.
pub(super) const TRIP_BYTES: u64 = 8 << 10;
/// After so many operations of up to `TRIP_BYTES` with no wait between them, the next may be part
/// of a burst, and is timed in a frame. The number doubles whenever that gains nothing, because
/// not all waits for operations that are complete come here.
const LONE_IN_A_ROW: u64 = 4;
const MOST_DOUBLINGS: u64 = 5;

/// The origin's buffers of an operation.
pub(in crate::raw) trait Buffers {
    /// The buffer of a put or get, if it is contiguous.
    fn whole(&self, action: Action) -> Option<LongBuffer>;
    /// Writes what the operation carries.
    fn pack(&self, action: Action, payload: &mut [u8]);
    /// Stores what it has fetched.
    fn unpack(&self, action: Action, reply: &[u8]);
}

/// How an origin can reach a neighbour without a frame, and what it has learnt about that.
#[derive(Default)]
pub(in crate::raw) struct Direct {
    /// The window's address in the neighbour, unless it is dynamic.
    base: Option<usize>,
    caller: Caller,
    /// These three need the neighbour's control block.
    pub lock: Option<NeighbourLock>,
    active_epochs: Option<ActiveEpochs>,
    joint_trial: Option<JointTrial>,
    /// For the puts and the gets that the kernel can copy, and for the rest.
    choices: [[Choice<4>; CLASSES]; 3],
    /// The operations done without a frame since the last flush or wait.
    in_a_row: Tally,
    /// Of `LONE_IN_A_ROW`, since a frame last gained.
    doublings: Tally,
    sent: SentInFrame,
}

/// The last operation that had a choice and went in a frame. Its cost is known only once a wait has
/// completed it.
#[derive(Default)]
struct SentInFrame {
    /// One more than the index of its thread, or zero.
    thread: Tally,
    kind: Tally,
    len: Tally,
    /// One more than the time at which it was issued if it is timed, or zero.
    started: Tally,
    /// Not zero if another way had been chosen, but a burst was suspected.
    overruled: Tally,
    /// The thread's operations before it.
    operations: Tally,
}

impl Direct {
    /// `control` is the neighbour's.
    pub fn new(local: &LocalWindow, base: Option<usize>, control: Option<&Control>) -> Self {
        let place = local.node_place(local.own.rank).expect("it is on its own node");
        Self {
            base,
            lock: control.map(|control| NeighbourLock::new(control, place)),
            active_epochs: control.map(|control| ActiveEpochs::new(control, place)),
            joint_trial: control.map(|control| JointTrial::new(&local.own.control, control)),
            ..Self::default()
        }
    }

    #[inline]
    fn suspects_burst(&self) -> bool {
        self.in_a_row.get() >= LONE_IN_A_ROW << self.doublings.get()
    }

    /// Learns from an untimed operation that is done, and has waited so many nanoseconds by the clock.
    #[inline]
    fn learn_from_untimed(&self, choice: &Choice<4>, waited: u64, len: usize) {
        self.in_a_row.add(1);
        if waited > 0 {
            choice.doubt(cost(waited, len));
        }
    }

    #[inline]
    fn choice(&self, kind: usize, len: usize) -> &Choice<4> {
        &self.choices[kind][class_of(len)]
    }
}

/// The buffer of a put or get that is one block at both ends.
#[inline(always)]
fn whole_buffer(buffers: &impl Buffers, action: Action, run: Run) -> Option<LongBuffer> {
    buffers.whole(action).filter(|_| run.count == 1)
}

/// The index among [`Direct::choices`] of an operation that may be `whole`.
#[inline]
fn kind_of(whole: Option<LongBuffer>) -> usize {
    whole.map_or(2, |buffer| usize::from(buffer.is_get()))
}

#[inline]
pub(super) fn class_of(len: usize) -> usize {
    (usize::BITS - ((len - 1) >> 9).leading_zeros()).div_ceil(2) as usize
}

pub(super) fn cost(nanos: u64, len: usize) -> u64 {
    (nanos << 20) / (len as u64 + TRIP_BYTES)
}

impl<'a> Remote<'a> {
    #[inline]
    pub(in crate::raw) fn active_epochs(self) -> Option<&'a ActiveEpochs> {
        self.direct?.active_epochs.as_ref()
    }

    /// Whether [`try_directly`](Self::try_directly) has a chance with so many bytes.
    #[inline]
    pub(in crate::raw) fn may_bypass_frames(self, len: usize) -> bool {
        self.direct.is_some()
            && (self.active_epochs().is_some_and(|it| it.covers(len)) || self.may_settle())
    }

    #[inline]
    fn may_settle(self) -> bool {
        self.link.seems_idle()
            && !self.active_epochs().is_some_and(|it| it.is_unconfirmed(self.link))
    }

    /// Does an operation on `run` without a frame, if the link is idle and that is the
    /// fastest way. Returns whether it did.
    #[inline(always)]
    pub(in crate::raw) fn try_directly(
        self,
        thread: &'static Thread,
        action: Action,
        run: Run,
        buffers: impl Buffers,
    ) -> Result<bool> {
        let Some(direct) = self.direct else { return Ok(false) };
        let (Self { context, link, .. }, len) = (self, run.len * run.count);
        // A short call takes about as long as choosing it would, so a run of them skips that.
        if len <= SHORT_BYTES
            && link.is_settled(context.local.exchange_fences())
            && !direct.suspects_burst()
        {
            let choice = direct.choice(kind_of(whole_buffer(&buffers, action, run)), len);
            if choice.try_repeat(CALL) {
                let request = CallRequest { window: link.window, action, run, is_streamed: false };
                let before = thread.waiting_nanos.get();
                let is_done = self.call(&direct.caller, request, buffers)?;
                match is_done {
                    true => {
                        direct.learn_from_untimed(choice, thread.waiting_nanos.get() - before, len)
                    }
                    false => choice.doubt(IMPOSSIBLE),
                }
                return Ok(is_done);
            }
        }
        self.choose_way(direct, thread, action, run, buffers)
    }

    #[inline(never)]
    fn choose_way(
        self,
        direct: &Direct,
        thread: &'static Thread,
        action: Action,
        run: Run,
        buffers: impl Buffers,
    ) -> Result<bool> {
        let (len, buffer) = (run.len * run.count, whole_buffer(&buffers, action, run));
        let request = CallRequest { window: self.link.window, action, run, is_streamed: false };
        let may_call = request.bytes() <= CALL_BYTES;
        let address = direct.base.map(|base| base.wrapping_add_signed(run.offset));
        let copy = buffer.zip(address).filter(|_| len <= LONGEST_COPY);
        if let Some((buffer, address)) = copy
            && let Some(epochs) = direct.active_epochs.as_ref().filter(|it| it.covers(len))
        {
            return self.try_active_copy(epochs, buffer, address);
        }
        if !((may_call || copy.is_some()) && self.may_settle()) {
            return Ok(false);
        }
        let kind = kind_of(buffer);
        let (choice, context) = (direct.choice(kind, len), self.context);
        let may_stream = may_call && buffer.is_some() && len > SHORT_BYTES;
        if len > SHORT_BYTES
            && let Some(trial) = direct.joint_trial.as_ref().filter(|_| copy.is_some())
        {
            trial.keep_step(choice);
        }
        let (way, is_timed) = match choice.next() {
            (STREAMED_CALL, true) if !may_stream => {
                choice.skip(STREAMED_CALL, IMPOSSIBLE);
                choice.next()
            }
            next => next,
        };
        let (started, waited) = (is_timed.then(|| self.nanos()), thread.waiting_nanos.get());
        let is_burst = len as u64 <= TRIP_BYTES && !is_timed && direct.suspects_burst();
        let is_done = match (way, copy) {
            (FRAME, _) => false,
            _ if is_burst => false,
            (CALL | STREAMED_CALL, _) if may_call => {
                let is_streamed = may_stream && way == STREAMED_CALL;
                self.call(&direct.caller, CallRequest { is_streamed, ..request }, buffers)?
            }
            (KERNEL, Some((buffer, address))) => {
                context.progress.if_settled(&context.engine, self.link, |transport| {
                    transport.copy_directly(self.link.address, buffer, address)
                })?
            }
            _ => false,
        };
        if is_done && let Some(started) = started {
            direct.in_a_row.add(1);
            let handicap =
                if way == KERNEL && len <= SHORT_BYTES { SHORT_COPY_HANDICAP } else { 1 };
            choice.record(way, handicap * cost(self.nanos() - started, len));
        } else if is_done {
            direct.learn_from_untimed(choice, thread.waiting_nanos.get() - waited, len);
        } else if way == FRAME || is_burst {
            let (sent, is_overruled) = (&direct.sent, way != FRAME);
            let started = started.or_else(|| is_overruled.then(|| self.nanos()));
            sent.thread.set(thread.index as u64 + 1);
            sent.kind.set(kind as u64);
            sent.len.set(len as u64);
            sent.started.set(started.map_or(0, |started| started + 1));
            sent.overruled.set(is_overruled.into());
            sent.operations.set(thread.sent.operations());
        } else if is_timed {
            choice.skip(way, IMPOSSIBLE);
        } else {
            choice.doubt(IMPOSSIBLE);
        }
        Ok(is_done)
    }

    /// Notes a flush that had nothing to wait for.
    #[inline]
    pub(super) fn learn_from_flush(self) {
        self.direct.inspect(|direct| direct.in_a_row.set(0));
    }

    /// Learns from a wait, which has spent `waited` nanoseconds by the clock.
    #[inline]
    pub(in crate::raw) fn learn_from_wait(self, thread: &Thread, waited: u64) {
        let Some(direct @ Direct { sent, .. }) = self.direct else { return };
        if !self.link.seems_idle() {
            return;
        }
        direct.in_a_row.set(0);
        if sent.thread.get() != thread.index as u64 + 1 {
            return;
        }
        sent.thread.set(0);
        // A burst shares its round trip.
        let operations = thread.sent.operations().saturating_sub(sent.operations.get()).max(1);
        let len = sent.len.get() as usize;
        let choice = direct.choice(sent.kind.get() as usize, len);
        let share = |nanos| cost(nanos, len) / operations;
        let timed = sent.started.get().checked_sub(1);
        match timed.map(|started| share(self.nanos().saturating_sub(started))) {
            Some(cost) if sent.overruled.get() == 0 => {
                let warm_up = if len > LONGEST_COLD { writes_in_a_lap(len) } else { 0 };
                choice.record_once_warm(FRAME, cost, warm_up)
            }
            Some(cost) if choice.challenge(cost) => direct.doublings.set(0),
            Some(_) => direct.doublings.set(MOST_DOUBLINGS.min(direct.doublings.get() + 1)),
            None if waited > 0 => choice.doubt(share(waited)),
            None => {}
        }
    }

    pub(super) fn nanos(self) -> u64 {
        self.context.progress.elapsed().as_nanos() as u64
    }
}
