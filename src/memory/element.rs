//! The element types and operations of accumulates (MPI 4.1, sections 6.9.2, 6.9.4 and 12.3.4).

/// A predefined MPI operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Contiguous)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Contiguous)]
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

    /// Whether this is one of the signed or unsigned integers.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self as u8 <= Self::U128 as u8
    }

    /// Whether MPI defines `op` on this type. Relies on the order of both enums.
    #[inline]
    pub(super) const fn allows(self, op: Op) -> bool {
        let (element, op) = (self as u8, op as u8);
        let last = if self.is_integer() {
            Op::LogicalXor
        } else if element <= Self::LongDouble as u8 {
            Op::Max
        } else if element <= Self::ComplexLongDouble as u8 {
            Op::Product
        } else {
            return op >= Op::MinLoc as u8;
        };
        op <= last as u8 || op >= Op::Replace as u8
    }
}
