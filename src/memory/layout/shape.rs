//! Where the bytes of an operation lie: contiguous, strided or in any list of blocks.

use std::ops::Range;

use super::cursor::Cursor;
use crate::error::{Error, Result};

/// `count` blocks of `len` bytes; the first starts at `offset` and each next one `stride` further.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// Where the first block starts, in bytes.
    pub offset: isize,
    /// Bytes in each block.
    pub len: usize,
    /// The number of blocks.
    pub count: usize,
    /// Bytes from the start of one block to the start of the next; may be negative.
    pub stride: isize,
}

impl Run {
    /// One block of `len` bytes at `offset`.
    pub const fn block(offset: isize, len: usize) -> Self {
        Self { offset, len, count: 1, stride: 0 }
    }

    /// The lowest byte and the end of the highest, of a run that is not empty.
    pub(crate) fn bounds(&self) -> Range<i128> {
        let first = self.offset as i128;
        repeated(first..first + self.len as i128, self.count, self.stride)
    }

    /// The same bytes as one block, if the blocks touch. The total must fit `usize`.
    pub(super) fn joined(self) -> Self {
        if self.count == 1 || usize::try_from(self.stride) == Ok(self.len) {
            Self::block(self.offset, self.len * self.count)
        } else {
            self
        }
    }

    /// `times` copies of the run, `step` apart, if they form one run. The total must fit `usize`.
    #[inline]
    pub(super) fn folded(self, times: usize, step: isize) -> Option<Self> {
        if times == 1 {
            Some(self)
        } else if self.count == 1 {
            Some(Self { count: times, stride: step, ..self }.joined())
        } else {
            (self.count as i128 * self.stride as i128 == step as i128)
                .then_some(Self { count: self.count * times, ..self })
        }
    }
}

/// The bounds of `count` copies of `bounds`, `step` apart.
fn repeated(bounds: Range<i128>, count: usize, step: isize) -> Range<i128> {
    let reach = count.saturating_sub(1) as i128 * step as i128;
    bounds.start.saturating_add(reach.min(0))..bounds.end.saturating_add(reach.max(0))
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// An ordered list of blocks, built once and used for any number of operations.
///
/// Blocks that touch or repeat evenly are merged as they are added.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    runs: Vec<Run>,
    bytes: usize,
    bounds: Range<i128>,
    /// Divides the length of every block; and that of those before the last run, which may grow.
    granule: usize,
    settled_granule: usize,
}

impl Layout {
    /// Appends the blocks of `run`. Fails if an offset or the total leaves the address space.
    pub fn push(&mut self, run: Run) -> Result<()> {
        self.extend(Shape::Strided(run), 0)
    }

    /// Appends the blocks of `shape`, moved by `shift` bytes. Fails like [`push`](Self::push).
    pub fn extend(&mut self, shape: Shape<'_>, shift: isize) -> Result<()> {
        let Measure { bytes, bounds, granule } = shape.measure()?;
        if bytes == 0 {
            return Ok(());
        }
        let mut bounds = bounds.start + shift as i128..bounds.end + shift as i128;
        if self.bytes > 0 {
            bounds = bounds.start.min(self.bounds.start)..bounds.end.max(self.bounds.end);
        }
        let total = Measure::checked(self.bytes.checked_add(bytes), bounds, granule)?;
        (self.bytes, self.bounds) = (total.bytes, total.bounds);
        let mut cursor = Cursor::new(shape, shift);
        while let Some(run) = cursor.take_bytes(usize::MAX) {
            self.append(run);
        }
        self.granule = gcd(self.settled_granule, self.runs.last().map_or(0, |last| last.len));
        Ok(())
    }

    fn append(&mut self, run: Run) {
        if let Some(last) = self.runs.last_mut() {
            let gap = run.offset - last.offset;
            if last.count == 1 && run.count == 1 && gap == last.len as isize {
                last.len += run.len;
                return;
            }
            let stride = if last.count == 1 { gap } else { last.stride };
            let continues = last.count as i128 * stride as i128 == gap as i128
                && (run.count == 1 || run.stride == stride);
            if last.len == run.len && continues {
                *last = Run { count: last.count + run.count, stride, ..*last };
                return;
            }
            self.settled_granule = gcd(self.settled_granule, last.len);
        }
        self.runs.push(run);
    }

    /// The number of bytes in all blocks.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The blocks, in order.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }
}

/// The bytes on one side of an operation, relative to a base address or a displacement.
#[derive(Clone, Copy, Debug)]
pub enum Shape<'a> {
    /// So many contiguous bytes.
    Bytes(usize),
    /// Evenly spaced blocks.
    Strided(Run),
    /// `count` copies of a layout, `extent` bytes apart: an MPI count and datatype.
    Repeated {
        /// The blocks of one copy.
        layout: &'a Layout,
        /// The number of copies.
        count: usize,
        /// Bytes from one copy to the next.
        extent: isize,
    },
}

/// What checking an access needs to know about a shape.
pub(crate) struct Measure {
    pub bytes: usize,
    pub bounds: Range<i128>,
    /// Divides the length of every block.
    pub granule: usize,
}

#[cold]
fn too_large() -> Error {
    Error::Argument("the layout is larger than the address space".into())
}

impl Measure {
    #[inline(always)]
    fn checked(bytes: Option<usize>, bounds: Range<i128>, granule: usize) -> Result<Self> {
        let fits = |value: i128| isize::try_from(value).is_ok();
        let reach = bounds.end.saturating_sub(bounds.start);
        match bytes {
            Some(0) => Ok(Self { bytes: 0, bounds: 0..0, granule: 0 }),
            Some(bytes)
                if [bytes as i128, bounds.start, bounds.end, reach].into_iter().all(fits) =>
            {
                Ok(Self { bytes, bounds, granule })
            }
            _ => Err(too_large()),
        }
    }
}

impl Shape<'_> {
    #[inline(always)]
    pub(crate) fn measure(&self) -> Result<Measure> {
        match *self {
            Self::Bytes(len) => Measure::checked(Some(len), 0..len as i128, len),
            Self::Repeated { layout, count: 1, .. } => {
                let Layout { bytes, granule, .. } = *layout;
                Ok(Measure { bytes, bounds: layout.bounds.clone(), granule })
            }
            Self::Repeated { layout, count, extent } => Measure::checked(
                layout.bytes.checked_mul(count),
                repeated(layout.bounds.clone(), count, extent),
                layout.granule,
            ),
            Self::Strided(run) => {
                Measure::checked(run.len.checked_mul(run.count), run.bounds(), run.len)
            }
        }
    }
}
