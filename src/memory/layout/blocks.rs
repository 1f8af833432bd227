//! The loop over the blocks of two spans, and copying with it.

use std::ptr;

use super::racy::{self, Baseline, LINE, PAGE, Registers, SHORT, Word, copy_ends, copy_short};

type Vector = <Baseline as Registers>::Narrow;

/// Up to this many short blocks are copied by a plain loop.
const FEW: usize = 8;
/// Blocks or vectors in each round of a loop. The compiler unrolls none that holds assembly.
pub(in crate::memory) const UNROLLED: usize = 4;

/// The fewest lines that a set of the L1 cache holds.
const WAYS: usize = 8;
/// Addresses this far apart share a set.
const SET_DISTANCE: usize = PAGE;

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
    /// How many rounds of idle stores follow each block.
    ///
    /// Short blocks at strides like 4 KiB fall into few sets of the cache. If the CPU runs far
    /// ahead, the lines that it fetches evict each other before they are used, which makes the loop
    /// up to four times slower. Idle stores fill its queue and hold it back.
    #[inline(always)]
    fn pacing(&self) -> u32 {
        let rounds = |stride: isize| {
            let alignment = stride.trailing_zeros().min(SET_DISTANCE.ilog2());
            let overflows = stride != 0 && self.count > 2 * WAYS * (SET_DISTANCE >> alignment);
            match 1usize << alignment {
                _ if !overflows => 0,
                SET_DISTANCE => 3,
                2048 => 2,
                512.. => 1,
                _ => 0,
            }
        };
        if self.len > LINE { 0 } else { rounds(self.to_stride).max(rounds(self.from_stride) / 2) }
    }

    /// Calls `visit` with the two starts of each pair of blocks.
    #[inline(always)]
    pub fn each(&self, visit: impl Fn(*mut u8, *const u8)) {
        self.each_paced(self.pacing(), visit);
    }

    /// [`each`](Self::each) for a `visit` of so few instructions that those of the loop count.
    #[inline(always)]
    pub fn each_unrolled(&self, visit: impl Fn(*mut u8, *const u8)) {
        let (mut rest, rounds) = (Self { ..*self }, self.pacing());
        while rounds == 0 && rest.count >= UNROLLED {
            for _ in 0..UNROLLED {
                visit(rest.to, rest.from);
                rest.to = rest.to.wrapping_offset(rest.to_stride);
                rest.from = rest.from.wrapping_offset(rest.from_stride);
            }
            rest.count -= UNROLLED;
        }
        rest.each_paced(rounds, visit);
    }

    #[inline(always)]
    fn each_paced(&self, rounds: u32, visit: impl Fn(*mut u8, *const u8)) {
        let (mut to, mut from) = (self.to, self.from);
        let mut idle = [0u64; 5];
        for _ in 0..self.count {
            visit(to, from);
            for _ in 0..rounds {
                // SAFETY: a local variable.
                idle.iter_mut().for_each(|word| unsafe { ptr::write_volatile(word, 0) });
            }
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
        self.each_paced(0, visit);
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
