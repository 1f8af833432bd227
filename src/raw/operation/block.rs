//! The path for an operation whose sides are each one block, and for a tile.
//!
//! These take some ten nanoseconds, less than the measuring and walking of the general path. They
//! leave to that whatever is wrong, long accumulates on a mapped peer, and long tiles on a remote one.

use std::ptr;

use super::buffers::{Contiguous, Spans};
use super::sides::{Operation, Walks};
use super::stores::ATOMIC_STRETCH;
use super::{Input, Output, Routes, Target, pieces};
use crate::error::Result;
use crate::memory::{MAX_SWAP_BYTES, Run, Shape, Sink};
use crate::protocol::wire::Action;
use crate::raw::peer::{Mapped, Peer, Reach, Remote};
use crate::raw::{Flavor, Window};
use crate::sync::{Thread, thread};

/// Whether `run` has whole elements, and so few that one hold of the gate may cover them.
#[inline(always)]
fn is_one_stretch(action: Action, run: Run) -> bool {
    action.kernel().is_none()
        || (action.remainder(run.len) == 0 && run.len.saturating_mul(run.count) <= ATOMIC_STRETCH)
}

/// The most bytes that [`send_item`] takes.
#[inline(always)]
fn longest_item(remote: Remote<'_>) -> usize {
    remote.link.uncut().max(MAX_SWAP_BYTES)
}

/// Sends an operation that is not worth cutting.
#[cfg_attr(not(debug_assertions), inline(always))]
fn send_item(
    remote: Remote<'_>,
    thread: &'static Thread,
    action: Action,
    run: Run,
    spans: Spans,
) -> Result<()> {
    if !remote.try_directly(thread, action, run, spans)? {
        remote.issue(thread, action, run, |item| spans.fill(action, item))?;
    }
    thread.sent.count(run.len * run.count);
    Ok(())
}

/// A function of its own, so that a tile on a mapped peer saves no registers for it.
#[inline(never)]
fn send_tile(remote: Remote<'_>, action: Action, run: Run, spans: Spans) -> Result<()> {
    send_item(remote, thread::current(), action, run, spans)
}

impl Window {
    /// `action` is a closure so that each operation gets code in which it is a constant.
    ///
    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn perform_contiguous(
        &self,
        action: impl Fn() -> Action,
        rank: i32,
        displacement: isize,
        buffers: Contiguous,
    ) -> Result<()> {
        let Contiguous { len, input, output, expected } = buffers;
        // SAFETY: the caller's promise.
        unsafe {
            if self.perform_word(Routes::Any, action(), rank, displacement, buffers) {
                return Ok(());
            }
            self.perform_block(action, rank, displacement, len, input, output, expected)
        }
    }

    /// The buffers come one by one so that the caller need not put them together in memory.
    ///
    /// # Safety
    /// As for the operation.
    #[inline(never)]
    #[expect(clippy::too_many_arguments)]
    unsafe fn perform_block(
        &self,
        action: impl Fn() -> Action,
        rank: i32,
        displacement: isize,
        len: usize,
        input: *const u8,
        output: *mut u8,
        expected: *const u8,
    ) -> Result<()> {
        let (peer, block) =
            (self.access(rank)?, move || Contiguous { len, input, output, expected });
        let is_whole = len > 0 && action().remainder(len) == 0;
        let offset = peer.block_offset(displacement, len).filter(|_| is_whole);
        // SAFETY: the caller's promise, and the range has been checked.
        unsafe {
            match (offset, &peer.reach) {
                (Some(offset), Reach::Remote(link)) => {
                    // Threads that flush each other's lanes never come to own them.
                    if !link.is_complete()
                        && block().spans().try_join(link, thread::current(), true, action(), offset)
                    {
                        return Ok(());
                    }
                    self.send_block(action, peer, displacement, offset, block())
                }
                (Some(offset), Reach::Mapped(mapped))
                    if action().kernel().is_none() || len <= ATOMIC_STRETCH =>
                {
                    if self.flavor() == Flavor::Dynamic {
                        return self.apply_to_own_regions(action(), mapped, offset, block());
                    }
                    self.apply_block(action(), mapped, offset, block());
                    Ok(())
                }
                _ => self.perform(&Operation::of_block(action(), rank, displacement, block())),
            }
        }
    }

