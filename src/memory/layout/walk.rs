//! Memory of any shape, handed out span by span.

use std::ops::Range;
use std::sync::atomic::AtomicU16;

use super::cursor::{Cursor, at_most};
use super::run::Run;
use super::shape::Shape;
use super::span::Span;

/// The size of the only pair that has padding between its members, and where that lies.
const PAIR: usize = 8;
const PADDING: Range<usize> = 2..4;

/// Where the padding of a fetched pair is written if the result must keep its own. Nothing reads
/// it.
static DISCARDED: AtomicU16 = AtomicU16::new(0);

/// A [`Cursor`] with the address of its shape, which makes its runs spans of memory.
#[derive(Clone)]
pub struct Walk<'a, const WRITABLE: bool> {
    base: *const u8,
    cursor: Cursor<'a>,
    /// Whether [`spans`](Self::spans) and [`zip`](Self::zip) keep writes from the pairs' padding.
    spares_padding: bool,
}

impl<'a, const WRITABLE: bool> Walk<'a, WRITABLE> {
    /// # Safety
    /// `shape` must have been measured, and [`Span::new`] must be allowed for all of it.
    #[inline(always)]
    pub unsafe fn new(base: *const u8, shape: Shape<'a>) -> Self {
        let spares_padding = WRITABLE
            && matches!(shape, Shape::Repeated { layout, .. } if layout.holds_padded_pairs);
        Self { base, cursor: Cursor::new(shape, 0), spares_padding }
    }

    /// # Safety
    /// As for [`new`](Self::new), for the rest of the cursor's shape.
    #[inline(always)]
    pub unsafe fn at(base: *const u8, cursor: Cursor<'a>) -> Self {
        Self { base, cursor, spares_padding: false }
    }

    /// The length of the next block, of which there must be one.
    #[inline(always)]
    pub fn block_len(&self) -> usize {
        self.cursor.block_len().expect("the lengths were checked")
    }

