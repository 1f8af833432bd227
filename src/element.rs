//! The element types and operations of accumulates (MPI 4.1, sections 6.9.2, 6.9.4 and 12.3.4).

use bytemuck::Contiguous;

/// A predefined MPI operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Contiguous)]
#[repr(u8)]
pub enum Op {
    /// `MPI_SUM`; integers wrap.
    Sum,
    /// `MPI_PROD`; integers wrap.
    Product,
    /// `MPI_MIN`.
    Min,
    /// `MPI_MAX`.
    Max,
    /// `MPI_BAND`.
    BitAnd,
    /// `MPI_BOR`.
    BitOr,
    /// `MPI_BXOR`.
    BitXor,
    /// `MPI_LAND`: 1 if both are not zero, else 0.
    LogicalAnd,
    /// `MPI_LOR`: 1 if either is not zero, else 0.
    LogicalOr,
    /// `MPI_LXOR`: 1 if exactly one is not zero, else 0.
    LogicalXor,
    /// `MPI_MINLOC`: the pair with the lower value; of equal values, the lower index.
    MinLoc,
    /// `MPI_MAXLOC`: the pair with the higher value; of equal values, the lower index.
    MaxLoc,
    /// `MPI_REPLACE`: an atomic put.
    Replace,
    /// `MPI_NO_OP`: leaves the target as it is, which makes a fetch an atomic get.
    NoOp,
}

/// The machine type of an accumulate's elements. Pairs are laid out like the C struct of their
/// value and index, without its trailing padding.
///
/// Only `PairI16I32` has padding in between. No operation changes that in the target, nor in a
/// result whose layout [spares it](crate::raw::Layout::spare_pair_padding).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Contiguous)]
#[repr(u8)]
#[allow(missing_docs, reason = "the names are those of the types")]
pub enum Element {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F16,
    F32,
    F64,
    F128,
    LongDouble,
    ComplexF16,
    ComplexF32,
    ComplexF64,
    ComplexF128,
    ComplexLongDouble,
    PairI16I32,
    PairI32I32,
    PairI64I32,
    PairI64I64,
    PairF32I32,
    PairF64I32,
    PairF64I64,
    PairLongDoubleI32,
    PairF32F32,
    PairF64F64,
}

impl Element {
    /// Bytes from the first to the last that an element uses.
    #[inline]
    pub const fn size(self) -> usize {
        FACTS[self as usize].size as usize
    }

    /// What is left of so many `bytes` after whole elements.
    #[inline]
    pub(crate) const fn remainder(self, bytes: usize) -> usize {
        // A division takes long, and few elements need it.
        if self.size().is_power_of_two() { bytes & (self.size() - 1) } else { bytes % self.size() }
    }

    /// Whether MPI defines `op` on this type.
    #[inline]
    pub(super) const fn allows(self, op: Op) -> bool {
        FACTS[self as usize].ops >> op as u8 & 1 != 0
    }

    const fn find_size(self) -> u16 {
        use Element::*;
        match self {
            I8 | U8 => 1,
            I16 | U16 | F16 => 2,
            I32 | U32 | F32 | ComplexF16 => 4,
            I64 | U64 | F64 | ComplexF32 | PairI16I32 | PairI32I32 | PairF32I32 | PairF32F32 => 8,
            PairI64I32 | PairF64I32 => 12,
            I128 | U128 | F128 | LongDouble | ComplexF64 | PairI64I64 | PairF64I64 | PairF64F64 => {
                16
            }
            PairLongDoubleI32 => 20,
            ComplexF128 | ComplexLongDouble => 32,
        }
    }

    /// Whether some of its bytes belong to no member.
    #[inline]
    pub const fn has_padding(self) -> bool {
        matches!(self, Self::PairI16I32)
    }

    /// Whether this is one of the signed or unsigned integers.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self as u8 <= Self::U128 as u8
    }

    #[inline]
    pub(crate) const fn is_signed_integer(self) -> bool {
        self as u8 <= Self::I128 as u8
    }

    /// A bit for each operation that is defined. This relies on the order of both enums.
    const fn find_ops(self) -> u16 {
        const fn span(first: Op, last: Op) -> u16 {
            (2 << last as u8) - (1 << first as u8)
        }
        let own = if self.is_integer() {
            span(Op::Sum, Op::LogicalXor)
        } else if self as u8 <= Self::LongDouble as u8 {
            span(Op::Sum, Op::Max)
        } else if self as u8 <= Self::ComplexLongDouble as u8 {
            span(Op::Sum, Op::Product)
        } else {
            span(Op::MinLoc, Op::MaxLoc)
        };
        own | span(Op::Replace, Op::NoOp)
    }
}

#[derive(Clone, Copy)]
struct Facts {
    size: u16,
    ops: u16,
}

/// A table, because every atomic asks, and a `match` would compile to an indirect jump.
const FACTS: [Facts; Element::MAX_VALUE as usize + 1] = {
    let mut facts = [Facts { size: 0, ops: 0 }; Element::MAX_VALUE as usize + 1];
    let mut code = 0;
    while code <= Element::MAX_VALUE {
        // SAFETY: the codes of elements run from zero to `MAX_VALUE`.
        let element: Element = unsafe { std::mem::transmute(code) };
        facts[code as usize] = Facts { size: element.find_size(), ops: element.find_ops() };
        code += 1;
    }
    facts
};
