//! The origin's state machine: it turns lanes and long transfers into requests, in order.
//!
//! A request that finds no credit waits in the channel's backlog, and each reply sends more of
//! that. So a long operation streams while its thread does something else. A channel with a
//! backlog always has a reply to come.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::lane::{Batch, Lane};
use super::replies::{Expected, Replies};
use super::{Flags, Lanes, Link, Receipt, Refusal, Tags};
use crate::error::Result;
use crate::memory::{Lease, Run, Sink, Source};
use crate::protocol::output::{Output, Outputs, Pool, Transfer, memory_of};
use crate::protocol::wire::{
    Action, Body, Bulk, Closing, Envelope, Fault, Guard, Long, Message, Opening, Place, item_bytes,
};
use crate::protocol::{Address, Routing};
use crate::sync::{Thread, fence};

/// The first credit covers at most so many frames, however short they are.
const FRAMES_PER_CREDIT: usize = 512;
/// A frame up to this length may wait for credit without holding up its thread. It describes gets,
/// or it is short; longer ones are better made when they can leave, while they are in the cache.
/// The simulator's frames are tiny, and it has to meet both kinds.
const LIGHT_FRAME: usize = if cfg!(test) { 100 } else { 1024 };

/// What a sender wants the target to confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acknowledge {
    Nothing,
    /// The operations so far. A lock that no operation has used is not waited for.
    Operations,
    Everything,
}

/// What to send on a link.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    pub lanes: Lanes,
    pub closing: Option<Closing>,
    pub signal: Option<u16>,
    pub acknowledge: Acknowledge,
}

impl Dispatch {
    /// Sends whatever waits, and asks for nothing more.
    pub const PUSH: Self =
        Self { lanes: Lanes::ALL, closing: None, signal: None, acknowledge: Acknowledge::Nothing };
    pub const FLUSH: Self = Self { acknowledge: Acknowledge::Everything, ..Self::PUSH };
}

/// A contiguous put or get whose bytes go from or to the program's buffer, without a copy.
#[derive(Clone, Copy)]
pub struct LongTransfer {
    pub buffer: LongBuffer,
    /// Where it starts at the target.
    pub offset: isize,
    pub guard: Guard,
}

#[derive(Clone, Copy)]
pub enum LongBuffer {
    Put(Source<'static>),
    Get(Sink<'static>),
}

impl LongBuffer {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Put(source) => source.bytes(),
            Self::Get(sink) => sink.bytes(),
        }
    }

    #[inline]
    pub fn is_get(&self) -> bool {
        matches!(self, Self::Get(_))
    }
}

impl LongTransfer {
    fn len(&self) -> usize {
        self.buffer.len()
    }

    fn is_get(&self) -> bool {
        self.buffer.is_get()
    }

    fn split_off(&mut self, len: usize) -> Self {
        let buffer = match &mut self.buffer {
            LongBuffer::Put(source) => LongBuffer::Put(source.split_off(len)),
            LongBuffer::Get(sink) => LongBuffer::Get(sink.split_off(len)),
        };
        let piece = Self { buffer, ..*self };
        self.offset = self.offset.wrapping_add_unsigned(piece.len());
        piece
    }

    /// The same operation as a record.
    fn into_batch(self, pool: &mut Pool) -> Batch {
        let (action, run) = (
            if self.is_get() { Action::Get } else { Action::Put },
            Run::block(self.offset, self.len()),
        );
        let (mut lane, place) = (Lane::default(), Place { guard: self.guard, ..run.into() });
        lane.open_record(action.key(place), place);
        lane.batch.frame.reserve(item_bytes(action, run));
        lane.batch.add_item(action, run, |item| match self.buffer {
            LongBuffer::Put(source) => item.carry(source),
            LongBuffer::Get(sink) => item.expect(sink),
        });
        lane.take(pool)
    }
}

/// This process's credit with one target, which the channels of all their windows share.
pub struct Account {
    pub credit: usize,
    /// What the requests that are not known to be complete have taken of it.
    used: usize,
    /// The part of `used` that no reply has been asked for.
    unasked: usize,
    /// What each request takes beyond its bytes, and those of its reply and long transfer.
    overhead: usize,
}

