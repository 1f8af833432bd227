//! Put, get and the accumulates (MPI 4.1, section 12.3).
//!
//! Each has a short way for the usual case, the same count of one known, contiguous type on every
//! side, and leaves all else to a function of its own.

mod arguments;
mod calls;
#[cfg(intel_mpi)]
mod notifications;
mod words;

use std::ffi::c_int;

use farside::Op;
use farside::raw::{self, Element, Kernel};
use mpi::ffi::{MPI_Aint, MPI_Datatype, MPI_Op, MPI_PROC_NULL};

use self::arguments::{Items, Local, Remote, null_buffer, op_of};
use crate::datatype::Datatype;
use crate::failure::{Failure, Outcome};
use crate::host::class;

#[inline(always)]
fn put(engine: &raw::Window, origin: Local, target: Remote) -> Outcome {
    #[inline(never)]
    fn general(engine: &raw::Window, origin: Local, target: Remote) -> Outcome {
        let Some(to) = target.items()? else { return Ok(()) };
        let from = origin.items()?;
        // SAFETY: the caller lends its buffer.
        Ok(unsafe { engine.put(origin.input(from.shape(None)), target.at(to.shape(None))) }?)
    }
    match target.plain_with(origin) {
        // SAFETY: the caller lends its buffer.
        Some((_, shape)) => Ok(unsafe { engine.put(origin.input(shape), target.at(shape)) }?),
        None => general(engine, origin, target),
    }
}

#[inline(always)]
fn get(engine: &raw::Window, origin: Local, target: Remote) -> Outcome {
    #[inline(never)]
    fn general(engine: &raw::Window, origin: Local, target: Remote) -> Outcome {
        let Some(from) = target.items()? else { return Ok(()) };
        let into = origin.items()?;
        // SAFETY: the caller lends its buffer.
        Ok(unsafe { engine.get(origin.output(into.shape(None)), target.at(from.shape(None))) }?)
    }
    match target.plain_with(origin) {
        // SAFETY: the caller lends its buffer.
        Some((_, shape)) => Ok(unsafe { engine.get(origin.output(shape), target.at(shape)) }?),
        None => general(engine, origin, target),
    }
}

#[inline(always)]
fn accumulate(engine: &raw::Window, origin: Local, target: Remote, op: MPI_Op) -> Outcome {
    #[inline(never)]
    fn general(engine: &raw::Window, origin: Local, target: Remote, op: Op) -> Outcome {
        let Some(to) = target.items()? else { return Ok(()) };
        let operand = origin.items()?;
        let kernel = kernel_for(op, &[operand, to])?;
        let [operand, to] = [operand, to].map(|items| items.shape(Some(kernel.element())));
        // SAFETY: the caller lends its buffer.
        Ok(unsafe { engine.accumulate(kernel, origin.input(operand), target.at(to)) }?)
    }
    let op = op_of(op)?;
    let Some((Some(element), shape)) = target.plain_with(origin) else {
        return general(engine, origin, target, op);
    };
    // SAFETY: the caller lends its buffer.
    Ok(unsafe {
        engine.accumulate(Kernel::new(op, element)?, origin.input(shape), target.at(shape))
    }?)
}

#[inline(always)]
fn get_accumulate(
    engine: &raw::Window,
    origin: Local,
    result: Local,
    target: Remote,
    op: MPI_Op,
) -> Outcome {
    #[inline(never)]
    fn general(
        engine: &raw::Window,
        origin: Local,
        result: Local,
        target: Remote,
        op: Op,
    ) -> Outcome {
        let Some(at) = target.items()? else { return Ok(()) };
        // MPI_NO_OP ignores the origin, even if its datatype is null.
        let operand = if op == Op::NoOp { at } else { origin.items()? };
        let sides = [operand, result.items()?, at];
        let kernel = kernel_for(op, &sides)?;
        let [operand, old, at] = sides.map(|items| items.shape(Some(kernel.element())));
        // SAFETY: the caller lends its buffers.
        Ok(unsafe {
            engine.get_accumulate(kernel, origin.input(operand), result.output(old), target.at(at))
        }?)
    }
    let op = op_of(op)?;
    match target.plain_with(result) {
        Some((Some(element), shape)) if op == Op::NoOp || target.matches(origin) => {
            let (operand, old) = (origin.input(shape), result.output(shape));
            // SAFETY: the caller lends its buffers.
            Ok(unsafe {
                engine.get_accumulate(Kernel::new(op, element)?, operand, old, target.at(shape))
            }?)
        }
        _ => general(engine, origin, result, target, op),
    }
}

/// The kernel for an accumulate whose sides hold `sides`. Those with data must agree on their
/// element type, unless the operation only moves it.
fn kernel_for(op: Op, sides: &[Items]) -> Outcome<Kernel> {
    let mut elements =
        sides.iter().filter(|side| !side.is_empty()).map(|side| side.datatype.element);
    let Some(first) = elements.next() else { return Ok(Kernel::new(Op::Replace, Element::U8)?) };
    match first.filter(|_| elements.all(|element| element == first)) {
        Some(element) => Ok(Kernel::new(op, element)?),
        None if matches!(op, Op::Replace | Op::NoOp) => Ok(Kernel::new(op, Element::U8)?),
        None => {
            let cause =
                format!("{op:?} needs datatypes that all consist of one predefined numeric type");
            Err(Failure::new(class::TYPE, cause))
        }
    }
}

#[inline(always)]
fn fetch_and_op(
    engine: &raw::Window,
    [operand, old]: [*mut u8; 2],
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: MPI_Aint,
    op: MPI_Op,
) -> Outcome {
    if rank == MPI_PROC_NULL {
        return Ok(());
    }
    let op = op_of(op)?;
    let &Datatype { element: Some(element), is_predefined: true, .. } = Datatype::of(datatype)?
    else {
        return Err(Failure::new(class::TYPE, "the datatype must be a predefined numeric one"));
    };
    if old.is_null() || operand.is_null() && op != Op::NoOp {
        return Err(null_buffer());
    }
    // SAFETY: the caller lends its buffers.
    Ok(unsafe {
        engine.fetch_and_op(Kernel::new(op, element)?, operand, old, rank, displacement as isize)
    }?)
}

#[inline(always)]
fn compare_and_swap(
    engine: &raw::Window,
    [new, expected, old]: [*mut u8; 3],
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: MPI_Aint,
) -> Outcome {
    if rank == MPI_PROC_NULL {
        return Ok(());
    }
    let datatype = Datatype::of(datatype)?;
    if !(datatype.is_predefined && datatype.element.is_some_and(Element::is_integer)) {
        let cause = "the datatype must be a predefined integer, logical or byte type";
        return Err(Failure::new(class::TYPE, cause));
    }
    if new.is_null() || expected.is_null() || old.is_null() {
        return Err(null_buffer());
    }
    // SAFETY: the caller lends its buffers.
    Ok(unsafe {
        engine.compare_and_swap(
            datatype.dense_size,
            new,
            expected,
            old,
            rank,
            displacement as isize,
        )
    }?)
}
