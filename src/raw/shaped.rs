//! Operations of any shape and length: checked whole, and then applied or sent.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::mapped::Mapped;
use super::peer::{Peer, Route};
use super::pieces::is_one_item;
use super::port::Remote;
use super::{Flavor, Input, Output, Target, Window};
use crate::error::{Error, Result};
use crate::memory::{Cursor, Update, Walk, at_most};
use crate::protocol::wire::Action;
use crate::sync::thread;

/// A long accumulate lets other atomics in after this many bytes.
pub(super) const ATOMIC_STRETCH: usize = 64 << 10;

pub(super) struct Operation<'a> {
    pub action: Action,
    pub input: Option<Input<'a>>,
    pub output: Option<Output<'a>>,
    pub target: Target<'a>,
}

/// The local buffers of an operation, as far as they are still to be used.
pub(super) struct Buffers<'a> {
    pub input: Option<Walk<'a, false>>,
    pub output: Option<Walk<'a, true>>,
}

impl Buffers<'_> {
    fn cursors(&self) -> impl Iterator<Item = &Cursor<'_>> + Clone {
        self.input.iter().map(Walk::cursor).chain(self.output.iter().map(Walk::cursor))
    }

    /// The longest block that comes next in `target` and in every buffer, up to `limit`.
    #[inline]
    pub(super) fn common_block(&self, target: &Cursor<'_>, limit: usize) -> usize {
        let next = |cursor: &Cursor<'_>| cursor.block_len().expect("the lengths were checked");
        self.cursors().map(next).fold(next(target).min(limit), usize::min)
    }

    /// The length and number of the blocks that come next in all of them, up to `limit` bytes.
    #[inline]
    fn common_run(&self, target: &Cursor<'_>, limit: usize) -> (usize, usize) {
        let len = self.common_block(target, limit);
        let count = self
            .cursors()
            .map(|cursor| cursor.blocks_of(len))
            .fold(target.blocks_of(len), usize::min);
        (len, at_most(count, len, limit))
    }
}

/// `limit`, cut to whole elements.
pub(super) fn whole_elements(action: Action, limit: usize) -> usize {
    action.kernel().map_or(limit, |kernel| limit - limit % kernel.element().size())
}

