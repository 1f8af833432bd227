//! A reference into a block that keeps the block alive.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Block;

/// A value in a block. Reaching it costs no more than through a reference.
pub struct Held<T: ?Sized> {
    value: NonNull<T>,
    block: Arc<Block>,
}

// SAFETY: a `Held` acts as a shared reference, and any thread may drop a block.
unsafe impl<T: ?Sized + Sync> Send for Held<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Held<T> {}

impl<T: ?Sized> Held<T> {
    /// # Safety
    /// `value` must point to a valid `T` in `block`, which nothing borrows mutably.
    pub unsafe fn new(value: NonNull<T>, block: Block) -> Self {
        Self { value, block: Arc::new(block) }
    }

    pub fn block(&self) -> &Block {
        &self.block
    }

    /// Holds a part of the value.
    pub fn part<U>(&self, select: impl FnOnce(&T) -> &U) -> Held<U> {
        Held { value: NonNull::from(select(self)), block: self.block.clone() }
    }
}

impl<T: ?Sized> Clone for Held<T> {
    fn clone(&self) -> Self {
        Self { value: self.value, block: self.block.clone() }
    }
}

impl<T: ?Sized> Deref for Held<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the promise made to `new`, and the block lives as long as `self`.
        unsafe { self.value.as_ref() }
    }
}
