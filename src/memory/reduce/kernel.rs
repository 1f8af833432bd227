//! The arithmetic of accumulates, with separate loads and stores; `gate` makes it atomic.

use std::ffi::c_int;
use std::ops::{Add, Mul, Sub};

use bytemuck::Pod;
use half::f16;

use super::loops::{combine_few, vectorised};
use super::{Element, Op};
use crate::error::{Error, Result};
use crate::memory::layout::Blocks;
use crate::memory::{Sink, Source, racy};

/// An operation together with an element type that it is defined on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    op: Op,
    element: Element,
}

unsafe extern "C" {
    /// The types that Rust lacks; see `wide.c`.
    fn farside_combine_long_double(blocks: &Blocks, op: c_int, components: usize);
    fn farside_combine_quad(blocks: &Blocks, op: c_int, components: usize);
    fn farside_locate_long_double(blocks: &Blocks, op: c_int);
}

impl Kernel {
    /// Fails with [`Error::Operation`] if MPI does not define `op` on `element`.
    #[inline]
    pub fn new(op: Op, element: Element) -> Result<Self> {
        match Self::checked(op, element) {
            Some(kernel) => Ok(kernel),
            None => Err(Error::Operation { op, element }),
        }
    }

    /// [`new`](Self::new) without the error.
    #[inline]
    pub fn checked(op: Op, element: Element) -> Option<Self> {
        element.allows(op).then_some(Self { op, element })
    }

    /// The operation.
    #[inline]
    pub fn op(self) -> Op {
        self.op
    }

    /// The element type.
    #[inline]
    pub fn element(self) -> Element {
        self.element
    }

    /// The kernel that only reads elements of the same type.
    pub(crate) fn reading(self) -> Self {
        Self { op: Op::NoOp, ..self }
    }

    /// Runs a loop over short blocks, with the kernel as a constant if it is a usual one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn specialised<R>(self, run: impl FnOnce(Self) -> R) -> R {
        match (self.op, self.element) {
            (Op::Sum, Element::I64 | Element::U64) => {
                run(Self { op: Op::Sum, element: Element::U64 })
            }
            (Op::Sum, Element::F64) => run(Self { op: Op::Sum, element: Element::F64 }),
            _ => run(self),
        }
    }

    /// Whether all that it does is to copy the operand.
    #[inline]
    pub(crate) fn is_copy(self) -> bool {
        matches!(self.op, Op::Replace) && !self.element.has_padding()
    }

    /// `target = target op operand`, on the whole elements of each block.
    // Not in debug builds, whose stack frames would grow with every copy of it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn apply(self, target: Sink<'_>, operand: Source<'_>) {
        let blocks = target.paired_with(operand);
        let is_little = blocks.are_few_and_short();
        // SAFETY: the spans are valid for these blocks.
        unsafe {
            match (self.op, self.element) {
                (Op::Sum, Element::I64 | Element::U64) if is_little => {
                    combine_few(&blocks, u64::wrapping_add);
                }
                (Op::Sum, Element::F64) if is_little => combine_few(&blocks, f64::add),
                // A copy, so that the other arms keep theirs in registers.
                _ => self.dispatch(&Blocks { ..blocks }),
            }
        }
    }

    /// # Safety
    /// `blocks` must describe valid memory, and nothing may race for its source.
    unsafe fn dispatch(self, blocks: &Blocks) {
        use Element::*;
        let op = self.op;
        // SAFETY: the caller's promise; every function here stays within `blocks`.
        unsafe {
            match (op, self.element) {
                (Op::NoOp, _) => {}
                _ if self.is_copy() => blocks.copy(),
                (Op::Min | Op::Max, I8) => extreme::<i8>(blocks, op),
                (Op::Min | Op::Max, I16) => extreme::<i16>(blocks, op),
                (Op::Min | Op::Max, I32) => extreme::<i32>(blocks, op),
                (Op::Min | Op::Max, I64) => extreme::<i64>(blocks, op),
                (Op::Min | Op::Max, I128) => extreme::<i128>(blocks, op),
                // Apart from their order, signed integers behave as unsigned ones.
                (_, I8 | U8) => unsigned_8(blocks, op),
                (_, I16 | U16) => unsigned_16(blocks, op),
                (_, I32 | U32) => unsigned_32(blocks, op),
                (_, I64 | U64) => unsigned_64(blocks, op),
                (Op::BitAnd | Op::BitOr | Op::BitXor, I128 | U128) if blocks.len > 16 => {
                    unsigned_64(blocks, op);
                }
                (_, I128 | U128) => unsigned_128(blocks, op),
                (_, F16) => real::<f16>(blocks, op),
                (_, F32) => real::<f32>(blocks, op),
                (_, F64) => real::<f64>(blocks, op),
                (_, F128) => farside_combine_quad(blocks, op as c_int, 1),
                (_, LongDouble) => farside_combine_long_double(blocks, op as c_int, 1),
                (_, ComplexF16) => complex::<f16>(blocks, op),
                (_, ComplexF32) => complex::<f32>(blocks, op),
                (_, ComplexF64) => complex::<f64>(blocks, op),
                (_, ComplexF128) => farside_combine_quad(blocks, op as c_int, 2),
                (_, ComplexLongDouble) => farside_combine_long_double(blocks, op as c_int, 2),
                (_, PairI16I32) => locate::<i16, i32>(blocks, op),
                (_, PairI32I32) => locate::<i32, i32>(blocks, op),
                (_, PairI64I32) => locate::<i64, i32>(blocks, op),
                (_, PairI64I64) => locate::<i64, i64>(blocks, op),
                (_, PairF32I32) => locate::<f32, i32>(blocks, op),
                (_, PairF64I32) => locate::<f64, i32>(blocks, op),
                (_, PairF64I64) => locate::<f64, i64>(blocks, op),
                (_, PairF32F32) => locate::<f32, f32>(blocks, op),
                (_, PairF64F64) => locate::<f64, f64>(blocks, op),
                (_, PairLongDoubleI32) => farside_locate_long_double(blocks, op as c_int),
            }
        }
    }
}

