//! Shortcuts for operations on one element. Each gives `Some(true)` if it has done its call, and
//! else leaves it untouched for the general way, which also reports whatever is wrong with it.

use std::ffi::c_int;

use farside::raw::{self, Element, Kernel, Routes, Word};
use mpi::ffi::{MPI_Aint, MPI_Datatype, MPI_Op};

use super::arguments::{Local, Remote, glance_at_op};
use crate::datatype::Datatype;

/// A window, and the peers of it that the shortcut is compiled for.
type Engine<'a> = (&'a raw::Window, Routes);

#[inline(always)]
fn attempt(
    engine: Engine<'_>,
    word: Word,
    datatype: &Datatype,
    rank: c_int,
    displacement: isize,
) -> Option<bool> {
    // SAFETY: the caller lends its buffers. `MPI_PROC_NULL` is no rank, and so is refused.
    Some(unsafe { engine.0.try_word(engine.1, word, datatype.dense_size, rank, displacement) })
}

/// The datatype, if `local` and the target are one element of it.
#[inline(always)]
fn single(local: Local, target: Remote) -> Option<&'static Datatype> {
    if target.count == 1 && target.matches(local) {
        Datatype::glance(target.datatype)
    } else {
        None
    }
}

#[inline(always)]
fn kernel(op: MPI_Op, datatype: &Datatype) -> Option<Kernel> {
    Kernel::checked(glance_at_op(op)?, datatype.element?)
}

#[inline(always)]
pub fn put(engine: Engine<'_>, origin: Local, target: Remote) -> Option<bool> {
    attempt(
        engine,
        Word::Put { from: origin.base },
        single(origin, target)?,
        target.rank,
        target.displacement,
    )
}

#[inline(always)]
pub fn get(engine: Engine<'_>, origin: Local, target: Remote) -> Option<bool> {
    attempt(
        engine,
        Word::Get { into: origin.base },
        single(origin, target)?,
        target.rank,
        target.displacement,
    )
}

#[inline(always)]
pub fn accumulate(engine: Engine<'_>, origin: Local, target: Remote, op: MPI_Op) -> Option<bool> {
    let datatype = single(origin, target)?;
    let word = Word::Accumulate { kernel: kernel(op, datatype)?, operand: origin.base };
    attempt(engine, word, datatype, target.rank, target.displacement)
}

#[inline(always)]
pub fn get_accumulate(
    engine: Engine<'_>,
    origin: Local,
    result: Local,
    target: Remote,
    op: MPI_Op,
) -> Option<bool> {
    let datatype = single(result, target).filter(|_| target.matches(origin))?;
    let word =
        Word::FetchAndOp { kernel: kernel(op, datatype)?, operand: origin.base, old: result.base };
    attempt(engine, word, datatype, target.rank, target.displacement)
}

/// The datatype, if it is predefined and no buffer is null.
#[inline(always)]
fn predefined<const N: usize>(
    datatype: MPI_Datatype,
    buffers: [*mut u8; N],
) -> Option<&'static Datatype> {
    Datatype::glance(datatype)
        .filter(|datatype| datatype.is_predefined && buffers.iter().all(|buffer| !buffer.is_null()))
}

#[inline(always)]
pub fn fetch_and_op(
    engine: Engine<'_>,
    [operand, old]: [*mut u8; 2],
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: MPI_Aint,
    op: MPI_Op,
) -> Option<bool> {
    let datatype = predefined(datatype, [operand, old])?;
    attempt(
        engine,
        Word::FetchAndOp { kernel: kernel(op, datatype)?, operand, old },
        datatype,
        rank,
        displacement as isize,
    )
}

#[inline(always)]
pub fn compare_and_swap(
    engine: Engine<'_>,
    [new, expected, old]: [*mut u8; 3],
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: MPI_Aint,
) -> Option<bool> {
    let datatype = predefined(datatype, [new, expected, old])
        .filter(|datatype| datatype.element.is_some_and(Element::is_integer))?;
    attempt(
        engine,
        Word::CompareAndSwap { new, expected, old },
        datatype,
        rank,
        displacement as isize,
    )
}
