//! The loop over the blocks of two spans, and copying with it.

use std::mem::MaybeUninit;
use std::ptr;

/// Past the size of the second cache, glibc gives up the CPU's string instruction for a loop that
/// is a fifth slower. So long blocks are copied in stretches.
const STRETCH: usize = 256 << 10;

const FEW: usize = 4;
pub(in crate::memory) const SHORT: usize = 32;

pub(in crate::memory) const LINE: usize = 64;
/// What a set of the first cache holds, at the least.
const WAYS: usize = 8;
/// Addresses this far apart share a set.
const SET_DISTANCE: usize = 4096;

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
            if self.are_few_and_short() {
                self.each_of_few(
                    #[inline(always)]
                    |to, from| copy_short(from, to, self.len),
                );
            } else if self.count == 1 && self.len <= STRETCH {
                ptr::copy(self.from, self.to, self.len);
            } else {
                self.copy_slowly();
            }
        }
    }

    /// # Safety
    /// As for `copy`.
    unsafe fn copy_slowly(&self) {
        // A macro, so that each constant length gets a loop of its own.
        macro_rules! each {
            ($len:expr) => {
                // SAFETY: the caller's promise.
                self.each(|to, from| unsafe { ptr::copy(from, to, $len) })
            };
        }
        match self.len {
            1 => each!(1),
            2 => each!(2),
            4 => each!(4),
            8 => each!(8),
            16 => each!(16),
            32 => each!(32),
            // SAFETY: the caller's promise.
            len @ ..SHORT => self.each(|to, from| unsafe { copy_short(from, to, len) }),
            len @ ..=STRETCH => each!(len),
            len => self.each(|to, from| {
                for at in (0..len).step_by(STRETCH) {
                    // SAFETY: the caller's promise.
                    unsafe { ptr::copy(from.add(at), to.add(at), STRETCH.min(len - at)) };
                }
            }),
        }
    }
}

/// `ptr::copy` of up to `SHORT` bytes without a call. A constant length makes it one move.
///
/// # Safety
/// As for `ptr::copy`.
#[inline(always)]
unsafe fn copy_short(from: *const u8, to: *mut u8, len: usize) {
    // The first and the last word, which may overlap, cover all the bytes.
    macro_rules! ends {
        ($word:ty) => {
            // SAFETY: the caller's promise; `len` is at least a word.
            unsafe {
                let (from, to) =
                    (from.cast::<MaybeUninit<$word>>(), to.cast::<MaybeUninit<$word>>());
                let last = len - size_of::<$word>();
                let words = (from.read_unaligned(), from.byte_add(last).read_unaligned());
                to.write_unaligned(words.0);
                to.byte_add(last).write_unaligned(words.1);
            }
        };
    }
    match len {
        8..=16 => ends!(u64),
        17.. => ends!(u128),
        4.. => ends!(u32),
        2.. => ends!(u16),
        1 => ends!(u8),
        0 => {}
    }
}
