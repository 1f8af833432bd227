//! The Rust types that accumulates work on.

use std::ops::Add;

use bytemuck::{Pod, Zeroable};
use num_complex::Complex;

use crate::raw::Element;

/// An element type that [`accumulate`](crate::Epoch::accumulate) and its kin can combine. The
/// trait is sealed.
///
/// | Types | Operations besides `Replace` and `NoOp` |
/// |---|---|
/// | integers | `Sum`, `Product`, `Min`, `Max`, the bitwise and the logical ones |
/// | `f32`, `f64` | `Sum`, `Product`, `Min`, `Max` |
/// | [`Complex`] | `Sum`, `Product` |
/// | [`ValueIndex`] | `MinLoc`, `MaxLoc` |
pub trait Number: Pod + sealed::Sealed {}

mod sealed {
    /// The zero and the addition of a type that has `Op::Sum`. For floats the zero is `-0.0`, since
    /// adding `0.0` would change a `-0.0`.
    pub type Sum<T> = Option<(T, fn(T, T) -> T)>;

    pub trait Sealed: Sized {
        /// Has the size and layout of `Self`.
        const ELEMENT: super::Element;
        const SUM: Sum<Self>;
    }
}

/// A value and where it was found, for [`Op::MinLoc`](crate::Op::MinLoc) and
/// [`Op::MaxLoc`](crate::Op::MaxLoc). It is a [`Number`] if the value is an `i32` or `f32` with an
/// `i32` index, or an `i64` or `f64` with an `i64` index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct ValueIndex<V, I> {
    /// What is compared.
    pub value: V,
    /// What comes along; of equal values, the lower index wins.
    pub index: I,
}

macro_rules! numbers {
    ($sum:expr; $($number:ty => $element:ident),* $(,)?) => {$(
        impl Number for $number {}
        impl sealed::Sealed for $number {
            const ELEMENT: Element = Element::$element;
            const SUM: sealed::Sum<Self> = $sum;
        }
    )*};
}

macro_rules! pairs {
    ($(($value:ty, $index:ty) => $element:ident),* $(,)?) => {$(
        // SAFETY: both fields are numbers.
        unsafe impl Zeroable for ValueIndex<$value, $index> {}
        // SAFETY: two numbers of one size in a C struct leave no padding.
        unsafe impl Pod for ValueIndex<$value, $index> {}
        numbers!(None; ValueIndex<$value, $index> => $element);
    )*};
}

numbers!(Some((0, Self::wrapping_add)); i8 => I8, i16 => I16, i32 => I32, i64 => I64, i128 => I128);
numbers!(Some((0, Self::wrapping_add)); u8 => U8, u16 => U16, u32 => U32, u64 => U64, u128 => U128);
numbers!(Some((-0.0, Self::add)); f32 => F32, f64 => F64);
numbers!(Some((Self::new(-0.0, -0.0), Self::add)); Complex<f32> => ComplexF32, Complex<f64> => ComplexF64);
#[cfg(target_pointer_width = "64")]
numbers!(Some((0, Self::wrapping_add)); isize => I64, usize => U64);
pairs!((i32, i32) => PairI32I32, (f32, i32) => PairF32I32);
pairs!((i64, i64) => PairI64I64, (f64, i64) => PairF64I64);
