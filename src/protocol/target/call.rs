//! Serves a call: one operation of a neighbour, outside any frame.

use super::serve::apply_atomic;
use crate::memory::Run;
use crate::protocol::wire::Action;
use crate::protocol::{LocalWindow, WindowId};

/// An operation on one run of the target's memory. Its payload and its reply are packed.
#[derive(Clone, Copy)]
pub struct CallRequest {
    pub window: WindowId,
    pub action: Action,
    pub run: Run,
    /// Whether the data goes past the caches. Only a put or get of one block may ask for that.
    pub is_streamed: bool,
}

impl CallRequest {
    #[inline(always)]
    pub fn payload_bytes(self) -> usize {
        self.action.payload(self.run.len * self.run.count)
    }

    /// The bytes of the payload and the reply together.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.payload_bytes() + self.action.reply(self.run.len * self.run.count)
    }

    /// Returns whether the memory is exposed. Otherwise nothing is done.
    #[inline(always)]
    pub(in crate::protocol) fn serve(
        self,
        local: &LocalWindow,
        payload: &[u8],
        reply: &mut [u8],
    ) -> bool {
        let mut view = local.exposed.view();
        let Some(target) = view.resolve(self.run) else { return false };
        match self.action {
            Action::Put => target.fill_from(payload),
            Action::Get if self.is_streamed => target.stream_to(reply),
            Action::Get => target.copy_to(reply),
            action => {
                let old = action.fetches().then(|| target.matching_mut(reply));
                apply_atomic(local, action, target, payload, old);
            }
        }
        true
    }
}
