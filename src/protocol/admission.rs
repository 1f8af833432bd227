//! How a rank shows its node that it has come as far as an origin's fence or start.
//!
//! The frames of an active epoch are not acknowledged, and wait at the target until it is ready. A
//! copy by the kernel cannot wait there, so its origin looks in the target's control block first.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::LocalWindow;
use crate::memory::ControlBlock;

/// What a target must show before an origin may reach its memory without a frame.
#[derive(Clone, Copy)]
pub struct Admission {
    /// The exchange fences that it has finished.
    pub(super) fences: u32,
    /// The origin's frames that close an active epoch, all of which it has served.
    pub(super) closings: u32,
    /// Whether it has posted since the last of those.
    pub(super) needs_post: bool,
}

impl Admission {
    /// Whether the owner of `control` shows this to the rank at `place` of its node.
    pub fn is_shown(self, control: &ControlBlock, place: usize) -> bool {
        let shown = control.pairs[place].admission.load(Acquire);
        shown & !1 == self.closings << 1
            && (shown & 1 == 1 || !self.needs_post)
            && control.header.fences.load(Acquire).wrapping_sub(self.fences) as i32 >= 0
    }
}

pub(super) fn show_fences(local: &LocalWindow, fences: u32) {
    local.own.control.header.fences.store(fences, Release);
}

/// For the origin at `place` of this node.
pub(super) fn show_to(local: &LocalWindow, place: usize, closings: u32, has_posted: bool) {
    let shown = closings << 1 | u32::from(has_posted);
    local.own.control.pairs[place].admission.store(shown, Release);
}