// Every function below has the safety condition of `dispatch`.

unsafe fn extreme<T: Pod + PartialOrd>(blocks: &Blocks, op: Op) {
    // SAFETY: the caller's promise.
    unsafe {
        match op {
            Op::Min => vectorised(blocks, |old: T, new| if new < old { new } else { old }),
            _ => vectorised(blocks, |old: T, new| if new > old { new } else { old }),
        }
    }
}

macro_rules! unsigned {
    ($($name:ident: $t:ty),*) => {$(
        unsafe fn $name(blocks: &Blocks, op: Op) {
            // SAFETY: the caller's promise.
            unsafe {
                match op {
                    Op::Sum => vectorised(blocks, <$t>::wrapping_add),
                    Op::Product => vectorised(blocks, <$t>::wrapping_mul),
                    Op::BitAnd => vectorised(blocks, |a: $t, b| a & b),
                    Op::BitOr => vectorised(blocks, |a: $t, b| a | b),
                    Op::BitXor => vectorised(blocks, |a: $t, b| a ^ b),
                    Op::LogicalAnd => vectorised(blocks, |a: $t, b| ((a != 0) & (b != 0)).into()),
                    Op::LogicalOr => vectorised(blocks, |a: $t, b| ((a != 0) | (b != 0)).into()),
                    Op::LogicalXor => vectorised(blocks, |a: $t, b| ((a != 0) ^ (b != 0)).into()),
                    _ => extreme::<$t>(blocks, op),
                }
            }
        }
    )*};
}
unsigned!(unsigned_8: u8, unsigned_16: u16, unsigned_32: u32, unsigned_64: u64, unsigned_128: u128);

trait Real: Pod + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}
impl Real for f16 {}
impl Real for f32 {}
impl Real for f64 {}

unsafe fn real<T: Real>(blocks: &Blocks, op: Op) {
    // SAFETY: the caller's promise.
    unsafe {
        match op {
            Op::Sum => vectorised(blocks, T::add),
            Op::Product => vectorised(blocks, T::mul),
            _ => extreme::<T>(blocks, op),
        }
    }
}

unsafe fn complex<T: Real>(blocks: &Blocks, op: Op) {
    // SAFETY: the caller's promise.
    unsafe {
        match op {
            Op::Sum => real::<T>(blocks, op),
            _ => vectorised(blocks, |[a, b]: [T; 2], [c, d]| [a * c - b * d, a * d + b * c]),
        }
    }
}

/// Writes only the members of each pair, never its padding.
unsafe fn locate<V: Pod + PartialOrd, I: Pod + PartialOrd>(blocks: &Blocks, op: Op) {
    let index_at = size_of::<V>().next_multiple_of(align_of::<I>());
    let size = index_at + size_of::<I>();
    let pairs = blocks.len / size;
    blocks.each(|to, from| {
        for at in (0..pairs).map(|index| index * size) {
            // SAFETY: the caller's promise; both members lie within the pair.
            unsafe {
                let (value, index) = (to.add(at).cast::<V>(), to.add(at + index_at).cast::<I>());
                let ours = racy::load(value);
                let theirs = from.add(at).cast::<V>().read_unaligned();
                let their_index = from.add(at + index_at).cast::<I>().read_unaligned();
                let is_better = if op == Op::MinLoc { theirs < ours } else { theirs > ours };
                if op == Op::Replace
                    || is_better
                    || (theirs == ours && their_index < racy::load(index))
                {
                    racy::store(value, theirs);
                    racy::store(index, their_index);
                }
            }
        }
    });
}
