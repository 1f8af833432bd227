//! Operations whose buffers are on a GPU. They work on copies, and are locally complete on return.

use std::ops::Range;

use farside::raw::{self, Run, Shape};

use super::sides::{Local, Remote};
use crate::arguments::Buffer;
use crate::failure::{Failure, Outcome, class};
use crate::gpu::Device;

/// Roughly the bytes that take as long to copy as a call of the driver.
const BYTES_PER_CALL: usize = 32 << 10;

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

/// The CPU's copy of a buffer on a device. It has the same gaps.
struct Staged {
    device: Device,
    on_device: *mut u8,
    shape: Shape<'static>,
    /// Where `bytes` lie from the buffer's base.
    span: Range<isize>,
    bytes: Vec<u8>,
}

impl Staged {
    /// `None` unless the buffer has data on a device.
    fn of(buffer: Local) -> Outcome<Option<Self>> {
        let (shape, on_device) = (buffer.items()?.shape(None), buffer.base.as_ptr());
        let first = runs(shape).next().map(|run| on_device.wrapping_offset(run.offset));
        let Some(device) = first.and_then(|first| Device::of(first)) else { return Ok(None) };
        let bounds = runs(shape).map(|run| run.bounds());
        let bounds =
            bounds.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let [start, end] = [bounds.start, bounds.end]
            .map(|bound| bound.clamp(isize::MIN as i128, isize::MAX as i128) as isize);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(end.abs_diff(start)).map_err(|_| {
            let cause =
                format!("cannot copy a buffer that spans {} bytes of a GPU", end.abs_diff(start));
            Failure::new(class::NO_MEM, cause)
        })?;
        Ok(Some(Self { device, on_device, shape, span: start..end, bytes }))
    }

    fn base(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_offset(-self.span.start)
    }

    fn load(&mut self) -> Outcome {
        let (device, to, from) = (self.device, self.base(), self.on_device);
        let whole = Run::block(self.span.start, self.span.len());
        // The driver waits for each copy to the CPU, so many runs are quicker with their gaps.
        let has_many_runs = runs(self.shape).nth(1 + whole.len / BYTES_PER_CALL).is_some();
        // SAFETY: the caller in C lends the buffer, and the copy has room for its whole span. The
        // driver refuses that if it is not one allocation.
        unsafe {
            if has_many_runs && device.copy(to, from, [whole]).is_ok() {
                return Ok(());
            }
            device.copy(to, from, runs(self.shape))
        }
    }

    fn store(&mut self) -> Outcome {
        // SAFETY: as in `load`.
        unsafe { self.device.copy(self.on_device, self.base(), runs(self.shape)) }
    }
}

/// The runs that have data.
fn runs(shape: Shape<'_>) -> impl Iterator<Item = Run> {
    let (single, runs, items, extent) = match shape {
        Shape::Bytes(len) => (Some(Run::block(0, len)), &[][..], 1, 0),
        Shape::Strided(run) => (Some(run), &[][..], 1, 0),
        Shape::Repeated { layout, count, extent } => match *layout.runs() {
            [block @ Run { count: 1, .. }] => {
                (Some(Run { count, stride: extent, ..block }), &[][..], 1, 0)
            }
            _ => (None, layout.runs(), count, extent),
        },
    };
    let all = (0..items as isize).flat_map(move |item| {
        single.into_iter().chain(runs.iter().copied()).map(move |run| run.moved(item * extent))
    });
    all.filter(|run| run.len > 0 && run.count > 0)
}
