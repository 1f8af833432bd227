//! Loads, stores and updates of the elements that a list of offsets names.
//!
//! Such elements are rarely in the cache, so each loop asks for them well before it needs them.

use std::ops::Add;

use bytemuck::Pod;

use super::gate::Exclusive;
use super::{Element, Kernel, Op, Update};
use crate::memory::{Run, Sink, Source, racy};

/// How many elements are on their way from memory at a time.
pub const PREFETCHED_ELEMENTS: usize = 128;

/// Elements of one block, in the order of their offsets, which may repeat.
///
/// Values and operands are packed: one for each offset, or one for all. Each method stops at the
/// first offset that lies outside the block, and then returns `None`.
#[derive(Clone, Copy)]
pub struct Indexed<'a> {
    pub block: Sink<'a>,
    /// The bytes of an element; not zero.
    pub size: usize,
    /// Each is a `u32` that counts elements.
    pub offsets: &'a [[u8; 4]],
}

/// Evaluates `$body` with `$size` as a constant if it is that of a word.
macro_rules! by_size {
    ($size:ident = $value:expr, $body:expr) => {
        by_size!(@ $size, $value, $body, 8 4 1)
    };
    (@ $size:ident, $value:expr, $body:expr, $($bytes:literal)*) => {
        match $value {
            $($bytes => { let $size = $bytes; $body })*
            $size => $body,
        }
    };
}

impl Indexed<'_> {
    /// Calls `visit` with the position and the memory of each element. `size` repeats the field.
    #[inline(always)]
    fn each(self, size: usize, writes: bool, visit: impl Fn(usize, Sink<'_>)) -> Option<()> {
        let ((start, bytes), offsets) = (self.block.as_block(), self.offsets);
        let len = bytes / size;
        let ask = |offset: &[u8; 4]| {
            racy::prefetch(start.addr() + u32::from_ne_bytes(*offset) as usize * size, writes);
        };
        offsets.iter().take(PREFETCHED_ELEMENTS).for_each(ask);
        for (position, &offset) in offsets.iter().enumerate() {
            offsets.get(position + PREFETCHED_ELEMENTS).inspect(|ahead| ask(ahead));
            let offset =
                Some(u32::from_ne_bytes(offset) as usize).filter(|&offset| offset < len)?;
            // SAFETY: the element lies within the block.
            visit(position, unsafe { Sink::new(start.add(offset * size), Run::block(0, size)) });
        }
        Some(())
    }

    /// Where the values in `packed` start, and how far apart they are.
    #[inline(always)]
    fn values(self, packed: Source<'_>, may_be_one: bool) -> (*mut u8, usize) {
        let (start, bytes) = packed.as_block();
        let is_one = may_be_one && bytes == self.size;
        assert!(is_one || bytes == self.size * self.offsets.len(), "the values do not fit");
        (start, if is_one { 0 } else { self.size })
    }

    pub fn load(self, into: Sink<'_>) -> Option<()> {
        let (into, _) = self.values(into.as_source(), false);
        by_size!(
            size = self.size,
            self.each(size, false, |position, element| {
                // SAFETY: there is a place for each position.
                let place = unsafe { Sink::new(into.add(position * size), Run::block(0, size)) };
                place.copy_from(element.as_source());
            })
        )
    }

    pub fn store(self, values: &[u8]) -> Option<()> {
        let (values, step) = self.values(Source::of(values), true);
        by_size!(
            size = self.size,
            self.each(size, true, |position, element| {
                // SAFETY: there is a value for each position.
                let value =
                    unsafe { Source::new(values.add(position * step), Run::block(0, size)) };
                element.copy_from(value);
            })
        )
    }

    /// Combines each element with its operand, and keeps its former value in `old`.
    pub fn combine(
        self,
        exclusive: &Exclusive,
        kernel: Kernel,
        operands: &[u8],
        old: Option<Sink<'_>>,
    ) -> Option<()> {
        use Element::*;
        assert_eq!(kernel.element().size(), self.size);
        if kernel.op() == Op::NoOp {
            return old.map_or(Some(()), |old| self.load(old));
        }
        let operands @ (first, step) = self.values(Source::of(operands), true);
        let old = old.map(|old| self.values(old.as_source(), false).0);
        let run = Run::block(0, self.size);
        // SAFETY: there is an operand for each position, and a place in `old`.
        unsafe {
            match (kernel.op(), kernel.element()) {
                (Op::Sum, I64 | U64) => self.combine_with(operands, old, u64::wrapping_add),
                (Op::Sum, I32 | U32) => self.combine_with(operands, old, u32::wrapping_add),
                (Op::Sum, F64) => self.combine_with(operands, old, f64::add),
                (Op::Sum, F32) => self.combine_with(operands, old, f32::add),
                _ => self.each(self.size, true, |position, element| {
                    let operand = Source::new(first.add(position * step), run);
                    let old = old.map(|old| Sink::new(old.add(position * run.len), run));
                    exclusive.apply(element, Update::Combine { kernel, operand, old });
                }),
            }
        }
    }

    /// The loop for the sums that most programs want, which spares each element the kernel's
    /// choice.
    ///
    /// # Safety
    /// The elements are `T`s, and `operands` and `old` come from [`values`](Self::values).
    #[inline(always)]
    unsafe fn combine_with<T: Pod>(
        self,
        (operands, step): (*mut u8, usize),
        old: Option<*mut u8>,
        combine: impl Fn(T, T) -> T,
    ) -> Option<()> {
        self.each(size_of::<T>(), true, |position, element| {
            // SAFETY: the caller's promise.
            unsafe {
                let element = element.as_block().0.cast::<T>();
                let operand = operands.add(position * step).cast::<T>().read_unaligned();
                let former = racy::load(element);
                racy::store(element, combine(former, operand));
                old.inspect(|old| old.cast::<T>().add(position).write_unaligned(former));
            }
        })
    }
}
