//! The instructions of x86-64.

use std::arch::asm;
use std::arch::x86_64::{__m128i, __m256i, __m512i, _mm_sfence, _mm_stream_si128};
use std::mem::transmute_copy;

use super::{Atomic, Registers, Word};

/// The registers that every CPU has.
///
/// Their old instructions take a hundred nanoseconds each amid AVX code. So code that uses them
/// must not be inlined into a function that may enable AVX.
#[cfg(not(target_feature = "avx"))]
pub type Baseline = Sse;
#[cfg(target_feature = "avx")]
pub type Baseline = Avx<Vex<__m128i>>;

#[cfg(not(target_feature = "avx"))]
pub struct Sse;
/// The registers of a CPU that has AVX, and `Wide` as its widest.
pub struct Avx<Wide>(Wide);
pub type Avx2 = Avx<Vex<__m256i>>;
pub type Avx512 = Avx<Vex<__m512i>>;

/// A word that is moved by an instruction of AVX.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vex<T>(T);

#[cfg(not(target_feature = "avx"))]
impl Registers for Sse {
    type Wide = __m128i;
    type Narrow = __m128i;
    type Double = f64;
    type Single = f32;
}

impl<Wide: Word> Registers for Avx<Wide> {
    type Wide = Wide;
    type Narrow = Vex<__m128i>;
    type Double = Vex<f64>;
    type Single = Vex<f32>;
}

macro_rules! word {
    ($(#[$attribute:meta])+ $word:ty, $type:ty, $class:ident, $move:literal, $value:literal) => {
        impl Word for $word {
            $(#[$attribute])+
            unsafe fn load(from: *const u8) -> Self {
                let value: $type;
                // SAFETY: the caller's promise. The word is its value, or wraps that transparently.
                unsafe {
                    asm!(
                        concat!($move, " ", $value, ", [{1}]"), lateout($class) value, in(reg) from,
                        options(nostack, preserves_flags, readonly),
                    );
                    transmute_copy(&value)
                }
            }

            $(#[$attribute])+
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: as for `load`.
                unsafe {
                    let value: $type = transmute_copy(&self);
                    asm!(
                        concat!($move, " [{1}], ", $value), in($class) value, in(reg) to,
                        options(nostack, preserves_flags),
                    );
                }
            }
        }
    };
    ($feature:literal, $type:ty, $class:ident, $move:literal) => {
        word!(#[inline] #[target_feature(enable = $feature)] Vex<$type>, $type, $class, $move, "{0}");
    };
    ($type:ty, $class:ident, $move:literal, $value:literal) => {
        word!(#[inline(always)] $type, $type, $class, $move, $value);
    };
}

word!(f32, xmm_reg, "movss", "{0}");
word!(f64, xmm_reg, "movsd", "{0}");
word!(__m128i, xmm_reg, "movups", "{0}");
word!("avx", f32, xmm_reg, "vmovss");
word!("avx", f64, xmm_reg, "vmovsd");
word!("avx", __m128i, xmm_reg, "vmovups");
word!("avx", __m256i, ymm_reg, "vmovups");
word!("avx512f", __m512i, zmm_reg, "vmovups");

macro_rules! integer {
    ($type:ty, $class:ident, $value:literal, $accumulator:tt) => {
        word!($type, $class, "mov", $value);

        impl Atomic for $type {
            #[inline(always)]
            unsafe fn fetch(at: *mut Self) -> Self {
                let value;
                // SAFETY: the caller's promise. Without `readonly`, no access moves across this.
                unsafe {
                    asm!(
                        concat!("mov ", $value, ", [{1}]"), lateout($class) value, in(reg) at,
                        options(nostack, preserves_flags),
                    );
                }
                value
            }

            #[inline(always)]
            unsafe fn fetch_add(at: *mut Self, mut value: Self) -> Self {
                // SAFETY: the caller's promise.
                unsafe {
                    asm!(
                        concat!("lock xadd [{1}], ", $value), inout($class) value, in(reg) at,
                        options(nostack),
                    );
                }
                value
            }

            #[inline(always)]
            unsafe fn swap(at: *mut Self, mut value: Self) -> Self {
                // SAFETY: the caller's promise.
                unsafe {
                    asm!(
                        concat!("xchg [{1}], ", $value), inout($class) value, in(reg) at,
                        options(nostack, preserves_flags),
                    );
                }
                value
            }

            #[inline(always)]
            unsafe fn compare_and_swap(at: *mut Self, mut expected: Self, new: Self) -> Self {
                // SAFETY: the caller's promise.
                unsafe {
                    asm!(
                        concat!("lock cmpxchg [{1}], ", $value), in($class) new, in(reg) at,
                        inout($accumulator) expected, options(nostack),
                    );
                }
                expected
            }
        }
    };
}

integer!(u8, reg_byte, "{0}", "al");
integer!(u16, reg, "{0:x}", "ax");
integer!(u32, reg, "{0:e}", "eax");
integer!(u64, reg, "{0:r}", "rax");

/// Copies whole lines with stores that pass the caches.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`. `to` starts a line, and nothing races for it.
#[inline(never)]
pub(super) unsafe fn stream_lines(from: *const u8, to: *mut u8, lines: usize) {
    type Line = [[<Baseline as Registers>::Narrow; 2]; 2];
    // SAFETY: the caller's promise. The fence orders the stores like any others.
    unsafe {
        for at in (0..lines).map(|line| line * size_of::<Line>()) {
            let parts: [__m128i; 4] = transmute_copy(&Line::load(from.add(at)));
            for (index, part) in parts.into_iter().enumerate() {
                _mm_stream_si128(to.add(at).cast::<__m128i>().add(index), part);
            }
        }
        _mm_sfence();
    }
}

/// Has the CPU start to fetch the line at `address`, which may be anything.
#[inline(always)]
pub fn prefetch(address: usize, to_write: bool) {
    // SAFETY: a prefetch never faults. CPUs without the first take it for no operation.
    unsafe {
        match to_write {
            true => {
                asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, nomem))
            }
            false => {
                asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, nomem))
            }
        }
    }
}
