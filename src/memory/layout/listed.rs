//! Irregular blocks as a plain list, and copying by it in one tight loop.
//!
//! Such blocks are mostly short, so the steps of a walk would take longer than the copies. Frames
//! carry lists in the same form.

use std::ptr;

use bytemuck::{Pod, Zeroable};

use super::racy::{self, Baseline, Registers, copy_ends};
use super::run::Run;
use super::shape::{Layout, Shape};
use super::span::{Sink, Source, Tail};

type Vector = <Baseline as Registers>::Narrow;

/// A run of more blocks than this is better described by its stride, and has loops of its own.
pub const LISTED_RUN: usize = 4;

/// One block of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub offset: i32,
    pub len: u32,
}

/// All blocks of a layout. Their offsets count from `first`.
#[derive(Clone, Debug)]
pub(super) struct BlockList {
    first: isize,
    entries: Box<[Entry]>,
    longest: usize,
}

impl BlockList {
    /// `None` if the runs are long, or lie too far apart for entries.
    pub fn of(runs: &[Run]) -> Option<Self> {
        let (first, count) = (runs.first()?.offset, runs.iter().map(|run| run.count).sum());
        let mut entries = (count <= LISTED_RUN * runs.len()).then(|| Vec::with_capacity(count))?;
        for run in runs {
            for index in 0..run.count as isize {
                let offset = (run.offset - first + index * run.stride).try_into().ok()?;
                entries.push(Entry { offset, len: run.len.try_into().ok()? });
            }
        }
        let longest = runs.iter().map(|run| run.len).max()?;
        Some(Self { first, entries: entries.into(), longest })
    }
}

/// Two sides that need no walk: one has a list, and the other has it too or is contiguous.
pub(crate) struct Listed<'a> {
    list: &'a BlockList,
    pub is_source_packed: bool,
    pub is_sink_packed: bool,
}

/// The layout of a shape that is one copy of several runs.
fn flat(shape: Shape<'_>) -> Option<&Layout> {
    let Shape::Repeated { layout, count: 1, .. } = shape else { return None };
    (layout.runs.len() > 1 && layout.nests.is_empty() && !layout.holds_padded_pairs)
        .then_some(layout)
}

impl<'a> Listed<'a> {
    #[inline]
    pub fn of(sink: Shape<'a>, source: Shape<'a>) -> Option<Self> {
        let holds =
            |shape, layout: &Layout| matches!(shape, Shape::Bytes(len) if len == layout.bytes());
        let (layout, is_sink_packed, is_source_packed) = match (flat(sink), flat(source)) {
            (Some(one), Some(other)) if ptr::eq(one, other) => (one, false, false),
            (Some(layout), _) if holds(source, layout) => (layout, false, true),
            (_, Some(layout)) if holds(sink, layout) => (layout, true, false),
            _ => return None,
        };
        Some(Self { list: layout.list()?, is_source_packed, is_sink_packed })
    }

    /// The offset from which the entries count.
    pub fn first(&self) -> isize {
        self.list.first
    }

    pub fn entries(&self) -> &'a [Entry] {
        &self.list.entries
    }

    /// The length of the longest block.
    pub fn longest(&self) -> usize {
        self.list.longest
    }

    /// # Safety
    /// Both shapes must be valid memory from their bases, the sink's writable.
    #[inline]
    pub unsafe fn copy(&self, to: *mut u8, from: *const u8) {
        let (blocks, first) = (self.entries().iter().copied(), self.first());
        let (listed_to, listed_from) = (to.wrapping_offset(first), from.wrapping_offset(first));
        // SAFETY: the caller's promise.
        unsafe {
            match (self.is_sink_packed, self.is_source_packed) {
                (true, _) => copy_blocks::<true, false>(blocks, to, listed_from),
                (_, true) => copy_blocks::<false, true>(blocks, listed_to, from),
                _ => copy_blocks::<false, false>(blocks, listed_to, listed_from),
            };
        }
    }

    /// Gives each block of the sink to `visit`, with that of the source.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), and the sink is not packed.
    #[inline(always)]
    pub unsafe fn each(&self, to: *mut u8, from: *const u8, visit: impl Fn(Sink<'_>, Source<'_>)) {
        let mut packed = 0;
        for &Entry { offset, len } in self.entries() {
            let listed = Run::block(self.first().wrapping_add(offset as isize), len as usize);
            let source =
                if self.is_source_packed { Run { offset: packed, ..listed } } else { listed };
            // SAFETY: the caller's promise.
            unsafe { visit(Sink::new(to, listed), Source::new(from, source)) };
            packed += len as isize;
        }
    }
}

