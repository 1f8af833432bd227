//! The machine types behind MPI's predefined datatypes.

use farside::raw::{Element, Element::*, Layout, Run};
use mpi::ffi::{self, MPI_Datatype};

use super::Datatype;
use super::contents::{Combiner, Contents};
use crate::failure::Outcome;
use crate::host::{self, output};

/// `enum kind` in `constants.c`.
#[derive(Clone, Copy)]
#[repr(C)]
enum Kind {
    Signed,
    #[expect(dead_code, reason = "made in C")]
    Unsigned,
    Real,
    LongDouble,
    Complex,
    LongDoubleComplex,
}

#[repr(C)]
struct Scalar(MPI_Datatype, Kind);

unsafe extern "C" {
    static FARSIDE_SCALARS: [Scalar; 0];
    safe static FARSIDE_SCALAR_COUNT: usize;
}

pub fn decode(handle: MPI_Datatype, contents: &Contents, size: usize) -> Outcome<Datatype> {
    if let Some(&[_, value, index]) = host::PAIRS.iter().find(|pair| pair[0] == handle) {
        return pair(handle, value, index);
    }
    // Fortran's smallest real beyond double precision is C's long double, with 18 digits on x86.
    let is_long_double = |size| size > 8 && contents.numbers[0] <= 18;
    let kind = match contents.combiner {
        Combiner::ValueIndex => return pair(handle, contents.types[0], contents.types[1]),
        Combiner::F90Integer => Some(Kind::Signed),
        Combiner::F90Real if is_long_double(size) => Some(Kind::LongDouble),
        Combiner::F90Real => Some(Kind::Real),
        Combiner::F90Complex if is_long_double(size / 2) => Some(Kind::LongDoubleComplex),
        Combiner::F90Complex => Some(Kind::Complex),
        _ => named_kind(handle),
    };
    let element = kind.and_then(|kind| scalar(kind, size));
    Ok(Datatype { element, layout: block(size)?, ..Datatype::default() })
}

fn named_kind(handle: MPI_Datatype) -> Option<Kind> {
    let first = (&raw const FARSIDE_SCALARS).cast::<Scalar>();
    // SAFETY: `constants.c` defines the table with this length.
    let scalars = unsafe { std::slice::from_raw_parts(first, FARSIDE_SCALAR_COUNT) };
    scalars.iter().find(|scalar| scalar.0 == handle).map(|scalar| scalar.1)
}

fn scalar(kind: Kind, size: usize) -> Option<Element> {
    let candidates: &[Element] = match kind {
        Kind::Signed => &[I8, I16, I32, I64, I128],
        Kind::Unsigned => &[U8, U16, U32, U64, U128],
        Kind::Real => &[F16, F32, F64, F128],
        Kind::LongDouble => &[LongDouble],
        Kind::Complex => &[ComplexF16, ComplexF32, ComplexF64, ComplexF128],
        Kind::LongDoubleComplex => &[ComplexLongDouble],
    };
    candidates.iter().copied().find(|element| element.size() == size)
}

fn pair(handle: MPI_Datatype, value: MPI_Datatype, index: MPI_Datatype) -> Outcome<Datatype> {
    let (value, index) = (Datatype::of(value)?, Datatype::of(index)?);
    let element = match value.element.zip(index.element) {
        Some((I16, I32)) => Some(PairI16I32),
        Some((I32, I32)) => Some(PairI32I32),
        Some((I64, I32)) => Some(PairI64I32),
        Some((I64, I64)) => Some(PairI64I64),
        Some((F32, I32)) => Some(PairF32I32),
        Some((F64, I32)) => Some(PairF64I32),
        Some((F64, I64)) => Some(PairF64I64),
        Some((LongDouble, I32)) => Some(PairLongDoubleI32),
        Some((F32, F32)) => Some(PairF32F32),
        Some((F64, F64)) => Some(PairF64F64),
        _ => None,
    };
    // SAFETY: `handle` is a live type.
    let end =
        output(|end| unsafe { ffi::PMPI_Type_get_true_extent(handle, &mut 0, end) })? as usize;
    let (mut layout, mut whole_pairs) = (block(end)?, None);
    if value.size() + index.size() < end {
        whole_pairs = Some(Box::new(std::mem::replace(&mut layout, block(value.size())?)));
        layout.push(Run::block((end - index.size()) as isize, index.size()))?;
    }
    Ok(Datatype { element, layout, whole_pairs, ..Datatype::default() })
}

fn block(len: usize) -> Outcome<Layout> {
    Ok(Layout::of_run(Run::block(0, len))?)
}
