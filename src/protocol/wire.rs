//! The whole wire format. All ranks share one byte order and word size.
//!
//! A frame is a [`HEADER`] and a body. The body of a request is a list of records, and a record is
//! a head and any number of items that differ only in offset and payload:
//!
//! ```text
//! header  kind u8, flags u8, detail u16, stamp u32, window u64
//! head    action u8, element u8, len u16, offset's high half u32, items' bytes u32
//!         [count u32, stride i64]                                  if the action says strided
//!         [count u32, so many of (offset i32, len u32)]            if the element says listed
//! item    offset's low half u32, payload
//! ```
//!
//! The blocks of a list count from the item's offset, and the head's `len` is their sum.
//!
//! The body of a reply is the fetched bytes of its request, in order and with nothing between.

use std::ops::Range;

use bytemuck::{Contiguous, Pod, Zeroable, bytes_of};

use super::{BarrierKind, WindowId};
use crate::error::{Error, Result};
use crate::memory::{Element, Kernel, MAX_SWAP_BYTES, Op, Run, SIGNALS, Source, Tail};
use crate::sync::LockKind;

pub const HEADER: usize = size_of::<Header>();
const HEAD: usize = 12;
const STRIDED_HEAD: usize = HEAD + 12;
const ITEM_OFFSET: usize = 4;
/// The most that a frame with one item holds besides its payload.
pub const OVERHEAD: usize = HEADER + STRIDED_HEAD + ITEM_OFFSET;
/// The longest block of an item.
pub const MAX_BLOCK: usize = u16::MAX as usize;

pub fn damaged<T>(what: &'static str) -> Result<T> {
    Err(Error::Protocol(what))
}

/// Splits a `T` off the front of `bytes`.
#[inline]
fn take<T: Pod>(bytes: &mut &[u8]) -> Result<T> {
    take_bytes(bytes, size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

#[inline]
fn take_bytes<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    bytes.split_off(..len).map_or_else(|| damaged("it ends too early"), Ok)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    kind: u8,
    flags: u8,
    detail: u16,
    stamp: u32,
    window: u64,
}

/// What must happen at the target before a request's operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    Lock(LockKind),
    /// The target's `post` for this origin.
    Start,
}

/// What a request ends once it and all before it are complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    Unlock,
    Complete,
    Fence,
}

const OPENINGS: [Option<Opening>; 4] = [
    None,
    Some(Opening::Lock(LockKind::Shared)),
    Some(Opening::Lock(LockKind::Exclusive)),
    Some(Opening::Start),
];
const CLOSINGS: [Option<Closing>; 4] =
    [None, Some(Closing::Unlock), Some(Closing::Complete), Some(Closing::Fence)];
const WANTS_REPLY: u8 = 1 << 4;
const SIGNALS_TARGET: u8 = 1 << 5;

fn code<T: PartialEq>(table: [T; 4], value: T) -> u8 {
    table.iter().position(|entry| *entry == value).expect("the table is complete") as u8
}

/// The synchronisation that rides with a request's operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub opening: Option<Opening>,
    pub closing: Option<Closing>,
    pub signal: Option<u16>,
    pub wants_reply: bool,
    /// The exchange fences that the origin has finished; the target must have finished as many.
    pub stamp: u32,
}

/// A put or get whose bytes travel apart from the frame, in a message with this tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Long {
    pub offset: u64,
    pub len: u32,
    pub tag: u16,
    pub is_get: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    Records(&'a [u8]),
    Long(Long),
}

/// An access that the target refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Fault {
    /// The addresses that it spans.
    pub start: i64,
    pub end: i64,
    /// The bytes of the next reply that it left without meaning.
    pub reply_start: u32,
    pub reply_end: u32,
}

