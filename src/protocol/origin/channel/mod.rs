//! The origin's state machine: it turns lanes and long transfers into requests, in order.
//!
//! A request that finds no credit waits in the channel's backlog, and each reply sends more of
//! that. So a long operation streams while its thread does something else. A channel with a
//! backlog always has a reply or a long transfer to come.
//!
//! The endpoint owns each [`Channel`], so only the thread that holds the engine touches it.

mod backlog;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::lane::Batch;
use super::replies::Replies;
use super::{
    Account, Acknowledge, Dispatch, Flags, Lanes, Link, LongTransfer, Receipt, Refusal, Tags,
};
use crate::error::Result;
use crate::memory::Sink;
use crate::protocol::output::{Outputs, memory_of};
use crate::protocol::wire::{Bulk, Closing, Envelope, Fault, Message, Opening};
use crate::protocol::{Admission, Routing};
use crate::sync::{Thread, fence};

/// A frame up to this length may wait for credit without holding up its thread. It describes gets,
/// or it is short; longer ones are better made when they can leave, while they are in the cache.
/// The simulator's frames are tiny, and it has to meet both kinds.
const LIGHT_FRAME: usize = if cfg!(test) { 100 } else { 1024 };

/// What a channel needs to send.
pub struct Sending<'a> {
    pub account: &'a mut Account,
    pub routing: &'a Routing,
    pub tags: &'a Tags,
    pub out: &'a mut Outputs,
    /// See [`Envelope::stamp`].
    pub stamp: u32,
}

/// The part of a request that says where it stands among the channel's others.
#[derive(Clone, Copy)]
struct Head {
    number: u64,
    envelope: Envelope,
    holds_lock: bool,
}

enum Work {
    Records(Batch),
    /// What is left of a long transfer, and its loan.
    Long(LongTransfer, u64),
}

impl Work {
    fn memory(&self) -> usize {
        size_of::<(Head, Self)>() + if let Self::Records(batch) = self { batch.memory() } else { 0 }
    }
}

/// The engine's side of a link: the requests that wait to leave, and those that wait for replies.
pub struct Channel {
    link: Arc<Link>,
    /// The numbers of the last request queued, of the last that wants a reply, and of the last
    /// with an operation that a flush has to wait for.
    queued: u64,
    asked: u64,
    last_operation: u64,
    /// How many requests have closed an active epoch, and the number of the last.
    closings: u32,
    last_closing: u64,
    /// What the last `flush_since` to send anything waits for.
    flushed: Receipt,
    /// Whether the requests queued so far ask for the lock, and do not release it.
    wants_lock: bool,
    backlog: VecDeque<(Head, Work)>,
    /// The stamp of the last request that has left, and whether the lock is held after it.
    sent_stamp: u32,
    holds_lock: bool,
    /// The cost of the requests since the last that wants a reply.
    unasked: usize,
    /// Whether one of those may have to wait at the target.
    may_wait_unasked: bool,
    long_pieces: u32,
    /// Whether the last request to leave was a long get that needs no reply.
    has_waived_reply: bool,
    replies: Replies,
    /// The deadlock for which the lock was last withdrawn.
    deadlock: String,
}

