//! Applies a bulk record to the target's memory or signals.

use std::sync::atomic::Ordering::Release;

use super::serve::{Refusals, Response};
use crate::error::Result;
use crate::memory::{Gate, GateUsers, Indexed, Run, Sink, View};
use crate::protocol::LocalWindow;
use crate::protocol::wire::{Action, Bulk, IndexedOperation, damaged};

impl IndexedOperation<'_> {
    /// Does it on `block`, which starts at byte `first`, and holds the gate once for all elements.
    /// `old` has [`reply_bytes`](Self::reply_bytes). `None` means that an offset was out of range.
    pub fn apply(
        self,
        block: Sink<'_>,
        gate: &Gate,
        users: &GateUsers,
        old: Sink<'_>,
    ) -> Option<()> {
        let elements = Indexed { block, size: self.size, offsets: self.offsets };
        match self.action.kernel() {
            Some(kernel) => gate.exclusive(users, |exclusive| {
                let old = self.action.fetches().then_some(old);
                elements.combine(exclusive, kernel, self.operands, old)
            }),
            None if self.action == Action::Put => elements.store(self.operands),
            None => elements.load(old),
        }
    }
}

/// Serves the bulk record at the front of `records`.
#[inline(never)]
pub fn serve_bulk(
    local: &LocalWindow,
    view: &mut View<'_>,
    records: &mut &[u8],
    longest_reply: usize,
    refusals: &Refusals,
    response: &mut Response,
) -> Result<()> {
    let header = &local.own.control.header;
    match Bulk::take(records)? {
        Bulk::SetSignal { .. } if refusals.all => {}
        Bulk::SetSignal { signal, value } => header.signals[signal].store(value, Release),
        Bulk::Indexed(operation) => {
            let (filled, fetched) = (response.reply.len(), operation.reply_bytes());
            if fetched > longest_reply - filled {
                return damaged("its reply would be longer than a frame");
            }
            if refusals.all {
                response.refuse(None, fetched);
                return Ok(());
            }
            response.reply.resize(filled + fetched, 0);
            let old = Sink::of(&mut response.reply[filled..]);
            let rest = local.own.extent.bytes.checked_sub(operation.first);
            let block =
                rest.and_then(|rest| view.resolve(Run::block(operation.first as isize, rest)));
            let applied = block
                .and_then(|block| operation.apply(block, &header.gate, &local.gate_users, old));
            return applied.map_or_else(|| damaged("it names an element outside the window"), Ok);
        }
    }
    Ok(())
}
