//! Copying the blocks of a flat layout in one tight loop.
//!
//! Irregular blocks are mostly short, so the steps of a walk would take longer than the copies.

use super::racy::{self, Baseline, Registers, copy_ends};
use super::run::Run;
use super::shape::{Layout, Shape};

type Vector = <Baseline as Registers>::Narrow;

/// Two sides that need no walk: one has the runs, and the other has them too or is contiguous.
pub(crate) struct Listed<'a> {
    runs: &'a [Run],
    is_source_packed: bool,
    is_sink_packed: bool,
}

/// The layout of a shape that is one copy of a list of runs.
fn flat(shape: Shape<'_>) -> Option<&Layout> {
    let Shape::Repeated { layout, count: 1, .. } = shape else { return None };
    (layout.nests.is_empty() && !layout.holds_padded_pairs).then_some(layout)
}

impl<'a> Listed<'a> {
    #[inline]
    pub fn of(sink: Shape<'a>, source: Shape<'a>) -> Option<Self> {
        let holds =
            |shape, layout: &Layout| matches!(shape, Shape::Bytes(len) if len == layout.bytes());
        let (layout, is_sink_packed, is_source_packed) = match (flat(sink), flat(source)) {
            (Some(one), Some(other)) if std::ptr::eq(one, other) => (one, false, false),
            (Some(layout), _) if holds(source, layout) => (layout, false, true),
            (_, Some(layout)) if holds(sink, layout) => (layout, true, false),
            _ => return None,
        };
        // Long runs have loops of their own in a walk.
        let is_irregular = layout.runs.first().is_some_and(|run| run.count <= 4);
        is_irregular.then_some(Self { runs: &layout.runs, is_source_packed, is_sink_packed })
    }

    /// # Safety
    /// Both shapes must be valid memory from their bases, the sink's writable.
    // Never inlined, because it uses the `Baseline` registers.
    #[inline(never)]
    pub unsafe fn copy(&self, to: *mut u8, from: *const u8) {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.is_sink_packed, self.is_source_packed) {
                (true, _) => copy_runs::<true, false>(self.runs, to, from),
                (_, true) => copy_runs::<false, true>(self.runs, to, from),
                _ => copy_runs::<false, false>(self.runs, to, from),
            }
        }
    }
}

/// # Safety
/// As for [`Listed::copy`].
#[inline(always)]
unsafe fn copy_runs<const TO_PACKED: bool, const FROM_PACKED: bool>(
    runs: &[Run],
    to: *mut u8,
    from: *const u8,
) {
    let mut packed = 0;
    for run in runs {
        let mut copy = |offset| {
            let to = to.wrapping_offset(if TO_PACKED { packed } else { offset });
            let from = from.wrapping_offset(if FROM_PACKED { packed } else { offset });
            packed += run.len as isize;
            // SAFETY: the caller's promise.
            unsafe { copy_block(from, to, run.len) }
        };
        copy(run.offset);
        for index in 1..run.count as isize {
            copy(run.offset.wrapping_add(run.stride.wrapping_mul(index)));
        }
    }
}

/// # Safety
/// As for `ptr::copy`.
#[inline(always)]
unsafe fn copy_block(from: *const u8, to: *mut u8, len: usize) {
    /// A function of its own, or the compiler would prepare for a long copy at every block.
    #[inline(never)]
    unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { racy::copy(from, to, len) }
    }
    // SAFETY: the caller's promise, and each arm copies `len` bytes.
    unsafe {
        match len {
            8..=16 => copy_ends::<u64>(from, to, len),
            17..=32 => copy_ends::<Vector>(from, to, len),
            33..=64 => copy_ends::<[Vector; 2]>(from, to, len),
            4..8 => copy_ends::<u32>(from, to, len),
            _ => copy_long(from, to, len),
        }
    }
}
