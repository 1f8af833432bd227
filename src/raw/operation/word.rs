//! The path for a word: one element of 4 or 8 bytes, on a peer that needs no lock or message now.
//!
//! Such an operation on a mapped peer takes a few nanoseconds, so every call and spilled register
//! shows. All of this is inlined into the caller, and calls nothing before it is sure to succeed. It
//! declines whatever else it meets, errors included, and leaves that to the other paths.
//!
//! Debug builds do not inline it, as each copy would add many kilobytes to its caller's stack.

use std::hint::cold_path;

use super::Routes;
use super::buffers::Contiguous;
use super::misses::ends_period;
use crate::protocol::wire::Action;
use crate::raw::Window;
use crate::raw::peer::Reach;
use crate::sync::thread;

impl Window {
    /// Does the operation if it is on a word, and takes no lock or message. Returns whether it did.
    ///
    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn perform_word(
        &self,
        routes: Routes,
        action: Action,
        rank: i32,
        displacement: isize,
        buffers: Contiguous,
    ) -> bool {
        // A macro, so that each length gets code in which it is a constant.
        macro_rules! of_length {
            ($len:literal) => {
                // SAFETY: the caller's promise.
                unsafe {
                    self.word(
                        routes,
                        action,
                        rank,
                        displacement,
                        Contiguous { len: $len, ..buffers },
                    )
                }
            };
        }
        let is_done = if buffers.len == 8 {
            of_length!(8)
        } else {
            cold_path();
            buffers.len == 4 && of_length!(4)
        };
        if !is_done {
            cold_path();
        }
        is_done
    }

    /// # Safety
    /// As for the operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn word(
        &self,
        routes: Routes,
        action: Action,
        rank: i32,
        displacement: isize,
        buffers: Contiguous,
    ) -> bool {
        let (len, pipeline) = (buffers.len, &self.pipelining.pipeline);
        if routes == Routes::Mapped && pipeline.is_on() {
            return false;
        }
        let Some(peer) = self.peers.get(rank) else { return false };
        if !peer.access.is_open() {
            return false;
        }
        let Some(offset) = peer.word_offset(displacement, len) else { return false };
        let Some(thread) = thread::registered() else { return false };
        if action.kernel().is_some_and(|kernel| kernel.element().size() != len) {
            return false;
        }
        // SAFETY: the caller's promise.
        let spans = unsafe { buffers.spans() };
        match &peer.reach {
            Reach::Remote(_) if routes == Routes::Mapped => false,
            Reach::Mapped(mapped) => {
                // SAFETY: the peer has checked the range.
                let target = unsafe { mapped.block(offset, len) };
                let (gate, process_page) = (|| &mapped.control.header.gate, mapped.process_page);
                let volume = &thread.mapped[usize::from(action.writes())];
                if ends_period(volume) {
                    return false;
                }
                if routes == Routes::Any && pipeline.is_on() {
                    cold_path();
                    // SAFETY: the caller lends its buffer until a call that drains the pipeline.
                    let word = unsafe { spans.deferred(action, gate(), target) };
                    let is_taken = word.is_some_and(|word| pipeline.try_push(thread, word));
                    if is_taken {
                        volume.count(len);
                    }
                    return is_taken;
                }
                match spans.update(action) {
                    None => spans.copy(action, target, thread),
                    Some(update) if gate().try_word(process_page, thread, target, update) => {}
                    Some(_) => return false,
                }
                volume.count(len);
                true
            }
            Reach::Remote(link) => {
                // Not rare, but slow enough that a jump does not show.
                cold_path();
                spans.try_join(link, thread, false, action, offset)
            }
        }
    }
}
