//! A queue of frames in shared memory: any neighbour writes, its owner reads them in place.
//!
//! A writer reserves a slot, and for a long frame a stretch of the ring too, by one
//! compare-and-swap on `reserved`; it owns both until it stamps the slot. From then they are the
//! reader's, until `consumed` passes them. A short frame lies in its slot, so that the cache line
//! which the reader polls brings the data with it.
//!
//! Only the reader writes `consumed` and `begun`. Writers read `begun`, and an [`InboxProbe`] reads
//! `consumed` and the stamps, but only as hints that give no right to a slot.

#[cfg(all(test, loom))]
#[path = "../../loom_models/inbox.rs"]
mod loom_models;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::{cell, io, slice};

use crossbeam_utils::CachePadded;

use super::CallBox;
use super::stores::Stores;
use crate::error::Result;
use crate::memory::heap::{self, Location};
use crate::memory::{Block, Source};
use crate::protocol::Address;
use crate::sync::{AtomicU32, AtomicU64, Backoff, IS_MODELLED, UnsafeCell};

const SLOTS: u32 = if IS_MODELLED { 2 } else { 1024 };
pub const RING_BYTES: u32 = if IS_MODELLED { 2 * LINE } else { 512 << 10 };
const LINE: u32 = 64;
const INLINE_BYTES: usize = 112;

/// Slots and ring bytes used since the start; both wrap.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub slots: u32,
    bytes: u32,
}

impl Position {
    fn from_word(word: u64) -> Self {
        Self { slots: word as u32, bytes: (word >> 32) as u32 }
    }

    fn word(self) -> u64 {
        u64::from(self.slots) | u64::from(self.bytes) << 32
    }

    /// The position after a frame that takes `ring_bytes`, which never wraps around the ring.
    fn after(self, ring_bytes: u32) -> Self {
        let to_the_end = RING_BYTES - self.bytes % RING_BYTES;
        let skipped = if ring_bytes > to_the_end { to_the_end } else { 0 };
        Self {
            slots: self.slots.wrapping_add(1),
            bytes: self.bytes.wrapping_add(skipped + ring_bytes),
        }
    }

    fn is_within_a_lap_of(self, consumed: Self) -> bool {
        self.slots.wrapping_sub(consumed.slots) <= SLOTS
            && self.bytes.wrapping_sub(consumed.bytes) <= RING_BYTES
    }
}

