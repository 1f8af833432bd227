//! How a channel's numbered requests leave: at once if there is credit, or else from its backlog.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::{Channel, Head, LIGHT_FRAME, Sending, Work, bytes_of};
use crate::memory::Lease;
use crate::protocol::origin::lane::Batch;
use crate::protocol::origin::replies::Expected;
use crate::protocol::origin::{Account, Flags, LongBuffer, LongTransfer};
use crate::protocol::output::{Output, Transfer, memory_of};
use crate::protocol::wire::{Body, Envelope, Long, Message, Opening};

impl Channel {
    #[inline(never)]
    pub(super) fn add_to_backlog(&mut self, head: Head, mut work: Work, sending: &mut Sending<'_>) {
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
    #[inline]
    pub(super) fn has_credit(&self, head: &Head, bytes: usize, sending: &Sending<'_>) -> bool {
        let Account { credit, used, overhead, .. } = *sending.account;
        (self.has_nothing_unanswered()
            && (used == 0 || bytes <= LIGHT_FRAME || !self.may_wait_at_target(head)))
            || (used + bytes + overhead <= credit
                && sending.out.held_bytes() <= sending.routing.unsent_bytes())
    }

    #[inline]
    fn may_wait_at_target(&self, head: &Head) -> bool {
        head.envelope.opening.is_some() || head.envelope.stamp != self.sent_stamp
    }

    /// Whether the data of a long get says all that a reply would, which saves a message. A target
    /// that refuses or drops requests sends data all the same. So the lock must be held, and an earlier
    /// reply must cover whatever may wait there.
    fn needs_no_reply(&self, head: &Head, piece: LongTransfer) -> bool {
        piece.is_get()
            && piece.guard.is_none()
            && self.deadlock.is_empty()
            && (!head.holds_lock || self.link.flags.load().contains(Flags::LOCK_HELD))
            && !self.may_wait_at_target(head)
            && !self.may_wait_unasked
    }

    #[inline]
    pub(super) fn has_nothing_unanswered(&self) -> bool {
        self.unasked == 0 && self.replies.is_empty()
    }

    pub(super) fn send_backlog(&mut self, sending: &mut Sending<'_>) {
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

    /// Asks for a reply that was waived. Before a window closes, that makes sure that the target's
    /// send has completed too, and so has let go of its memory.
    pub fn ask_for_waived_reply(&mut self, sending: &mut Sending<'_>) {
        if self.has_waived_reply && self.is_idle() {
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
    pub(super) fn emit(
        &mut self,
        head: Head,
        batch: Batch,
        long: Option<(LongTransfer, u16)>,
        Sending { account, out, .. }: &mut Sending<'_>,
    ) {
        let is_waived = long.is_some_and(|(piece, _)| self.needs_no_reply(&head, piece));
        let may_wait = self.may_wait_unasked || self.may_wait_at_target(&head);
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
            self.replies.expect(Expected {
                number,
                cost,
                sinks,
                reply_bytes,
                loans,
                transfer,
                is_waived,
                holds_lock,
            });
        } else {
            out.pool.give_sinks(sinks);
        }
        (self.sent_stamp, self.holds_lock) = (envelope.stamp, holds_lock);
        (self.has_waived_reply, self.may_wait_unasked) =
            (is_waived, may_wait && !envelope.wants_reply);
        link.sent.store(number, Relaxed);
        link.fit_frames_to(account.credit);
        out.requests += 1;
        let Some((piece, tag)) = long else {
            let request = Message::Request(envelope, Body::Records(&[]));
            return out.send_in(frame, link.address, link.window, request);
        };
        self.long_pieces += 1;
        envelope.wants_reply = !is_waived;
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
}
