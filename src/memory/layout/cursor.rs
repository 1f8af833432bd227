//! Walking a shape in pieces.

use super::leaves::{Leaf, Leaves};
use super::run::Run;
use super::shape::Shape;

/// Walks a measured shape in pieces of the caller's choosing. It owns no memory.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    /// What is left of the current run; its count is zero only at the end of the shape.
    run: Run,
    /// Bytes already taken from the first block of `run`.
    taken: usize,
    /// The copies of the current leaf still to walk, and the index of the next run in the first.
    leaf: Leaf<'a>,
    next: usize,
    /// The leaves after that, which only a nested layout has.
    rest: Option<Leaves<'a>>,
}

// The compiler moves a longer one by a call.
const _: () = assert!(size_of::<Cursor<'_>>() <= 128);

/// Takes the run at `next` from `leaf`.
#[inline(always)]
fn next_run(leaf: &mut Leaf<'_>, next: &mut usize) -> Option<Run> {
    if leaf.copies == 0 {
        return None;
    }
    let run = leaf.runs[*next].moved(leaf.shift);
    *next += 1;
    if *next == leaf.runs.len() {
        *next = 0;
        leaf.copies -= 1;
        leaf.shift = leaf.shift.wrapping_add(leaf.extent);
    }
    Some(run)
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn new(shape: Shape<'a>, shift: isize) -> Self {
        let mut cursor =
            Self { run: Run::default(), taken: 0, leaf: Leaf::default(), next: 0, rest: None };
        let only = match shape {
            Shape::Bytes(len) => Run::block(0, len),
            Shape::Strided(run) => run.joined(),
            Shape::Repeated { layout, count, extent } => {
                if let Some(run) = layout.as_one_run(count, extent) {
                    run
                } else {
                    if !layout.nests.is_empty() {
                        cursor.rest = Some(Leaves::of(layout, count, shift, extent));
                    } else if !layout.runs.is_empty() {
                        cursor.leaf = Leaf { runs: &layout.runs, copies: count, shift, extent };
                    }
                    cursor.load_next_run();
                    return cursor;
                }
            }
        };
        if only.len > 0 {
            cursor.run = only.moved(shift);
        }
        cursor
    }

    #[inline(always)]
    fn load_next_run(&mut self) {
        if self.leaf.copies == 0
            && let Some(rest) = self.rest.as_mut().filter(|rest| !rest.is_empty())
        {
            // The call gets a copy, so that the cursor can stay in registers.
            let mut copy = *rest;
            self.leaf = copy.take();
            *rest = copy;
        }
        if let Some(run) = next_run(&mut self.leaf, &mut self.next) {
            self.run = run;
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
        self.leaf.copies > 0 || self.rest.as_ref().is_some_and(|rest| !rest.is_empty())
    }

    /// Takes whole runs for as long as `takes` says so; none if a block is partly taken.
    #[inline(always)]
    pub fn take_runs_while(&mut self, mut takes: impl FnMut(Run) -> bool) {
        while self.taken == 0 && self.run.count > 0 {
            // Copies stay in registers, whatever `takes` stores to.
            let (mut run, mut leaf, mut next) = (self.run, self.leaf, self.next);
            loop {
                if !takes(run) {
                    (self.run, self.leaf, self.next) = (run, leaf, next);
                    return;
                }
                let Some(following) = next_run(&mut leaf, &mut next) else { break };
                run = following;
            }
            (self.run.count, self.leaf.copies, self.next) = (0, 0, 0);
            self.load_next_run();
        }
    }

    /// Takes whole runs from both cursors for as long as `takes` says so, within their leaves.
    #[inline(always)]
    pub fn take_run_pairs_while(
        &mut self,
        other: &mut Cursor<'_>,
        mut takes: impl FnMut(Run, Run) -> bool,
    ) {
        if self.taken > 0 || other.taken > 0 || self.run.count == 0 || other.run.count == 0 {
            return;
        }
        let mut ours = (self.run, self.leaf, self.next);
        let mut theirs = (other.run, other.leaf, other.next);
        let is_taken = loop {
            if !takes(ours.0, theirs.0) {
                break false;
            }
            if ours.1.copies == 0 || theirs.1.copies == 0 {
                break true;
            }
            ours.0 = next_run(&mut ours.1, &mut ours.2).expect("a copy is left");
            theirs.0 = next_run(&mut theirs.1, &mut theirs.2).expect("a copy is left");
        };
        (self.run, self.leaf, self.next) = ours;
        (other.run, other.leaf, other.next) = theirs;
        if is_taken {
            (self.run.count, other.run.count) = (0, 0);
            self.load_next_run();
            other.load_next_run();
        }
    }

    /// Where the next byte is.
    #[inline]
    pub fn offset(&self) -> isize {
        self.run.offset.wrapping_add_unsigned(self.taken)
    }

    /// What [`take_bytes`](Self::take_bytes) would give.
    #[inline]
    pub fn peek(&self, limit: usize) -> Option<Run> {
        self.clone().take_bytes(limit)
    }

    /// Takes the longest run of at most `limit` bytes; `limit` is not zero.
    #[inline]
    pub fn take_bytes(&mut self, limit: usize) -> Option<Run> {
        let len = self.block_len()?.min(limit);
        let count = if len == limit { 1 } else { at_most(self.blocks_of(len), len, limit) };
        Some(self.take(len, count))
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
