//! Shortcuts for operations with equal counts of one contiguous type on every side.
//!
//! Each method says whether it has issued its operation. It declines arguments that are wrong, or
//! whose handles are new, and leaves those to the full call.

use farside::Op;
use farside::raw::{self, Kernel, Shape};
use mpi::ffi::MPI_Op;

use super::op::glance_at_op;
use super::sides::{Local, Remote};
use crate::arguments::Buffer;
use crate::datatype::Datatype;
use crate::failure::Outcome;

#[derive(Clone, Copy)]
pub struct Plain<'a> {
    pub engine: &'a raw::Window,
    pub target: Remote,
}

impl Plain<'_> {
    #[inline(always)]
    pub fn put(self, origin: Local) -> Outcome<bool> {
        let Some((_, shape)) = self.shared_with(origin) else { return Ok(false) };
        // SAFETY: the caller lends its buffer.
        unsafe { self.engine.put(origin.input(shape), self.target.at(shape)) }?;
        Ok(true)
    }

    #[inline(always)]
    pub fn get(self, origin: Local) -> Outcome<bool> {
        let Some((_, shape)) = self.shared_with(origin) else { return Ok(false) };
        // SAFETY: the caller lends its buffer.
        unsafe { self.engine.get(origin.output(shape), self.target.at(shape)) }?;
        Ok(true)
    }

    #[inline(always)]
    pub fn accumulate(self, origin: Local, op: MPI_Op) -> Outcome<bool> {
        let Some((datatype, shape)) = self.shared_with(origin) else { return Ok(false) };
        let Some(kernel) = kernel(op, datatype) else { return Ok(false) };
        // SAFETY: the caller lends its buffer.
        unsafe { self.engine.accumulate(kernel, origin.input(shape), self.target.at(shape)) }?;
        Ok(true)
    }

    #[inline(always)]
    pub fn get_accumulate(self, origin: Local, result: Local, op: MPI_Op) -> Outcome<bool> {
        let Some((datatype, shape)) = self.shared_with(result) else { return Ok(false) };
        let has_operand = |kernel: &Kernel| kernel.op() == Op::NoOp || self.target.matches(origin);
        let Some(kernel) = kernel(op, datatype).filter(has_operand) else { return Ok(false) };
        let (operand, old) = (origin.input(shape), result.output(shape));
        // SAFETY: the caller lends its buffers.
        unsafe { self.engine.get_accumulate(kernel, operand, old, self.target.at(shape)) }?;
        Ok(true)
    }

    #[inline(always)]
    pub fn fetch_and_op(self, [operand, old]: [Buffer; 2], op: MPI_Op) -> Outcome<bool> {
        let is_predefined =
            self.target.known_datatype().is_some_and(|datatype| datatype.is_predefined);
        let one = |base| Local::new(base, 1, self.target.datatype);
        if is_predefined { self.get_accumulate(one(operand), one(old), op) } else { Ok(false) }
    }

    /// The datatype and shape of both the target and `local`, if they are one block of equal items.
    #[inline(always)]
    fn shared_with(self, local: Local) -> Option<(&'static Datatype, Shape<'static>)> {
        let datatype = self.target.known_datatype().filter(|_| self.target.matches(local))?;
        let bytes = match self.target.count {
            1 => datatype.dense_size,
            count => {
                // Makes a word the straight path, as it is the one on which a jump shows.
                std::hint::cold_path();
                usize::try_from(count).ok()?.checked_mul(datatype.dense_size)?
            }
        };
        (bytes > 0).then_some((datatype, Shape::Bytes(bytes)))
    }
}

#[inline(always)]
fn kernel(op: MPI_Op, datatype: &Datatype) -> Option<Kernel> {
    Kernel::checked(glance_at_op(op)?, datatype.element?)
}
