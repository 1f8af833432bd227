//! Applies an operation to a mapped peer, by loads and stores.

use std::ptr;

use super::block::Spans;
use super::sides::{Operation, Walks, whole_elements};
use crate::memory::{GateUsers, PREFETCHED_BLOCK, Sink, Update, Walk};
use crate::protocol::wire::Action;
use crate::raw::peer::Mapped;
use crate::sync::Thread;

/// A long accumulate lets other atomics in after this many bytes.
pub const ATOMIC_STRETCH: usize = 64 << 10;
/// Up to this length it goes in stretches that prefetch. Longer ones come from main memory, where
/// that makes them slower.
const CACHED: usize = 4 << 20;

/// Applies a contiguous operation of up to [`ATOMIC_STRETCH`] bytes.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn apply_block(
    mapped: &Mapped,
    gate_users: &GateUsers,
    thread: &Thread,
    action: Action,
    target: Sink<'_>,
    spans: Spans,
) {
    match spans.update(action) {
        Some(update) => mapped.control.header.gate.update(gate_users, thread, target, update),
        None => spans.copy(action, target, thread),
    }
}

/// Does a put or get whose sides are each one run of the same blocks, such as a tile. That needs no
/// walk. Returns whether it was one.
///
/// # Safety
/// The shapes must have been measured, and the target's must lie in the peer's memory.
#[inline]
pub unsafe fn try_copy_run(
    mapped: &Mapped,
    thread: &Thread,
    operation: &Operation<'_>,
    offset: isize,
) -> bool {
    let (base, shape) = match (operation.action, operation.input, operation.output) {
        (Action::Put, Some(input), _) => (input.base, input.shape),
        (Action::Get, _, Some(output)) => (output.base.cast_const(), output.shape),
        _ => return false,
    };
    let runs = shape.as_one_run().zip(operation.target.shape.as_one_run());
    let Some((own, theirs)) = runs.filter(|(a, b)| (a.len, a.count) == (b.len, b.count)) else {
        return false;
    };
    // SAFETY: the caller's promise.
    unsafe {
        let target = Sink::new(ptr::with_exposed_provenance(mapped.base), theirs.moved(offset));
        Spans::of_run(base, own).copy(operation.action, target, thread);
    }
    true
}

/// # Safety
/// What is left of the target must lie in the peer's memory.
#[inline]
pub unsafe fn apply(
    mapped: &Mapped,
    gate_users: &GateUsers,
    thread: &Thread,
    action: Action,
    walks: &mut Walks<'_>,
) {
    let Walks { mut total, mut carried, ref target, ref mut input, ref mut output } = *walks;
    // SAFETY: the caller's promise.
    let memory =
        &mut unsafe { Walk::at(ptr::with_exposed_provenance(mapped.base), target.clone()) };
    let Some(kernel) = action.kernel() else {
        return match (input, output) {
            (Some(input), _) => {
                thread.unfenced.set(1);
                store(memory, input, total)
            }
            (None, output) => fetch(memory, output.as_mut().expect("a get has one"), total),
        };
    };
    thread.unfenced.set(1);
    let stretch = if total <= CACHED { PREFETCHED_BLOCK } else { ATOMIC_STRETCH };
    while total > 0 {
        // Where the operand is the shorter, the rest is only read.
        let mut input = input.as_mut().filter(|_| carried > 0);
        let left = if input.is_some() { carried } else { total };
        let bytes = left.min(whole_elements(action, stretch));
        mapped.control.header.gate.exclusive(gate_users, |exclusive| {
            match (output.as_mut(), &input) {
                (Some(output), None) => fetch(memory, output, bytes),
                (Some(output), Some(_)) => fetch(&mut memory.clone(), output, bytes),
                (None, _) => {}
            }
            if let Some(input) = &mut input {
                memory.zip(
                    input,
                    bytes,
                    #[inline(always)]
                    |target, operand| {
                        exclusive.apply(target, Update::Combine { kernel, operand, old: None });
                    },
                );
            }
        });
        (carried, total) = (carried.saturating_sub(bytes), total - bytes);
    }
}

fn store(memory: &mut Walk<'_, true>, input: &mut Walk<'_, false>, bytes: usize) {
    memory.zip(
        input,
        bytes,
        #[inline(always)]
        |target, input| target.copy_from(input),
    );
}

fn fetch(memory: &mut Walk<'_, true>, output: &mut Walk<'_, true>, bytes: usize) {
    memory.zip(
        output,
        bytes,
        #[inline(always)]
        |target, output| output.copy_from(target.as_source()),
    );
}
