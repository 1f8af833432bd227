//! The path for everything but a word: the operation is checked whole, and then applied or sent.
//!
//! It is written once and compiled twice: for contiguous operations, where most of it folds away,
//! and for all others.

use super::block::{Contiguous, Spans};
use super::misses::ends_period;
use super::sides::{Operation, Walks, remainder};
use super::stores::{self, ATOMIC_STRETCH};
use super::{Routes, pieces};
use crate::error::{Error, Result};
use crate::memory::{MAX_SWAP_BYTES, Measure, Run, Shape};
use crate::protocol::wire::Action;
use crate::raw::peer::Reach;
use crate::raw::{Flavor, Window};
use crate::sync::thread;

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
        let block = Contiguous { len, input, output, expected };
        // SAFETY: the caller's promise.
        unsafe {
            if self.try_mapped_block(action(), rank, displacement, block).is_some() {
                return Ok(());
            }
            self.perform_any_block(action, rank, displacement, block)
        }
    }

    /// # Safety
    /// As for the operation.
    #[inline(never)]
    unsafe fn perform_any_block(
        &self,
        action: impl Fn() -> Action,
        rank: i32,
        displacement: isize,
        block: Contiguous,
    ) -> Result<()> {
        let operation = Operation::of_block(action(), rank, displacement, block);
        // SAFETY: the caller's promise.
        unsafe { self.perform(&operation, Some(block.spans())) }
    }

    /// # Safety
    /// As for the operation.
    #[inline(never)]
    pub(super) unsafe fn perform_shaped(&self, operation: &Operation<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.perform(operation, None) }
    }

    /// `block` has the buffers of a contiguous operation, which need no walk if they are short.
    ///
    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn perform(&self, operation: &Operation<'_>, block: Option<Spans>) -> Result<()> {
        let Operation { action, input, output, target } = *operation;
        let (peer, thread) = (self.access(target.rank)?, thread::current());
        let Measure { bytes, bounds, .. } = self.measure(action, target.shape)?;
        let (mut carried, mut total) = (0, bytes);
        if let Some(input) = input {
            // The sides of a contiguous operation are alike.
            carried =
                if block.is_some() { bytes } else { self.measure(action, input.shape)?.bytes };
            if carried > total {
                return self.wrong_length(target.rank, carried, total);
            }
        }
        if let Some(output) = output {
            let room =
                if block.is_some() { bytes } else { self.measure(action, output.shape)?.bytes };
            if room < total {
                return self.wrong_length(target.rank, room, total);
            }
        } else {
            total = carried;
        }
        if total == 0 {
            return Ok(());
        }
        let offset = self.peers.check_range(peer, target.displacement, bounds)?;
        let is_dynamic = self.flavor() == Flavor::Dynamic;
        let longest_block = match &peer.reach {
            Reach::Mapped(_) => ATOMIC_STRETCH,
            Reach::Remote(link) => {
                let remote = self.peers.remote_by(peer, link);
                if let Some(spans) = block
                    && remote.try_directly(thread, action, Run::block(offset, total), spans)?
                {
                    thread.sent.count(total);
                    return Ok(());
                }
                link.uncut().max(MAX_SWAP_BYTES)
            }
        };
        if block.is_some() && total > longest_block {
            // SAFETY: the caller's promise.
            return unsafe { self.perform_shaped(&Operation { action, input, output, target }) };
        }
        match &peer.reach {
            Reach::Mapped(mapped) => {
                let volume = &thread.mapped[usize::from(action.writes())];
                self.drain_pipeline(thread);
                if ends_period(volume) {
                    self.end_period(thread);
                }
                let _attached = match is_dynamic {
                    true => Some(self.check_own_regions(target.shape, offset)?),
                    false => None,
                };
                let users = &self.local_window().gate_users;
                // SAFETY: the shapes have been measured, and the target's lies in the peer's memory
                // or in regions that stay attached.
                unsafe {
                    if let Some(spans) = block {
                        stores::apply_block(
                            mapped,
                            users,
                            thread,
                            action,
                            mapped.block(offset, total),
                            spans,
                        );
                    } else if !stores::try_copy_listed(mapped, thread, operation, offset) {
                        let walks = &mut Walks::new(*operation, offset, carried, total);
                        stores::apply(mapped, users, thread, action, walks);
                    }
                }
                volume.count(total);
            }
            Reach::Remote(link) => {
                let remote = self.peers.remote_by(peer, link);
                if let Some(spans) = block {
                    remote.issue(
                        thread,
                        action,
                        Run::block(offset, total),
                        #[inline(always)]
                        |item| spans.fill(action, item),
                    )?;
                } else {
                    // SAFETY: the caller's promise, for shapes that have been measured.
                    let walks = &mut unsafe { Walks::new(*operation, offset, carried, total) };
                    let granule = output.and_then(|output| output.shape.irregular_granule());
                    pieces::send(remote, thread, action, walks, granule, is_dynamic)?;
                }
                thread.sent.count(total);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn measure(&self, action: Action, shape: Shape<'_>) -> Result<Measure> {
        let measure = shape.measure()?;
        match action.kernel().map(|kernel| kernel.element().size()) {
            Some(element) if remainder(measure.granule, element) != 0 => {
                self.context.refuse(move |window| {
                    Error::Argument(format!(
                        "{window}: a block is not made of whole {element}-byte elements"
                    ))
                })
            }
            _ => Ok(measure),
        }
    }

    #[cold]
    fn wrong_length(&self, rank: i32, local: usize, target: usize) -> Result<()> {
        self.context.refuse(|window| Error::Length {
            window,
            rank,
            local,
            target,
            in_elements: false,
        })
    }
}
