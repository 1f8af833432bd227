//! Every load and store of memory that another thread or process may access at the same time.
//!
//! Safe code can make accesses to a window conflict, and is promised unspecified values for that.
//! Rust's own accesses cannot keep the promise. Plain and volatile ones would be a data race.
//! Atomic ones are not allowed to race if they differ in size or overlap in part, as a put of bytes
//! and an addition to a word do, and atomics on single bytes are far too slow.
//!
//! So each access here is inline assembly, or a call of machine code that the compiler cannot see
//! into. The compiler must then assume only what some Rust code in its place could do, and there is
//! such code, in which every access to the memory is an `AtomicU8`:
//!
//! - A load, a store or a copy is a series of relaxed loads and stores of its bytes, in any order
//!   and with any repetition. On x86-64 and AArch64 every instruction accesses each byte atomically
//!   and coherently, whatever its width and alignment, and fences order it like a relaxed atomic.
//! - An [`Atomic`] operation is such a series under a lock that belongs to its address. The CPU
//!   only rules out some of the outcomes that this code allows.
//!
//! All of these accesses have one size, so no race between them is undefined. What a racing load
//! gives is an ordinary value: any bits are an element, and no address or length is taken from one.
//! The host MPI library, the kernel and `wide.c` reach a window only as machine code too.
//!
//! Other architectures use `AtomicU8` itself for words, and Rust's wider atomics for [`Atomic`], so
//! there the argument does not cover an atomic that races with an access of another size.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "portable.rs")]
mod machine;

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bytemuck::Pod;
use multiversion::multiversion;
use multiversion::target::match_target;

pub(in crate::memory) use self::machine::Baseline;
pub use self::machine::prefetch;
#[cfg(target_arch = "x86_64")]
pub(in crate::memory) use self::machine::{Avx2, Avx512};

/// The longest copy that is inlined.
pub(in crate::memory) const SHORT: usize = 32;
pub(in crate::memory) const LINE: usize = 64;
/// A CPU first compares addresses by their offsets in a page of this size.
pub(super) const PAGE: usize = 4096;

/// glibc copies up to this length with vectors, and more with the CPU's string instruction. That
/// writes whole lines without first reading them from the core that has used them last.
const BY_VECTORS: usize = 2048;
/// Past the size of the L2 cache, glibc gives up the string instruction for a loop that is a fifth
/// slower. So long blocks are copied in stretches.
const STRETCH: usize = 256 << 10;

/// What is loaded into registers and stored from them, at any alignment.
pub(in crate::memory) trait Word: Copy {
    /// # Safety
    /// The bytes must be valid memory.
    unsafe fn load(from: *const u8) -> Self;
    /// # Safety
    /// The bytes must be valid and writable memory.
    unsafe fn store(self, to: *mut u8);
}

impl<W: Word> Word for [W; 2] {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { [W::load(from), W::load(from.add(size_of::<W>()))] }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            self[0].store(to);
            self[1].store(to.add(size_of::<W>()));
        }
    }
}

/// The vector registers of some CPUs, as words. Only those CPUs may use them.
pub(in crate::memory) trait Registers {
    /// The widest, and then 16, 8 and 4 bytes.
    type Wide: Word;
    type Narrow: Word;
    type Double: Word;
    type Single: Word;
}

/// An integer with sequentially consistent operations, each of which returns the previous value.
///
/// Every method is safe to call if `at` is valid, writable and aligned.
pub(in crate::memory) trait Atomic: Word {
    unsafe fn fetch(at: *mut Self) -> Self;
    unsafe fn fetch_add(at: *mut Self, value: Self) -> Self;
    unsafe fn swap(at: *mut Self, value: Self) -> Self;
    unsafe fn compare_and_swap(at: *mut Self, expected: Self, new: Self) -> Self;
}

/// Evaluates `$body` for each of the widest integers that make up `$len` bytes, a constant.
macro_rules! each_word {
    ($len:expr, |$word:ident, $at:ident| $body:expr) => {
        each_word!(@ $len, $word, $at, $body, u64 u32 u16 u8)
    };
    (@ $len:expr, $word:ident, $at:ident, $body:expr, $($integer:ty)*) => {{
        let mut $at = 0;
        $(while $len - $at >= size_of::<$integer>() {
            type $word = $integer;
            $body;
            $at += size_of::<$integer>();
        })*
    }};
}

/// # Safety
/// `from` must be valid memory. It need not be aligned.
#[inline(always)]
pub unsafe fn load<T: Pod>(from: *const T) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let (from, to) = (from.cast::<u8>(), value.as_mut_ptr().cast::<u8>());
    // SAFETY: the caller's promise. Every byte of the value is written, and any bits are a `T`.
    unsafe {
        if size_of::<T>() > LINE {
            copy(from, to, size_of::<T>());
        } else {
            each_word!(size_of::<T>(), |Int, at| {
                to.add(at).cast::<Int>().write_unaligned(Int::load(from.add(at)))
            });
        }
        value.assume_init()
    }
}

