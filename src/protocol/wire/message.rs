//! The kinds of message, and their headers.

use bytemuck::{Contiguous, Pod, Zeroable, bytes_of};

use super::{Guard, damaged, take};
use crate::error::Result;
use crate::memory::SIGNALS;
use crate::protocol::{BarrierKind, WindowId};
use crate::sync::LockKind;

pub const HEADER: usize = size_of::<Header>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// From the lowest bits up: the kind, the flags and the detail.
    bits: u32,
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
    /// With the number of other such frames from the sender's group to the target's, if this is
    /// the one that announces them.
    Fence(Option<u32>),
}

const OPENINGS: [Option<Opening>; 4] = [
    None,
    Some(Opening::Lock(LockKind::Shared)),
    Some(Opening::Lock(LockKind::Exclusive)),
    Some(Opening::Start),
];
const CLOSINGS: [Option<Closing>; 4] =
    [None, Some(Closing::Unlock), Some(Closing::Complete), Some(Closing::Fence(None))];
const WANTS_REPLY: u32 = 1 << 4;
const WANTS_CREDIT: u32 = 1 << 5;
/// These two say what the detail is; no request has both.
const SIGNALS_TARGET: u32 = 1 << 6;
const ANNOUNCES: u32 = 1 << 7;

fn code<T: PartialEq>(table: [T; 4], value: T) -> u32 {
    table.iter().position(|entry| *entry == value).expect("the table is complete") as u32
}

/// The synchronisation that rides with a request's operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub opening: Option<Opening>,
    pub closing: Option<Closing>,
    pub signal: Option<u16>,
    pub wants_reply: bool,
    /// The origin has run out of credit with this target.
    pub wants_credit: bool,
    /// The exchange fences that the origin has finished; the target must have finished as many.
    pub stamp: u32,
}

