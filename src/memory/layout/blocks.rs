//! The loop over the blocks of two spans, and copying with it.

use super::pace::Pace;
use super::racy::{self, Baseline, LINE, Registers, SHORT, Word, copy_ends, copy_short};

type Vector = <Baseline as Registers>::Narrow;

/// Up to this many short blocks are copied by a plain loop.
const FEW: usize = 8;
/// Blocks in each round of a loop. The compiler unrolls none that holds assembly.
const UNROLLED: usize = 4;

/// Two spans with blocks of equal number and length. `wide.c` has the same struct.
#[repr(C)]
pub(in crate::memory) struct Blocks {
    pub to: *mut u8,
    pub from: *const u8,
    pub to_stride: isize,
    pub from_stride: isize,
    pub len: usize,
    pub count: usize,
}

impl Blocks {
    /// Calls `visit` with the two starts of each pair of blocks.
    #[inline(always)]
    pub fn each(&self, visit: impl Fn(*mut u8, *const u8)) {
        let pace = Pace::of(self);
        self.each_paced(pace, visit);
        pace.finish(self.count);
    }

    /// [`each`](Self::each) for a `visit` of so few instructions that those of the loop count.
    #[inline(always)]
    pub fn each_unrolled(&self, visit: impl Fn(*mut u8, *const u8)) {
        let (mut rest, pace) = (Self { ..*self }, Pace::of(self));
        while pace.is_free() && rest.count >= UNROLLED {
            for _ in 0..UNROLLED {
                visit(rest.to, rest.from);
                rest.to = rest.to.wrapping_offset(rest.to_stride);
                rest.from = rest.from.wrapping_offset(rest.from_stride);
            }
            rest.count -= UNROLLED;
        }
        rest.each_paced(pace, visit);
        pace.finish(self.count);
    }

    #[inline(always)]
    fn each_paced(&self, pace: Pace, visit: impl Fn(*mut u8, *const u8)) {
        let (mut to, mut from, mut idle) = (self.to, self.from, Default::default());
        for _ in 0..self.count {
            visit(to, from);
            pace.after_block(&mut idle);
            to = to.wrapping_offset(self.to_stride);
            from = from.wrapping_offset(self.from_stride);
        }
    }

    /// Whether a plain loop beats choosing a better one.
    #[inline(always)]
    pub fn are_few_and_short(&self) -> bool {
        self.count <= FEW && self.len <= SHORT
    }

    /// [`each`](Self::each) for blocks that are few.
    #[inline(always)]
    pub fn each_of_few(&self, visit: impl Fn(*mut u8, *const u8)) {
        self.each_paced(Pace::FREE, visit);
    }

    /// # Safety
    /// The blocks must be valid memory. They may overlap.
    // Not in debug builds, whose stack frames would grow with every copy of it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn copy(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            let Self { to, from, to_stride, from_stride, len, count } = *self;
            if count == 1 && len <= SHORT {
                copy_short(from, to, len);
            } else if count <= FEW && len <= LINE {
                copy_few(to, from, to_stride, from_stride, len, count);
            } else if count == 1 {
                racy::copy(from, to, len);
            } else {
                Self { to, from, to_stride, from_stride, len, count }.copy_slowly();
            }
        }
    }

    /// # Safety
    /// As for `copy`.
    // Never inlined, because it uses the `Baseline` registers.
    #[inline(never)]
    unsafe fn copy_slowly(&self) {
        let len = self.len;
        // SAFETY: the caller's promise, and each arm copies `len` bytes.
        unsafe {
            match len {
                1 => self.copy_words::<u8>(),
                2 => self.copy_words::<u16>(),
                4 => self.copy_words::<u32>(),
                8 => self.copy_words::<u64>(),
                16 => self.copy_words::<Vector>(),
                32 => self.copy_words::<[Vector; 2]>(),
                ..16 => self.each(|to, from| copy_short(from, to, len)),
                17..32 => self.each(|to, from| copy_ends::<Vector>(from, to, len)),
                33..=64 => self.each(|to, from| copy_ends::<[Vector; 2]>(from, to, len)),
                _ => self.each(|to, from| racy::copy(from, to, len)),
            }
        }
    }

    /// # Safety
    /// As for `copy`, and each block is one `W`.
    #[inline(always)]
    unsafe fn copy_words<W: Word>(&self) {
        // SAFETY: the caller's promise.
        self.each_unrolled(|to, from| unsafe { W::load(from).store(to) });
    }
}

/// Copies a few blocks of up to a line. They come field by field, and so in registers.
///
/// # Safety
/// As for [`Blocks::copy`].
// Never inlined, because it uses the `Baseline` registers.
#[inline(never)]
unsafe fn copy_few(
    to: *mut u8,
    from: *const u8,
    to_stride: isize,
    from_stride: isize,
    len: usize,
    count: usize,
) {
    let blocks = Blocks { to, from, to_stride, from_stride, len, count };
    // SAFETY: the caller's promise, and each arm copies `len` bytes.
    unsafe {
        match len {
            33.. => blocks.each_of_few(|to, from| copy_ends::<[Vector; 2]>(from, to, len)),
            16.. => blocks.each_of_few(|to, from| copy_ends::<Vector>(from, to, len)),
            _ => blocks.each_of_few(|to, from| copy_short(from, to, len)),
        }
    }
}
