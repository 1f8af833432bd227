//! The host's predefined reduction operations.

use farside::Op;
use mpi::ffi::MPI_Op;

use crate::failure::{Failure, Outcome, class};
use crate::handle_map::HandleMap;
use crate::host::{self, Handle};

/// In the order of `host::OPS`.
#[rustfmt::skip]
const OPS: [Op; 14] = [
    Op::Sum, Op::Product, Op::Min, Op::Max, Op::BitAnd, Op::BitOr, Op::BitXor, Op::LogicalAnd,
    Op::LogicalOr, Op::LogicalXor, Op::MinLoc, Op::MaxLoc, Op::Replace, Op::NoOp,
];

static KNOWN: HandleMap<Op, 1024> = HandleMap::new();

#[inline(always)]
pub fn is_handle_of(op: Op, handle: MPI_Op) -> bool {
    OPS.iter().position(|&known| known == op).is_some_and(|place| host::OPS[place] == handle)
}

/// A quicker [`op_of`] for a handle that it has seen. In rare cases it misses one.
#[inline]
pub fn glance_at_op(handle: MPI_Op) -> Option<Op> {
    KNOWN.glance(handle.bits()).copied()
}

#[inline]
pub fn op_of(handle: MPI_Op) -> Outcome<Op> {
    #[cold]
    fn learn(handle: MPI_Op) -> Outcome<Op> {
        match host::OPS.iter().position(|&op| op == handle) {
            Some(position) => Ok(*KNOWN.insert(handle.bits(), OPS[position]).0),
            None => Err(Failure::new(class::OP, "an accumulate needs a predefined operation")),
        }
    }
    KNOWN.get(handle.bits()).map_or_else(|| learn(handle), |&op| Ok(op))
}
