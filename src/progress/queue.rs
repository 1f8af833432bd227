//! The queue that the engine drains in a loop: of completions, which come under the engine's lock,
//! and of links with operations, which any thread brings.

use crate::sync::{ArrayQueue, IS_MODELLED, SegQueue};

const RING: usize = if IS_MODELLED { 2 } else { 32 };

/// The ring allocates nothing; the overflow makes sure that a push never fails or waits.
///
/// Items keep their order as long as the queue is emptied before more are pushed.
pub struct Queue<T> {
    ring: ArrayQueue<T>,
    overflow: SegQueue<T>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { ring: ArrayQueue::new(RING), overflow: SegQueue::new() }
    }
}

impl<T> Queue<T> {
    pub fn push(&self, item: T) {
        self.ring.push(item).unwrap_or_else(|item| self.overflow.push(item));
    }

    pub fn pop(&self) -> Option<T> {
        self.ring.pop().or_else(|| self.overflow.pop())
    }

    pub fn is_empty(&self) -> bool {
        self.ring.is_empty() && self.overflow.is_empty()
    }

    /// [`push`](Self::push) without an atomic read-modify-write.
    #[inline]
    pub fn push_mut(&mut self, item: T) {
        self.ring.push_mut(item).unwrap_or_else(|item| self.overflow.push(item));
    }

    /// [`pop`](Self::pop) without a fence.
    #[inline]
    pub fn pop_mut(&mut self) -> Option<T> {
        self.ring.pop_mut().or_else(|| (!self.overflow.is_empty()).then(|| self.overflow.pop())?)
    }
}
