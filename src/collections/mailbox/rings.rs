//! The window of a mailbox: a ring of slots at each rank for each sender, and a few words.
//!
//! A slot belongs to its sender until that sets the slot's *label*, and then to the receiver until
//! that raises its count of freed slots at the sender. Both are atomics, so they order the accesses
//! to the slot. Nobody else touches it, which is why the receiver may lend it as a slice.

use std::slice;
use std::sync::{Mutex, TryLockError};

use bytemuck::Pod;
use mpi::Rank;

use crate::collections::storage::Storage;
use crate::memory::racy;
use crate::raw::{self, Input, Shape, Target};
use crate::{Op, Result, Window};

/// The rings of one [`Kind`] at a rank take about so many bytes, unless the ranks are very many.
const RING_BYTES: usize = 8 << 20;
/// The bounds on the bytes of a batch. The longest fits a default frame, together with its label.
const SHORTEST_BATCH: usize = 256;
const LONGEST_BATCH: usize = 62 << 10;
/// The bounds on the slots of a ring.
const FEWEST_SLOTS: usize = 2;
const MOST_SLOTS: usize = 8;
const WORD: usize = size_of::<u64>();
const LINE: usize = 64;

/// The window's first two signals count the batches of each [`Kind`] that have come. Nobody reads
/// this third one: raising it makes a count of freed slots leave at once.
const FREED: usize = 2;
/// From here on, each signal counts how often a cell has been written.
const FIRST_CELL: usize = 3;
/// A *cell* is a few words in which a rank leaves its counts for another, to end an exchange.
pub(super) const CELLS: usize = 9;
const CELL_WORDS: usize = 3;

/// Each kind of batch has its own rings, so that replies can pass batches that would cause more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Original,
    Reply,
}

/// The sizes in a mailbox's window, which holds the cells, the counts of freed slots, the labels
/// and the slots, in that order.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    ranks: usize,
    /// The slots of a ring.
    depth: usize,
    /// The most values in a batch.
    pub(super) batch: usize,
    slot_words: usize,
    first_slot: usize,
}

impl Geometry {
    pub(super) fn new<T>(ranks: usize) -> Self {
        let share = RING_BYTES / ranks;
        let depth = (share / LONGEST_BATCH).clamp(FEWEST_SLOTS, MOST_SLOTS);
        let bytes = (share / depth).clamp(SHORTEST_BATCH, LONGEST_BATCH);
        Self::with::<T>(ranks, depth, (bytes / size_of::<T>().max(1)).max(1))
    }

    pub fn with<T>(ranks: usize, depth: usize, batch: usize) -> Self {
        let align = align_of::<T>().max(LINE) / WORD;
        let slot_words = (batch * size_of::<T>()).div_ceil(WORD).next_multiple_of(align);
        let first_slot = (CELL_WORDS * CELLS + 2 * ranks * (1 + depth)).next_multiple_of(align);
        Self { ranks, depth, batch, slot_words, first_slot }
    }

    pub fn words(self) -> usize {
        self.first_slot.saturating_add(self.slot_words.saturating_mul(2 * self.ranks * self.depth))
    }

    /// The number of the ring between this rank and `peer`, in either direction.
    fn ring(self, kind: Kind, peer: Rank) -> usize {
        kind as usize * self.ranks + peer as usize
    }

    /// The word at the sender in which the receiver counts the slots that it has freed.
    fn freed(self, ring: usize) -> usize {
        CELL_WORDS * CELLS + ring
    }

    /// The label and the slot of a ring's batch with this `number`.
    fn place(self, ring: usize, number: u64) -> (usize, usize) {
        let slot = ring * self.depth + (number % self.depth as u64) as usize;
        (CELL_WORDS * CELLS + 2 * self.ranks + slot, self.first_slot + slot * self.slot_words)
    }
}

/// The upper half of a label, whose lower half is the length of its batch. It has the parity of the
/// exchange, since a sender may be in the next one already.
fn stamp(number: u64, exchange: u64) -> u64 {
    ((number + 1) << 1 | exchange & 1) & u64::from(u32::MAX)
}

/// The batches that this rank has sent into a ring, and how many of them it knows to be freed.
#[derive(Default)]
struct Tail {
    sent: u64,
    freed: u64,
}

/// The sending side, which threads share.
pub(super) struct Rings {
    storage: Storage<u64>,
    pub geometry: Geometry,
    tails: Box<[Mutex<Tail>]>,
    /// The exchanges that have ended.
    pub exchanges: u64,
}

/// The receiving side.
pub(super) struct Heads {
    /// The batches taken from each ring, and from all rings of each kind.
    taken: Box<[u64]>,
    totals: [u64; 2],
    /// For each kind, the sender whose ring is looked at first, so that the senders take turns.
    next: [Rank; 2],
}

/// A batch that has been taken. Those of a ring must be lent in their order.
pub(super) struct Slot<'a> {
    rings: &'a Rings,
    kind: Kind,
    sender: Rank,
    number: u64,
    start: *const u64,
    len: usize,
}

impl Slot<'_> {
    /// Lends `receive` the values, and then frees the slot.
    pub fn lend<T: Pod>(self, receive: impl FnOnce(&[T])) -> Result<()> {
        let (geometry, Self { rings, kind, sender, number, start, len }) =
            (self.rings.geometry, self);
        assert!(
            start.cast::<T>().is_aligned() && len * size_of::<T>() <= geometry.slot_words * WORD
        );
        // SAFETY: the values lie in the slot, which is this rank's until it is freed below.
        receive(unsafe { slice::from_raw_parts(start.cast(), len) });
        // One message frees half a ring.
        if !(number + 1).is_multiple_of(geometry.depth.div_ceil(2) as u64) {
            return Ok(());
        }
        rings.set_word(
            sender,
            geometry.freed(geometry.ring(kind, rings.raw().rank())),
            number + 1,
            FREED,
        )
    }
}

