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
use crate::memory::{Block, Run, Sink, Source};
use crate::protocol::WindowId;
use crate::protocol::wire::{self, Action, LONE_HEAD};
use crate::sync::{AtomicBool, AtomicU32, UnsafeCell};

/// The most that a call carries or fetches. Beyond that, the copies take longer than the trip.
pub const CALL_BYTES: usize = if cfg!(test) { 40 } else { 4096 };

/// Also after a call that was declined or taken back.
const IDLE: u32 = 0;
const ASKED: u32 = 1;
const SERVING: u32 = 2;
const ANSWERED: u32 = 3;

#[repr(C, packed(4))]
struct Contents {
    len: u32,
    window: WindowId,
    /// One record, and then its reply.
    bytes: [u8; LONE_HEAD + CALL_BYTES],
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

/// An operation on one block of at most [`CALL_BYTES`].
#[derive(Clone, Copy)]
pub struct CallRequest<'a> {
    pub window: WindowId,
    pub action: Action,
    pub run: Run,
    /// What a compare-and-swap compares with, and the data, where the action has those.
    pub expected: Source<'a>,
    pub input: Source<'a>,
}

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
        let contents = Contents { len: 0, window: WindowId(0), bytes: [0; _] };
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

    /// Starts a call, unless another is under way.
    #[inline]
    pub fn call(&'static self, request: &CallRequest<'_>) -> Option<Call> {
        let CallRequest { window, action, run, expected, input } = *request;
        if self.is_taken.swap(true, Acquire) {
            return None;
        }
        let head = wire::lone_head(action, run);
        self.contents.with_mut(|contents| {
            // SAFETY: the box is taken, and no call is asked.
            let contents = unsafe { &mut *contents };
            let len = LONE_HEAD + action.payload(run.len);
            let mut payload = Sink::of(&mut contents.bytes[LONE_HEAD..len]);
            if action == Action::Swap {
                payload.split_off(run.len).copy_from(expected);
            }
            if action.carries() {
                payload.copy_from(input);
            }
            // The line that the owner polls is written last.
            contents.bytes[..LONE_HEAD].copy_from_slice(&head);
            (contents.len, contents.window) = (len as u32, window);
        });
        self.state.store(ASKED, Release);
        Some(Call(self))
    }

    /// Has `serve` answer the call that waits, if there is one, and returns whether there was.
    /// `serve` gets the window and the record, and gives the reply or declines.
    #[inline(always)]
    pub fn answer<'a>(
        &self,
        serve: impl FnOnce(WindowId, &[u8]) -> Result<Option<&'a [u8]>>,
    ) -> Result<bool> {
        if !(self.is_asked() && self.end_asking(SERVING)) {
            return Ok(false);
        }
        let state = self.contents.with_mut(|contents| {
            // SAFETY: this thread has changed the state to `SERVING`.
            let contents = unsafe { &mut *contents };
            let (len, window, bytes) =
                (contents.len as usize, contents.window, &mut contents.bytes);
            let Some(reply) = serve(window, &bytes[..len])? else { return Ok(IDLE) };
            Sink::of(&mut bytes[..reply.len()]).fill_from(reply);
            Ok::<_, crate::Error>(ANSWERED)
        })?;
        self.state.store(state, Release);
        Ok(true)
    }

    #[inline]
    fn end_asking(&self, next: u32) -> bool {
        self.state.compare_exchange(ASKED, next, Acquire, Relaxed).is_ok()
    }
}

/// A call under way. Dropping it takes it back if it can, and frees the box.
pub struct Call(&'static CallBox);

impl Call {
    #[inline]
    pub fn is_over(&self) -> bool {
        matches!(self.0.state.load(Acquire), IDLE | ANSWERED)
    }

    /// Ends the call with nothing done, unless the target has begun on it. Returns whether it did.
    pub fn take_back(&self) -> bool {
        self.0.end_asking(IDLE)
    }

    /// Stores the reply of a call that is over. Returns false if nothing has been done.
    #[inline]
    pub fn finish(self, output: Option<Sink<'_>>) -> bool {
        let is_answered = self.0.state.load(Acquire) == ANSWERED;
        if let Some(output) = output.filter(|_| is_answered) {
            self.0.contents.with(|contents| {
                // SAFETY: the box is taken, and its call is over.
                output.fill_from(&unsafe { &*contents }.bytes[..output.bytes()]);
            });
        }
        is_answered
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if self.is_over() || self.take_back() || self.is_over() {
            self.0.is_taken.store(false, Release);
        }
    }
}
