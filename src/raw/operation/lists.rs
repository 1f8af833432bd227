//! Sends an operation on irregular blocks straight from the list that its layout keeps.

use super::pieces::LIST_ENTRIES;
use super::sides::Operation;
use crate::error::Result;
use crate::memory::{Entry, Listed, Run, Scattered, Sink, Source};
use crate::protocol::wire::Place;
use crate::raw::peer::Remote;
use crate::sync::Thread;

/// Splits off the entries that fit a `piece` together with their bytes, and returns those too.
#[inline]
fn take_piece<'a>(entries: &mut &'a [Entry], piece: usize) -> (&'a [Entry], usize) {
    let bytes_of = |list: &[Entry]| list.iter().map(|entry| entry.len as usize).sum();
    let mut list = &entries[..entries.len().min(LIST_ENTRIES)];
    let mut bytes: usize = bytes_of(list);
    while bytes + size_of_val(list) > piece {
        let (last, others) = list.split_last().expect("an empty list fits");
        (list, bytes) = (others, bytes - last.len as usize);
    }
    *entries = &entries[list.len()..];
    (list, bytes)
}

/// Sends the operation if the target has a list, and it has one buffer: an input with the same
/// list, or any that is contiguous. Returns whether it did.
///
/// # Safety
/// As for the operation, whose shapes must have been measured. `total` is their length.
#[inline]
pub unsafe fn try_send(
    remote: Remote<'_>,
    thread: &'static Thread,
    &Operation { action, input, output, target }: &Operation<'_>,
    (offset, total): (isize, usize),
    is_dynamic: bool,
) -> Result<bool> {
    let (base, shape) = match (input, output) {
        (Some(input), None) => (input.base, input.shape),
        (None, Some(output)) => (output.base.cast_const(), output.shape),
        _ => return Ok(false),
    };
    let piece = remote.link.piece();
    let suits = |listed: &Listed<'_>| {
        !listed.is_sink_packed
            && (listed.is_source_packed || input.is_some())
            && listed.longest() + size_of::<Entry>() <= piece
            // Several items on a dynamic window need checks ahead of them.
            && (!is_dynamic
                || (listed.entries().len() <= LIST_ENTRIES
                    && total + size_of_val(listed.entries()) <= piece))
    };
    let Some(listed) = Listed::of(target.shape, shape).filter(suits) else { return Ok(false) };
    let (mut entries, mut done) = (listed.entries(), 0);
    while !entries.is_empty() {
        let (list, bytes) = take_piece(&mut entries, piece);
        let (run, packed) =
            (Run::block(offset.wrapping_add(listed.first()), bytes), Run::block(done, bytes));
        // SAFETY: the caller's promise; these are the next bytes of the buffer.
        remote.issue(thread, action, Place { run, list, guard: None }, |item| unsafe {
            if input.is_none() {
                item.expect(Sink::new(base, packed));
            } else if listed.is_source_packed {
                item.carry(Source::new(base, packed));
            } else {
                let first = base.expose_provenance().wrapping_add_signed(listed.first());
                item.carry_scattered(Scattered::new(first, list, bytes));
            }
        })?;
        done += bytes as isize;
    }
    Ok(true)
}