impl Rings {
    /// `window` is zeroed, has the words of `geometry`, and is aligned for its values.
    pub fn new(window: Window<u64>, geometry: Geometry) -> Result<(Self, Heads)> {
        let tails = (0..2 * geometry.ranks).map(|_| Mutex::default()).collect();
        let heads =
            Heads { taken: vec![0; 2 * geometry.ranks].into(), totals: [0; 2], next: [0; 2] };
        Ok((Self { storage: Storage::new(window)?, geometry, tails, exchanges: 0 }, heads))
    }

    pub fn raw(&self) -> &raw::Window {
        self.storage.raw()
    }

    fn own_word(&self, at: usize) -> *const u64 {
        assert!(at < self.geometry.words());
        self.raw().local().base.cast::<u64>().wrapping_add(at)
    }

    /// This rank's word `at`, if it `is_wanted`. Only an atomic read orders the accesses to a slot,
    /// but it costs more, so a plain load looks first.
    fn word_if(&self, at: usize, is_wanted: impl Fn(&u64) -> bool) -> Result<Option<u64>> {
        // SAFETY: the word lies in the window, and outside the slots.
        if !is_wanted(&unsafe { racy::load(self.own_word(at)) }) {
            return Ok(None);
        }
        let word = self.storage.epoch(false)?.fetch_and_op(0, self.raw().rank(), at, Op::NoOp)?;
        Ok(Some(word).filter(is_wanted))
    }

    fn set_word(&self, rank: Rank, at: usize, word: u64, signal: usize) -> Result<()> {
        self.storage.epoch(true)?.accumulate_notify(&[word], rank, at, Op::Replace, signal)
    }

    /// Sends a batch to `rank` if its ring has room, and returns whether it had.
    pub fn try_send<T: Pod>(&self, kind: Kind, rank: Rank, values: &[T]) -> Result<bool> {
        let (raw, geometry) = (self.raw(), self.geometry);
        assert!(
            values.len() <= geometry.batch && size_of_val(values) <= geometry.slot_words * WORD
        );
        let mut tail = match self.tails[geometry.ring(kind, rank)].try_lock() {
            Ok(tail) => tail,
            Err(TryLockError::Poisoned(tail)) => tail.into_inner(),
            Err(TryLockError::WouldBlock) => return Ok(false),
        };
        let number = tail.sent;
        let has_room = |freed: &u64| number.wrapping_sub(*freed) < geometry.depth as u64;
        if !has_room(&tail.freed) {
            match self.word_if(geometry.freed(geometry.ring(kind, rank)), has_room)? {
                Some(freed) => tail.freed = freed,
                None => return Ok(false),
            }
        }
        tail.sent += 1;
        let (label, slot) = geometry.place(geometry.ring(kind, raw.rank()), number);
        let shape = Shape::Bytes(size_of_val(values));
        let to = Target { rank, displacement: slot as isize, shape };
        // SAFETY: the shape is that of the slice, and the flush ends the loan.
        unsafe { raw.put(Input { base: values.as_ptr().cast(), shape }, to) }?;
        let word = stamp(number, self.exchanges) << 32 | values.len() as u64;
        let labelled = self.set_word(rank, label, word, kind as usize);
        raw.flush_local(rank).and(labelled).map(|()| true)
    }

    /// Takes a batch of this exchange, if one has arrived.
    pub fn try_take(&self, heads: &mut Heads, kind: Kind) -> Result<Option<Slot<'_>>> {
        let (raw, geometry, k) = (self.raw(), self.geometry, kind as usize);
        if raw.peek_signal(k) <= heads.totals[k] {
            return Ok(None);
        }
        for sender in (heads.next[k]..raw.size()).chain(0..heads.next[k]) {
            let ring = geometry.ring(kind, sender);
            let number = heads.taken[ring];
            let (label, slot) = geometry.place(ring, number);
            let is_next = |word: &u64| word >> 32 == stamp(number, self.exchanges);
            let Some(word) = self.word_if(label, is_next)? else { continue };
            (heads.taken[ring], heads.next[k]) = (number + 1, sender + 1);
            heads.totals[k] += 1;
            let (start, len) = (self.own_word(slot), word as u32 as usize);
            return Ok(Some(Slot { rings: self, kind, sender, number, start, len }));
        }
        Ok(None)
    }

    /// Fills a cell of `rank`, which has read what was there.
    pub fn write_cell(&self, rank: Rank, cell: usize, words: [u64; CELL_WORDS]) -> Result<()> {
        self.storage.epoch(true)?.put_notify(&words, rank, CELL_WORDS * cell, FIRST_CELL + cell)
    }

    /// This rank's `cell`, once it has been written so many `times`.
    pub fn read_cell(&self, cell: usize, times: u64) -> Option<[u64; CELL_WORDS]> {
        // SAFETY: the cell lies in the window, and outside the slots.
        let read = || unsafe { racy::load(self.own_word(CELL_WORDS * cell).cast()) };
        (self.raw().peek_signal(FIRST_CELL + cell) >= times).then(read)
    }
}
