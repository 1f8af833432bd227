//! Calls: short requests that a neighbour answers in place, while their thread waits.
//!
//! A frame and its reply each take a cache line from the core that polls it, and hand it back. A
//! call and its answer share one line, which halves the time between cores, and they need none of a
//! channel's bookkeeping.
//!
//! A process has one box for all its neighbours. A caller owns the contents from when it has taken
//! `is_taken` until it sets `state` to `ASKED`, and again once it is `IDLE` or `ANSWERED`. In
//! between, they belong to the thread that changes it to `SERVING`.

#[cfg(all(test, loom))]
#[path = "../../loom_models/calls.rs"]
mod loom_models;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, mem};

use crossbeam_utils::CachePadded;

use crate::error::Result;
use crate::memory::heap::{self, Location};
use crate::memory::{Block, Run};
use crate::protocol::wire::{Action, damaged};
use crate::protocol::{CallRequest, WindowId};
use crate::sync::{AtomicBool, AtomicU32, UnsafeCell};

/// The most that a call carries and fetches together. Beyond that it pays to go in parts, which one
/// core writes while the other reads.
pub const CALL_BYTES: usize = if cfg!(test) { 60 } else { 32 << 10 };
/// What is left for those bytes of the line that the owner polls.
const FIRST_LINE: usize = 24;

/// Also after a call that was declined or taken back.
const IDLE: u32 = 0;
const ASKED: u32 = 1;
const SERVING: u32 = 2;
const ANSWERED: u32 = 3;

#[repr(C, packed(4))]
struct Contents {
    action: u16,
    is_streamed: u16,
    window: WindowId,
    offset: isize,
    stride: isize,
    len: u32,
    count: u32,
    bytes: [u8; FIRST_LINE + CALL_BYTES],
}

impl Contents {
    /// The places of the payload and of the reply. Unless they fit the first line, they start the
    /// second.
    #[inline(always)]
    fn places(&mut self, request: CallRequest) -> (&mut [u8], &mut [u8]) {
        let start = if request.bytes() <= FIRST_LINE { 0 } else { FIRST_LINE };
        self.bytes[start..start + request.bytes()].split_at_mut(request.payload_bytes())
    }
}

/// All zeros is the initial state.
#[repr(C)]
pub struct CallBox {
    is_taken: CachePadded<AtomicBool>,
    state: AtomicU32,
    contents: UnsafeCell<Contents>,
}

// SAFETY: the contents have one owner at a time, as the module's comment explains.
unsafe impl Sync for CallBox {}

impl CallBox {
    /// Makes a box that neighbours can map. It is never freed, so a caller may outlast its network.
    pub fn allocate() -> Result<Location> {
        let block = Block::new(size_of::<Self>(), align_of::<Self>())?;
        let location = block.location();
        if location.exists() {
            mem::forget(block);
        }
        Ok(location)
    }

