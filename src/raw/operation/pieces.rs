//! Cuts an operation on a remote peer into items of frames and long transfers.

use std::num::NonZeroU32;

use smallvec::SmallVec;

use super::sides::{Operation, Walks, whole_elements};
use crate::error::Result;
use crate::memory::{Cursor, Entry, LISTED_RUN, Run, Sink, Walk};
use crate::protocol::wire::{Action, Guard, MAX_BLOCK, Place};
use crate::protocol::{LongBuffer, LongTransfer};
use crate::raw::peer::Remote;
use crate::sync::Thread;

pub const LIST_ENTRIES: usize = 256;

/// The least length to which a piece is cut for the sake of its reply. Any element fits it.
const LEAST_PIECE: usize = 64;

type List = SmallVec<Entry, LIST_ENTRIES>;

/// Lists the short runs that come next, as far as they are within `bytes` and fit a `piece`
/// together with their entries. Returns the block that the list scatters, unless it stays empty.
#[inline(always)]
fn take_list(target: &mut Cursor<'_>, bytes: usize, piece: usize, list: &mut List) -> Option<Run> {
    if !target.has_more_runs() {
        return None;
    }
    let mut whole = Run::block(target.offset(), 0);
    target.take_runs_while(
        #[inline(always)]
        |run| {
            let (entries, len) = (list.len() + run.count, whole.len + run.len * run.count);
            let offset = run.offset.wrapping_sub(whole.offset);
            let is_near = offset.unsigned_abs() < 1 << 30 && run.stride.unsigned_abs() < 1 << 27;
            let fits = run.count <= LISTED_RUN
                && is_near
                && entries <= LIST_ENTRIES
                && len <= bytes
                && len + entries * size_of::<Entry>() <= piece;
            if fits {
                for index in 0..run.count as isize {
                    list.push(Entry {
                        offset: (offset + index * run.stride) as i32,
                        len: run.len as u32,
                    });
                }
                whole.len = len;
            }
            fits
        },
    );
    (whole.len > 0).then_some(whole)
}

/// The length of the long transfer that the next `bytes` could start with.
#[inline]
fn long_len(action: Action, walks: &Walks<'_>, bytes: usize, long_from: usize) -> Option<usize> {
    (action.kernel().is_none() && bytes >= long_from).then_some(())?;
    let (input, output) = (walks.input.as_ref(), walks.output.as_ref());
    let lens = [walks.target.block_len(), input.map(Walk::block_len), output.map(Walk::block_len)];
    Some(lens.into_iter().flatten().fold(bytes, usize::min)).filter(|&len| len >= long_from)
}