impl Window {
    /// # Safety
    /// As for the operation.
    pub(super) unsafe fn perform_shaped(&self, operation: &Operation<'_>) -> Result<()> {
        let &Operation { action, input, output, target } = operation;
        let (peer, thread) = (self.access(target.rank)?, thread::current());
        let element = action.kernel().map_or(1, |kernel| kernel.element().size());
        let measure = |shape: super::Shape<'_>| match shape.measure()? {
            measure if element == 1 || measure.granule % element == 0 => Ok(measure),
            _ => self.port.refuse(|window| {
                Error::Argument(format!(
                    "{window}: a block is not made of whole {element}-byte elements"
                ))
            }),
        };
        let remote = measure(target.shape)?;
        let carried =
            input.map(|input| measure(input.shape)).transpose()?.map(|measure| measure.bytes);
        let room =
            output.map(|output| measure(output.shape)).transpose()?.map(|measure| measure.bytes);
        if let Some(local) = carried
            .filter(|&bytes| bytes > remote.bytes)
            .or(room.filter(|&bytes| bytes < remote.bytes))
        {
            return self.port.refuse(|window| Error::Length {
                window,
                rank: target.rank,
                local,
                target: remote.bytes,
            });
        }
        let (carried, total) = (
            carried.unwrap_or(0),
            if output.is_some() { remote.bytes } else { carried.unwrap_or(0) },
        );
        if total == 0 {
            return Ok(());
        }
        let offset = self.check_range(peer, target.displacement, remote.bounds)?;
        // SAFETY: the caller's promise, for shapes that have been measured.
        let mut buffers = unsafe {
            Buffers {
                input: input.map(|input| Walk::new(input.base, input.shape)),
                output: output.map(|output| Walk::new(output.base, output.shape)),
            }
        };
        // Where the operand of a get-accumulate is the shorter, the rest is only read.
        let rest = match action {
            Action::GetAccumulate(kernel) => Action::GetAccumulate(kernel.reading()),
            other => other,
        };
        let mut cursor = Cursor::new(target.shape, offset);
        match &peer.route {
            Route::Mapped(mapped) => {
                let _attached = (self.flavor == Flavor::Dynamic)
                    .then(|| self.check_own_regions(cursor.clone()))
                    .transpose()?;
                // SAFETY: all of the shape lies in the peer's memory, or in regions that stay
                // attached.
                let mut memory =
                    unsafe { Walk::at(ptr::with_exposed_provenance(mapped.base), cursor) };
                self.apply(mapped, action, carried, &mut memory, &mut buffers);
                buffers.input = None;
                self.apply(mapped, rest, total - carried, &mut memory, &mut buffers);
                thread.mapped.count(total);
                thread.unfenced.set(1);
            }
            Route::Remote(link) => {
                let remote = Remote { rank: peer.rank, link };
                if self.flavor == Flavor::Dynamic
                    && !is_one_item(action, &cursor, &buffers, carried, total, remote)
                {
                    self.probe(thread, remote, cursor.clone())?;
                }
                self.send_pieces(thread, remote, action, carried, &mut cursor, &mut buffers)?;
                buffers.input = None;
                self.send_pieces(thread, remote, rest, total - carried, &mut cursor, &mut buffers)?;
                thread.sent.count(total);
            }
        }
        Ok(())
    }

    /// The offset of `displacement`, if `bounds` from there can be in the peer's memory.
    pub(super) fn check_range(
        &self,
        peer: &Peer,
        displacement: isize,
        bounds: Range<i128>,
    ) -> Result<isize> {
        let offset = displacement as i128 * peer.unit.load(Relaxed) as i128;
        let range = offset.saturating_add(bounds.start)..offset.saturating_add(bounds.end);
        let size = if self.flavor == Flavor::Dynamic {
            isize::MAX as usize
        } else {
            peer.bytes.load(Relaxed)
        };
        let rank = peer.rank as i32;
        if range.start >= 0 && range.end <= size as i128 {
            // The offset alone may be out of range, and wrap; cursors wrap it back.
            Ok(offset as isize)
        } else if self.flavor == Flavor::Dynamic {
            self.port.refuse(|window| Error::Unattached { window, rank, range })
        } else {
            self.port.refuse(|window| Error::Range { window, rank, range, size })
        }
    }

    /// Does the next `bytes` of an operation by loads and stores.
    fn apply(
        &self,
        mapped: &Mapped,
        action: Action,
        mut bytes: usize,
        memory: &mut Walk<'_, true>,
        buffers: &mut Buffers<'_>,
    ) {
        let stretch = if action.kernel().is_some() {
            whole_elements(action, ATOMIC_STRETCH)
        } else {
            usize::MAX
        };
        while bytes > 0 {
            let mut left = bytes.min(stretch);
            bytes -= left;
            let mut pieces = std::iter::from_fn(|| {
                let (len, count) = (left > 0).then(|| buffers.common_run(memory.cursor(), left))?;
                left -= len * count;
                let input = buffers.input.as_mut().map(|input| input.take(len, count));
                Some((
                    memory.take(len, count),
                    input,
                    buffers.output.as_mut().map(|output| output.take(len, count)),
                ))
            });
            match action.kernel() {
                Some(kernel) => {
                    mapped.control.header.gate.exclusive(&self.site().party, |exclusive| {
                        pieces.by_ref().for_each(|(target, operand, old)| {
                            let operand = operand.unwrap_or(target.as_source());
                            exclusive.apply(target, Update::Combine { kernel, operand, old });
                        });
                    })
                }
                None => pieces.for_each(|piece| match piece {
                    (target, Some(input), _) => target.copy_from(input),
                    (target, None, output) => {
                        output.expect("a get has one").copy_from(target.as_source())
                    }
                }),
            }
        }
    }
}
