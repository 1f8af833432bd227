//! Operations whose buffers are on a GPU. They work on copies, and are locally complete on return.

use std::ops::Range;

use farside::raw::{self, Run, Shape};

use super::sides::{Local, Remote};
use crate::arguments::Buffer;
use crate::failure::{Failure, Outcome, class};
use crate::gpu::Device;

/// What an operation does with a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    /// The origin of `MPI_NO_OP`, whose arguments may be anything.
    Ignore,
}

/// Runs `operation` on `target`, with each buffer that is on a GPU replaced by a copy.
#[cold]
#[inline(never)]
pub fn with_copies<const N: usize>(
    engine: &raw::Window,
    target: Remote,
    mut buffers: [Local; N],
    uses: [Use; N],
    operation: impl FnOnce([Local; N]) -> Outcome,
) -> Outcome {
    let Some(at_target) = target.items()? else { return operation(buffers) };
    let mut copies = Vec::new();
    for (buffer, usage) in buffers.iter_mut().zip(uses).filter(|&(_, usage)| usage != Use::Ignore) {
        let Some(mut copy) = Staged::of(*buffer)? else { continue };
        // All of a result is stored, but the operation fills only as much as the target has.
        if usage == Use::Read || buffer.items()?.bytes() > at_target.bytes() {
            copy.load()?;
        }
        // SAFETY: the copy has the buffer's blocks, and is kept until the operation is complete.
        buffer.base = unsafe { Buffer::new(copy.base()) };
        copies.push((copy, usage));
    }
    let issued = operation(buffers);
    if let Some(request) = (!copies.is_empty()).then(|| engine.request(target.rank)).flatten() {
        engine.wait(request)?;
    }
    issued?;
    copies
        .iter_mut()
        .filter(|(_, usage)| *usage == Use::Write)
        .try_for_each(|(copy, _)| copy.store())
}

/// The CPU's copy of a buffer on a device. It has the same gaps, whose pages are never touched.
struct Staged {
    device: Device,
    on_device: *mut u8,
    shape: Shape<'static>,
    /// The offset of the first of `bytes` from the buffer's base.
    start: isize,
    bytes: Vec<u8>,
}

impl Staged {
    /// `None` unless the buffer has data on a device.
    fn of(buffer: Local) -> Outcome<Option<Self>> {
        let (shape, on_device) = (buffer.items()?.shape(None), buffer.base.as_ptr());
        let first = blocks(shape).next().map(|(offset, _)| on_device.wrapping_offset(offset));
        let Some(device) = first.and_then(|first| Device::of(first)) else { return Ok(None) };
        let ranges = blocks(shape).map(|(offset, len)| offset..offset.saturating_add_unsigned(len));
        let Range { start, end } =
            ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(end.abs_diff(start)).map_err(|_| {
            let cause =
                format!("cannot copy a buffer that spans {} bytes of a GPU", end.abs_diff(start));
            Failure::new(class::NO_MEM, cause)
        })?;
        Ok(Some(Self { device, on_device, shape, start, bytes }))
    }

    fn base(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_offset(-self.start)
    }

    fn load(&mut self) -> Outcome {
        // SAFETY: the caller in C lends the buffer, and the copy has room for all its blocks.
        unsafe { self.device.copy(self.base(), self.on_device, blocks(self.shape)) }
    }

    fn store(&mut self) -> Outcome {
        // SAFETY: as in `load`.
        unsafe { self.device.copy(self.on_device, self.base(), blocks(self.shape)) }
    }
}

/// The offset and length of each block that has data.
fn blocks(shape: Shape<'_>) -> impl Iterator<Item = (isize, usize)> {
    let (single, runs, count, extent) = match shape {
        Shape::Bytes(len) => (Some(Run { offset: 0, len, count: 1, stride: 0 }), &[][..], 1, 0),
        Shape::Strided(run) => (Some(run), &[][..], 1, 0),
        Shape::Repeated { layout, count, extent } => (None, layout.runs(), count, extent),
    };
    (0..count as isize).flat_map(move |item| {
        single.into_iter().chain(runs.iter().copied()).filter(|run| run.len > 0).flat_map(
            move |run| {
                let first = run.offset + item * extent;
                (0..run.count as isize).map(move |block| (first + block * run.stride, run.len))
            },
        )
    })
}
