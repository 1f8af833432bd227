//! Shortcuts for operations on one element. They decline any argument that is wrong or whose
//! handle is new, and leave that to the full call.

use farside::Op;
use farside::raw::{self, Kernel, Routes, Word};
use mpi::ffi::MPI_Op;

use super::op::glance_at_op;
use super::sides::{Local, Remote};
use crate::arguments::Buffer;
use crate::datatype::Datatype;

/// A shortcut to try on a window. Each method gives `Some(true)` if it has
/// done the operation.
#[derive(Clone, Copy)]
pub struct Shortcut<'a> {
    pub engine: &'a raw::Window,
    pub target: Remote,
}

impl Shortcut<'_> {
    #[inline(always)]
    pub fn put(self, origin: Local) -> Option<bool> {
        self.attempt(Word::Put { from: origin.base.as_ptr() }, self.single(origin)?)
    }

    #[inline(always)]
    pub fn get(self, origin: Local) -> Option<bool> {
        self.attempt(Word::Get { into: origin.base.as_ptr() }, self.single(origin)?)
    }

    #[inline(always)]
    pub fn accumulate(self, origin: Local, op: MPI_Op) -> Option<bool> {
        let (datatype, operand) = (self.single(origin)?, origin.base.as_ptr());
        self.attempt(Word::Accumulate { kernel: kernel(op, datatype)?, operand }, datatype)
    }

    #[inline(always)]
    pub fn get_accumulate(self, origin: Local, result: Local, op: MPI_Op) -> Option<bool> {
        let datatype = self.single(result).filter(|_| self.target.matches(origin))?;
        let (operand, old) = (origin.base.as_ptr(), result.base.as_ptr());
        self.attempt(Word::FetchAndOp { kernel: kernel(op, datatype)?, operand, old }, datatype)
    }

    #[inline(always)]
    pub fn fetch_and_op(self, buffers: [Buffer; 2], op: MPI_Op) -> Option<bool> {
        let datatype = self.for_buffers(&buffers[1..]).filter(|datatype| datatype.is_predefined)?;
        let ([operand, old], kernel) = (buffers.map(Buffer::as_ptr), kernel(op, datatype)?);
        // Programs poll with `MPI_NO_OP` and no operand.
        (!operand.is_null() || kernel.op() == Op::NoOp).then_some(())?;
        self.attempt(Word::FetchAndOp { kernel, operand, old }, datatype)
    }

    #[inline(always)]
    pub fn compare_and_swap(self, buffers: [Buffer; 3]) -> Option<bool> {
        let datatype = self.for_buffers(&buffers).filter(|datatype| datatype.can_be_compared())?;
        let [new, expected, old] = buffers.map(Buffer::as_ptr);
        self.attempt(Word::CompareAndSwap { new, expected, old }, datatype)
    }

    /// The datatype, if `local` and the target are one element of it.
    #[inline(always)]
    fn single(self, local: Local) -> Option<&'static Datatype> {
        let is_single = self.target.count == 1 && self.target.matches(local);
        if is_single { Datatype::glance(self.target.datatype) } else { None }
    }

    /// The datatype, if no buffer is null.
    #[inline]
    fn for_buffers(self, buffers: &[Buffer]) -> Option<&'static Datatype> {
        Datatype::glance(self.target.datatype).filter(|_| buffers.iter().all(|at| !at.is_null()))
    }

    #[inline(always)]
    fn attempt(self, word: Word, datatype: &Datatype) -> Option<bool> {
        let (bytes, Remote { rank, displacement, .. }) = (datatype.dense_size, self.target);
        // SAFETY: the caller lends its buffers. `MPI_PROC_NULL` is no rank, and so is refused.
        Some(unsafe { self.engine.try_word(Routes::Any, word, bytes, rank, displacement) })
    }
}

#[inline]
fn kernel(op: MPI_Op, datatype: &Datatype) -> Option<Kernel> {
    Kernel::checked(glance_at_op(op)?, datatype.element?)
}