    /// # Safety
    /// `location` must come from [`allocate`](Self::allocate) in a process of this host.
    pub unsafe fn map(location: Location) -> io::Result<&'static Self> {
        // SAFETY: the caller's promise.
        Ok(unsafe { &*heap::map(location)?.cast() })
    }

    #[cfg(test)]
    pub fn leaked() -> &'static Self {
        let (action, is_streamed, offset, stride, len, count) = Default::default();
        let (window, bytes) = (WindowId(0), [0; _]);
        let contents = Contents { action, is_streamed, window, offset, stride, len, count, bytes };
        let (is_taken, state) = Default::default();
        Box::leak(Box::new(Self { is_taken, state, contents: UnsafeCell::new(contents) }))
    }

    /// Whether the box is free for a new call.
    #[cfg(all(test, not(loom)))]
    pub fn is_free(&self) -> bool {
        !self.is_taken.load(Relaxed)
    }

    /// A hint of whether a call waits for its answer.
    #[inline]
    pub fn is_asked(&self) -> bool {
        self.state.load(Relaxed) == ASKED
    }

    /// Takes the box, unless another call is under way.
    #[inline]
    pub fn reserve(&'static self) -> Option<Reservation> {
        (!self.is_taken.swap(true, Acquire)).then(|| Reservation(Taken(self)))
    }

    /// Has `serve` answer the call that waits, if there is one, and returns whether there was.
    /// `serve` gets the payload and the place for the reply, and says whether it has done the call.
    #[inline(always)]
    pub fn answer(
        &self,
        serve: impl FnOnce(CallRequest, &[u8], &mut [u8]) -> bool,
    ) -> Result<bool> {
        if !(self.is_asked() && self.end_asking(SERVING)) {
            return Ok(false);
        }
        let is_done = self.contents.with_mut(|contents| {
            // SAFETY: this thread has changed the state to `SERVING`.
            let contents = unsafe { &mut *contents };
            let Contents { action, is_streamed, window, offset, stride, len, count, .. } =
                *contents;
            let run = Run { offset, stride, len: len as usize, count: count as usize };
            let action = Action::from_key(action.into())?;
            let request = CallRequest { window, action, run, is_streamed: is_streamed != 0 };
            let (payload, reply) = contents.places(request);
            Some(serve(request, payload, reply))
        });
        self.state.store(if is_done == Some(true) { ANSWERED } else { IDLE }, Release);
        is_done.map_or_else(|| damaged("a call has no such action"), |_| Ok(true))
    }

    #[inline]
    fn end_asking(&self, next: u32) -> bool {
        self.state.compare_exchange(ASKED, next, Acquire, Relaxed).is_ok()
    }
}

/// The right to a box. Dropping it takes the call back if it can, and frees the box.
struct Taken(&'static CallBox);

impl Taken {
    #[inline]
    fn is_over(&self) -> bool {
        matches!(self.0.state.load(Acquire), IDLE | ANSWERED)
    }
}

impl Drop for Taken {
    #[inline]
    fn drop(&mut self) {
        if self.is_over() || self.0.end_asking(IDLE) || self.is_over() {
            self.0.is_taken.store(false, Release);
        }
    }
}

/// A box that is taken, and in which nothing has been asked yet.
pub struct Reservation(Taken);

impl Reservation {
    /// Starts a call of at most [`CALL_BYTES`], whose payload `pack` writes.
    #[inline(always)]
    pub fn ask(self, request: CallRequest, pack: impl FnOnce(&mut [u8])) -> Call {
        let (Self(Taken(calls)), CallRequest { window, action, run, is_streamed }) =
            (&self, request);
        calls.contents.with_mut(
            #[inline(always)]
            |contents| {
                // SAFETY: the box is taken, and no call is asked.
                let contents = unsafe { &mut *contents };
                pack(contents.places(request).0);
                // The line that the owner polls is written last.
                (contents.action, contents.window) = (action.code(), window);
                contents.is_streamed = is_streamed.into();
                (contents.offset, contents.stride) = (run.offset, run.stride);
                (contents.len, contents.count) = (run.len as u32, run.count as u32);
            },
        );
        calls.state.store(ASKED, Release);
        Call { taken: self.0, request }
    }
}

/// A call under way.
pub struct Call {
    taken: Taken,
    request: CallRequest,
}

impl Call {
    #[inline]
    pub fn is_over(&self) -> bool {
        self.taken.is_over()
    }

    /// Ends the call with nothing done, unless the target has begun on it. Returns whether it did.
    pub fn take_back(&self) -> bool {
        self.taken.0.end_asking(IDLE)
    }

    /// Gives the reply of a call that is over to `unpack`. Returns false if nothing has been done.
    #[inline(always)]
    pub fn finish(self, unpack: impl FnOnce(&[u8])) -> bool {
        let calls = self.taken.0;
        let is_answered = calls.state.load(Acquire) == ANSWERED;
        if is_answered {
            calls.contents.with_mut(
                // SAFETY: the box is taken, and its call is over.
                #[inline(always)]
                |contents| unpack(unsafe { &mut *contents }.places(self.request).1),
            );
        }
        is_answered
    }
}
