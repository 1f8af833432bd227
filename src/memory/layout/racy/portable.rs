//! Rust's atomics, for an architecture that has no file of its own.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::{Atomic, Registers, Word};

/// The registers that every CPU has.
pub struct Baseline;

impl Registers for Baseline {
    type Wide = u128;
    type Narrow = u128;
    type Double = u64;
    type Single = u32;
}

macro_rules! words {
    ($($type:ty),*) => {$(
        impl Word for $type {
            unsafe fn load(from: *const u8) -> Self {
                // SAFETY: the caller's promise. A relaxed load may be of memory that is read-only.
                let byte = |at| unsafe { AtomicU8::from_ptr(from.add(at).cast_mut()) }.load(Relaxed);
                Self::from_ne_bytes(std::array::from_fn(byte))
            }

            unsafe fn store(self, to: *mut u8) {
                for (at, byte) in self.to_ne_bytes().into_iter().enumerate() {
                    // SAFETY: the caller's promise.
                    unsafe { AtomicU8::from_ptr(to.add(at)) }.store(byte, Relaxed);
                }
            }
        }
    )*};
}

words!(u8, u16, u32, u64, u128);

macro_rules! integers {
    ($($type:ty: $atomic:ty),*) => {$(
        impl Atomic for $type {
            unsafe fn fetch(at: *mut Self) -> Self {
                // SAFETY: the caller's promise.
                unsafe { <$atomic>::from_ptr(at) }.load(SeqCst)
            }

            unsafe fn fetch_add(at: *mut Self, value: Self) -> Self {
                // SAFETY: the caller's promise.
                unsafe { <$atomic>::from_ptr(at) }.fetch_add(value, SeqCst)
            }

            unsafe fn swap(at: *mut Self, value: Self) -> Self {
                // SAFETY: the caller's promise.
                unsafe { <$atomic>::from_ptr(at) }.swap(value, SeqCst)
            }

            unsafe fn compare_and_swap(at: *mut Self, expected: Self, new: Self) -> Self {
                // SAFETY: the caller's promise.
                let word = unsafe { <$atomic>::from_ptr(at) };
                word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|found| found)
            }
        }
    )*};
}

integers!(u8: AtomicU8, u16: AtomicU16, u32: AtomicU32, u64: AtomicU64);

/// Rust has no portable prefetch.
pub fn prefetch(_address: usize, _to_write: bool) {}
