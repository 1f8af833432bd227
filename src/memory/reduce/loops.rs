//! The loops that combine blocks element by element, with the widest vectors that the CPU has.
//!
//! The target is loaded and stored through `racy`, which the compiler cannot vectorise. So these
//! loops move whole vectors, and the compiler vectorises only the arithmetic on their lanes.
//!
//! Every function here needs its blocks to be valid memory, nothing to race for the operand, and
//! the CPU to have the registers `R`.

use std::any::TypeId;

use bytemuck::Pod;
use multiversion::multiversion;
use multiversion::target::match_target;

use crate::memory::layout::Blocks;
use crate::memory::racy::{self, Baseline, Registers, SHORT, Word};

#[inline(always)]
unsafe fn combine_one<T: Pod>(to: *mut u8, from: *const u8, combine: impl Fn(T, T) -> T) {
    let (to, from) = (to.cast::<T>(), from.cast::<T>());
    // SAFETY: the caller's promise; nothing is assumed about alignment.
    unsafe { racy::store(to, combine(racy::load(to), from.read_unaligned())) }
}

#[inline(always)]
unsafe fn combine_elements<T: Pod>(
    to: *mut u8,
    from: *const u8,
    len: usize,
    combine: impl Fn(T, T) -> T + Copy,
) {
    for at in (0..len / size_of::<T>()).map(|index| index * size_of::<T>()) {
        // SAFETY: the element lies within the block.
        unsafe { combine_one(to.add(at), from.add(at), combine) }
    }
}

/// Combines the lanes of one `V`, which may be several vectors. All of those are loaded before any
/// is stored, as the CPU holds back a load that seems to overlap a store.
#[inline(always)]
unsafe fn combine_lanes<V: Word, T: Pod>(
    to: *mut u8,
    from: *const u8,
    combine: impl Fn(T, T) -> T,
) {
    // SAFETY: the caller's promise. The lanes lie within the vector, which may hold any bits.
    unsafe {
        let mut vector = V::load(to);
        let (ours, theirs) = ((&raw mut vector).cast::<T>(), from.cast::<T>());
        for lane in 0..size_of::<V>() / size_of::<T>() {
            let (ours, theirs) = (ours.add(lane), theirs.add(lane));
            ours.write_unaligned(combine(ours.read_unaligned(), theirs.read_unaligned()));
        }
        vector.store(to);
    }
}

/// [`combine_one`], which loads floating-point numbers straight into their own registers.
#[inline(always)]
unsafe fn combine_in_register<R: Registers, T: Pod>(
    to: *mut u8,
    from: *const u8,
    combine: impl Fn(T, T) -> T,
) {
    let element = TypeId::of::<T>();
    // SAFETY: the caller's promise; each register has the size of the element.
    unsafe {
        if element == TypeId::of::<f32>() {
            combine_lanes::<R::Single, T>(to, from, combine);
        } else if element == TypeId::of::<f64>() || element == TypeId::of::<[f32; 2]>() {
            combine_lanes::<R::Double, T>(to, from, combine);
        } else if element == TypeId::of::<[f64; 2]>() {
            combine_lanes::<R::Narrow, T>(to, from, combine);
        } else {
            combine_one(to, from, combine);
        }
    }
}

#[inline(always)]
unsafe fn combine_block<R: Registers, T: Pod>(
    mut to: *mut u8,
    mut from: *const u8,
    mut len: usize,
    combine: impl Fn(T, T) -> T + Copy,
) {
    macro_rules! rounds {
        ($vector:ty) => {
            let bytes = size_of::<$vector>();
            while len >= bytes {
                // SAFETY: the vectors lie within the block.
                unsafe {
                    combine_lanes::<$vector, T>(to, from, combine);
                    (to, from, len) = (to.add(bytes), from.add(bytes), len - bytes);
                }
            }
        };
    }
    const { assert!(size_of::<R::Narrow>().is_multiple_of(size_of::<T>())) };
    // No CPU has arithmetic on lanes of 128 bits, so those are their own vectors.
    if align_of::<T>() < size_of::<R::Narrow>() {
        rounds!([[R::Wide; 2]; 2]);
        rounds!(R::Wide);
        rounds!(R::Narrow);
    } else {
        rounds!([[u64; 2]; 2]);
        rounds!([u64; 2]);
    }
    // SAFETY: the rest of the block.
    unsafe { combine_elements(to, from, len, combine) }
}

/// For blocks that are few and short.
#[inline(always)]
pub(super) unsafe fn combine_few<T: Pod>(blocks: &Blocks, combine: impl Fn(T, T) -> T + Copy) {
    // SAFETY: the caller's promise.
    blocks.each_of_few(
        #[inline(always)]
        |to, from| unsafe { combine_elements(to, from, blocks.len.min(SHORT), combine) },
    );
}

#[inline(always)]
unsafe fn combine_each<R: Registers, T: Pod>(blocks: &Blocks, combine: impl Fn(T, T) -> T + Copy) {
    // SAFETY: the caller's promise.
    unsafe {
        match blocks.len {
            len if len == size_of::<T>() => blocks.each_unrolled(
                #[inline(always)]
                |to, from| combine_in_register::<R, T>(to, from, combine),
            ),
            len => blocks.each(
                #[inline(always)]
                |to, from| combine_block::<R, T>(to, from, len, combine),
            ),
        }
    }
}

/// For any blocks.
#[inline(always)]
pub(super) unsafe fn vectorised<T: Pod>(blocks: &Blocks, combine: impl Fn(T, T) -> T + Copy) {
    /// AArch64 needs no second version: NEON is part of its baseline.
    #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
    #[inline(never)]
    unsafe fn widest<T: Pod, F: Fn(T, T) -> T + Copy>(blocks: &Blocks, combine: F) {
        // SAFETY: the caller's promise, and this version runs only on a CPU with its features.
        unsafe {
            match_target! {
                "x86_64+avx512f" => combine_each::<racy::Avx512, T>(blocks, combine),
                "x86_64+avx2" => combine_each::<racy::Avx2, T>(blocks, combine),
                _ => combine_each::<Baseline, T>(blocks, combine),
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        if blocks.count == 1 && blocks.len == size_of::<T>() {
            combine_one(blocks.to, blocks.from, combine);
        } else {
            widest(blocks, combine);
        }
    }
}