/// # Safety
/// `to` must be valid and writable memory. It need not be aligned.
#[inline(always)]
pub unsafe fn store<T: Pod>(to: *mut T, value: T) {
    let (from, to) = ((&raw const value).cast::<u8>(), to.cast::<u8>());
    // SAFETY: the caller's promise. A `T` has no padding.
    unsafe {
        if size_of::<T>() > LINE {
            copy(from, to, size_of::<T>());
        } else {
            each_word!(size_of::<T>(), |Int, at| {
                from.add(at).cast::<Int>().read_unaligned().store(to.add(at))
            });
        }
    }
}

/// [`copy`] of up to [`SHORT`] bytes without a call. A constant length makes it one move.
///
/// # Safety
/// As for `ptr::copy`.
#[inline(always)]
pub(super) unsafe fn copy_short(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise; `len` is from one to two words.
    unsafe {
        match len {
            8 => u64::load(from).store(to),
            9..=16 => copy_ends::<u64>(from, to, len),
            17.. => copy_ends::<[u64; 2]>(from, to, len),
            4 => u32::load(from).store(to),
            5.. => copy_ends::<u32>(from, to, len),
            2.. => copy_ends::<u16>(from, to, len),
            1 => u8::load(from).store(to),
            0 => {}
        }
    }
}

/// Copies the first and the last word, which may overlap.
///
/// # Safety
/// As for `ptr::copy`, and `len` is from one to two words.
#[inline(always)]
pub(super) unsafe fn copy_ends<W: Word>(from: *const u8, to: *mut u8, len: usize) {
    let last = len - size_of::<W>();
    // SAFETY: the caller's promise.
    unsafe {
        let words = (W::load(from), W::load(from.add(last)));
        words.0.store(to);
        words.1.store(to.add(last));
    }
}

/// # Safety
/// As for `ptr::copy`.
#[inline]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    let is_quick = len <= BY_VECTORS || (len <= STRETCH && !is_aliased(from, to));
    // SAFETY: the caller's promise.
    unsafe { if is_quick { memmove(from, to, len) } else { copy_long(from, to, len) } }
}

/// [`copy`] to main memory and not to the cache, where the CPU can do that.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`, and nothing races for `to`.
pub(super) unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    let lines =
        if cfg!(target_arch = "x86_64") && to.addr().is_multiple_of(LINE) { len / LINE } else { 0 };
    let streamed = lines * LINE;
    // SAFETY: the caller's promise.
    unsafe {
        copy(from.add(streamed), to.add(streamed), len - streamed);
        #[cfg(target_arch = "x86_64")]
        machine::stream_lines(from, to, lines);
    }
}

/// Whether two blocks seem to overlap within a line, by their offsets in a page. The string
/// instruction of some CPUs then moves single bytes, at a fifteenth of its speed.
#[inline]
fn is_aliased(from: *const u8, to: *mut u8) -> bool {
    (1..LINE).contains(&(to.addr().wrapping_sub(from.addr()) % PAGE))
}

/// # Safety
/// As for `ptr::copy`.
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise. Only the first arm is for blocks that overlap.
    unsafe {
        if to.addr().abs_diff(from.addr()) < len {
            memmove(from, to, len);
        } else if is_aliased(from, to) {
            copy_by_widest_vectors(from, to, len);
        } else {
            for at in (0..len).step_by(STRETCH) {
                memmove(from.add(at), to.add(at), STRETCH.min(len - at));
            }
        }
    }
}

/// # Safety
/// As for `ptr::copy_nonoverlapping`, and `len` is over [`BY_VECTORS`].
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
#[inline(never)]
unsafe fn copy_by_widest_vectors(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and this version runs only on a CPU with its features.
    unsafe {
        match_target! {
            "x86_64+avx512f" => copy_by::<[[<Avx512 as Registers>::Wide; 2]; 2]>(from, to, len),
            "x86_64+avx2" => copy_by::<[[<Avx2 as Registers>::Wide; 2]; 2]>(from, to, len),
            _ => copy_by::<[[<Baseline as Registers>::Wide; 2]; 2]>(from, to, len),
        }
    }
}

/// Copies the first and the last word, and those between them with aligned stores.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`, and `len` is at least a word, which is at least a line.
#[inline(always)]
unsafe fn copy_by<W: Word>(from: *const u8, to: *mut u8, len: usize) {
    let (mut at, last) = (to.addr().wrapping_neg() % LINE, len - size_of::<W>());
    // SAFETY: the caller's promise; every word lies within the block.
    unsafe {
        if at > 0 {
            W::load(from).store(to);
        }
        while at < last {
            W::load(from.add(at)).store(to.add(at));
            at += size_of::<W>();
        }
        W::load(from.add(last)).store(to.add(last));
    }
}

/// # Safety
/// As for `ptr::copy`.
#[inline(always)]
unsafe fn memmove(from: *const u8, to: *mut u8, len: usize) {
    static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memmove;
    // The compiler would treat a call by name as plain accesses. It cannot know what a volatile
    // load gives.
    // SAFETY: the caller's promise.
    unsafe { (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), len) };
}
