//! Walking a shape in pieces.

use super::shape::{Run, Shape};

/// Walks a measured shape in pieces of the caller's choosing.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    /// What is left of the current run; its count is zero only at the end of the shape.
    run: Run,
    /// Bytes already taken from the first block of `run`.
    taken: usize,
    runs: &'a [Run],
    next: usize,
    /// Copies of `runs` still to walk, the current one included.
    copies: usize,
    shift: isize,
    extent: isize,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn new(shape: Shape<'a>, shift: isize) -> Self {
        let mut cursor =
            Self { run: Run::default(), taken: 0, runs: &[], next: 0, copies: 0, shift, extent: 0 };
        let only = match shape {
            Shape::Bytes(len) => Run::block(0, len),
            Shape::Strided(run) => run.joined(),
            Shape::Repeated { layout, count, extent } => {
                if let [run] = layout.runs()[..]
                    && let Some(run) = run.folded(count, extent)
                {
                    run
                } else {
                    let copies = if layout.runs().is_empty() { 0 } else { count };
                    cursor = Self { runs: layout.runs(), copies, extent, ..cursor };
                    cursor.load_next_run();
                    return cursor;
                }
            }
        };
        if only.len > 0 {
            cursor.run = Run { offset: only.offset.wrapping_add(shift), ..only };
        }
        cursor
    }

    #[inline(always)]
    fn load_next_run(&mut self) {
        if self.copies == 0 {
            return;
        }
        let run = self.runs[self.next];
        self.run = Run { offset: run.offset.wrapping_add(self.shift), ..run };
        self.next += 1;
        if self.next == self.runs.len() {
            self.next = 0;
            self.copies -= 1;
            self.shift = self.shift.wrapping_add(self.extent);
        }
    }

    /// The length of the next block, or `None` at the end.
    #[inline]
    pub fn block_len(&self) -> Option<usize> {
        (self.run.count > 0).then_some(self.run.len - self.taken)
    }

    /// How many evenly spaced blocks of `len` bytes come next; `len` is at most `block_len`.
    #[inline]
    pub fn blocks_of(&self, len: usize) -> usize {
        if len == self.run.len { self.run.count } else { quotient(self.run.len - self.taken, len) }
    }

    /// Takes `count` blocks of `len` bytes, as `blocks_of` allows.
    #[inline]
    pub fn take(&mut self, len: usize, count: usize) -> Run {
        let offset = self.offset();
        if len == self.run.len {
            let stride = self.run.stride;
            self.skip_blocks(count);
            return Run { offset, len, count, stride };
        }
        self.taken += len * count;
        assert!(self.taken <= self.run.len, "took more than the block holds");
        if self.taken == self.run.len {
            self.taken = 0;
            self.skip_blocks(1);
        }
        Run { offset, len, count, stride: len as isize }
    }

    #[inline]
    fn skip_blocks(&mut self, count: usize) {
        self.run.count = self.run.count.checked_sub(count).expect("took more than the run holds");
        self.run.offset =
            self.run.offset.wrapping_add(self.run.stride.wrapping_mul(count as isize));
        if self.run.count == 0 {
            self.load_next_run();
        }
    }

    /// Whether another run follows the current one.
    #[inline]
    pub fn has_more_runs(&self) -> bool {
        self.copies > 0
    }

    /// Takes whole runs for as long as `takes` says so; none if a block is partly taken.
    #[inline(always)]
    pub fn take_runs_while(&mut self, mut takes: impl FnMut(Run) -> bool) {
        // A copy stays in registers, whatever `takes` stores to.
        let mut cursor = self.clone();
        while cursor.taken == 0 && cursor.run.count > 0 && takes(cursor.run) {
            cursor.run.count = 0;
            cursor.load_next_run();
        }
        *self = cursor;
    }

    /// Where the next byte is.
    #[inline]
    pub fn offset(&self) -> isize {
        self.run.offset.wrapping_add_unsigned(self.taken)
    }

    /// Takes the longest run of at most `limit` bytes; `limit` is not zero.
    #[inline]
    pub fn take_bytes(&mut self, limit: usize) -> Option<Run> {
        let len = self.block_len()?.min(limit);
        Some(self.take(len, at_most(self.blocks_of(len), len, limit)))
    }
}

#[inline]
fn quotient(bytes: usize, len: usize) -> usize {
    if bytes == len { 1 } else { bytes / len }
}

/// `count`, cut so that so many blocks of `len` bytes fit `limit`. Divides only when it must.
#[inline]
pub(super) fn at_most(count: usize, len: usize, limit: usize) -> usize {
    if count * len <= limit { count } else { limit / len }
}