impl Account {
    pub fn new(routing: &Routing, target: Address) -> Self {
        let credit = routing.first_credit(target);
        Self { credit, used: 0, unasked: 0, overhead: (credit / FRAMES_PER_CREDIT).max(16) }
    }

    /// Whether idle channels tie up most of the credit. A single channel asks for a reply at half.
    pub fn is_tied_up(&self) -> bool {
        self.unasked > self.credit / 4 * 3
    }
}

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

pub struct Channel {
    link: Arc<Link>,
    /// The numbers of the last request queued, of the last that wants a reply, and of the last
    /// with an operation that a flush has to wait for.
    queued: u64,
    asked: u64,
    last_operation: u64,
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
    long_pieces: u32,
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
            flushed: Receipt::default(),
            wants_lock: false,
            backlog: VecDeque::new(),
            sent_stamp: 0,
            holds_lock: false,
            unasked: 0,
            long_pieces: 0,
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
        self.has_nothing_unanswered()
            && self.sent_stamp == stamp
            // After a withdrawal the target refuses requests.
            && self.deadlock.is_empty()
            && self.link.flags.try_settle()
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
        } else if has_operation || envelope.signal.is_some() {
            self.last_operation = self.queued;
        }
        if envelope.wants_reply {
            self.asked = self.queued;
        }
        Head { number: self.queued, envelope, holds_lock: self.wants_lock }
    }

    #[inline(never)]
    fn add_to_backlog(&mut self, head: Head, mut work: Work, sending: &mut Sending<'_>) {
        if let Work::Records(Batch { frame, .. }) = &mut work
            && frame.len() <= LIGHT_FRAME
            && frame.capacity() > 2 * LIGHT_FRAME
        {
            let copy = sending.out.pool.copy(frame);
            sending.out.pool.give(mem::replace(frame, copy));
        }
        sending.out.backlog_bytes += work.memory();
        self.backlog.push_back((head, work));
        self.send_backlog(sending);
    }

    /// Whether a request that moves so many bytes may leave now.
    #[inline(always)]
    fn has_credit(&self, head: &Head, bytes: usize, sending: &Sending<'_>) -> bool {
        let Account { credit, used, overhead, .. } = *sending.account;
        let may_wait_at_target =
            head.envelope.opening.is_some() || head.envelope.stamp != self.sent_stamp;
        (self.has_nothing_unanswered()
            && (used == 0 || bytes <= LIGHT_FRAME || !may_wait_at_target))
            || (used + bytes + overhead <= credit
                && sending.out.held_bytes() <= sending.routing.unsent_bytes())
    }

    #[inline]
    fn has_nothing_unanswered(&self) -> bool {
        self.unasked == 0 && self.replies.is_empty()
    }

    fn send_backlog(&mut self, sending: &mut Sending<'_>) {
        let (link, credit) = (&self.link, sending.account.credit);
        let long_piece = link.limits.long_piece.min((credit / 2).max(link.piece()));
        while let Some((head, work)) = self.backlog.front() {
            let bytes = match work {
                Work::Records(batch) => bytes_of(batch),
                Work::Long(..) if self.long_pieces == self.link.limits.long_pieces => return,
                Work::Long(rest, _) => rest.len().min(long_piece),
            };
            if !self.has_credit(head, bytes, sending) {
                if !self.has_nothing_unanswered() {
                    return self.ask_for_reply(sending);
                }
                // Other windows hold the credit. Only the opening goes ahead, so that the data
                // need not wait at the target.
                let head = &mut self.backlog[0].0;
                let (opening, stamp) = (head.envelope.opening.take(), head.envelope.stamp);
                let holds_lock = self.holds_lock || matches!(opening, Some(Opening::Lock(_)));
                return self.emit_bare(opening, stamp, holds_lock, sending);
            }
            let (head, work) = self.backlog.pop_front().expect("just seen");
            let memory = work.memory();
            let rest = match work {
                Work::Records(batch) => {
                    self.emit(head, batch, None, sending);
                    None
                }
                Work::Long(transfer, loan) => self.emit_piece(head, transfer, loan, bytes, sending),
            };
            match rest {
                Some(rest) => self.backlog.push_front(rest),
                None => {
                    sending.out.backlog_bytes -= memory;
                }
            }
        }
    }

    /// Sends up to `len` bytes of a long transfer, and returns what is left of it.
    fn emit_piece(
        &mut self,
        mut head: Head,
        mut rest: LongTransfer,
        loan: u64,
        len: usize,
        sending: &mut Sending<'_>,
    ) -> Option<(Head, Work)> {
        // Without a tag it goes in a frame, as all tags may belong to transfers behind a lock.
        let (mut batch, long) = match sending.tags.acquire(rest.is_get()) {
            Some(tag) => (sending.out.empty_batch(), Some((rest.split_off(len), tag))),
            None => {
                (rest.split_off(len.min(self.link.piece())).into_batch(&mut sending.out.pool), None)
            }
        };
        let next = Head { envelope: Envelope { opening: None, ..head.envelope }, ..head };
        if rest.len() == 0 {
            batch.loans.first = loan;
        } else {
            head.number -= 1;
        }
        self.emit(head, batch, long, sending);
        (rest.len() > 0).then_some((next, Work::Long(rest, loan)))
    }

    /// Has the target confirm the requests that have left, which returns their credit.
    pub fn ask_for_reply(&mut self, sending: &mut Sending<'_>) {
        if self.unasked > 0 {
            self.emit_bare(None, self.sent_stamp, self.holds_lock, sending);
        }
    }

    /// Sends a request that only wants a reply, once the target has done `opening`.
    #[inline(never)]
    fn emit_bare(
        &mut self,
        opening: Option<Opening>,
        stamp: u32,
        holds_lock: bool,
        sending: &mut Sending<'_>,
    ) {
        let envelope = Envelope { opening, stamp, wants_reply: true, ..Envelope::default() };
        let (number, batch) = (self.link.sent.load(Relaxed), sending.out.empty_batch());
        self.emit(Head { number, envelope, holds_lock }, batch, None, sending);
    }

    #[inline(always)]
    fn emit(
        &mut self,
        head: Head,
        batch: Batch,
        long: Option<(LongTransfer, u16)>,
        Sending { account, out, .. }: &mut Sending<'_>,
    ) {
        let (Head { number, mut envelope, holds_lock }, link) = (head, &*self.link);
        let cost = bytes_of(&batch) + account.overhead + long.map_or(0, |(piece, _)| piece.len());
        (account.used, account.unasked) = (account.used + cost, account.unasked + cost);
        self.unasked += cost;
        envelope.wants_credit = account.used + cost > account.credit;
        // Asking at half the credit lets the reply return before the sender has to stop.
        envelope.wants_reply |= self.unasked >= account.credit / 2;
        let Batch { frame, sinks, reply_bytes, loans } = batch;
        if envelope.wants_reply {
            let (cost, transfer) = (mem::take(&mut self.unasked), long.map(|long| (long.1, false)));
            account.unasked -= cost;
            self.asked = self.asked.max(number);
            out.sink_bytes += memory_of(&sinks);
            let expected =
                Expected { number, cost, sinks, reply_bytes, loans, transfer, holds_lock };
            self.replies.expect(expected);
        } else {
            out.pool.give_sinks(sinks);
        }
        (self.sent_stamp, self.holds_lock) = (envelope.stamp, holds_lock);
        link.sent.store(number, Relaxed);
        link.fit_frames_to(account.credit);
        out.requests += 1;
        let Some((piece, tag)) = long else {
            let request = Message::Request(envelope, Body::Records(&[]));
            return out.send_in(frame, link.address, link.window, request);
        };
        self.long_pieces += 1;
        let (offset, len, guard) = (piece.offset as u64, piece.len() as u32, piece.guard);
        let long = Long { offset, len, guard, tag, is_get: piece.is_get().into() };
        let transfer =
            Transfer { window: link.window, peer: link.address, tag, len, at_origin: true };
        // Either way the receive is posted before its message can arrive, as far as possible.
        if let LongBuffer::Get(sink) = piece.buffer {
            out.queue.push_back(Output::Receive(transfer, Lease::of(sink)));
        }
        out.send_in(frame, link.address, link.window, Message::Request(envelope, Body::Long(long)));
        if let LongBuffer::Put(source) = piece.buffer {
            out.queue.push_back(Output::Send(transfer, Lease::of(source)));
        }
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
