//! The sides of an operation as the caller gives them, and the walks through them.

use super::buffers::Contiguous;
use crate::memory::{Cursor, Shape, Walk};
use crate::protocol::wire::Action;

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

/// `limit`, cut to whole elements.
#[inline]
pub(super) fn whole_elements(action: Action, limit: usize) -> usize {
    limit - action.kernel().map_or(0, |kernel| remainder(limit, kernel.element().size()))
}

/// Divides only for the few elements that need it.
#[inline]
pub(super) fn remainder(bytes: usize, element: usize) -> usize {
    if element.is_power_of_two() { bytes & (element - 1) } else { bytes % element }
}
