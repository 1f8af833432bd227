//! Runs of memory that are known to be valid, so that moving bytes between them is safe code.
//!
//! Peers may write a span at any time, so no reference to one is ever made, and `racy` does its
//! loads and stores. Conflicting accesses leave unspecified bytes, which no address or length is
//! ever taken from.

use std::marker::PhantomData;
use std::ptr;

use super::blocks::Blocks;
use super::racy;
use super::run::Run;

/// `count` blocks of `len` bytes, `stride` apart, valid for `'a`.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a, const WRITABLE: bool> {
    start: *mut u8,
    len: usize,
    count: usize,
    stride: isize,
    memory: PhantomData<&'a [u8]>,
}

pub type Source<'a> = Span<'a, false>;
pub type Sink<'a> = Span<'a, true>;

// SAFETY: a span is an address that is valid on every thread; see the module's comment.
unsafe impl<const WRITABLE: bool> Send for Span<'_, WRITABLE> {}
// SAFETY: as for `Send`.
unsafe impl<const WRITABLE: bool> Sync for Span<'_, WRITABLE> {}

impl<'a, const WRITABLE: bool> Span<'a, WRITABLE> {
    /// # Safety
    /// The blocks of `run` from `base` must stay valid, and writable if `WRITABLE`, for as long as
    /// the span is used. With a null `base` the offset is an address.
    #[inline(always)]
    pub unsafe fn new(base: *const u8, run: Run) -> Self {
        let address = base.expose_provenance().wrapping_add_signed(run.offset);
        let Run { len, count, stride, .. } = run;
        Self {
            start: ptr::with_exposed_provenance_mut(address),
            len,
            count,
            stride,
            memory: PhantomData,
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.len * self.count
    }

    #[inline(always)]
    pub fn is_block(&self) -> bool {
        self.count == 1
    }

    /// The start and length of a span that is one block.
    #[inline(always)]
    pub fn as_block(&self) -> (*mut u8, usize) {
        assert_eq!(self.count, 1, "the span is not one block");
        (self.start, self.len)
    }

    /// Whether the span is one block that a CPU atomic can cover.
    #[inline(always)]
    pub fn is_word(&self) -> bool {
        self.is_block()
            && matches!(self.len, 1 | 2 | 4 | 8)
            && self.start.addr() & (self.len - 1) == 0
    }

    #[inline(always)]
    pub fn as_source(self) -> Source<'a> {
        let Self { start, len, count, stride, memory } = self;
        Span { start, len, count, stride, memory }
    }

    /// Cuts the first `len` bytes off a span that is one block, or takes all of any other.
    pub fn split_off(&mut self, len: usize) -> Self {
        let head = if self.is_block() { Self { len: len.min(self.len), ..*self } } else { *self };
        self.start = self.start.wrapping_add(head.len);
        self.len -= head.len;
        head
    }

    /// Consecutive bytes at offset zero, cut into blocks like this span's.
    #[inline(always)]
    pub(in crate::memory) fn packed_run(&self) -> Run {
        Run { offset: 0, len: self.len, count: self.count, stride: self.len as isize }
    }

    /// Consecutive bytes at `start`, cut into blocks like this span's.
    #[inline(always)]
    fn packed<'b, const OTHER: bool>(&self, start: *mut u8) -> Span<'b, OTHER> {
        let Run { len, count, stride, .. } = self.packed_run();
        Span { start, len, count, stride, memory: PhantomData }
    }

