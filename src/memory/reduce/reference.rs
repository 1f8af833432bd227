//! The arithmetic of accumulates, written plainly, for tests to compare the kernels with.
//!
//! Floating-point values must be small whole numbers, on which every format is exact.

use super::{Element, Kernel, Op};

#[derive(Clone, Copy)]
pub enum Scalar {
    Signed(usize),
    Unsigned(usize),
    /// The bits of the exponent and of the fraction, and 1 if the leading one is stored too.
    Float(u32, u32, u32),
}

const HALF: Scalar = Scalar::Float(5, 10, 0);
const SINGLE: Scalar = Scalar::Float(8, 23, 0);
const DOUBLE: Scalar = Scalar::Float(11, 52, 0);
const QUAD: Scalar = Scalar::Float(15, 112, 0);
const LONG: Scalar = if cfg!(target_arch = "x86_64") { Scalar::Float(15, 63, 1) } else { QUAD };

impl Scalar {
    fn size(self) -> usize {
        match self {
            Self::Signed(size) | Self::Unsigned(size) => size,
            Self::Float(exponent, fraction, one) => (1 + exponent + fraction + one) as usize / 8,
        }
    }

    pub fn read(self, bytes: &[u8]) -> i128 {
        let mut bits = [0; 16];
        bits[..self.size()].copy_from_slice(&bytes[..self.size()]);
        let (bits, unused) = (i128::from_le_bytes(bits), 128 - 8 * self.size());
        match self {
            Self::Unsigned(_) => bits,
            Self::Signed(_) => bits << unused >> unused,
            Self::Float(exponent, fraction, one) => {
                let biased = (bits >> (fraction + one)) as u32 & ((1 << exponent) - 1);
                let Some(power) = biased.checked_sub((1 << (exponent - 1)) - 1) else { return 0 };
                let value = (bits & ((1 << fraction) - 1) | 1 << fraction) >> (fraction - power);
                if bits << unused < 0 { -value } else { value }
            }
        }
    }

    pub fn write(self, value: i128, bytes: &mut [u8]) {
        let bits = match self {
            Self::Float(exponent, fraction, one) if value != 0 => {
                let (power, stored) = (value.abs().ilog2(), fraction + one);
                let biased = i128::from(power + (1 << (exponent - 1)) - 1);
                (i128::from(value < 0) << exponent | biased) << stored
                    | value.abs() << (fraction - power) & ((1 << stored) - 1)
            }
            _ => value,
        };
        bytes[..self.size()].copy_from_slice(&bits.to_le_bytes()[..self.size()]);
    }

    fn is_less(self, a: i128, b: i128) -> bool {
        if let Self::Unsigned(_) = self { (a as u128) < b as u128 } else { a < b }
    }
}

/// An element's first scalar, and the offset and type of its second if it has one.
pub fn scalars(element: Element) -> (Scalar, Option<(usize, Scalar)>) {
    use Element::*;
    use Scalar::{Signed, Unsigned};
    let size = element.size();
    let complex = |part| (part, Some((size / 2, part)));
    let pair = |value, index: Scalar| (value, Some((size - index.size(), index)));
    match element {
        I8 | I16 | I32 | I64 | I128 => (Signed(size), None),
        U8 | U16 | U32 | U64 | U128 => (Unsigned(size), None),
        F16 => (HALF, None),
        F32 => (SINGLE, None),
        F64 => (DOUBLE, None),
        F128 => (QUAD, None),
        LongDouble => (LONG, None),
        ComplexF16 => complex(HALF),
        ComplexF32 => complex(SINGLE),
        ComplexF64 => complex(DOUBLE),
        ComplexF128 => complex(QUAD),
        ComplexLongDouble => complex(LONG),
        PairI16I32 => pair(Signed(2), Signed(4)),
        PairI32I32 => pair(Signed(4), Signed(4)),
        PairI64I32 => pair(Signed(8), Signed(4)),
        PairI64I64 => pair(Signed(8), Signed(8)),
        PairF32I32 => pair(SINGLE, Signed(4)),
        PairF64I32 => pair(DOUBLE, Signed(4)),
        PairF64I64 => pair(DOUBLE, Signed(8)),
        PairLongDoubleI32 => pair(LONG, Signed(4)),
        PairF32F32 => pair(SINGLE, SINGLE),
        PairF64F64 => pair(DOUBLE, DOUBLE),
    }
}

/// The scalars of the element at the start of `bytes`; the second is zero if there is none.
pub fn read(element: Element, bytes: &[u8]) -> (i128, i128) {
    let (first, second) = scalars(element);
    (first.read(bytes), second.map_or(0, |(at, second)| second.read(&bytes[at..])))
}

pub fn write(element: Element, value: (i128, i128), bytes: &mut [u8]) {
    let (first, second) = scalars(element);
    first.write(value.0, bytes);
    second.into_iter().for_each(|(at, second)| second.write(value.1, &mut bytes[at..]));
}

/// `target = target op operand`, on packed elements.
pub fn combine(kernel: Kernel, target: &mut [u8], operand: &[u8]) {
    let (op, element) = (kernel.op(), kernel.element());
    match op {
        Op::NoOp => return,
        Op::Replace if element != Element::PairI16I32 => return target.copy_from_slice(operand),
        _ => {}
    }
    let is_less = |a, b| scalars(element).0.is_less(a, b);
    for (old, new) in target.chunks_mut(element.size()).zip(operand.chunks(element.size())) {
        let ((a, i), (b, j)) = (read(element, old), read(element, new));
        let value = match op {
            Op::Replace => (b, j),
            Op::Sum => (a.wrapping_add(b), i + j),
            Op::Product => (a.wrapping_mul(b).wrapping_sub(i * j), a * j + i * b),
            Op::Min | Op::MinLoc if is_less(b, a) => (b, j),
            Op::Max | Op::MaxLoc if is_less(a, b) => (b, j),
            Op::MinLoc | Op::MaxLoc if a == b => (a, i.min(j)),
            Op::BitAnd => (a & b, 0),
            Op::BitOr => (a | b, 0),
            Op::BitXor => (a ^ b, 0),
            Op::LogicalAnd => ((a != 0 && b != 0).into(), 0),
            Op::LogicalOr => ((a != 0 || b != 0).into(), 0),
            Op::LogicalXor => (((a != 0) != (b != 0)).into(), 0),
            _ => (a, i),
        };
        write(element, value, old);
    }
}
