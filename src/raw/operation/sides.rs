//! The sides of an operation as the caller gives them, and the walks through them.

use super::buffers::Contiguous;
use crate::memory::{Cursor, Run, Shape, Walk};
use crate::protocol::LongBuffer;
use crate::protocol::wire::Action;
use crate::raw::peer::Buffers;

/// The target's side of an operation.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The target's rank in the window.
    pub rank: i32,
    /// Where the shape starts, in the target's units; an address in a dynamic window.
    pub displacement: isize,
    /// The bytes accessed.
    pub shape: Shape<'a>,
}

/// A local buffer that an operation reads.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// Where the shape starts; null if its offsets are addresses (`MPI_BOTTOM`).
    pub base: *const u8,
    /// The bytes read.
    pub shape: Shape<'a>,
}

/// A local buffer that an operation writes.
#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    /// Where the shape starts; null if its offsets are addresses (`MPI_BOTTOM`).
    pub base: *mut u8,
    /// The bytes written.
    pub shape: Shape<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    pub action: Action,
    pub input: Option<Input<'a>>,
    pub output: Option<Output<'a>>,
    pub target: Target<'a>,
}

impl<'a> Operation<'a> {
    #[inline]
    pub fn of_block(action: Action, rank: i32, displacement: isize, block: Contiguous) -> Self {
        let shape = Shape::Bytes(block.len);
        Self {
            action,
            input: action.carries().then_some(Input { base: block.input, shape }),
            output: action.fetches().then_some(Output { base: block.output, shape }),
            target: Target { rank, displacement, shape },
        }
    }
}

/// What is left to do of an operation that has been checked.
pub(super) struct Walks<'a> {
    /// The bytes left at the target, and how many of those the input has.
    pub total: usize,
    pub carried: usize,
    pub target: Cursor<'a>,
    pub input: Option<Walk<'a, false>>,
    pub output: Option<Walk<'a, true>>,
}

impl<'a> Walks<'a> {
    /// # Safety
    /// As for the operation, whose shapes must have been measured.
    #[inline(always)]
    pub unsafe fn new(
        operation: Operation<'a>,
        offset: isize,
        carried: usize,
        total: usize,
    ) -> Self {
        let Operation { input, output, target, .. } = operation;
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                total,
                carried,
                target: Cursor::new(target.shape, offset),
                input: input.map(|input| Walk::new(input.base, input.shape)),
                output: output.map(|output| Walk::new(output.base, output.shape)),
            }
        }
    }
}

impl Walks<'_> {
    /// What is left at the target, if it is one run and the input is not shorter.
    #[inline]
    pub fn as_one_run(&self) -> Option<Run> {
        let run = self.target.peek(self.total)?;
        let is_carried = self.input.is_none() || self.carried == self.total;
        (run.len * run.count == self.total && is_carried).then_some(run)
    }
}

impl Buffers for &Walks<'_> {
    #[inline]
    fn whole(&self, action: Action) -> Option<LongBuffer> {
        match (action, &self.input, &self.output) {
            (Action::Put, Some(input), _) => input.peek_block(self.total).map(LongBuffer::Put),
            (Action::Get, _, Some(output)) => output.peek_block(self.total).map(LongBuffer::Get),
            _ => None,
        }
    }

    #[inline]
    fn pack(&self, _: Action, mut payload: &mut [u8]) {
        if let Some(mut input) = self.input.clone() {
            input.spans(payload.len(), |source| {
                source.copy_to(payload.split_off_mut(..source.bytes()).expect("they add up"));
            });
        }
    }

    #[inline]
    fn unpack(&self, _: Action, mut reply: &[u8]) {
        if let Some(mut output) = self.output.clone() {
            output.spans(reply.len(), |sink| {
                sink.fill_from(reply.split_off(..sink.bytes()).expect("they add up"));
            });
        }
    }
}

/// `limit`, cut to whole elements.
#[inline]
pub(super) fn whole_elements(action: Action, limit: usize) -> usize {
    limit - action.remainder(limit)
}