/// The size and displacement unit of a rank's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    pub bytes: usize,
    pub unit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Request(Envelope, Body<'a>),
    Reply(&'a [u8]),
    Fault(Fault),
    Barrier {
        kind: BarrierKind,
        round: u8,
    },
    AskExtent,
    Extent(Extent),
    /// For a stall report: who holds the lock, and who is queued?
    AskClaims,
    Claims(&'a [u8]),
}

impl<'a> Message<'a> {
    #[inline(always)]
    fn parts(&self, window: WindowId) -> (Header, &[u8]) {
        let header = |kind| Header { kind, window: window.0, ..Header::zeroed() };
        match self {
            Self::Request(envelope, body) => {
                let (kind, body) = match body {
                    Body::Records(records) => (0, *records),
                    Body::Long(long) => (1, bytes_of(long)),
                };
                let flags = code(OPENINGS, envelope.opening)
                    | code(CLOSINGS, envelope.closing) << 2
                    | if envelope.wants_reply { WANTS_REPLY } else { 0 }
                    | if envelope.signal.is_some() { SIGNALS_TARGET } else { 0 };
                let detail = envelope.signal.unwrap_or(0);
                (Header { flags, detail, stamp: envelope.stamp, ..header(kind) }, body)
            }
            Self::Reply(bytes) => (header(2), bytes),
            Self::Fault(fault) => (header(3), bytes_of(fault)),
            &Self::Barrier { kind, round } => {
                (Header { flags: kind as u8, detail: round.into(), ..header(4) }, &[])
            }
            Self::AskExtent => (header(5), &[]),
            Self::Extent(extent) => (header(6), bytes_of(extent)),
            Self::AskClaims => (header(7), &[]),
            Self::Claims(bytes) => (header(8), bytes),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Request(_, Body::Records(_)) => "request",
            Self::Request(_, Body::Long(_)) => "long request",
            Self::Reply(_) => "reply",
            Self::Fault(_) => "fault",
            Self::Barrier { .. } => "barrier",
            Self::AskExtent | Self::Extent(_) => "extent",
            Self::AskClaims | Self::Claims(_) => "claims",
        }
    }

    /// Writes the header into the room for it at the start of `frame`, and appends the body.
    #[inline(always)]
    pub fn encode(&self, window: WindowId, frame: &mut Vec<u8>) {
        let (header, body) = self.parts(window);
        frame[..HEADER].copy_from_slice(bytes_of(&header));
        if !body.is_empty() {
            frame.extend_from_slice(body);
        }
    }

    #[inline(always)]
    pub fn decode(mut body: &'a [u8]) -> Result<(WindowId, Self)> {
        let Header { kind, flags, detail, stamp, window } = take(&mut body)?;
        let envelope = Envelope {
            opening: OPENINGS[usize::from(flags & 3)],
            closing: CLOSINGS[usize::from(flags >> 2 & 3)],
            signal: (flags & SIGNALS_TARGET != 0).then_some(detail),
            wants_reply: flags & WANTS_REPLY != 0,
            stamp,
        };
        let message = match kind {
            0 | 1 if usize::from(detail) >= SIGNALS => return damaged("no such signal"),
            0 => Self::Request(envelope, Body::Records(body)),
            1 => Self::Request(envelope, Body::Long(take(&mut body)?)),
            2 => Self::Reply(body),
            3 => Self::Fault(take(&mut body)?),
            4 => match BarrierKind::from_integer(flags) {
                Some(kind) if u32::from(detail) < u32::BITS => {
                    Self::Barrier { kind, round: detail as u8 }
                }
                _ => return damaged("no such barrier"),
            },
            5 => Self::AskExtent,
            6 => match take(&mut body)? {
                Extent { unit: 0, .. } => return damaged("no such unit"),
                extent => Self::Extent(extent),
            },
            7 => Self::AskClaims,
            8 => Self::Claims(body),
            _ => return damaged("no such kind of message"),
        };
        Ok((WindowId(window), message))
    }
}

/// What the items of a record do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Put,
    Get,
    Accumulate(Kernel),
    GetAccumulate(Kernel),
    /// Compare-and-swap; the payload is the expected value and then the new one.
    Swap,
    /// Replies with one byte that says whether the blocks are exposed.
    Probe,
}

const STRIDED: u64 = 1 << 3;
const LISTED: u64 = 1 << 15;

/// One block of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub offset: i32,
    pub len: u32,
}

