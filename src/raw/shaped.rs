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
use crate::memory::{Cursor, Measure, PREFETCHED_BLOCK, Shape, Update, Walk};
use crate::protocol::wire::Action;
use crate::sync::thread;

/// A long accumulate lets other atomics in after this many bytes.
pub(super) const ATOMIC_STRETCH: usize = 64 << 10;
/// Up to this length it goes in stretches that prefetch. Longer ones come from main memory, where
/// that makes them slower.
const CACHED: usize = 4 << 20;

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
    /// The longest block that comes next in every buffer, up to `limit`.
    #[inline]
    pub fn common_block(&self, limit: usize) -> usize {
        let (input, output) = (self.input.as_ref(), self.output.as_ref());
        let lens = [input.map(Walk::block_len), output.map(Walk::block_len)];
        lens.into_iter().flatten().fold(limit, usize::min)
    }
}

/// `limit`, cut to whole elements.
#[inline]
pub(super) fn whole_elements(action: Action, limit: usize) -> usize {
    limit - action.kernel().map_or(0, |kernel| remainder(limit, kernel.element().size()))
}

/// Divides only for the few elements that need it.
#[inline(always)]
fn remainder(bytes: usize, element: usize) -> usize {
    if element.is_power_of_two() { bytes & (element - 1) } else { bytes % element }
}

impl Window {
    /// # Safety
    /// As for the operation.
    pub(super) unsafe fn perform_shaped(&self, operation: &Operation<'_>) -> Result<()> {
        let &Operation { action, input, output, target } = operation;
        let (peer, thread) = (self.access(target.rank)?, thread::current());
        let remote = self.measure(action, target.shape)?;
        let (mut carried, mut total) = (0, remote.bytes);
        if let Some(input) = input {
            carried = self.measure(action, input.shape)?.bytes;
            if carried > total {
                return self.wrong_length(target.rank, carried, total);
            }
        }
        if let Some(output) = output {
            let room = self.measure(action, output.shape)?.bytes;
            if room < total {
                return self.wrong_length(target.rank, room, total);
            }
        } else {
            total = carried;
        }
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
                self.apply(mapped, action, (carried, total), &mut memory, &mut buffers);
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
                // Where the operand of a get-accumulate is the shorter, the rest is only read.
                let rest = match action {
                    Action::GetAccumulate(kernel) => Action::GetAccumulate(kernel.reading()),
                    other => other,
                };
                buffers.input = None;
                self.send_pieces(thread, remote, rest, total - carried, &mut cursor, &mut buffers)?;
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
                self.port.refuse(move |window| {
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
        self.port.refuse(|window| Error::Length { window, rank, local, target })
    }

    /// The offset of `displacement`, if `bounds` from there can be in the peer's memory.
    #[inline]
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

    /// Does an operation on `total` bytes by loads and stores; its input has `carried` bytes.
    #[inline(always)]
    fn apply(
        &self,
        mapped: &Mapped,
        action: Action,
        (mut carried, mut total): (usize, usize),
        memory: &mut Walk<'_, true>,
        Buffers { input, output }: &mut Buffers<'_>,
    ) {
        let Some(kernel) = action.kernel() else {
            return match (input, output) {
                (Some(input), _) => store(memory, input, total),
                (None, output) => fetch(memory, output.as_mut().expect("a get has one"), total),
            };
        };
        let stretch = if total <= CACHED { PREFETCHED_BLOCK } else { ATOMIC_STRETCH };
        while total > 0 {
            // Where the operand is the shorter, the rest is only read.
            let mut input = input.as_mut().filter(|_| carried > 0);
            let left = if input.is_some() { carried } else { total };
            let bytes = left.min(whole_elements(action, stretch));
            mapped.control.header.gate.exclusive(&self.site().party, |exclusive| {
                match (output.as_mut(), &input) {
                    (Some(output), None) => fetch(memory, output, bytes),
                    (Some(output), Some(_)) => fetch(&mut memory.clone(), output, bytes),
                    (None, _) => {}
                }
                if let Some(input) = &mut input {
                    memory.zip(
                        input,
                        bytes,
                        #[inline(always)]
                        |target, operand| {
                            exclusive.apply(target, Update::Combine { kernel, operand, old: None });
                        },
                    );
                }
            });
            (carried, total) = (carried.saturating_sub(bytes), total - bytes);
        }
    }
}

fn store(memory: &mut Walk<'_, true>, input: &mut Walk<'_, false>, bytes: usize) {
    memory.zip(
        input,
        bytes,
        #[inline(always)]
        |target, input| target.copy_from(input),
    );
}

fn fetch(memory: &mut Walk<'_, true>, output: &mut Walk<'_, true>, bytes: usize) {
    memory.zip(
        output,
        bytes,
        #[inline(always)]
        |target, output| output.copy_from(target.as_source()),
    );
}
