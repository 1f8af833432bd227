//! Blocks and tiles on a mapped peer that is ready for them.
//!
//! Their copies take some ten nanoseconds, less than the checks of the general path. Like the path
//! for a word, these decline whatever else they meet, errors included.

use std::ptr;

use super::block::{Contiguous, Spans};
use super::misses::ends_period;
use super::sides::remainder;
use super::stores::{self, ATOMIC_STRETCH};
use super::{Input, Output, Target};
use crate::memory::Sink;
use crate::protocol::wire::Action;
use crate::raw::Window;
use crate::raw::peer::Mapped;
use crate::sync::{Thread, thread};

impl Window {
    /// Has `apply` do an operation on so many `bytes`, if `rank` is mapped and open, the `reach` of
    /// the operation from `displacement` is in range, and nothing else has to come first.
    #[inline(always)]
    fn if_ready(
        &self,
        action: Action,
        (rank, displacement): (i32, isize),
        (bytes, reach): (usize, usize),
        apply: impl FnOnce(&Mapped, &Thread, isize),
    ) -> Option<()> {
        let peer = self.peers.get(rank).filter(|peer| peer.access.is_open())?;
        let (mapped, offset) = (peer.mapped()?, peer.block_offset(displacement, reach)?);
        let thread = thread::registered()?;
        let volume = &thread.mapped[usize::from(action.writes())];
        (!ends_period(volume) && !self.pipelining.pipeline.is_on()).then_some(())?;
        volume.count(bytes);
        apply(mapped, thread, offset);
        Some(())
    }

    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn try_mapped_block(
        &self,
        action: Action,
        rank: i32,
        displacement: isize,
        block @ Contiguous { len, .. }: Contiguous,
    ) -> Option<()> {
        let is_whole = action.kernel().is_none_or(|kernel| {
            len <= ATOMIC_STRETCH && remainder(len, kernel.element().size()) == 0
        });
        (is_whole && len > 0).then_some(())?;
        self.if_ready(
            action,
            (rank, displacement),
            (len, len),
            #[inline(always)]
            |mapped, thread, offset| {
                // SAFETY: the caller's promise, and the range has been checked.
                let (target, spans) = unsafe { (mapped.block(offset, len), block.spans()) };
                let users = &self.local_window().gate_users;
                stores::apply_block(mapped, users, thread, action, target, spans);
            },
        )
    }

    /// For a put or get whose target is one run of rising blocks, and whose buffer has the same
    /// blocks or is contiguous.
    ///
    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn try_mapped_run(
        &self,
        action: Action,
        input: Option<Input<'_>>,
        output: Option<Output<'_>>,
        target: Target<'_>,
    ) -> Option<()> {
        let (base, shape) = match (action, input, output) {
            (Action::Put, Some(input), _) => (input.base, input.shape),
            (Action::Get, _, Some(output)) => (output.base.cast_const(), output.shape),
            _ => return None,
        };
        let theirs = target.shape.as_one_run()?;
        let own = shape.as_one_run()?.cut_like(theirs)?;
        let (first, stride) =
            (usize::try_from(theirs.offset).ok()?, usize::try_from(theirs.stride).ok()?);
        let reach =
            (theirs.count - 1).checked_mul(stride)?.checked_add(first)?.checked_add(theirs.len)?;
        // Blocks that touch are quicker as one.
        (theirs.len != stride || theirs.count == 1).then_some(())?;
        self.if_ready(
            action,
            (target.rank, target.displacement),
            (theirs.len * theirs.count, reach),
            #[inline(always)]
            |mapped, thread, offset| {
                // SAFETY: the caller's promise, and the range has been checked.
                unsafe {
                    let memory = ptr::with_exposed_provenance(mapped.base);
                    let target = Sink::new(memory, theirs.moved(offset));
                    Spans::of_run(base, own).copy(action, target, thread);
                }
            },
        )
    }
}
