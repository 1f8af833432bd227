//! The origin's state machine: it turns lanes into requests and matches replies to them.
//!
//! A channel counts the cost of all it has sent: the bytes of each request, reply and long
//! transfer, and a little more for each frame. That *position* orders frames, and bounds what
//! either end buffers.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::flags::{Flags, Lanes};
use super::lane::Batch;
use super::output::{Output, Outputs, Pool, Transfer};
use super::wire::{Body, Closing, Envelope, Fault, Long, Message, Opening, damaged};
use super::{Link, Tags};
use crate::error::Result;
use crate::memory::{Sink, Source};
use crate::sync::{Thread, fence};

/// A link's credit covers at most so many frames, however short they are.
const FRAMES_PER_CREDIT: u64 = 512;

/// What to send on a link.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    pub lanes: Lanes,
    pub closing: Option<Closing>,
    pub signal: Option<u16>,
    /// Have everything sent so far acknowledged.
    pub acknowledge: bool,
}

impl Dispatch {
    /// Sends whatever waits, and asks for nothing more.
    pub const PUSH: Self =
        Self { lanes: Lanes::ALL, closing: None, signal: None, acknowledge: false };
    pub const FLUSH: Self = Self { acknowledge: true, ..Self::PUSH };
}

/// The positions that a sender may wait for with [`Link::has_acknowledged`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    /// The link is within its credit again. Every sender waits for at least this.
    pub credit: u64,
    /// Every buffer is the user's again, too.
    pub local: u64,
    /// Everything is complete at the target. Reached only if the dispatch asked to acknowledge.
    pub remote: u64,
}