    /// # Safety
    /// As for the operation, and the block must lie in the peer's memory.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn apply_block(
        &self,
        action: Action,
        mapped: &Mapped,
        offset: isize,
        block: Contiguous,
    ) {
        // SAFETY: the caller's promise.
        let (target, spans) = unsafe { (mapped.block(offset, block.len), block.spans()) };
        self.apply_spans(action, mapped, target, spans);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn apply_spans(&self, action: Action, mapped: &Mapped, target: Sink<'_>, spans: Spans) {
        let thread = thread::current();
        self.begin_on_mapped(thread, action, target.bytes());
        let (gate, users) = (&mapped.control.header.gate, &self.local_window().gate_users);
        match spans.update(action) {
            Some(update) => gate.update(users, thread, target, update),
            None => spans.copy(action, target, thread),
        }
    }

    /// # Safety
    /// As for the operation.
    #[inline(never)]
    unsafe fn apply_to_own_regions(
        &self,
        action: Action,
        own: &Mapped,
        offset: isize,
        block: Contiguous,
    ) -> Result<()> {
        let _attached = self.check_own_regions(Shape::Bytes(block.len), offset)?;
        // SAFETY: the caller's promise, and the regions stay attached.
        unsafe { self.apply_block(action, own, offset, block) };
        Ok(())
    }

    /// # Safety
    /// As for the operation.
    #[inline(never)]
    unsafe fn send_block(
        &self,
        action: impl Fn() -> Action,
        peer: &Peer,
        displacement: isize,
        offset: isize,
        block: Contiguous,
    ) -> Result<()> {
        let (remote, thread) = (self.peers.remote(peer).expect("not mapped"), thread::current());
        // SAFETY: the caller's promise.
        let (action, run, spans) =
            (action(), Run::block(offset, block.len), unsafe { block.spans() });
        if run.len <= longest_item(remote) {
            return send_item(remote, thread, action, run, spans);
        }
        if !remote.try_directly(thread, action, run, spans)? {
            let operation = Operation::of_block(action, peer.rank as i32, displacement, block);
            let carried = if action.carries() { run.len } else { 0 };
            // SAFETY: the caller's promise.
            let walks = &mut unsafe { Walks::new(operation, offset, carried, run.len) };
            pieces::send(remote, thread, &operation, walks, self.flavor() == Flavor::Dynamic)?;
        }
        thread.sent.count(run.len);
        Ok(())
    }

    /// For a put, get or accumulate whose target is one run of rising blocks, and whose buffer has
    /// the same blocks or is contiguous. It declines any other, and wrong arguments.
    ///
    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn try_tile(
        &self,
        action: Action,
        input: Option<Input<'_>>,
        output: Option<Output<'_>>,
        target: Target<'_>,
    ) -> Option<Result<()>> {
        let (base, shape) = match (action, input, output) {
            (Action::Put | Action::Accumulate(_), Some(input), _) => (input.base, input.shape),
            (Action::Get, _, Some(output)) => (output.base.cast_const(), output.shape),
            _ => return None,
        };
        let theirs = target.shape.as_one_run()?;
        let uncut = shape.as_one_run()?;
        let own = uncut.cut_like(theirs)?;
        let (first, stride) =
            (usize::try_from(theirs.offset).ok()?, usize::try_from(theirs.stride).ok()?);
        let reach =
            (theirs.count - 1).checked_mul(stride)?.checked_add(first)?.checked_add(theirs.len)?;
        // Blocks that touch are quicker as one.
        (theirs.len != stride || theirs.count == 1).then_some(())?;
        is_one_stretch(action, theirs).then_some(())?;
        let peer = self.peers.get(target.rank).filter(|peer| peer.access.is_open())?;
        let theirs = theirs.moved(peer.block_offset(target.displacement, reach)?);
        if let Some(remote) = self.peers.remote(peer) {
            let is_item = theirs.len * theirs.count <= longest_item(remote);
            // SAFETY: the caller's promise.
            return is_item
                .then(|| send_tile(remote, action, theirs, unsafe { Spans::of_run(base, uncut) }));
        }
        let mapped = peer.mapped().filter(|_| self.flavor() != Flavor::Dynamic)?;
        // SAFETY: the caller's promise, and the range has been checked.
        let (target, spans) = unsafe {
            let memory = ptr::with_exposed_provenance(mapped.base);
            (Sink::new(memory, theirs), Spans::of_run(base, own))
        };
        self.apply_spans(action, mapped, target, spans);
        Some(Ok(()))
    }
}
