//! The completion queue. Whatever happens is only put here; the engine takes it out in a loop.

use std::sync::Arc;

use crate::protocol::Link;
use crate::sync::{ArrayQueue, IS_MODELLED, SegQueue};
use crate::transport::Completion;

const RING: usize = if IS_MODELLED { 2 } else { 32 };

pub enum Event {
    Completed(Completion),
    /// A thread has left operations in a link's lanes.
    Listed(Arc<Link>),
}

/// The ring allocates nothing; the overflow makes sure that a push never fails or waits.
///
/// Frames keep their order across the two: the thread that pushes them is the one that pops, and
/// it empties the queue before it polls again.
pub struct CompletionQueue {
    ring: ArrayQueue<Event>,
    overflow: SegQueue<Event>,
}

impl CompletionQueue {
    pub fn new() -> Self {
        Self { ring: ArrayQueue::new(RING), overflow: SegQueue::new() }
    }

    #[inline(always)]
    pub fn push(&self, event: Event) {
        if let Err(event) = self.ring.push(event) {
            self.overflow.push(event);
        }
    }

    #[inline]
    pub fn pop(&self) -> Option<Event> {
        // Popping an empty queue costs a fence, and most polls find it empty.
        if !self.ring.is_empty() {
            self.ring.pop()
        } else if !self.overflow.is_empty() {
            self.overflow.pop()
        } else {
            None
        }
    }
}