/// The bytes that an item covers at the target.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub run: Run,
    /// If this is not empty, it scatters the one block of `run`.
    pub list: &'a [Entry],
}

impl From<Run> for Place<'_> {
    #[inline(always)]
    fn from(run: Run) -> Self {
        Self { run, list: &[] }
    }
}

impl Place<'_> {
    /// Whether items with the same key may share a record.
    #[inline(always)]
    pub fn is_block(self) -> bool {
        self.run.count == 1 && self.list.is_empty()
    }
}

impl Action {
    /// The payload of an item that covers `bytes` at the target.
    #[inline(always)]
    pub fn payload(self, bytes: usize) -> usize {
        match self {
            Self::Get | Self::Probe => 0,
            Self::GetAccumulate(kernel) if matches!(kernel.op(), Op::NoOp) => 0,
            Self::Put | Self::Accumulate(_) | Self::GetAccumulate(_) => bytes,
            Self::Swap => 2 * bytes,
        }
    }

    /// What such an item adds to the reply.
    #[inline(always)]
    pub fn reply(self, bytes: usize) -> usize {
        match self {
            Self::Put | Self::Accumulate(_) => 0,
            Self::Get | Self::GetAccumulate(_) | Self::Swap => bytes,
            Self::Probe => 1,
        }
    }

    #[inline(always)]
    pub fn carries(self) -> bool {
        self.payload(1) > 0
    }

    #[inline(always)]
    pub fn fetches(self) -> bool {
        self.reply(1) > 0
    }

    #[inline(always)]
    pub fn kernel(self) -> Option<Kernel> {
        match self {
            Self::Accumulate(kernel) | Self::GetAccumulate(kernel) => Some(kernel),
            _ => None,
        }
    }

    /// The first eight bytes of a head, never zero.
    #[inline(always)]
    pub fn key(self, Place { run, list }: Place<'_>) -> u64 {
        debug_assert!(run.len <= MAX_BLOCK);
        let action = match self {
            Self::Put => 1,
            Self::Get => 2,
            Self::Accumulate(_) => 3,
            Self::GetAccumulate(_) => 4,
            Self::Swap => 5,
            Self::Probe => 6,
        };
        let strided = if run.count == 1 { 0 } else { STRIDED };
        let listed = if list.is_empty() { 0 } else { LISTED };
        let kernel = self.kernel().map_or(0, |k| (k.op() as u64) << 4 | (k.element() as u64) << 8);
        action
            | strided
            | listed
            | kernel
            | (run.len as u64) << 16
            | (run.offset as u64) >> 32 << 32
    }

    fn from_key(key: u64) -> Option<Self> {
        let kernel = || {
            let op = Op::from_integer(key as u8 >> 4)?;
            Kernel::new(op, Element::from_integer(((key & !LISTED) >> 8) as u8)?).ok()
        };
        Some(match key & 7 {
            1 => Self::Put,
            2 => Self::Get,
            3 => Self::Accumulate(kernel()?),
            4 => Self::GetAccumulate(kernel()?),
            5 => Self::Swap,
            6 => Self::Probe,
            _ => return None,
        })
    }
}

/// The most that an item adds to a frame, besides its list.
#[inline(always)]
pub fn item_bytes(action: Action, run: Run) -> usize {
    OVERHEAD - HEADER + action.payload(run.len * run.count)
}

/// Appends a head, and returns where it lies. Its items follow, and [`close_record`] ends it.
#[inline(always)]
pub fn open_record(frame: &mut Vec<u8>, key: u64, Place { run, list }: Place<'_>) -> Range<usize> {
    let start = frame.len();
    frame.reserve(STRIDED_HEAD + size_of_val(list));
    let mut tail = Tail::of(frame);
    tail.append(Source::of(&key.to_le_bytes()));
    tail.append(Source::of(&[0; 4]));
    if run.count != 1 {
        tail.append(Source::of(&u32::try_from(run.count).expect("a cut run").to_ne_bytes()));
        tail.append(Source::of(&(run.stride as i64).to_ne_bytes()));
    } else if !list.is_empty() {
        tail.append(Source::of(&(list.len() as u32).to_ne_bytes()));
        tail.append(Source::of(bytemuck::cast_slice(list)));
    }
    drop(tail);
    start..frame.len()
}

