//! Evenly spaced blocks, which every shape consists of.

use std::ops::Range;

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
    #[inline]
    pub fn bounds(&self) -> Range<i128> {
        let first = self.offset as i128;
        repeated(first..first + self.len as i128, self.count, self.stride)
    }

    /// The same blocks, `shift` bytes further.
    #[inline]
    pub fn moved(self, shift: isize) -> Self {
        Self { offset: self.offset.wrapping_add(shift), ..self }
    }

    /// The same bytes in blocks like those of `other`, if they have those or are contiguous.
    #[inline(always)]
    pub(crate) fn cut_like(self, other: Self) -> Option<Self> {
        if (self.len, self.count) == (other.len, other.count) {
            return Some(self);
        }
        (self.count == 1 && self.len == other.len * other.count).then_some(Self {
            offset: self.offset,
            stride: other.len as isize,
            ..other
        })
    }

    /// Takes in `next` if the two form one run, and says whether it did.
    #[inline]
    pub(super) fn absorb(&mut self, next: Self) -> bool {
        let gap = next.offset - self.offset;
        if self.count == 1 && next.count == 1 && gap == self.len as isize {
            self.len += next.len;
            return true;
        }
        let stride = if self.count == 1 { gap } else { self.stride };
        let continues = self.len == next.len
            && self.count as i128 * stride as i128 == gap as i128
            && (next.count == 1 || next.stride == stride);
        if continues {
            *self = Self { count: self.count + next.count, stride, ..*self };
        }
        continues
    }

    /// The same bytes as one block, if the blocks touch. The total must fit `usize`.
    #[inline]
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
#[inline]
pub(super) fn repeated(bounds: Range<i128>, count: usize, step: isize) -> Range<i128> {
    let reach = count.saturating_sub(1) as i128 * step as i128;
    bounds.start.saturating_add(reach.min(0))..bounds.end.saturating_add(reach.max(0))
}