    /// The next `count` blocks of `len` bytes, as [`Cursor::blocks_of`] allows.
    #[inline(always)]
    pub fn take(&mut self, len: usize, count: usize) -> Span<'static, WRITABLE> {
        // SAFETY: the cursor yields only blocks of the shape.
        unsafe { Span::new(self.base, self.cursor.take(len, count)) }
    }

    /// The next `len` bytes, if they are contiguous. The walk stays where it is.
    #[inline]
    pub fn peek_block(&self, len: usize) -> Option<Span<'static, WRITABLE>> {
        let run = Run::block(self.cursor.offset(), len);
        // SAFETY: these bytes lie within the next block of the shape.
        (len <= self.block_len()).then(|| unsafe { Span::new(self.base, run) })
    }

    /// The value, padding and index of the next pair.
    #[cold]
    fn take_pair(&mut self) -> [Span<'static, WRITABLE>; 3] {
        let mut index = self.take(PAIR, 1);
        let (value, mut padding) = (index.split_off(PADDING.start), index.split_off(PADDING.len()));
        if self.spares_padding {
            // SAFETY: the static is as long as the padding, and spans may race.
            padding = unsafe { Span::new(DISCARDED.as_ptr().cast(), Run::block(0, PADDING.len())) };
        }
        [value, padding, index]
    }

    /// Gives `visit` the whole runs that come next and fit `room`, each with the bytes before it.
    /// Returns the bytes of all.
    #[inline(always)]
    fn whole_runs(
        &mut self,
        room: usize,
        mut visit: impl FnMut(Span<'static, WRITABLE>, usize),
    ) -> usize {
        let (base, mut done) = (self.base, 0);
        self.cursor.take_runs_while(
            #[inline(always)]
            |run| {
                let fits = run.len * run.count <= room - done;
                if fits {
                    // SAFETY: the cursor yields only blocks of the shape.
                    visit(unsafe { Span::new(base, run) }, done);
                    done += run.len * run.count;
                }
                fits
            },
        );
        done
    }

    /// Gives the next `bytes` bytes to `visit`.
    #[inline(always)]
    pub fn spans(&mut self, mut bytes: usize, mut visit: impl FnMut(Span<'static, WRITABLE>)) {
        if WRITABLE && self.spares_padding {
            return (0..pairs_in(bytes)).flat_map(|_| self.take_pair()).for_each(visit);
        }
        while bytes > 0 {
            let run = self.cursor.take_bytes(bytes).expect("the lengths were checked");
            bytes -= run.len * run.count;
            // SAFETY: the cursor yields only blocks of the shape.
            visit(unsafe { Span::new(self.base, run) });
            if bytes > 0 {
                bytes -= self.whole_runs(
                    bytes,
                    #[inline(always)]
                    |span, _| visit(span),
                );
            }
        }
    }

    /// [`whole_runs`](Self::whole_runs), each paired with the next bytes of the block that `other`
    /// is at.
    #[inline(always)]
    fn runs_against_block<const OTHER: bool>(
        &mut self,
        other: &mut Walk<'_, OTHER>,
        bytes: usize,
        visit: impl Fn(Span<'static, WRITABLE>, Span<'static, OTHER>),
    ) -> usize {
        let (base, start) = (other.base, other.cursor.offset());
        let done = self.whole_runs(
            bytes.min(other.block_len()),
            #[inline(always)]
            |span, before| {
                let run = Run { offset: start.wrapping_add_unsigned(before), ..span.packed_run() };
                // SAFETY: these bytes lie within the block.
                visit(span, unsafe { Span::new(base, run) });
            },
        );
        if done > 0 {
            other.take(done, 1);
        }
        done
    }

    /// Gives `visit` the whole runs that come next in both walks, as long as they are alike and fit
    /// `room`. Returns their bytes.
    #[inline(always)]
    fn like_runs<const OTHER: bool>(
        &mut self,
        other: &mut Walk<'_, OTHER>,
        room: usize,
        visit: impl Fn(Span<'static, WRITABLE>, Span<'static, OTHER>),
    ) -> usize {
        let (bases, mut left) = ((self.base, other.base), room);
        self.cursor.take_run_pairs_while(
            &mut other.cursor,
            #[inline(always)]
            |ours, theirs| {
                let bytes = ours.len * ours.count;
                let fits = (ours.len, ours.count) == (theirs.len, theirs.count) && bytes <= left;
                if fits {
                    // SAFETY: the cursors yield only blocks of their shapes.
                    unsafe { visit(Span::new(bases.0, ours), Span::new(bases.1, theirs)) };
                    left -= bytes;
                }
                fits
            },
        );
        room - left
    }

    /// Gives the next `bytes` bytes of both walks to `visit`, in spans with equal blocks.
    #[inline(always)]
    #[expect(clippy::redundant_closure, reason = "a call through `&visit` is not inlined")]
    pub fn zip<const OTHER: bool>(
        &mut self,
        other: &mut Walk<'_, OTHER>,
        mut bytes: usize,
        visit: impl Fn(Span<'static, WRITABLE>, Span<'static, OTHER>),
    ) {
        if (WRITABLE && self.spares_padding) || (OTHER && other.spares_padding) {
            let parts = |_| self.take_pair().into_iter().zip(other.take_pair());
            return (0..pairs_in(bytes))
                .flat_map(parts)
                .for_each(|(ours, theirs)| visit(ours, theirs));
        }
        while bytes > 0 {
            let (ours, theirs) = (self.block_len(), other.block_len());
            let mut done = if ours == theirs && !self.cursor.has_more_runs() {
                0
            } else if ours == theirs {
                self.like_runs(
                    other,
                    bytes,
                    #[inline(always)]
                    |ours, theirs| visit(ours, theirs),
                )
            } else if ours < theirs {
                self.runs_against_block(
                    other,
                    bytes,
                    #[inline(always)]
                    |ours, theirs| visit(ours, theirs),
                )
            } else {
                other.runs_against_block(
                    self,
                    bytes,
                    #[inline(always)]
                    |theirs, ours| visit(ours, theirs),
                )
            };
            if done == 0 {
                let len = ours.min(theirs).min(bytes);
                let count = self.cursor.blocks_of(len).min(other.cursor.blocks_of(len));
                let count = at_most(count, len, bytes);
                visit(self.take(len, count), other.take(len, count));
                done = len * count;
            }
            bytes -= done;
        }
    }
}

fn pairs_in(bytes: usize) -> usize {
    assert!(bytes.is_multiple_of(PAIR), "a layout of pairs is only for accumulates on them");
    bytes / PAIR
}
