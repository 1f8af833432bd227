//! The short paths: contiguous bytes in range of a peer that is open.
//!
//! A mapped operation takes a few nanoseconds, so every call and spilled register shows. `at_once`
//! for a word, and `try_block` for other lengths, are inlined into the caller; `contiguous_slowly`
//! takes over from there, and leaves errors and long operations to `shaped`.
//!
//! Debug builds inline none of them, as each copy would add many kilobytes to its caller's stack.

use std::ptr;

use super::mapped::Mapped;
use super::peer::Route;
use super::port::Remote;
use super::shaped::{ATOMIC_STRETCH, Operation};
use super::{Input, Output, Routes, Target, Window};
use crate::error::Result;
use crate::memory::{MAX_SWAP_BYTES, Run, Shape, Sink, Source, Update};
use crate::protocol::wire::Action;
use crate::protocol::{Item, Link};
use crate::sync::{Thread, thread};

/// The buffers of an operation on `len` bytes. Those that its action has no use for are ignored.
#[derive(Clone, Copy)]
pub(super) struct Contiguous {
    pub len: usize,
    /// The data, operand or new value.
    pub input: *const u8,
    pub output: *mut u8,
    /// What a compare-and-swap compares with.
    pub expected: *const u8,
}

/// The same buffers as spans.
#[derive(Clone, Copy)]
struct Spans {
    input: Source<'static>,
    output: Sink<'static>,
    expected: Source<'static>,
}

impl Contiguous {
    #[inline(always)]
    pub fn new(len: usize, input: *const u8, output: *mut u8) -> Self {
        Self { len, input, output, expected: ptr::null() }
    }

    /// Whether `action` takes the buffers as one element of 4 or 8 bytes.
    #[inline(always)]
    fn is_word(self, action: Action) -> bool {
        matches!(self.len, 4 | 8) && self.element_size(action) == self.len
    }

    /// Whether they hold whole elements, and few enough to apply in one go.
    #[inline(always)]
    fn is_one_piece(self, action: Action) -> bool {
        let size = self.element_size(action);
        self.len == size || (self.len <= ATOMIC_STRETCH && self.len.is_multiple_of(size))
    }

    #[inline(always)]
    fn element_size(self, action: Action) -> usize {
        action.kernel().map_or(self.len, |kernel| kernel.element().size())
    }

    /// # Safety
    /// The buffers that the action uses must be valid for as long as they are lent.
    #[inline(always)]
    unsafe fn spans(self) -> Spans {
        let run = Run::block(0, self.len);
        // SAFETY: the caller's promise; the other spans are never touched.
        unsafe {
            Spans {
                input: Source::new(self.input, run),
                output: Sink::new(self.output, run),
                expected: Source::new(self.expected, run),
            }
        }
    }
}

impl Spans {
    #[inline(always)]
    fn fill(self, action: Action, item: &mut Item<'_>) {
        if matches!(action, Action::Swap) {
            item.carry(self.expected);
        }
        if action.carries() {
            item.carry(self.input);
        }
        if action.fetches() {
            item.expect(self.output);
        }
    }

    /// Adds the operation to the link's last record if it can, and returns whether it did.
    #[inline(always)]
    fn try_join(self, link: &Link, thread: &'static Thread, action: Action, run: Run) -> bool {
        let has_joined = link.try_join(
            thread,
            action,
            run,
            #[inline(always)]
            |item| self.fill(action, item),
        );
        if has_joined {
            thread.sent.count(run.len);
        }
        has_joined
    }

    /// The atomic that `action` is, if it is one.
    #[inline(always)]
    fn update(self, action: Action) -> Option<Update<'static>> {
        let old = action.fetches().then_some(self.output);
        match action {
            Action::Swap => {
                Some(Update::Swap { expected: self.expected, new: self.input, old: self.output })
            }
            _ => action.kernel().map(|kernel| Update::Combine { kernel, operand: self.input, old }),
        }
    }

    /// Does a put or a get.
    #[inline(always)]
    fn copy(self, action: Action, target: Sink<'_>, thread: &Thread) {
        if matches!(action, Action::Put) {
            thread.unfenced.set(1);
            target.copy_from(self.input);
        } else {
            self.output.copy_from(target.as_source());
        }
    }
}

impl Window {
    /// `action` is a closure so that each operation gets code in which it is a constant.
    ///
    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn contiguous(
        &self,
        action: impl Fn() -> Action,
        rank: i32,
        displacement: isize,
        buffers: Contiguous,
    ) -> Result<()> {
        let Contiguous { len, input, output, expected } = buffers;
        // SAFETY: the caller's promise.
        unsafe {
            let is_done = if buffers.is_word(action()) {
                self.try_contiguous(Routes::Any, action(), rank, displacement, buffers)
            } else {
                self.try_block(action(), rank, displacement, buffers)
            };
            if is_done {
                return Ok(());
            }
            self.contiguous_slowly(action, rank, displacement, len, input, output, expected)
        }
    }