/// The local end of a long transfer.
#[derive(Clone, Copy)]
pub enum LongTransfer {
    Put(Source<'static>),
    Get(Sink<'static>),
}

/// A request that will get a reply.
struct Expected {
    position: u64,
    sinks: Vec<Sink<'static>>,
    reply_bytes: usize,
    borrowers: u32,
    /// The tag of its long transfer, and whether the local end is done.
    transfer: Option<(u16, bool)>,
    /// Whether the origin holds the target's lock once the request is complete.
    holds_lock: bool,
}

pub struct Channel {
    link: Arc<Link>,
    position: u64,
    /// The position of the last request that wants a reply.
    asked: u64,
    /// The position of the last request that holds a user's buffer.
    borrowing: u64,
    /// The position that the last `flush_since` to send anything waits for.
    flushed: u64,
    locked: bool,
    /// Oldest first; the first `replied` have their replies and wait for a long transfer.
    expected: VecDeque<Expected>,
    replied: usize,
    /// The parts of the next reply that the target has declared void.
    void: Vec<Range<usize>>,
}

impl Channel {
    pub fn new(link: Arc<Link>) -> Self {
        let (expected, void) = Default::default();
        Self {
            link,
            position: 0,
            asked: 0,
            borrowing: 0,
            flushed: 0,
            locked: false,
            expected,
            replied: 0,
            void,
        }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn is_idle(&self) -> bool {
        self.expected.is_empty()
    }

    #[inline(always)]
    pub fn receipt(&self) -> Receipt {
        let credit = self.position.saturating_sub(self.link.limits.credit);
        Receipt { credit, local: credit.max(self.borrowing), remote: self.position }
    }

    /// Sends the lanes, merged where they fit, with the synchronisation on the last frame.
    pub fn send(
        &mut self,
        dispatch: Dispatch,
        stamp: u32,
        thread: &'static Thread,
        out: &mut Outputs,
    ) {
        let Dispatch { lanes, closing, signal, acknowledge } = dispatch;
        let plain = Envelope { stamp, ..Envelope::default() };
        let mut last: Option<Batch> = None;
        for lane in self.link.flags.take_lanes(lanes) {
            let empty = out.empty_batch();
            let mut batch = self.link.lane(lane).with(thread, |lane| lane.take(empty));
            let limit = self.link.limits.frame;
            if batch.is_empty()
                || last.as_mut().is_some_and(|last| last.try_merge(&mut batch, limit))
            {
                out.pool.give(batch.frame);
                out.recycle_sinks(batch.sinks);
            } else if let Some(full) = last.replace(batch) {
                self.emit(full, plain, None, out);
            }
        }
        let unconfirmed = self.asked < self.position || self.link.flags.wants_opening();
        if last.is_some() || closing.is_some() || signal.is_some() || (acknowledge && unconfirmed) {
            let batch = last.unwrap_or_else(|| out.empty_batch());
            self.emit(
                batch,
                Envelope { closing, signal, wants_reply: acknowledge, ..plain },
                None,
                out,
            );
        }
    }

    /// Flushes the link and returns the position to wait for; or that of the last flush, if one
    /// has begun since [`Link::flushes`] returned `since`.
    pub fn flush_since(
        &mut self,
        since: u64,
        stamp: u32,
        thread: &'static Thread,
        out: &mut Outputs,
    ) -> u64 {
        if self.link.flushes.load(Relaxed) == since {
            self.link.flushes.store(since + 1, Relaxed);
            fence(SeqCst);
            self.send(Dispatch::FLUSH, stamp, thread, out);
            self.flushed = self.position;
        }
        self.flushed
    }

    /// Starts a long transfer for which the caller has a tag and a reservation on the link.
    pub fn send_long(
        &mut self,
        local: LongTransfer,
        offset: isize,
        tag: u16,
        stamp: u32,
        out: &mut Outputs,
    ) {
        let len = match local {
            LongTransfer::Put(source) => source.bytes(),
            LongTransfer::Get(sink) => sink.bytes(),
        } as u32;
        let transfer = Transfer {
            window: self.link.window,
            peer: self.link.address,
            tag,
            len,
            at_origin: true,
        };
        let long = |is_get| Long { offset: offset as u64, len, tag, is_get };
        let envelope = Envelope { stamp, ..Envelope::default() };
        let batch = Batch { borrowers: 1, ..out.empty_batch() };
        self.link.borrowers.fetch_add(1, Relaxed);
        // Either way the receive is posted before its message can arrive, as far as possible.
        match local {
            LongTransfer::Put(source) => {
                self.emit(batch, envelope, Some(long(0)), out);
                out.queue.push_back(Output::Send(transfer, source));
            }
            LongTransfer::Get(sink) => {
                out.queue.push_back(Output::Receive(transfer, sink));
                self.emit(batch, envelope, Some(long(1)), out);
            }
        }
    }

    #[inline(always)]
    fn emit(
        &mut self,
        batch: Batch,
        mut envelope: Envelope,
        long: Option<Long>,
        out: &mut Outputs,
    ) {
        let Batch { frame, sinks, reply_bytes, borrowers } = batch;
        let credit = self.link.limits.credit;
        self.position += (frame.len() + reply_bytes) as u64 + credit / FRAMES_PER_CREDIT;
        self.position += long.map_or(0, |long| long.len.into());
        envelope.opening = self.link.flags.take_opening();
        self.locked |= matches!(envelope.opening, Some(Opening::Lock(_)));
        self.locked &= envelope.closing != Some(Closing::Unlock);
        // Asking at half the credit lets the reply return before the sender has to stop.
        envelope.wants_reply |= borrowers > 0 || self.position - self.asked >= credit / 2;
        if borrowers > 0 {
            self.borrowing = self.position;
        }
        if envelope.wants_reply {
            self.asked = self.position;
            self.expected.push_back(Expected {
                position: self.position,
                sinks,
                reply_bytes,
                borrowers,
                transfer: long.map(|long| (long.tag, false)),
                holds_lock: self.locked,
            });
        } else {
            out.recycle_sinks(sinks);
        }
        let message = Message::Request(envelope, long.map_or(Body::Records(&[]), Body::Long));
        out.requests += 1;
        out.send_in(frame, self.link.address, self.link.window, message);
    }

    pub fn handle_fault(&mut self, fault: Fault) {
        if fault.reply_start < fault.reply_end {
            self.void.push(fault.reply_start as usize..fault.reply_end as usize);
        }
        self.link.fault.lock().get_or_insert(fault.start.into()..fault.end.into());
        self.link.flags.insert(Flags::FAULTED);
    }

    #[inline(always)]
    pub fn handle_reply(&mut self, mut bytes: &[u8], tags: &Tags, out: &mut Outputs) -> Result<()> {
        let Some(expected) =
            self.expected.get(self.replied).filter(|e| e.reply_bytes == bytes.len())
        else {
            return damaged("a reply matches no request");
        };
        if self.void.is_empty() {
            for sink in &expected.sinks {
                sink.fill_from(bytes.split_off(..sink.bytes()).expect("sinks add up to the reply"));
            }
        } else {
            scatter_around(&expected.sinks, bytes, self.void.drain(..));
        }
        self.replied += 1;
        self.retire(tags, out);
        Ok(())
    }

    pub fn handle_transferred(&mut self, tag: u16, tags: &Tags, out: &mut Outputs) {
        let expected =
            self.expected.iter_mut().find(|expected| expected.transfer == Some((tag, false)));
        expected.expect("the transfer was started here").transfer = Some((tag, true));
        self.retire(tags, out);
    }

    /// Completes requests in order. The position is stored last, as it releases waiting threads.
    #[inline(always)]
    fn retire(&mut self, tags: &Tags, out: &mut Outputs) {
        let link = &*self.link;
        while self.replied > 0 && self.expected[0].transfer.is_none_or(|(_, done)| done) {
            let done = self.expected.pop_front().expect("it has its reply");
            self.replied -= 1;
            if let Some((tag, _)) = done.transfer {
                tags.release(tag);
                link.long_transfers.fetch_sub(1, Release);
            }
            if !done.holds_lock {
                link.flags.take(Flags::LOCK_HELD);
            } else if !link.flags.load().contains(Flags::LOCK_HELD) {
                link.flags.insert(Flags::LOCK_HELD);
            }
            link.returners.add(done.borrowers as i32);
            out.recycle_sinks(done.sinks);
            link.acknowledged.store(done.position, Release);
        }
    }
}

/// Fills the sinks from `bytes`, but leaves alone those of refused accesses.
#[cold]
fn scatter_around(sinks: &[Sink<'_>], bytes: &[u8], void: impl Iterator<Item = Range<usize>>) {
    let mut void = void.peekable();
    let mut at = 0;
    for mut sink in sinks.iter().copied() {
        while sink.bytes() > 0 {
            while void.next_if(|range| range.end <= at).is_some() {}
            let (valid, until) = match void.peek() {
                Some(range) if range.start <= at => (false, range.end),
                Some(range) => (true, range.start),
                None => (true, usize::MAX),
            };
            let part = sink.split_off(until - at);
            if valid {
                part.fill_from(&bytes[at..at + part.bytes()]);
            }
            at += part.bytes();
        }
    }
}

impl Outputs {
    #[inline(always)]
    fn empty_batch(&mut self) -> Batch {
        let sinks = self.spare_sinks.pop().unwrap_or_default();
        Batch { frame: self.pool.take(), sinks, reply_bytes: 0, borrowers: 0 }
    }

    #[inline(always)]
    fn recycle_sinks(&mut self, mut sinks: Vec<Sink<'static>>) {
        if sinks.capacity() > 0 && self.spare_sinks.len() < Pool::KEPT {
            sinks.clear();
            self.spare_sinks.push(sinks);
        }
    }
}
