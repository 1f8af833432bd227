//! Cuts an operation on a remote peer into items of frames and long transfers.

use std::mem;

use smallvec::SmallVec;

use super::port::Remote;
use super::shaped::{Buffers, whole_elements};
use super::{Flavor, Window};
use crate::error::Result;
use crate::memory::{Cursor, Run};
use crate::protocol::LongTransfer;
use crate::protocol::wire::{Action, Entry, Place};
use crate::sync::Thread;
use crate::transport::Effort;

const LIST_ENTRIES: usize = 256;
/// A longer run is cheaper as a record of its own.
const LISTED_RUN: usize = 4;

type List = SmallVec<[Entry; LIST_ENTRIES]>;

/// Lists the short runs that come next, as far as they are within `bytes` and fit a `piece`
/// together with their entries. Returns the block that the list scatters, unless it stays empty.
#[inline(always)]
fn take_list(target: &mut Cursor<'_>, bytes: usize, piece: usize, list: &mut List) -> Option<Run> {
    // A run that covers everything stays one, which a dynamic window accepts or refuses whole.
    let covers_all = |len| len * target.blocks_of(len) >= bytes;
    if !target.has_more_runs() || target.block_len().is_some_and(covers_all) {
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

/// The length of the long transfer that the next bytes could be.
#[inline]
fn long_len(
    action: Action,
    target: &Cursor<'_>,
    buffers: &Buffers<'_>,
    bytes: usize,
    remote: Remote<'_>,
) -> Option<usize> {
    let limits = &remote.link.limits;
    let len = (action.kernel().is_none() && bytes >= limits.long_from)
        .then(|| target.block_len().map(|len| buffers.common_block(len.min(bytes))))??;
    (len >= limits.long_from).then_some(len.min(limits.long_piece))
}

/// Whether the target will accept or refuse the operation as a whole.
pub(super) fn is_one_item(
    action: Action,
    target: &Cursor<'_>,
    buffers: &Buffers<'_>,
    carried: usize,
    total: usize,
    remote: Remote<'_>,
) -> bool {
    let first = target
        .clone()
        .take_bytes(total.min(whole_elements(action, remote.link.piece)))
        .expect("it is not empty");
    let is_split = carried != 0 && carried != total;
    !is_split
        && (first.len * first.count >= total
            || long_len(action, target, buffers, total, remote) == Some(total))
}

impl Window {
    /// Sends the next `bytes` of an operation.
    pub(super) fn send_pieces(
        &self,
        thread: &'static Thread,
        remote: Remote<'_>,
        action: Action,
        mut bytes: usize,
        target: &mut Cursor<'_>,
        buffers: &mut Buffers<'_>,
    ) -> Result<()> {
        // As one long transfer it needs no probe, but in frames it does.
        let mut is_unprobed = self.flavor == Flavor::Dynamic
            && long_len(action, target, buffers, bytes, remote) == Some(bytes);
        // The target of a dynamic window must see whole what it may refuse.
        let fills_frames = self.flavor != Flavor::Dynamic;
        while bytes > 0 {
            if let Some(len) = long_len(action, target, buffers, bytes, remote)
                && let Some(tag) = self.port.engine.tags.acquire(matches!(action, Action::Get))
            {
                let local = match (&mut buffers.input, &mut buffers.output) {
                    (Some(input), _) => LongTransfer::Put(input.take(len, 1)),
                    (None, output) => {
                        LongTransfer::Get(output.as_mut().expect("a get has one").take(len, 1))
                    }
                };
                self.send_long(thread, remote, local, target.take(len, 1).offset, tag)?;
                bytes -= len;
                continue;
            }
            // With every tag in flight a long block goes in frames too, as the tags may all be
            // held by transfers that wait for a lock.
            if mem::take(&mut is_unprobed) {
                self.probe(thread, remote, target.clone())?;
            }
            let link = remote.link;
            let is_long =
                target.block_len().is_some_and(|len| len * target.blocks_of(len) > link.uncut());
            let piece =
                if fills_frames && is_long { link.next_piece(thread, action) } else { link.piece };
            let mut list = List::new();
            let run = take_list(target, bytes, piece, &mut list)
                .or_else(|| target.take_bytes(bytes.min(whole_elements(action, piece))))
                .expect("the lengths were checked");
            let len = run.len * run.count;
            self.port.issue(thread, remote, action, Place { run, list: &list }, |item| {
                buffers
                    .input
                    .iter_mut()
                    .for_each(|input| input.spans(len, |source| item.carry(source)));
                buffers
                    .output
                    .iter_mut()
                    .for_each(|output| output.spans(len, |sink| item.expect(sink)));
            })?;
            bytes -= len;
        }
        Ok(())
    }

    fn send_long(
        &self,
        thread: &'static Thread,
        remote: Remote<'_>,
        local: LongTransfer,
        offset: isize,
        tag: u16,
    ) -> Result<()> {
        let stall = || self.port.stalled_on_rank("a long transfer", remote.rank);
        self.progress().wait(|| remote.link.reserve_long_transfer(), stall)?;
        let receipt = self
            .port
            .run(thread, |endpoint| Ok(endpoint.send_long(remote.link, local, offset, tag)))?;
        self.progress().poll(thread, Effort::Quick);
        self.port.wait_for("a long transfer", remote, receipt.credit)
    }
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
