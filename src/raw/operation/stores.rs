//! Applies an operation to a mapped peer, by loads and stores.

use std::ptr;

use super::sides::{Operation, Walks, whole_elements};
use crate::memory::{GateUsers, Listed, Update, Walk};
use crate::protocol::wire::Action;
use crate::raw::peer::Mapped;
use crate::sync::Thread;

/// A long accumulate lets other atomics in after this many bytes.
pub const ATOMIC_STRETCH: usize = 64 << 10;

/// Does an operation with one buffer, whose layout is a list of short runs. Returns whether it was
/// one. An atomic must have so few bytes in `total` that one hold of the gate may cover them.
///
/// # Safety
/// The shapes must have been measured, and the target's must lie in the peer's memory.
#[inline]
pub unsafe fn try_listed(
    mapped: &Mapped,
    gate_users: &GateUsers,
    thread: &Thread,
    &Operation { action, input, output, target }: &Operation<'_>,
    (offset, total): (isize, usize),
) -> bool {
    let theirs = ptr::with_exposed_provenance_mut::<u8>(mapped.base.wrapping_add_signed(offset));
    let (listed, to, from) = match (input, output) {
        (Some(input), None) => (Listed::of(target.shape, input.shape), theirs, input.base),
        (None, Some(output)) => {
            (Listed::of(output.shape, target.shape), output.base, theirs.cast_const())
        }
        _ => return false,
    };
    let Some(listed) = listed else { return false };
    // With `MPI_BOTTOM` the offsets are addresses.
    let from = ptr::with_exposed_provenance(from.expose_provenance());
    let to = ptr::with_exposed_provenance_mut(to.expose_provenance());
    // SAFETY: the caller's promise.
    let copy = || unsafe { listed.copy(to, from) };
    let gate = &mapped.control.header.gate;
    match action.kernel() {
        None => copy(),
        Some(_) if total > ATOMIC_STRETCH => return false,
        Some(_) if action.is_copy() => gate.exclusive(gate_users, |_| copy()),
        Some(_) if listed.is_sink_packed => return false,
        Some(kernel) => gate.exclusive(gate_users, |exclusive| {
            // SAFETY: the caller's promise.
            kernel.specialised(
                #[inline(always)]
                |kernel| unsafe {
                    listed.each(
                        to,
                        from,
                        #[inline(always)]
                        |target, operand| {
                            exclusive.apply(target, Update::Combine { kernel, operand, old: None });
                        },
                    );
                },
            );
        }),
    }
    thread.unfenced.add(action.carries().into());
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
    while total > 0 {
        // Where the operand is the shorter, the rest is only read.
        let mut input = input.as_mut().filter(|_| carried > 0);
        let left = if input.is_some() { carried } else { total };
        let bytes = left.min(whole_elements(action, ATOMIC_STRETCH));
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
