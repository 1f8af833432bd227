//! A request frame while it is being filled.

use std::mem;
use std::ops::Range;

use crate::memory::{Run, Scattered, Sink, Source, Tail};
use crate::protocol::output::{Pool, memory_of};
use crate::protocol::wire::{self, Action, HEADER, Place};

/// The operations of one frame.
#[derive(Default)]
pub struct Batch {
    /// Room for the header, then the records; or nothing at all in a lane that has no buffer yet.
    pub frame: Vec<u8>,
    /// Where the reply's bytes go, in order.
    pub sinks: Vec<Sink<'static>>,
    pub reply_bytes: usize,
    pub loans: Loans,
}

/// The link's loans that end with a batch's reply.
#[derive(Default)]
pub struct Loans {
    /// Zero if nothing is fetched.
    pub first: u64,
    /// Those of other lanes, after a merge.
    #[expect(clippy::box_collection, reason = "every frame moves this, and few use it")]
    pub merged: Option<Box<Vec<u64>>>,
}

impl Loans {
    pub fn is_empty(&self) -> bool {
        self.first == 0
    }
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.frame.len() <= HEADER
    }

    /// The bytes of the budget that its buffers take.
    pub fn memory(&self) -> usize {
        self.frame.capacity() + memory_of(&self.sinks)
    }

    /// Whether the frame and its reply can grow by so much and stay within `limit`.
    #[inline]
    fn has_room(&self, bytes: usize, reply_bytes: usize, limit: usize) -> bool {
        self.frame.len() + bytes <= limit && HEADER + self.reply_bytes + reply_bytes <= limit
    }

    #[inline]
    pub(super) fn has_room_for(&self, action: Action, run: Run, limit: usize) -> bool {
        let item = wire::item_bytes(action, run);
        if action.fetches() {
            self.has_room(item, action.reply(run.len * run.count), limit)
        } else {
            self.frame.len() + item <= limit
        }
    }

    #[inline]
    pub(super) fn has_sink_for(&self, action: Action) -> bool {
        !action.fetches() || self.sinks.len() < self.sinks.capacity()
    }

    /// How full the frame or its reply is, whichever limits `action`.
    pub(super) fn used_by(&self, action: Action) -> usize {
        let records = if action.carries() { self.frame.len().saturating_sub(HEADER) } else { 0 };
        records.max(if action.fetches() { self.reply_bytes } else { 0 })
    }

    /// Appends an item to the last record, in capacity that the frame has.
    #[inline(always)]
    pub(super) fn add_item(&mut self, action: Action, run: Run, fill: impl FnOnce(&mut Item<'_>)) {
        let mut item = Item { frame: Tail::of(&mut self.frame), sinks: &mut self.sinks };
        self.reply_bytes += action.reply(run.len * run.count);
        item.frame.push(wire::item_offset(run));
        fill(&mut item);
    }

    /// Moves the operations of `other`, which is one lane's, here, if they fit.
    pub fn try_merge(&mut self, other: &mut Self, limit: usize) -> bool {
        let fits = self.has_room(other.frame.len() - HEADER, other.reply_bytes, limit);
        if fits {
            self.frame.extend_from_slice(&other.frame[HEADER..]);
            self.sinks.append(&mut other.sinks);
            self.reply_bytes += other.reply_bytes;
            match (self.loans.first, other.loans.first) {
                (_, 0) => {}
                (0, loan) => self.loans.first = loan,
                (_, loan) => self.loans.merged.get_or_insert_default().push(loan),
            }
        }
        fits
    }
}

/// The item that is being added to a batch.
pub struct Item<'a> {
    frame: Tail<'a>,
    sinks: &'a mut Vec<Sink<'static>>,
}

impl Item<'_> {
    /// Appends to the payload.
    #[inline(always)]
    pub fn carry(&mut self, source: Source<'_>) {
        self.frame.append(source);
    }

    #[inline]
    pub fn carry_scattered(&mut self, blocks: Scattered<'_>) {
        blocks.append_to(&mut self.frame);
    }

    /// Adds a place for the next bytes of the reply.
    #[inline(always)]
    pub fn expect(&mut self, sink: Sink<'static>) {
        if !self.sinks.last_mut().is_some_and(|last| last.absorb(sink)) {
            self.sinks.push(sink);
        }
    }
}

#[derive(Default)]
pub struct Lane {
    pub batch: Batch,
    /// The key of the last record if more items may join it, or zero.
    key: u64,
    /// Where the head of the last record lies.
    head: Range<usize>,
    /// The memory that the budget knows this lane to hold.
    pub charged: usize,
    /// The lengths up to which the frame and its reply may grow with no other check. They are zero
    /// while the lane is not marked, and while it has no loan.
    room: usize,
    reply_room: usize,
}

impl Lane {
    /// Whether an item with this key can join the last record.
    #[inline]
    pub fn continues(&self, key: u64) -> bool {
        self.key == key
    }

    /// Lets later items make a lane that holds operations `limit` bytes long.
    #[inline]
    pub fn allow_up_to(&mut self, limit: usize) {
        self.room = limit.min(self.batch.frame.capacity());
        self.reply_room = if self.batch.loans.is_empty() { 0 } else { limit - HEADER };
    }

    /// Adds an item of one block, if that needs nothing but the room that is allowed.
    #[inline(always)]
    pub fn try_add(&mut self, action: Action, run: Run, fill: impl FnOnce(&mut Item<'_>)) -> bool {
        let Batch { frame, reply_bytes, .. } = &self.batch;
        let fits = run.len <= wire::MAX_BLOCK
            && frame.len() + wire::item_bytes(action, run) <= self.room
            && (!action.fetches() || reply_bytes + run.len <= self.reply_room)
            && self.batch.has_sink_for(action);
        if fits {
            let key = action.key(run.into());
            if !self.continues(key) {
                self.open_record(key, run.into());
            }
            self.batch.add_item(action, run, fill);
        }
        fits
    }

    /// Starts a record in a frame that has its header, and capacity for the record's head.
    #[inline(always)]
    pub fn open_record(&mut self, key: u64, place: Place<'_>) {
        self.close_record();
        self.head = wire::open_record(&mut self.batch.frame, key, place);
        self.key = if place.is_block() { key } else { 0 };
    }

    #[inline(always)]
    pub fn close_record(&mut self) {
        if !self.batch.is_empty() {
            wire::close_record(&mut self.batch.frame, self.head.clone());
        }
    }

    /// Takes the batch out, and leaves spare buffers in place of those that it has used.
    #[inline(always)]
    pub fn take(&mut self, pool: &mut Pool) -> Batch {
        self.close_record();
        (self.key, self.room, self.reply_room) = (0, 0, 0);
        let Batch { frame, sinks, reply_bytes, loans } = &mut self.batch;
        Batch {
            frame: mem::replace(frame, pool.take()),
            sinks: if sinks.is_empty() {
                Vec::new()
            } else {
                mem::replace(sinks, pool.take_sinks())
            },
            reply_bytes: mem::take(reply_bytes),
            loans: mem::take(loans),
        }
    }
}