    /// [`at_once`](Self::at_once), compiled for each length of a word.
    ///
    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn try_contiguous(
        &self,
        routes: Routes,
        action: Action,
        rank: i32,
        displacement: isize,
        buffers: Contiguous,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            if buffers.len == 8 {
                self.at_once(routes, action, rank, displacement, Contiguous { len: 8, ..buffers })
            } else {
                buffers.len == 4
                    && self.at_once(
                        routes,
                        action,
                        rank,
                        displacement,
                        Contiguous { len: 4, ..buffers },
                    )
            }
        }
    }

    /// Does an operation on one word if that takes no lock or message. Returns whether it did.
    ///
    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn at_once(
        &self,
        routes: Routes,
        action: Action,
        rank: i32,
        displacement: isize,
        buffers: Contiguous,
    ) -> bool {
        let len = buffers.len;
        let Some(peer) = self.peers.get(rank as u32 as usize) else { return false };
        if !(peer.access.is_open()
            || (matches!(routes, Routes::Any) && self.try_first_access(peer)))
        {
            return false;
        }
        let Some(offset) = peer.word_offset(displacement, len) else { return false };
        let Some(thread) = thread::registered() else { return false };
        if !buffers.is_word(action) {
            return false;
        }
        // SAFETY: the caller's promise.
        let spans = unsafe { buffers.spans() };
        match &peer.route {
            Route::Remote(_) if matches!(routes, Routes::Mapped) => false,
            Route::Mapped(mapped) => {
                // SAFETY: the peer has checked the range.
                let target = unsafe { mapped.block(offset, len) };
                match spans.update(action) {
                    None => spans.copy(action, target, thread),
                    Some(update)
                        if mapped.control.header.gate.try_word(
                            mapped.presence,
                            thread,
                            target,
                            update,
                            // A call would cost remote peers registers.
                            routes == Routes::Mapped,
                        ) => {}
                    Some(_) => return false,
                }
                thread.mapped.count(len);
                true
            }
            Route::Remote(link) => spans.try_join(link, thread, action, Run::block(offset, len)),
        }
    }

    /// Does an operation of any length on a peer that is open, if that sends nothing. Returns
    /// whether it did.
    ///
    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn try_block(
        &self,
        action: Action,
        rank: i32,
        displacement: isize,
        buffers: Contiguous,
    ) -> bool {
        let len = buffers.len;
        let Some(peer) = self.peers.get(rank as u32 as usize) else { return false };
        if !peer.access.is_open() || !buffers.is_one_piece(action) {
            return false;
        }
        let Some(offset) = peer.offset(displacement, len) else { return false };
        let Some(thread) = thread::registered() else { return false };
        // SAFETY: the caller's promise.
        let spans = unsafe { buffers.spans() };
        match &peer.route {
            Route::Mapped(mapped) => {
                // SAFETY: the peer has checked the range.
                let target = unsafe { mapped.block(offset, len) };
                self.apply_block(mapped, thread, action, target, spans);
                true
            }
            Route::Remote(link) => {
                len <= link.uncut() && spans.try_join(link, thread, action, Run::block(offset, len))
            }
        }
    }

    /// The buffers come one by one so that the caller need not put them together in memory.
    ///
    /// # Safety
    /// As for the operation.
    #[inline(never)]
    #[expect(clippy::too_many_arguments)]
    unsafe fn contiguous_slowly(
        &self,
        action: impl Fn() -> Action,
        rank: i32,
        displacement: isize,
        len: usize,
        input: *const u8,
        output: *mut u8,
        expected: *const u8,
    ) -> Result<()> {
        let (action, thread) = (action(), thread::current());
        let buffers = Contiguous { len, input, output, expected };
        // SAFETY: the caller's promise.
        let spans = unsafe { buffers.spans() };
        let peer = self.access(rank)?;
        let offset = peer.offset(displacement, len).filter(|_| buffers.is_one_piece(action));
        match offset.zip(Some(&peer.route)) {
            Some((offset, Route::Mapped(mapped))) => {
                // SAFETY: the peer has checked the range.
                self.apply_block(
                    mapped,
                    thread,
                    action,
                    unsafe { mapped.block(offset, len) },
                    spans,
                );
                Ok(())
            }
            Some((offset, Route::Remote(link))) if len <= link.uncut().max(MAX_SWAP_BYTES) => {
                thread.sent.count(len);
                let (remote, run) = (Remote { rank: peer.rank, link }, Run::block(offset, len));
                self.port.issue(
                    thread,
                    remote,
                    action,
                    run,
                    #[inline(always)]
                    |item| spans.fill(action, item),
                )
            }
            _ if matches!(action, Action::Swap) => {
                self.swap_attached(rank, displacement, thread, spans)
            }
            _ => {
                let shape = Shape::Bytes(len);
                let input = action.carries().then_some(Input { base: input, shape });
                let output = action.fetches().then_some(Output { base: output, shape });
                // SAFETY: the caller's promise.
                unsafe {
                    self.perform_shaped(&Operation {
                        action,
                        input,
                        output,
                        target: Target { rank, displacement, shape },
                    })
                }
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn apply_block(
        &self,
        mapped: &Mapped,
        thread: &Thread,
        action: Action,
        target: Sink<'_>,
        spans: Spans,
    ) {
        thread.mapped.count(target.bytes());
        match spans.update(action) {
            Some(update) => {
                mapped.control.header.gate.update(&self.site().party, thread, target, update)
            }
            None => spans.copy(action, target, thread),
        }
    }

    /// A compare-and-swap that the peer's check has refused is out of range, or on this rank's own
    /// regions.
    #[inline(never)]
    fn swap_attached(
        &self,
        rank: i32,
        displacement: isize,
        thread: &Thread,
        spans: Spans,
    ) -> Result<()> {
        let (peer, len) = (self.peer(rank)?, spans.input.bytes());
        let run = Run::block(self.check_range(peer, displacement, 0..len as i128)?, len);
        let Route::Mapped(own) = &peer.route else {
            unreachable!("a remote range passes both checks or neither")
        };
        let apply = |target| self.apply_block(own, thread, Action::Swap, target, spans);
        let done = self.site().exposed.view().resolve(run).map(apply);
        done.map_or_else(|| self.unattached(peer.rank, run), Ok)
    }
}