    /// `bytes` as a source with blocks like this span's.
    #[inline(always)]
    pub fn matching<'b>(&self, bytes: &'b [u8]) -> Source<'b> {
        assert_eq!(bytes.len(), self.bytes());
        self.packed(bytes.as_ptr().cast_mut())
    }

    /// `bytes` as a sink with blocks like this span's.
    #[inline(always)]
    pub fn matching_mut<'b>(&self, bytes: &'b mut [u8]) -> Sink<'b> {
        assert_eq!(bytes.len(), self.bytes());
        self.packed(bytes.as_mut_ptr())
    }

    #[inline(always)]
    pub fn copy_to(self, bytes: &mut [u8]) {
        self.matching_mut(bytes).copy_from(self.as_source());
    }

    /// [`copy_to`](Self::copy_to) for one block, past the caches. That suits a reader which shares
    /// none with this core.
    pub fn stream_to(self, bytes: &mut [u8]) {
        let (from, len) = self.as_block();
        assert_eq!(len, bytes.len());
        // SAFETY: the span is valid, and nothing else has the slice.
        unsafe { racy::stream(from, bytes.as_mut_ptr(), len) };
    }

    /// Appends room for this span's bytes, and returns it with blocks like this span's.
    #[inline(always)]
    pub fn room_in<'b>(&self, bytes: &'b mut Vec<u8>) -> Sink<'b> {
        let filled = bytes.len();
        bytes.resize(filled + self.bytes(), 0);
        self.matching_mut(&mut bytes[filled..])
    }

    #[inline(always)]
    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.bytes());
        Tail::of(bytes).append(self.as_source());
    }
}

/// The spare capacity of a vector. It keeps its place in registers, and never grows the vector.
pub struct Tail<'a> {
    bytes: &'a mut Vec<u8>,
    start: *mut u8,
    filled: usize,
    capacity: usize,
}

impl<'a> Tail<'a> {
    #[inline(always)]
    pub fn of(bytes: &'a mut Vec<u8>) -> Self {
        Self { start: bytes.as_mut_ptr(), filled: bytes.len(), capacity: bytes.capacity(), bytes }
    }

    #[inline(always)]
    pub fn push<const N: usize>(&mut self, bytes: [u8; N]) {
        // SAFETY: the array fills the room.
        unsafe { self.append_with(N, |room| room.cast::<[u8; N]>().write(bytes)) }
    }

    #[inline(always)]
    pub fn append(&mut self, source: Source<'_>) {
        // SAFETY: the copy writes all of the room.
        unsafe {
            self.append_with(
                source.bytes(),
                #[inline(always)]
                |room| source.packed::<true>(room).copy_from(source),
            );
        }
    }

    /// # Safety
    /// `write` must write so many `bytes` at the address that it gets.
    #[inline(always)]
    pub(super) unsafe fn append_with(&mut self, bytes: usize, write: impl FnOnce(*mut u8)) {
        assert!(bytes <= self.capacity - self.filled, "no room was reserved");
        write(self.start.wrapping_add(self.filled));
        self.filled += bytes;
    }
}

impl Drop for Tail<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the bytes lie within the capacity, and have been written.
        unsafe { self.bytes.set_len(self.filled) }
    }
}

impl<'a> Source<'a> {
    #[inline(always)]
    pub fn of(bytes: &'a [u8]) -> Self {
        // SAFETY: the slice is valid for `'a`.
        unsafe { Self::new(bytes.as_ptr(), Run::block(0, bytes.len())) }
    }
}

impl<'a> Sink<'a> {
    #[inline(always)]
    pub fn of(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the slice is valid and writable for `'a`.
        unsafe { Self::new(bytes.as_mut_ptr(), Run::block(0, bytes.len())) }
    }

    #[inline(always)]
    pub(in crate::memory) fn paired_with(self, source: Source<'_>) -> Blocks {
        let Self { start, len, count, stride, .. } = self;
        assert!(len == source.len && count == source.count, "the spans differ in shape");
        let (from, from_stride) = (source.start, source.stride);
        Blocks { to: start, from, to_stride: stride, from_stride, len, count }
    }

    #[inline(always)]
    pub fn copy_from(self, source: Source<'_>) {
        // SAFETY: both spans are valid.
        unsafe { self.paired_with(source).copy() }
    }

    #[inline(always)]
    pub fn fill_from(self, bytes: &[u8]) {
        self.copy_from(self.matching(bytes));
    }

    /// Grows this span by `next` if both are single blocks that touch.
    #[inline(always)]
    pub fn absorb(&mut self, next: Self) -> bool {
        let touches =
            self.start.wrapping_add(self.len) == next.start && self.is_block() && next.is_block();
        if touches {
            self.len += next.len;
        }
        touches
    }
}