/// The blocks of a list, in memory that is known to be valid.
pub struct Scattered<'a> {
    base: *const u8,
    entries: &'a [Entry],
    bytes: usize,
}

impl<'a> Scattered<'a> {
    /// # Safety
    /// The entries must be valid memory from `address` while this is used, and add up to `bytes`.
    #[inline]
    pub unsafe fn new(address: usize, entries: &'a [Entry], bytes: usize) -> Self {
        Self { base: ptr::with_exposed_provenance(address), entries, bytes }
    }

    #[inline]
    pub fn append_to(self, tail: &mut Tail<'_>) {
        let blocks = self.entries.iter().copied();
        // SAFETY: the promise given to `new`, so the copy writes all of the room.
        unsafe {
            tail.append_with(self.bytes, |room| {
                _ = copy_blocks::<true, false>(blocks, room, self.base)
            })
        };
    }
}

impl Sink<'_> {
    /// Copies `bytes` to the `blocks` of this span, which count from its byte `at`. The span is one
    /// block itself. Returns whether they lie within it, and add up to the bytes.
    pub fn scatter_from(
        self,
        at: isize,
        blocks: impl Iterator<Item = Entry>,
        bytes: &[u8],
    ) -> bool {
        let (base, blocks) = checked(self.as_source(), at, blocks, bytes.len());
        // SAFETY: both ends of each block are checked.
        unsafe { copy_blocks::<false, true>(blocks, base, bytes.as_ptr()) == bytes.len() }
    }

    /// The reverse of [`scatter_from`](Self::scatter_from).
    pub fn gather_into(
        self,
        at: isize,
        blocks: impl Iterator<Item = Entry>,
        bytes: &mut [u8],
    ) -> bool {
        let (base, blocks) = checked(self.as_source(), at, blocks, bytes.len());
        // SAFETY: as in `scatter_from`.
        unsafe { copy_blocks::<true, false>(blocks, bytes.as_mut_ptr(), base) == bytes.len() }
    }
}

/// The address of byte `at`, and the `blocks` up to one that leaves `whole` or exceeds `room`.
#[inline(always)]
fn checked(
    whole: Source<'_>,
    at: isize,
    blocks: impl Iterator<Item = Entry>,
    mut room: usize,
) -> (*mut u8, impl Iterator<Item = Entry>) {
    let (start, size) = whole.as_block();
    let fits = move |&Entry { offset, len }: &Entry| {
        let (offset, len) = (at.wrapping_add(offset as isize) as usize, len as usize);
        let fits = len <= room && offset <= size && len <= size - offset;
        room = room.wrapping_sub(len);
        fits
    };
    (start.wrapping_offset(at), blocks.take_while(fits))
}

/// Returns the bytes of all blocks. On a side that is packed they follow each other.
///
/// # Safety
/// The blocks must be valid memory on both sides, and writable at `to`.
// Never inlined, because it uses the `Baseline` registers.
#[inline(never)]
unsafe fn copy_blocks<const TO_PACKED: bool, const FROM_PACKED: bool>(
    blocks: impl Iterator<Item = Entry>,
    to: *mut u8,
    from: *const u8,
) -> usize {
    let mut packed = 0;
    for Entry { offset, len } in blocks {
        let to = to.wrapping_offset(if TO_PACKED { packed } else { offset as isize });
        let from = from.wrapping_offset(if FROM_PACKED { packed } else { offset as isize });
        // SAFETY: the caller's promise.
        unsafe { copy_block(from, to, len as usize) };
        packed += len as isize;
    }
    packed as usize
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
