//! The accumulates, fetch-and-op and compare-and-swap, in full.

use farside::Op;
use farside::raw::{self, Element, Kernel};
use mpi::ffi::{MPI_Op, MPI_PROC_NULL};

use super::op::op_of;
use super::sides::{Items, Local, Remote, null_buffer};
use crate::arguments::Buffer;
use crate::datatype::Datatype;
use crate::failure::{Failure, Outcome, class};

#[inline(never)]
pub fn accumulate(engine: &raw::Window, origin: Local, target: Remote, op: MPI_Op) -> Outcome {
    let op = op_of(op)?;
    let Some(to) = target.items()? else { return Ok(()) };
    let operand = origin.items()?;
    let kernel = kernel_for(op, &[operand, to])?;
    let [operand, to] = [operand, to].map(|items| items.shape(Some(kernel.element())));
    // SAFETY: the caller lends its buffer.
    Ok(unsafe { engine.accumulate(kernel, origin.input(operand), target.at(to)) }?)
}

#[inline(never)]
pub fn get_accumulate(
    engine: &raw::Window,
    origin: Local,
    result: Local,
    target: Remote,
    op: MPI_Op,
) -> Outcome {
    let op = op_of(op)?;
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

pub fn fetch_and_op(
    engine: &raw::Window,
    origin: Local,
    result: Local,
    target: Remote,
    op: MPI_Op,
) -> Outcome {
    let Some(Items { datatype, .. }) = target.items()? else { return Ok(()) };
    if !datatype.is_predefined || datatype.element.is_none() {
        return Err(Failure::new(class::TYPE, "the datatype must be a predefined numeric one"));
    }
    get_accumulate(engine, origin, result, target, op)
}

pub fn compare_and_swap(
    engine: &raw::Window,
    buffers: [Buffer; 3],
    Remote { rank, displacement, datatype, .. }: Remote,
) -> Outcome {
    if rank == MPI_PROC_NULL {
        return Ok(());
    }
    let datatype = Datatype::of(datatype)?;
    if !datatype.can_be_compared() {
        let cause = "the datatype must be a predefined integer, logical or byte type";
        return Err(Failure::new(class::TYPE, cause));
    }
    if buffers.into_iter().any(Buffer::is_null) {
        return Err(null_buffer());
    }
    let (bytes, [new, expected, old]) = (datatype.dense_size, buffers.map(Buffer::as_ptr));
    // SAFETY: the caller lends its buffers.
    Ok(unsafe { engine.compare_and_swap(bytes, new, expected, old, rank, displacement) }?)
}
