//! Cuts an operation on a remote peer into items of frames and long transfers.

use std::mem;

use super::port::Remote;
use super::shaped::{Buffers, whole_elements};
use super::{Flavor, Window};
use crate::error::Result;
use crate::memory::Cursor;
use crate::protocol::LongTransfer;
use crate::protocol::wire::Action;
use crate::sync::Thread;
use crate::transport::Effort;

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
        .then(|| buffers.common_block(target, bytes))?;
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
            let run = target
                .take_bytes(bytes.min(whole_elements(action, piece)))
                .expect("the lengths were checked");
            let len = run.len * run.count;
            self.port.issue(thread, remote, action, run, |item| {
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
