//! One operation on a list of elements of one rank, as distributed arrays issue them.

use super::buffers::Contiguous;
use crate::error::{Error, Result};
use crate::memory::{Run, Sink};
use crate::protocol::wire::{BULK_HEAD, Bulk, IndexedOperation};
use crate::raw::Window;
use crate::raw::peer::Remote;
use crate::sync::thread;
use crate::transport::PollScope;

/// On a mapped peer, other atomics are let in after so many elements.
const STRETCH: usize = 4096;
/// The most frames that are served before a long call goes on.
const FRAMES_IN_A_ROW: usize = 16;

impl Window {
    /// Does `operation` on `rank`, after what the thread has issued to it, and fetches into `old`
    /// if its action does. The window's unit is the size of an element, and it is not dynamic.
    /// The offsets and operands are read before the call returns.
    ///
    /// # Safety
    /// `old` must be valid for the operation's reply, and otherwise unused, while it is lent. The
    /// offsets must be in range, or else a remote rank takes the frame for damaged.
    pub(crate) unsafe fn indexed(
        &self,
        rank: i32,
        operation: IndexedOperation<'_>,
        old: *mut u8,
    ) -> Result<()> {
        let (peer, thread) = (self.access(rank)?, thread::current());
        let IndexedOperation { action, size, first, offsets, operands } = operation;
        let parts = |most: usize| {
            // Equal parts, so that no frame is nearly empty.
            let count = offsets.len().div_ceil(offsets.len().div_ceil(most).max(1)).max(1);
            (0..offsets.len()).step_by(count).map(move |start| {
                let part = operation.part(start, count.min(offsets.len() - start));
                let place = Run::block(action.reply(start * size) as isize, part.reply_bytes());
                // SAFETY: the caller's promise.
                (part, unsafe { Sink::new(old, place) })
            })
        };
        if let Some(mapped) = peer.mapped() {
            self.drain_pipeline(thread);
            let rest = self.peers.learn_extent(peer)?.bytes.saturating_sub(first);
            // SAFETY: these bytes lie within the peer's memory.
            let block = unsafe { mapped.block(first as isize, rest) };
            let (gate, users) = (&mapped.control.header.gate, &self.local_window().gate_users);
            for (part, old) in parts(STRETCH) {
                if part.apply(block, gate, users, old).is_none() {
                    return Err(Error::Protocol("it names an element outside the window"));
                }
            }
            thread.unfenced.set(1);
            thread.mapped[usize::from(action.writes())].count(size * offsets.len());
        } else if let Some(remote) = self.peers.remote(peer) {
            let carried = size_of::<u32>() + if operands.len() > size { size } else { 0 };
            let room = remote.link.piece().saturating_sub(BULK_HEAD + size);
            let most = room / carried.max(action.reply(size));
            if most == 0 {
                // SAFETY: the caller's promise.
                return parts(1)
                    .try_for_each(|(one, old)| unsafe { self.long_element(rank, one, old) });
            }
            parts(most).try_for_each(|(part, old)| {
                send_bulk(remote, Bulk::Indexed(part), action.fetches().then_some(old))
            })?;
            thread.sent.count(size * offsets.len());
        }
        Ok(())
    }

    /// Serves what has arrived. A long call does this now and then, or the background thread would,
    /// at the price of a switch between threads.
    pub(crate) fn serve_peers(&self) {
        let thread = thread::current();
        let _ = (0..FRAMES_IN_A_ROW).all(|_| self.progress.poll(thread, PollScope::Quick));
    }

    /// An element that no frame holds goes as an ordinary put or get.
    ///
    /// # Safety
    /// As for [`indexed`](Self::indexed).
    unsafe fn long_element(
        &self,
        rank: i32,
        one: IndexedOperation<'_>,
        old: Sink<'_>,
    ) -> Result<()> {
        let displacement = one.first / one.size + u32::from_ne_bytes(one.offsets[0]) as usize;
        let buffers = Contiguous::new(one.size, one.operands.as_ptr(), old.as_block().0);
        // SAFETY: the caller's promise, and the flush ends the loan of the operand.
        unsafe { self.perform_contiguous(|| one.action, rank, displacement as isize, buffers) }?;
        if one.action.carries() { self.flush_local(rank) } else { Ok(()) }
    }
}

/// Sends `record` at once, behind all that was issued to the peer. `old` takes its reply.
pub(super) fn send_bulk(
    remote: Remote<'_>,
    record: Bulk<'_>,
    old: Option<Sink<'static>>,
) -> Result<()> {
    let (Remote { context, link, .. }, thread) = (remote, thread::current());
    let receipt =
        context.run(thread, |endpoint| Ok(endpoint.send_bulk(link, record, old, thread)))?;
    context.activity.note();
    remote.wait("a bulk operation", || link.has_reached(receipt))
}