/// A put or get whose bytes travel apart from the frame, in a message with this tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Long {
    pub offset: u64,
    pub len: u32,
    pub guard: Guard,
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
    /// The addresses that it spans, or none if another message has given the reason.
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
    /// Who holds the lock, and who is queued? The answer repeats the number.
    AskClaims(u32),
    Claims(u32, &'a [u8]),
    /// The origin gives up its place in the queue for the lock, to end a deadlock.
    Withdraw,
    /// The target has dropped a request, because its lock was withdrawn.
    Withdrawn,
    /// A chain of ranks that wait for each other's locks. It belongs to no window.
    Waits(&'a [u8]),
    /// The bytes that the receiver may have unanswered at the sender. It belongs to no window.
    Credit(u64),
    /// What a rank tells another while their team creates a window. The header names the team.
    Note(&'a [u8]),
}

impl<'a> Message<'a> {
    #[inline(always)]
    fn parts(&self, window: WindowId) -> (Header, &[u8]) {
        let full = |kind: u32, flags: u32, detail: u32, stamp| Header {
            bits: kind | flags << 4 | detail << 12,
            stamp,
            window: window.0,
        };
        let header = |kind| full(kind, 0, 0, 0);
        match self {
            Self::Request(envelope, body) => {
                let (kind, body) = match body {
                    Body::Records(records) => (0, *records),
                    Body::Long(long) => (1, bytes_of(long)),
                };
                let (closing, meaning, detail) = match (envelope.closing, envelope.signal) {
                    (Some(Closing::Fence(Some(frames))), _) => (CLOSINGS[3], ANNOUNCES, frames),
                    (closing, Some(signal)) => (closing, SIGNALS_TARGET, signal.into()),
                    (closing, None) => (closing, 0, 0),
                };
                let flags = code(OPENINGS, envelope.opening)
                    | code(CLOSINGS, closing) << 2
                    | if envelope.wants_reply { WANTS_REPLY } else { 0 }
                    | if envelope.wants_credit { WANTS_CREDIT } else { 0 };
                (full(kind, flags | meaning, detail, envelope.stamp), body)
            }
            Self::Reply(bytes) => (header(2), bytes),
            Self::Fault(fault) => (header(3), bytes_of(fault)),
            &Self::Barrier { kind, round } => (full(4, kind as u32, round.into(), 0), &[]),
            Self::AskExtent => (header(5), &[]),
            Self::Extent(extent) => (header(6), bytes_of(extent)),
            &Self::AskClaims(number) => (full(7, 0, 0, number), &[]),
            &Self::Claims(number, bytes) => (full(8, 0, 0, number), bytes),
            Self::Withdraw => (header(9), &[]),
            Self::Withdrawn => (header(10), &[]),
            Self::Waits(bytes) => (header(11), bytes),
            Self::Credit(bytes) => (header(12), bytes_of(bytes)),
            &Self::Note(bytes) => (full(13, 0, 0, 0), bytes),
        }
    }

    /// Whether an encoded frame is a request.
    #[inline]
    pub fn is_request(frame: &[u8]) -> bool {
        take::<Header>(&mut { frame }).is_ok_and(|header| header.bits & 0xF <= 1)
    }

    /// Whether an encoded frame closes an active epoch and wants no reply. Nobody needs it served
    /// before its target ends that epoch too.
    #[inline]
    pub fn can_wait_for_target(frame: &[u8]) -> bool {
        take::<Header>(&mut { frame }).is_ok_and(|Header { bits, .. }| {
            let (kind, flags) = (bits & 0xF, bits >> 4);
            let closing = CLOSINGS[flags as usize >> 2 & 3];
            kind == 0
                && flags & WANTS_REPLY == 0
                && matches!(closing, Some(Closing::Complete | Closing::Fence(_)))
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Request(_, Body::Records(_)) => "request",
            Self::Request(_, Body::Long(_)) => "long request",
            Self::Reply(_) => "reply",
            Self::Fault(_) => "fault",
            Self::Barrier { .. } => "barrier",
            Self::AskExtent | Self::Extent(_) => "extent",
            Self::AskClaims(_) | Self::Claims(..) => "claims",
            Self::Withdraw | Self::Withdrawn => "withdrawal",
            Self::Waits(_) => "waits",
            Self::Credit(_) => "credit",
            Self::Note(..) => "creation",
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
        let Header { bits, stamp, window } = take(&mut body)?;
        let (kind, flags, detail) = (bits & 0xF, bits >> 4 & 0xFF, bits >> 12);
        let envelope = Envelope {
            opening: OPENINGS[flags as usize & 3],
            closing: match flags & ANNOUNCES {
                0 => CLOSINGS[flags as usize >> 2 & 3],
                _ => Some(Closing::Fence(Some(detail))),
            },
            signal: (flags & SIGNALS_TARGET != 0).then_some(detail as u16),
            wants_reply: flags & WANTS_REPLY != 0,
            wants_credit: flags & WANTS_CREDIT != 0,
            stamp,
        };
        let message = match kind {
            0 | 1 if envelope.signal.is_some() && detail as usize >= SIGNALS => {
                return damaged("no such signal");
            }
            0 => Self::Request(envelope, Body::Records(body)),
            1 => Self::Request(envelope, Body::Long(take(&mut body)?)),
            2 => Self::Reply(body),
            3 => Self::Fault(take(&mut body)?),
            4 => match BarrierKind::from_integer(flags as u8) {
                Some(kind) if detail < u32::BITS => Self::Barrier { kind, round: detail as u8 },
                _ => return damaged("no such barrier"),
            },
            5 => Self::AskExtent,
            6 => match take(&mut body)? {
                Extent { unit: 0, .. } => return damaged("no such unit"),
                extent => Self::Extent(extent),
            },
            7 => Self::AskClaims(stamp),
            8 => Self::Claims(stamp, body),
            9 => Self::Withdraw,
            10 => Self::Withdrawn,
            11 => Self::Waits(body),
            12 => Self::Credit(take(&mut body)?),
            13 => Self::Note(body),
            _ => return damaged("no such kind of message"),
        };
        Ok((WindowId(window), message))
    }
}