/// What an item starts with; its payload follows.
#[inline(always)]
pub fn item_offset(run: Run) -> [u8; ITEM_OFFSET] {
    (run.offset as u32).to_ne_bytes()
}

#[inline(always)]
pub fn close_record(frame: &mut [u8], head: Range<usize>) {
    let items = (frame.len() - head.end) as u32;
    frame[head.start + 8..head.start + HEAD].copy_from_slice(&items.to_ne_bytes());
}

#[inline(always)]
fn entries(list: &[u8]) -> impl Iterator<Item = Entry> {
    list.chunks_exact(size_of::<Entry>()).map(bytemuck::pod_read_unaligned)
}

/// A record whose sizes agree with each other.
pub struct Record<'a> {
    pub action: Action,
    /// The blocks of each item; the offset lacks its low half.
    pub run: Run,
    list: &'a [u8],
    items: &'a [u8],
}

impl<'a> Record<'a> {
    /// Splits the next record off the front of `records`.
    #[inline]
    pub fn take(records: &mut &'a [u8]) -> Result<Self> {
        let key = u64::from_le(take(records)?);
        let items = take::<u32>(records)? as usize;
        let Some(action) = Action::from_key(key) else { return damaged("no such action") };
        let mut run = Run::block((key >> 32 << 32) as isize, usize::from((key >> 16) as u16));
        let mut list = &[][..];
        if key & STRIDED != 0 {
            run.count = take::<u32>(records)? as usize;
            run.stride = take::<i64>(records)? as isize;
        } else if key & LISTED != 0 {
            let count = take::<u32>(records)? as usize;
            list = take_bytes(records, count * size_of::<Entry>())?;
            let bytes: usize = entries(list).map(|entry| entry.len as usize).sum();
            if bytes != run.len || matches!(action, Action::Swap | Action::Probe) {
                return damaged("its list does not fit its record");
            }
        }
        let well_formed = match action {
            Action::Swap => run.count == 1 && run.len <= MAX_SWAP_BYTES,
            _ => {
                action.kernel().is_none_or(|kernel| run.len.is_multiple_of(kernel.element().size()))
            }
        };
        let item = ITEM_OFFSET + action.payload(run.len * run.count);
        if !well_formed || run.len == 0 || run.count == 0 || !items.is_multiple_of(item) {
            return damaged("a record's sizes disagree");
        }
        Ok(Self { action, run, list, items: take_bytes(records, items)? })
    }

    /// Each item's blocks and payload. The arguments repeat the record's own values, as constants
    /// where the caller wants a loop compiled for them.
    #[inline(always)]
    pub fn items(
        &self,
        len: usize,
        count: usize,
        payload: usize,
    ) -> impl Iterator<Item = (Run, &'a [u8])> {
        let run = Run { len, count, ..self.run };
        self.items.chunks_exact(ITEM_OFFSET + payload).map(move |item| {
            let (low, payload) = item.split_first_chunk().expect("the chunk's size");
            (Run { offset: run.offset | u32::from_ne_bytes(*low) as isize, ..run }, payload)
        })
    }

    pub fn is_listed(&self) -> bool {
        !self.list.is_empty()
    }

    /// The blocks of a listed record's item at `offset`.
    #[inline(always)]
    pub fn listed_blocks(&self, offset: isize) -> impl Iterator<Item = Run> {
        entries(self.list).map(move |entry| {
            Run::block(offset.wrapping_add(entry.offset as isize), entry.len as usize)
        })
    }

    pub fn item_count(&self) -> usize {
        self.items.len() / (ITEM_OFFSET + self.action.payload(self.run.len * self.run.count))
    }
}