impl Channel {
    pub fn new(link: Arc<Link>) -> Self {
        Self {
            link,
            queued: 0,
            asked: 0,
            last_operation: 0,
            closings: 0,
            last_closing: 0,
            flushed: Receipt::default(),
            wants_lock: false,
            backlog: VecDeque::new(),
            sent_stamp: 0,
            holds_lock: false,
            unasked: 0,
            may_wait_unasked: false,
            long_pieces: 0,
            has_waived_reply: false,
            replies: Replies::default(),
            deadlock: String::new(),
        }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn is_idle(&self) -> bool {
        self.replies.is_empty()
    }

    /// Whether everything issued is complete, and the target would serve a new request at once. If
    /// so, flushes need no lock until the next operation.
    #[inline]
    pub fn settle(&self, stamp: u32) -> bool {
        let is_settled = self.has_nothing_unanswered()
            && self.sent_stamp == stamp
            // After a withdrawal the target refuses requests.
            && self.deadlock.is_empty()
            && self.link.flags.try_settle();
        if is_settled {
            self.link.settled_after.store(u64::from(stamp) + 1, Relaxed);
        }
        is_settled
    }

    /// What the target will show once it has done all that was issued, and would serve a new
    /// request at once. `None` if only a reply could tell.
    pub fn admission(&self, stamp: u32) -> Option<Admission> {
        let flags = self.link.flags.load();
        let can_be_shown = (self.queued == self.last_closing || self.has_nothing_unanswered())
            && self.deadlock.is_empty()
            && !flags.intersects(Flags::LANES | Flags::WANTS_SHARED | Flags::WANTS_EXCLUSIVE);
        let needs_post = flags.contains(Flags::WANTS_POST);
        can_be_shown.then_some(Admission { fences: stamp, closings: self.closings, needs_post })
    }

    /// Whether this process has asked for the target's lock, and has not begun to release it.
    pub fn wants_lock(&self) -> bool {
        self.wants_lock
    }

    /// The number of the last request, unless that waits for credit.
    pub fn last_sent(&self) -> Option<u64> {
        self.backlog.is_empty().then_some(self.queued)
    }

    /// Sends the lanes for a thread that cannot wait, unless the backlogs are full.
    pub fn try_push(&mut self, thread: &'static Thread, sending: &mut Sending<'_>) {
        if self.backlog.is_empty() || sending.out.backlog_bytes <= sending.routing.backlog_bytes() {
            self.send(Dispatch::PUSH, thread, sending);
        }
    }

    /// Queues the lanes, merged where they fit, with the synchronisation on the last frame.
    pub fn send(
        &mut self,
        dispatch: Dispatch,
        thread: &'static Thread,
        sending: &mut Sending<'_>,
    ) -> Receipt {
        let Dispatch { lanes, closing, signal, acknowledge } = dispatch;
        let loans = self.link.last_loan();
        let (mut last, others) = self.link.take_first(lanes, thread, &mut sending.out.pool);
        if !others.is_empty() || last.as_ref().is_some_and(Batch::is_empty) {
            last = self.merge_lanes(others, last, thread, sending);
        }
        if lanes == Lanes::ALL {
            self.link.dispatched_loans.store(loans, Relaxed);
        }
        let is_unconfirmed = match acknowledge {
            Acknowledge::Nothing => false,
            Acknowledge::Operations => self.asked < self.last_operation,
            Acknowledge::Everything => self.asked < self.queued || self.link.flags.wants_opening(),
        };
        if last.is_some() || closing.is_some() || signal.is_some() || is_unconfirmed {
            let wants_reply = acknowledge != Acknowledge::Nothing;
            let batch = last.unwrap_or_else(|| sending.out.empty_batch());
            let envelope = Envelope { closing, signal, wants_reply, ..Envelope::default() };
            self.queue_records(batch, envelope, sending);
        } else {
            self.settle(sending.stamp);
        }
        let acknowledged =
            if acknowledge == Acknowledge::Operations { self.last_operation } else { self.queued };
        Receipt { sent: self.must_leave(sending), returned: loans, acknowledged }
    }

    /// Queues the `others` and then the `first` lane's batch, but returns the last frame's instead.
    #[inline(never)]
    fn merge_lanes(
        &mut self,
        mut others: Lanes,
        mut first: Option<Batch>,
        thread: &'static Thread,
        sending: &mut Sending<'_>,
    ) -> Option<Batch> {
        let mut last = None::<Batch>;
        loop {
            let next =
                others.next().map(|lane| self.link.take_batch(lane, thread, &mut sending.out.pool));
            let Some(mut batch) = next.or_else(|| first.take()) else { return last };
            let limit = self.link.frame_limit();
            if batch.is_empty()
                || last.as_mut().is_some_and(|last| last.try_merge(&mut batch, limit))
            {
                sending.out.pool.give(batch.frame);
                sending.out.pool.give_sinks(batch.sinks);
            } else if let Some(full) = last.replace(batch) {
                self.queue_records(full, Envelope::default(), sending);
            }
        }
    }

    /// The request that must leave before a thread may add to the backlog.
    #[inline]
    fn must_leave(&self, sending: &Sending<'_>) -> u64 {
        let is_heavy = |(_, work): &(Head, Work)| matches!(work, Work::Records(batch) if batch.frame.len() > LIGHT_FRAME);
        let is_full = self.backlog.back().is_some_and(|last| {
            is_heavy(last) || sending.out.backlog_bytes > sending.routing.backlog_bytes()
        });
        if is_full { self.queued } else { 0 }
    }

    /// Flushes the link, unless another flush has begun since [`Link::flushes`] returned `since`.
    /// That one covers the caller's operations too, so its receipt is returned.
    pub fn flush_since(
        &mut self,
        since: u64,
        thread: &'static Thread,
        sending: &mut Sending<'_>,
    ) -> Receipt {
        if self.link.flushes.load(Relaxed) == since {
            self.link.flushes.store(since + 1, Relaxed);
            fence(SeqCst);
            self.flushed = self.send(Dispatch::FLUSH, thread, sending);
        }
        self.flushed
    }

    /// Queues `record` behind the operations that were issued before it, in their frame if it fits.
    pub fn send_bulk(
        &mut self,
        record: Bulk<'_>,
        old: Option<Sink<'static>>,
        thread: &'static Thread,
        sending: &mut Sending<'_>,
    ) -> Receipt {
        let mut batch = sending.out.empty_batch();
        record.append_to(&mut batch.frame);
        if let Some(old) = old {
            (batch.sinks, batch.reply_bytes) = (sending.out.pool.take_sinks(), old.bytes());
            batch.sinks.push(old);
            batch.loans.first = self.link.new_loan();
        }
        let (first, others) = self.link.take_first(Lanes::ALL, thread, &mut sending.out.pool);
        if let Some(mut earlier) = self.merge_lanes(others, first, thread, sending) {
            if earlier.try_merge(&mut batch, self.link.frame_limit()) {
                sending.out.pool.give(mem::replace(&mut batch, earlier).frame);
            } else {
                self.queue_records(earlier, Envelope::default(), sending);
            }
        }
        self.queue_records(batch, Envelope::default(), sending);
        Receipt { sent: self.must_leave(sending), ..Receipt::default() }
    }

    /// Queues a long transfer behind the operations that were issued before it.
    pub fn send_long(
        &mut self,
        transfer: LongTransfer,
        thread: &'static Thread,
        sending: &mut Sending<'_>,
    ) -> Receipt {
        self.send(Dispatch::PUSH, thread, sending);
        let loan = self.link.new_loan();
        if !transfer.is_get() {
            self.link.last_put_loan.store(loan, Relaxed);
        }
        let head = self.next_head(
            Envelope { wants_reply: true, ..Envelope::default() },
            true,
            sending.stamp,
        );
        self.add_to_backlog(head, Work::Long(transfer, loan), sending);
        Receipt { sent: self.must_leave(sending), ..Receipt::default() }
    }

    #[inline(always)]
    fn queue_records(&mut self, batch: Batch, mut envelope: Envelope, sending: &mut Sending<'_>) {
        envelope.wants_reply |= !batch.loans.is_empty();
        let head = self.next_head(envelope, !batch.is_empty(), sending.stamp);
        if self.backlog.is_empty() && self.has_credit(&head, bytes_of(&batch), sending) {
            self.emit(head, batch, None, sending);
        } else {
            self.add_to_backlog(head, Work::Records(batch), sending);
        }
    }

    /// Numbers a new request, and gives it the link's opening.
    #[inline(always)]
    fn next_head(&mut self, mut envelope: Envelope, has_operation: bool, stamp: u32) -> Head {
        self.queued += 1;
        self.link.flags.unsettle();
        (envelope.opening, envelope.stamp) = (self.link.flags.take_opening(), stamp);
        self.wants_lock |= matches!(envelope.opening, Some(Opening::Lock(_)));
        if envelope.closing == Some(Closing::Unlock) {
            self.wants_lock = false;
            self.link.flags.take(Flags::LOCK_HELD);
        }
        if matches!(envelope.closing, Some(Closing::Complete | Closing::Fence(_))) {
            // No flush of a later epoch waits for these.
            self.last_operation = 0;
            (self.closings, self.last_closing) = (self.closings.wrapping_add(1), self.queued);
        } else if has_operation || envelope.signal.is_some() {
            self.last_operation = self.queued;
        }
        if envelope.wants_reply {
            self.asked = self.queued;
        }
        Head { number: self.queued, envelope, holds_lock: self.wants_lock }
    }

    /// Gives up the place in the queue for the lock. The target refuses the rest of the epoch.
    pub fn withdraw(&mut self, deadlock: String, out: &mut Outputs) {
        self.deadlock = deadlock;
        out.send(self.link.address, self.link.window, Message::Withdraw);
    }

    pub fn handle_withdrawn(&self) {
        self.link.record_refusal(Refusal::Withdrawn(self.deadlock.clone()));
    }

    pub fn handle_fault(&mut self, fault: Fault) {
        self.replies.declare_void(fault.reply_start as usize..fault.reply_end as usize);
        if fault.start != fault.end {
            self.link.record_refusal(Refusal::Unattached(fault.start.into()..fault.end.into()));
        }
    }

    #[inline]
    pub fn handle_reply(&mut self, bytes: &[u8], sending: &mut Sending<'_>) -> Result<()> {
        self.replies.handle_reply(bytes).map(|()| self.retire(sending))
    }

    pub fn handle_transferred(&mut self, tag: u16, sending: &mut Sending<'_>) {
        self.replies.handle_transferred(tag);
        self.retire(sending);
    }

    /// Completes requests in order, and sends what their credit allows.
    #[inline(always)]
    fn retire(&mut self, sending: &mut Sending<'_>) {
        while let Some(done) = self.replies.retire(&self.link) {
            if let Some((tag, _)) = done.transfer {
                sending.tags.release(tag);
                self.long_pieces -= 1;
            }
            sending.account.used -= done.cost;
            sending.out.sink_bytes -= memory_of(&done.sinks);
            sending.out.pool.give_sinks(done.sinks);
        }
        if !self.backlog.is_empty() {
            self.send_backlog(sending);
        }
    }

    /// Returns the credit of a channel whose window every rank has closed.
    pub fn close(&self, account: &mut Account) {
        account.used -= self.unasked;
        account.unasked -= self.unasked;
    }
}

/// The bytes of a request and its reply.
fn bytes_of(batch: &Batch) -> usize {
    batch.frame.len() + batch.reply_bytes
}

impl Outputs {
    #[inline]
    fn empty_batch(&mut self) -> Batch {
        Batch { frame: self.pool.take(), ..Batch::default() }
    }
}
