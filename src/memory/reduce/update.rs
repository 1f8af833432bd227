//! An atomic operation, and the ways to apply it: plainly under a lock, or by CPU atomics.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::{Kernel, Op};
use crate::memory::{Sink, Source};

/// The widest compare-and-swap.
pub const MAX_SWAP_BYTES: usize = 16;

/// All spans have the blocks of the target.
#[derive(Clone, Copy)]
pub enum Update<'a> {
    /// With [`Op::NoOp`] the operand is not touched.
    Combine { kernel: Kernel, operand: Source<'a>, old: Option<Sink<'a>> },
    /// Compares bits. `old` may be the memory of either other span.
    Swap { expected: Source<'a>, new: Source<'a>, old: Sink<'a> },
}

/// Evaluates `$body` with `$word` as the atomic that `$target` is, with its type and its integer.
macro_rules! on_word {
    ($target:expr, |$word:ident: $type:ident, $int:ident| $body:expr) => {{
        assert!($target.is_word());
        match $target.as_block() {
            (address, 8) => on_word!(@ address, $word, $type, $int, $body, AtomicU64, u64),
            (address, 4) => on_word!(@ address, $word, $type, $int, $body, AtomicU32, u32),
            (address, 2) => on_word!(@ address, $word, $type, $int, $body, AtomicU16, u16),
            (address, _) => on_word!(@ address, $word, $type, $int, $body, AtomicU8, u8),
        }
    }};
    (
        @ $address:ident, $word:ident, $type:ident, $int:ident, $body:expr,
        $atomic:ident, $primitive:ty
    ) => {{
        type $type = $atomic;
        type $int = $primitive;
        // SAFETY: the span is valid, and aligned for its length.
        let $word = unsafe { $atomic::from_ptr($address.cast()) };
        $body
    }};
}

/// Reads a span of exactly `N` bytes.
#[inline(always)]
fn read<const N: usize>(source: Source<'_>) -> [u8; N] {
    let mut bytes = [0; N];
    Sink::of(&mut bytes).copy_from(source);
    bytes
}

impl Update<'_> {
    #[inline(always)]
    pub(super) fn is_one_element(&self, target: Sink<'_>) -> bool {
        match self {
            Self::Combine { kernel, .. } => kernel.element().size() == target.bytes(),
            Self::Swap { .. } => true,
        }
    }

    #[inline(always)]
    pub(super) fn apply_plainly(self, target: Sink<'_>) {
        match self {
            Self::Combine { kernel, operand, old } => {
                if let Some(old) = old {
                    old.copy_from(target.as_source());
                }
                kernel.apply(target, operand);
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

    /// Updates a word that is one element, in one instruction if the CPU has that, and else by
    /// a call if it `may_call`. Returns whether it did.
    #[inline(always)]
    pub(super) fn apply_atomically(self, target: Sink<'_>, may_call: bool) -> bool {
        on_word!(target, |word: Word, Int| {
            let value = |source| Int::from_ne_bytes(read(source));
            let (previous, old) = match self {
                Self::Combine { kernel, operand, old } => match kernel.op() {
                    Op::Sum if kernel.element().is_integer() => {
                        (word.fetch_add(value(operand), SeqCst), old)
                    }
                    Op::NoOp => (word.load(SeqCst), old),
                    Op::Replace if !kernel.element().has_padding() => {
                        (word.swap(value(operand), SeqCst), old)
                    }
                    _ if !may_call => return false,
                    _ => {
                        // Cold only so that the other arms keep their registers.
                        #[cold]
                        #[inline(never)]
                        fn by_swapping(word: &Word, kernel: Kernel, operand: Int) -> Int {
                            let combined = |value: Int| {
                                let mut value = value.to_ne_bytes();
                                let operand = operand.to_ne_bytes();
                                kernel.apply(Sink::of(&mut value), Source::of(&operand));
                                Some(Int::from_ne_bytes(value))
                            };
                            let (Ok(previous) | Err(previous)) =
                                word.fetch_update(SeqCst, Relaxed, combined);
                            previous
                        }
                        (by_swapping(word, kernel, value(operand)), old)
                    }
                },
                Self::Swap { expected, new, old } => {
                    let (Ok(previous) | Err(previous)) =
                        word.compare_exchange(value(expected), value(new), SeqCst, SeqCst);
                    (previous, Some(old))
                }
            };
            if let Some(old) = old {
                old.fill_from(&previous.to_ne_bytes());
            }
            true
        })
    }
}
