//! An atomic operation, and the ways to apply it: plainly under a lock, or by CPU atomics.

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast};

use super::{Element, Kernel, Op};
use crate::memory::racy::Atomic;
use crate::memory::{Sink, Source};

/// The widest compare-and-swap.
pub const MAX_SWAP_BYTES: usize = 16;

/// All spans have the blocks of the target. They are the caller's buffers or parts of frames, so
/// unlike the target they are never raced for.
#[derive(Clone, Copy)]
pub enum Update<'a> {
    /// With [`Op::NoOp`] the operand is not touched.
    Combine { kernel: Kernel, operand: Source<'a>, old: Option<Sink<'a>> },
    /// Compares bits. `old` may be the memory of either other span.
    Swap { expected: Source<'a>, new: Source<'a>, old: Sink<'a> },
}

/// Evaluates `$body` with `$word` as the address of `$target`, and `$int` as its type.
macro_rules! on_word {
    ($target:expr, |$word:ident: $int:ident| $body:expr) => {{
        assert!($target.is_word());
        match $target.as_block() {
            (address, 8) => on_word!(@ address, $word, $int, $body, u64),
            (address, 4) => on_word!(@ address, $word, $int, $body, u32),
            (address, 2) => on_word!(@ address, $word, $int, $body, u16),
            (address, _) => on_word!(@ address, $word, $int, $body, u8),
        }
    }};
    (@ $address:ident, $word:ident, $int:ident, $body:expr, $primitive:ty) => {{
        type $int = $primitive;
        let $word = $address.cast::<$int>();
        $body
    }};
}

/// The address of a span that is one `T`.
#[inline(always)]
fn place_of<T>(span: Source<'_>) -> *mut T {
    let (start, len) = span.as_block();
    assert_eq!(len, size_of::<T>(), "the spans differ in shape");
    start.cast()
}

/// # Safety
/// Nothing may race for the span.
#[inline(always)]
unsafe fn value_of<T>(span: Source<'_>) -> T {
    // SAFETY: the span is valid, and the caller's promise.
    unsafe { place_of::<T>(span).read_unaligned() }
}

/// Updates a word by compare-and-swap, and returns what it was.
///
/// # Safety
/// `word` must be valid, writable and aligned.
#[inline(always)]
unsafe fn by_swapping<T: Atomic + Eq>(word: *mut T, update: impl Fn(T) -> T) -> T {
    // SAFETY: the caller's promise.
    let mut previous = unsafe { T::fetch(word) };
    loop {
        // SAFETY: the caller's promise.
        match unsafe { T::compare_and_swap(word, previous, update(previous)) } {
            found if found == previous => return previous,
            found => previous = found,
        }
    }
}

/// [`by_swapping`] for any kernel.
///
/// # Safety
/// As for that.
// Cold only so that the other operations keep their registers.
#[cold]
#[inline(never)]
unsafe fn by_kernel<T: Atomic + Pod + Eq>(word: *mut T, kernel: Kernel, operand: T) -> T {
    let combine = |mut value| {
        kernel.apply(Sink::of(bytes_of_mut(&mut value)), Source::of(bytes_of(&operand)));
        value
    };
    // SAFETY: the caller's promise.
    unsafe { by_swapping(word, combine) }
}

impl Update<'_> {
    #[inline]
    pub(super) fn is_one_element(&self, target: Sink<'_>) -> bool {
        match self {
            Self::Combine { kernel, .. } => kernel.element().size() == target.bytes(),
            Self::Swap { .. } => true,
        }
    }

    #[inline]
    pub(super) fn writes(&self) -> bool {
        !matches!(self, Self::Combine { kernel, .. } if matches!(kernel.op(), Op::NoOp))
    }

    #[inline(always)]
    pub(super) fn apply_plainly(self, target: Sink<'_>) {
        match self {
            Self::Combine { kernel, operand, old } => {
                if let Some(old) = old {
                    old.copy_from(target.as_source());
                }
                if self.writes() {
                    kernel.apply(target, operand);
                }
            }
            Self::Swap { expected, new, old } => {
                let [mut current, mut wanted] = [[0; MAX_SWAP_BYTES]; 2];
                let len = target.bytes();
                Sink::of(&mut current[..len]).copy_from(target.as_source());
                Sink::of(&mut wanted[..len]).copy_from(expected);
                if current == wanted {
                    target.copy_from(new);
                }
                old.fill_from(&current[..len]);
            }
        }
    }

    /// Updates a word that is one element, in one instruction if the CPU has that.
    #[inline(always)]
    pub(super) fn apply_atomically(self, target: Sink<'_>) {
        // SAFETY: the spans are valid, the target is aligned, and nothing races for the others.
        on_word!(target, |word: Int| unsafe {
            let value = value_of::<Int>;
            let (previous, old) = match self {
                Self::Combine { kernel, operand, old } => match kernel.op() {
                    Op::Sum if kernel.element().is_integer() => {
                        (Int::fetch_add(word, value(operand)), old)
                    }
                    Op::NoOp => (Int::fetch(word), old),
                    _ if kernel.is_copy() => (Int::swap(word, value(operand)), old),
                    Op::Sum if Int::BITS == 64 && matches!(kernel.element(), Element::F64) => {
                        let operand = value_of::<f64>(operand);
                        (by_swapping(word, |bits| cast(cast::<_, f64>(bits) + operand)), old)
                    }
                    Op::Min | Op::Max | Op::BitOr | Op::BitXor if kernel.element().is_integer() => {
                        let operand = value(operand);
                        // With this bit flipped, signed integers are in the order of unsigned ones.
                        let sign =
                            Int::from(kernel.element().is_signed_integer()) << (Int::BITS - 1);
                        let combine = move |bits: Int| match kernel.op() {
                            Op::Min => (bits ^ sign).min(operand ^ sign) ^ sign,
                            Op::Max => (bits ^ sign).max(operand ^ sign) ^ sign,
                            Op::BitOr => bits | operand,
                            _ => bits ^ operand,
                        };
                        (by_swapping(word, combine), old)
                    }
                    _ => (by_kernel(word, kernel, value(operand)), old),
                },
                Self::Swap { expected, new, old } => {
                    (Int::compare_and_swap(word, value(expected), value(new)), Some(old))
                }
            };
            if let Some(old) = old {
                place_of::<Int>(old.as_source()).write_unaligned(previous);
            }
        })
    }
}