/// Sends an operation in frames and long transfers, as far as flow control lets it be queued.
///
/// The target of a dynamic window may refuse it. Unless it is a single item, checks of all its
/// blocks go first, and a guard ties the pieces to them. So nothing is written, and nobody waits.
#[inline(never)]
pub fn send(
    remote: Remote<'_>,
    thread: &'static Thread,
    operation: &Operation<'_>,
    walks: &mut Walks<'_>,
    is_dynamic: bool,
) -> Result<()> {
    let (link, mut action, whole) = (remote.link, operation.action, walks.total);
    let output_granule = operation.output.and_then(|output| output.shape.irregular_granule());
    // A get in frames takes a request for each of them, and two more copies.
    let long_from =
        link.limits.long_from.min(if action.fetches() { link.limits.frame } else { usize::MAX });
    let (mut unchecked, mut guard) = (is_dynamic.then(|| walks.target.clone()), None);
    let mut guard_for = |first_len: usize| {
        if let Some(target) = unchecked.take().filter(|_| first_len < whole) {
            guard = NonZeroU32::new(thread.index as u32 + 1);
            send_checks(remote, thread, guard, target, whole)?;
        }
        Ok::<_, crate::Error>(guard)
    };
    while walks.total > 0 {
        if walks.carried == 0 {
            // Where the operand of a get-accumulate is the shorter, the rest is only read.
            walks.input = None;
            if let Action::GetAccumulate(kernel) = action {
                action = Action::GetAccumulate(kernel.reading());
            }
        }
        let bytes = if walks.input.is_some() { walks.carried } else { walks.total };
        let len = if let Some(len) = long_len(action, walks, bytes, long_from) {
            let buffer = match (&mut walks.input, &mut walks.output) {
                (Some(input), _) => LongBuffer::Put(input.take(len, 1)),
                (None, output) => {
                    LongBuffer::Get(output.as_mut().expect("a get has one").take(len, 1))
                }
            };
            // The channel cuts it up, so it is never one item.
            let (guard, offset) = (guard_for(0)?, walks.target.take(len, 1).offset);
            remote.send_long(thread, LongTransfer { buffer, offset, guard })?;
            len
        } else {
            let Walks { target, input, output, .. } = &mut *walks;
            let is_long =
                target.block_len().is_some_and(|len| len * target.blocks_of(len) > link.uncut());
            let mut piece = link.piece();
            // An operation that fits one item needs no checks.
            if is_long && !(is_dynamic && whole <= piece) {
                piece = link.next_piece(thread, action, piece);
            }
            if let Some(granule) = output_granule.filter(|&granule| granule < size_of::<Sink<'_>>())
            {
                // The places for the reply would otherwise take many times the memory of the frame.
                piece = (piece * granule / size_of::<Sink<'_>>()).max(piece.min(LEAST_PIECE));
            }
            let mut list = List::new();
            let run = take_list(target, bytes, piece, &mut list)
                .or_else(|| target.take_bytes(bytes.min(whole_elements(action, piece))))
                .expect("the lengths were checked");
            let len = run.len * run.count;
            let place = Place { run, list: &list, guard: guard_for(len)? };
            remote.issue(thread, action, place, |item| {
                input.iter_mut().for_each(|input| input.spans(len, |source| item.carry(source)));
                output.iter_mut().for_each(|output| output.spans(len, |sink| item.expect(sink)));
            })?;
            len
        };
        (walks.carried, walks.total) = (walks.carried.saturating_sub(len), walks.total - len);
    }
    Ok(())
}

/// Has the target look whether the next `bytes` of `target` are attached.
fn send_checks(
    remote: Remote<'_>,
    thread: &'static Thread,
    guard: Guard,
    mut target: Cursor<'_>,
    mut bytes: usize,
) -> Result<()> {
    let mut is_first = true;
    while bytes > 0 {
        let mut list = List::new();
        let run =
            take_list(&mut target, bytes, remote.link.piece(), &mut list).unwrap_or_else(|| {
                let len =
                    target.block_len().expect("the lengths were checked").min(bytes).min(MAX_BLOCK);
                target.take(len, target.blocks_of(len).min(bytes / len).min(u32::MAX as usize))
            });
        remote.issue(
            thread,
            Action::Check { is_first },
            Place { run, list: &list, guard },
            |_| {},
        )?;
        (bytes, is_first) = (bytes - run.len * run.count, false);
    }
    Ok(())
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::memory::{Layout, Shape};

    fn lists(blocks: impl IntoIterator<Item = (isize, usize)>) -> Vec<(isize, Vec<Entry>)> {
        let mut layout = Layout::default();
        blocks.into_iter().for_each(|(at, len)| layout.push(Run::block(at, len)).unwrap());
        let mut cursor = Cursor::new(Shape::Repeated { layout: &layout, count: 1, extent: 0 }, 0);
        let next = || {
            let mut list = List::new();
            let whole = take_list(&mut cursor, usize::MAX, 60_000, &mut list)?;
            Some((whole.offset, list.to_vec()))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn irregular_blocks_share_full_lists() {
        let lists = lists((0..600).map(|index| (10 * index, 1 + index as usize % 2)));
        assert_eq!(Vec::from_iter(lists.iter().map(|list| list.1.len())), [256, 256, 88]);
    }

    #[test]
    fn a_block_too_far_for_an_entry_starts_a_new_list() {
        let (far, entry) = (5 << 30, |offset, len| Entry { offset, len });
        assert_eq!(
            lists([(8, 1), (0, 2), (far, 3), (far + 9, 4)]),
            [(8, vec![entry(0, 1), entry(-8, 2)]), (far, vec![entry(0, 3), entry(9, 4)])]
        );
    }
}
