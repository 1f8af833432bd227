//! The records of a request, each of which holds one or more operations.

use std::num::NonZeroU32;
use std::ops::Range;

use bytemuck::Contiguous;

use super::{HEADER, damaged, take, take_bytes};
use crate::error::Result;
use crate::memory::{Element, Entry, Kernel, MAX_SWAP_BYTES, Op, Run, Source, Tail};

const HEAD: usize = 12;
/// A head with a guard and a stride.
const LONGEST_HEAD: usize = HEAD + 4 + 12;
const ITEM_OFFSET: usize = 4;
/// The most that a frame with one item holds besides its payload.
pub const OVERHEAD: usize = HEADER + LONGEST_HEAD + ITEM_OFFSET;
/// The longest block of an item.
pub const MAX_BLOCK: usize = u16::MAX as usize;

/// Ties together the parts of one operation on a dynamic window, so that the target refuses all
/// of them or none. It names the issuing thread, whose operations arrive one after the other.
pub type Guard = Option<NonZeroU32>;

/// What the items of a record do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Put,
    Get,
    Accumulate(Kernel),
    GetAccumulate(Kernel),
    /// Compare-and-swap; the payload is the expected value and then the new one.
    Swap,
    /// Looks whether the blocks are exposed, and refuses the guarded operation if not. The first
    /// check of an operation forgets the verdict on its thread's previous one.
    Check {
        is_first: bool,
    },
}

const STRIDED: u64 = 1 << 3;
const GUARDED: u64 = 1 << 14;
const LISTED: u64 = 1 << 15;

/// The bytes that an item covers at the target.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub run: Run,
    /// If this is not empty, it scatters the one block of `run`.
    pub list: &'a [Entry],
    pub guard: Guard,
}

impl From<Run> for Place<'_> {
    #[inline]
    fn from(run: Run) -> Self {
        Self { run, list: &[], guard: None }
    }
}

impl Place<'_> {
    /// Whether items with the same key may share a record.
    #[inline]
    pub fn is_block(self) -> bool {
        self.run.count == 1 && self.list.is_empty() && self.guard.is_none()
    }
}

impl Action {
    /// The payload of an item that covers `bytes` at the target.
    #[inline]
    pub fn payload(self, bytes: usize) -> usize {
        match self {
            Self::Get | Self::Check { .. } => 0,
            Self::GetAccumulate(kernel) if matches!(kernel.op(), Op::NoOp) => 0,
            Self::Put | Self::Accumulate(_) | Self::GetAccumulate(_) => bytes,
            Self::Swap => 2 * bytes,
        }
    }

    /// What such an item adds to the reply.
    #[inline]
    pub fn reply(self, bytes: usize) -> usize {
        match self {
            Self::Put | Self::Accumulate(_) | Self::Check { .. } => 0,
            Self::Get | Self::GetAccumulate(_) | Self::Swap => bytes,
        }
    }

    #[inline]
    pub fn carries(self) -> bool {
        self.payload(1) > 0
    }

    #[inline]
    pub fn fetches(self) -> bool {
        self.reply(1) > 0
    }

    /// Whether it only copies bytes, in one direction.
    #[inline]
    pub fn is_copy(self) -> bool {
        match self {
            Self::Put | Self::Get => true,
            Self::Accumulate(kernel) => kernel.is_copy(),
            Self::GetAccumulate(_) => !self.carries(),
            Self::Swap | Self::Check { .. } => false,
        }
    }

    /// Whether it is meant to change the target. A compare-and-swap often only waits.
    #[inline]
    pub fn writes(self) -> bool {
        self.carries() && !matches!(self, Self::Swap)
    }

    #[inline]
    pub fn kernel(self) -> Option<Kernel> {
        match self {
            Self::Accumulate(kernel) | Self::GetAccumulate(kernel) => Some(kernel),
            _ => None,
        }
    }

    /// What is left of so many `bytes` after whole elements. Only accumulates have elements.
    #[inline]
    pub fn remainder(self, bytes: usize) -> usize {
        self.kernel().map_or(0, |kernel| kernel.element().remainder(bytes))
    }

    /// The bits of a key that give the action; never zero.
    #[inline(always)]
    pub fn code(self) -> u16 {
        let action = match self {
            Self::Put => 1,
            Self::Get => 2,
            Self::Accumulate(_) => 3,
            Self::GetAccumulate(_) => 4,
            Self::Swap => 5,
            Self::Check { is_first } => 6 + u16::from(is_first),
        };
        action | self.kernel().map_or(0, |k| (k.op() as u16) << 4 | (k.element() as u16) << 8)
    }

    /// The first eight bytes of a head.
    #[inline(always)]
    pub fn key(self, Place { run, list, guard }: Place<'_>) -> u64 {
        debug_assert!(run.len <= MAX_BLOCK);
        let strided = if run.count == 1 { 0 } else { STRIDED };
        let listed = if list.is_empty() { 0 } else { LISTED };
        let guarded = if guard.is_some() { GUARDED } else { 0 };
        let (len, high_offset) = ((run.len as u64) << 16, (run.offset as u64) >> 32 << 32);
        u64::from(self.code()) | strided | listed | guarded | len | high_offset
    }

    #[inline(always)]
    pub fn from_key(key: u64) -> Option<Self> {
        let kernel = || {
            let op = Op::from_integer(key as u8 >> 4)?;
            Kernel::checked(op, Element::from_integer(((key & !(LISTED | GUARDED)) >> 8) as u8)?)
        };
        Some(match key & 7 {
            1 => Self::Put,
            2 => Self::Get,
            3 => Self::Accumulate(kernel()?),
            4 => Self::GetAccumulate(kernel()?),
            5 => Self::Swap,
            code @ (6 | 7) => Self::Check { is_first: code == 7 },
            _ => return None,
        })
    }
}