fn ring_bytes(len: usize) -> u32 {
    if len <= INLINE_BYTES { 0 } else { (len as u32).next_multiple_of(LINE) }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Label {
    pub from: Address,
    /// The ring position after the bytes.
    end: u32,
    len: u16,
    /// That of frames, or of the long transfer that the bytes are a part of.
    pub tag: u16,
}

#[repr(C, align(128))]
struct Slot {
    /// One more than the slot's number, once its frame is complete.
    stamp: AtomicU32,
    label: UnsafeCell<Label>,
    inline: cell::UnsafeCell<[u8; INLINE_BYTES]>,
}

#[derive(Default)]
#[repr(C)]
struct Writing {
    reserved: AtomicU64,
    /// A writer's last reading of `consumed`, which saves most new ones. All share it, because a
    /// private one would seem recent again once the others had made the positions wrap.
    seen_consumed: AtomicU64,
}

#[derive(Default)]
#[repr(C)]
struct Reading {
    consumed: AtomicU64,
    /// The slots that the reader has begun on.
    begun: AtomicU32,
}

/// How many writes of so many `bytes` go once around the ring.
pub fn writes_in_a_lap(bytes: usize) -> u64 {
    (RING_BYTES as usize / bytes) as u64
}

/// All zeros is the empty inbox.
#[repr(C)]
pub struct Inbox {
    writers: CachePadded<Writing>,
    reader: CachePadded<Reading>,
    /// Twice the neighbours that are copying to or from the owner's memory by the kernel, plus one
    /// once the owner has halted.
    kernel_copies: CachePadded<AtomicU32>,
    slots: [Slot; SLOTS as usize],
    ring: cell::UnsafeCell<[u8; RING_BYTES as usize]>,
}

// SAFETY: each cell has one owner at a time, as the module's comment explains.
unsafe impl Sync for Inbox {}

impl Inbox {
    /// # Safety
    /// `location` must be that of a [`Reader`] on this host, which outlives every use.
    pub unsafe fn map(location: Location) -> io::Result<&'static Self> {
        // SAFETY: the caller's promise.
        Ok(unsafe { &*heap::map(location)?.cast() })
    }

    fn slot(&self, number: u32) -> &Slot {
        &self.slots[(number % SLOTS) as usize]
    }

    fn bytes_of(&self, slot: &Slot, label: Label) -> *mut u8 {
        match ring_bytes(label.len.into()) {
            0 => slot.inline.get().cast(),
            taken => self
                .ring
                .get()
                .cast::<u8>()
                .wrapping_add((label.end.wrapping_sub(taken) % RING_BYTES) as usize),
        }
    }

    pub fn consumed(&self) -> Position {
        Position::from_word(self.reader.consumed.load(Acquire))
    }

    /// Whether the reader is at work on a frame after `consumed`.
    pub fn is_being_read(&self, consumed: Position) -> bool {
        self.reader.begun.load(Relaxed) != consumed.slots
    }

    /// Runs `copy` on the owner's memory unless that has halted, and may have freed it.
    pub fn unless_halted(&self, copy: impl FnOnce() -> bool) -> bool {
        let is_done = self.kernel_copies.fetch_add(2, Acquire).is_multiple_of(2) && copy();
        self.kernel_copies.fetch_sub(2, SeqCst);
        is_done
    }

    /// Appends a block of under 64 KiB, and returns the slots used with it; or `None` if there is
    /// no room.
    #[inline(always)]
    pub fn write(&self, from: Address, tag: u16, bytes: Source<'_>, stores: Stores) -> Option<u32> {
        let len = bytes.bytes();
        let mut label = Label { from, end: 0, len: len.try_into().expect("under 64 KiB"), tag };
        let mut end = Position::default();
        let Writing { reserved, seen_consumed } = &*self.writers;
        let reserve = |reserved| {
            end = Position::from_word(reserved).after(ring_bytes(len));
            let mut consumed = Position::from_word(seen_consumed.load(Acquire));
            if !end.is_within_a_lap_of(consumed) {
                consumed = self.consumed();
                seen_consumed.store(consumed.word(), Release);
            }
            end.is_within_a_lap_of(consumed).then_some(end.word())
        };
        reserved.try_update(Relaxed, Relaxed, reserve).ok()?;
        let slot = self.slot(end.slots.wrapping_sub(1));
        label.end = end.bytes;
        // SAFETY: the slot and the bytes are reserved for this frame, and the reader has left them.
        unsafe {
            let place = slice::from_raw_parts_mut(self.bytes_of(slot, label), len);
            match stores {
                Stores::Cached => bytes.copy_to(place),
                Stores::Streamed => bytes.stream_to(place),
            }
            slot.label.with_mut(|place| place.write(label));
        }
        slot.stamp.store(end.slots, Release);
        Some(end.slots)
    }
}

/// Lets any thread of the owner see whether there is a frame to read or a call to answer.
#[derive(Clone, Copy)]
pub struct InboxProbe {
    inbox: &'static Inbox,
    calls: &'static CallBox,
}

impl InboxProbe {
    #[inline]
    pub fn shows_nothing(self) -> bool {
        let next = Position::from_word(self.inbox.reader.consumed.load(Relaxed)).slots;
        self.inbox.slot(next).stamp.load(Relaxed) != next.wrapping_add(1) && !self.calls.is_asked()
    }
}

/// The owner's end of an inbox.
pub struct Reader {
    block: Block,
    /// The numbers of the first slot that is not recycled, and of the first not reported.
    oldest: u32,
    next: u32,
}

impl Reader {
    pub fn new() -> Result<Self> {
        Ok(Self { block: Block::new(size_of::<Inbox>(), align_of::<Inbox>())?, oldest: 0, next: 0 })
    }

