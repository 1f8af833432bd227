//! The instructions of AArch64.

use std::arch::aarch64::uint8x16_t;
use std::arch::asm;

use super::{Atomic, Registers, Word};

/// The registers that every CPU has.
pub struct Baseline;

impl Registers for Baseline {
    type Wide = uint8x16_t;
    type Narrow = uint8x16_t;
    type Double = f64;
    type Single = f32;
}

macro_rules! word {
    ($type:ty, $class:ident, $width:literal, $value:literal) => {
        impl Word for $type {
            #[inline(always)]
            unsafe fn load(from: *const u8) -> Self {
                let value;
                // SAFETY: the caller's promise.
                unsafe {
                    asm!(
                        concat!("ldr", $width, " ", $value, ", [{1}]"), lateout($class) value,
                        in(reg) from, options(nostack, preserves_flags, readonly),
                    );
                }
                value
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: the caller's promise.
                unsafe {
                    asm!(
                        concat!("str", $width, " ", $value, ", [{1}]"), in($class) self,
                        in(reg) to, options(nostack, preserves_flags),
                    );
                }
            }
        }
    };
}

word!(f32, vreg, "", "{0:s}");
word!(f64, vreg, "", "{0:d}");
word!(uint8x16_t, vreg, "", "{0:q}");

/// Calls one of the runtime's routines that Rust's own atomics compile to. They are written in
/// assembly, and use the single instructions of ARMv8.1 if the CPU has them.
macro_rules! runtime {
    ($name:literal, $bytes:literal, $type:ty, $($argument:ident: $kind:ty),*) => {{
        unsafe extern "C" {
            #[link_name = concat!("__aarch64_", $name, $bytes, "_acq_rel")]
            fn routine($($argument: $kind),*) -> $type;
        }
        // SAFETY: the caller's promise.
        unsafe { routine($($argument),*) }
    }};
}

macro_rules! integer {
    ($type:ty, $bytes:literal, $width:literal, $value:literal) => {
        word!($type, reg, $width, $value);

        impl Atomic for $type {
            #[inline(always)]
            unsafe fn fetch(at: *mut Self) -> Self {
                let value;
                // SAFETY: the caller's promise. Without `readonly`, no access moves across this.
                unsafe {
                    asm!(
                        concat!("ldar", $width, " ", $value, ", [{1}]"), lateout(reg) value,
                        in(reg) at, options(nostack, preserves_flags),
                    );
                }
                value
            }

            #[inline(always)]
            unsafe fn fetch_add(at: *mut Self, value: Self) -> Self {
                runtime!("ldadd", $bytes, $type, value: $type, at: *mut $type)
            }

            #[inline(always)]
            unsafe fn swap(at: *mut Self, value: Self) -> Self {
                runtime!("swp", $bytes, $type, value: $type, at: *mut $type)
            }

            #[inline(always)]
            unsafe fn compare_and_swap(at: *mut Self, expected: Self, new: Self) -> Self {
                runtime!("cas", $bytes, $type, expected: $type, new: $type, at: *mut $type)
            }
        }
    };
}

integer!(u8, 1, "b", "{0:w}");
integer!(u16, 2, "h", "{0:w}");
integer!(u32, 4, "", "{0:w}");
integer!(u64, 8, "", "{0:x}");

/// Has the CPU start to fetch the line at `address`, which may be anything.
#[inline(always)]
pub fn prefetch(address: usize, to_write: bool) {
    // SAFETY: a prefetch never faults.
    unsafe {
        match to_write {
            true => {
                asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, nomem))
            }
            false => {
                asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, nomem))
            }
        }
    }
}