/// The most that an item adds to a frame, besides its list.
#[inline]
pub fn item_bytes(action: Action, run: Run) -> usize {
    OVERHEAD - HEADER + action.payload(run.len * run.count)
}

/// Appends a head in capacity that the frame has, and returns where it lies. Its items follow, and
/// [`close_record`] ends it.
#[inline(always)]
pub fn open_record(
    frame: &mut Vec<u8>,
    key: u64,
    Place { run, list, guard }: Place<'_>,
) -> Range<usize> {
    let start = frame.len();
    let mut tail = Tail::of(frame);
    tail.push(key.to_le_bytes());
    tail.push([0; 4]);
    if let Some(guard) = guard {
        tail.push(guard.get().to_ne_bytes());
    }
    if run.count != 1 {
        tail.push(u32::try_from(run.count).expect("a cut run").to_ne_bytes());
        tail.push((run.stride as i64).to_ne_bytes());
    } else if !list.is_empty() {
        tail.push((list.len() as u32).to_ne_bytes());
        tail.append(Source::of(bytemuck::cast_slice(list)));
    }
    drop(tail);
    start..frame.len()
}

/// What an item starts with; its payload follows.
#[inline]
pub fn item_offset(run: Run) -> [u8; ITEM_OFFSET] {
    (run.offset as u32).to_ne_bytes()
}

#[inline]
pub fn close_record(frame: &mut [u8], head: Range<usize>) {
    let items = (frame.len() - head.end) as u32;
    frame[head.start + 8..head.start + HEAD].copy_from_slice(&items.to_ne_bytes());
}

#[inline]
fn entries(list: &[u8]) -> impl Iterator<Item = Entry> {
    list.as_chunks::<{ size_of::<Entry>() }>().0.iter().map(|&entry| bytemuck::cast(entry))
}

/// A record whose sizes agree with each other.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub action: Action,
    /// The blocks of each item; the offset lacks its low half.
    pub run: Run,
    pub guard: Guard,
    pub item_count: usize,
    list: &'a [u8],
    items: &'a [u8],
}

impl<'a> Record<'a> {
    /// Splits the next record off the front of `records`.
    #[inline(always)]
    pub fn take(records: &mut &'a [u8]) -> Result<Self> {
        let key = u64::from_le(take(records)?);
        let items = take::<u32>(records)? as usize;
        let Some(action) = Action::from_key(key) else { return damaged("no such action") };
        let mut run = Run::block((key >> 32 << 32) as isize, usize::from((key >> 16) as u16));
        let guard = if key & GUARDED != 0 { take(records)? } else { None };
        let mut list = &[][..];
        if key & STRIDED != 0 {
            run.count = take::<u32>(records)? as usize;
            run.stride = take::<i64>(records)? as isize;
        } else if key & LISTED != 0 {
            let count = take::<u32>(records)? as usize;
            list = take_bytes(records, count * size_of::<Entry>())?;
            let bytes: usize = entries(list).map(|entry| entry.len as usize).sum();
            if bytes != run.len || action == Action::Swap {
                return damaged("its list does not fit its record");
            }
        }
        let well_formed = match action {
            Action::Swap => run.count == 1 && run.len <= MAX_SWAP_BYTES,
            _ => action.remainder(run.len) == 0,
        };
        let item = ITEM_OFFSET + action.payload(run.len * run.count);
        // Many records have one item, and a division takes long.
        let item_count = if items == item { 1 } else { items / item };
        if !well_formed || run.len == 0 || run.count == 0 || item_count * item != items {
            return damaged("a record's sizes disagree");
        }
        Ok(Self { action, run, guard, item_count, list, items: take_bytes(records, items)? })
    }

    /// The block and payload of a record that has only one.
    #[inline(always)]
    pub fn lone_block(&self) -> Option<(Run, &'a [u8])> {
        let is_lone = self.item_count == 1 && self.run.count == 1 && !self.is_listed();
        is_lone.then(|| self.items(self.run.len, 1, self.items.len() - ITEM_OFFSET, 0).next())?
    }

    /// The blocks and payload of each item after those `skipped`. The other arguments repeat the
    /// record's own values, as constants where the caller wants a loop compiled for them.
    #[inline(always)]
    pub fn items(
        &self,
        len: usize,
        count: usize,
        payload: usize,
        skipped: usize,
    ) -> impl Iterator<Item = (Run, &'a [u8])> {
        let (run, item) = (Run { len, count, ..self.run }, ITEM_OFFSET + payload);
        let mut rest = self.items.get(skipped.saturating_mul(item)..).unwrap_or_default();
        std::iter::from_fn(move || {
            let (low, payload) = rest.split_off(..item)?.split_first_chunk()?;
            Some((Run { offset: run.offset | u32::from_ne_bytes(*low) as isize, ..run }, payload))
        })
    }

    pub fn is_listed(&self) -> bool {
        !self.list.is_empty()
    }

    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        entries(self.list)
    }

    /// The blocks of a listed record's item at `offset`.
    #[inline]
    pub fn listed_blocks(&self, offset: isize) -> impl Iterator<Item = Run> {
        entries(self.list).map(move |entry| {
            Run::block(offset.wrapping_add(entry.offset as isize), entry.len as usize)
        })
    }
}