    pub fn location(&self) -> Location {
        self.block.location()
    }

    fn inbox(&self) -> &Inbox {
        // SAFETY: the block was made for an inbox, and zeroed.
        unsafe { &*self.block.as_ptr().cast() }
    }

    /// Runs `copy` as if a frame were being read, so that no writer wakes a thread which would find
    /// the engine taken.
    pub fn seeming_busy<R>(&mut self, copy: impl FnOnce() -> R) -> R {
        let begun = &self.inbox().reader.begun;
        begun.store(self.next.wrapping_add(1), Relaxed);
        let result = copy();
        begun.store(self.next, Relaxed);
        result
    }

    /// Afterwards no neighbour reaches this process's memory by the kernel.
    pub fn halt_kernel_copies(&self) {
        let (copies, backoff) = (&self.inbox().kernel_copies, Backoff::new());
        copies.fetch_or(1, Relaxed);
        while copies.load(Acquire) != 1 {
            backoff.snooze();
        }
    }

    /// `None` if no neighbour can reach the inbox.
    pub fn inbox_probe(&self, calls: &'static CallBox) -> Option<InboxProbe> {
        // SAFETY: this is an inbox, and its mapping stays even once the block is freed. A probe
        // only loads numbers that it does not trust.
        self.location()
            .exists()
            .then(|| unsafe { Inbox::map(self.location()) })?
            .ok()
            .map(|inbox| InboxProbe { inbox, calls })
    }

    fn label(&self, number: u32) -> Label {
        assert!(
            number.wrapping_sub(self.oldest) < self.next.wrapping_sub(self.oldest),
            "no such frame"
        );
        // SAFETY: the slot is stamped and not recycled, so it is the reader's.
        self.inbox().slot(number).label.with(|label| unsafe { label.read() })
    }

    /// The label and number of the next entry, if it has arrived and is `wanted`.
    #[inline]
    pub fn next_if(&mut self, wanted: impl FnOnce(Label) -> bool) -> Option<(Label, u32)> {
        let (number, stamp) = (self.next, self.next.wrapping_add(1));
        let slot = self.inbox().slot(number);
        if slot.stamp.load(Acquire) != stamp {
            return None;
        }
        // SAFETY: once it is stamped the slot is the reader's.
        let label = slot.label.with(|label| unsafe { label.read() });
        wanted(label).then(|| {
            self.next = stamp;
            self.inbox().reader.begun.store(stamp, Relaxed);
            (label, number)
        })
    }

    #[inline]
    pub fn frame(&self, number: u32) -> &[u8] {
        let (inbox, label) = (self.inbox(), self.label(number));
        // SAFETY: the bytes are the reader's until `recycle`, which borrows `self` mutably.
        unsafe {
            slice::from_raw_parts(inbox.bytes_of(inbox.slot(number), label), label.len.into())
        }
    }

    /// Gives the oldest frame's room back to the writers.
    #[inline]
    pub fn recycle(&mut self) {
        let bytes = self.label(self.oldest).end;
        self.oldest = self.oldest.wrapping_add(1);
        self.inbox().reader.consumed.store(Position { slots: self.oldest, bytes }.word(), Release);
    }
}

#[cfg(all(test, not(loom)))]
impl Reader {
    /// Makes a new inbox look as if nearly 2^32 slots and bytes had passed through it.
    pub fn skip_to_near_the_wrap(&mut self) {
        let start = Position { slots: SLOTS.wrapping_neg(), bytes: RING_BYTES.wrapping_neg() };
        (self.oldest, self.next) = (start.slots, start.slots);
        let inbox = self.inbox();
        for stamp in start.slots - SLOTS + 1..=start.slots {
            inbox.slot(stamp - 1).stamp.store(stamp, Relaxed);
        }
        let Writing { reserved, seen_consumed } = &*inbox.writers;
        for position in [reserved, seen_consumed, &inbox.reader.consumed] {
            position.store(start.word(), Relaxed);
        }
    }
}
