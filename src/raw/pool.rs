//! Spare objects of a binding, such as the handles of its requests.

use crate::sync::{Biased, thread};

/// A stack for all threads, which costs no atomic operation while one of them alone uses it.
pub struct Pool<T>(Biased<Spares<T>>);

struct Spares<T> {
    items: Vec<T>,
    is_closed: bool,
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self { items: Vec::new(), is_closed: false }
    }
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Biased::default())
    }
}

impl<T: Copy> Pool<T> {
    /// The item that was given last.
    #[inline]
    pub fn take(&self) -> Option<T> {
        self.0.with(thread::current(), |spares| spares.items.pop())
    }

    /// Keeps `item` unless the pool is closed, and returns whether it did.
    #[inline]
    #[must_use]
    pub fn give(&self, item: T) -> bool {
        self.0.with(thread::current(), |spares| {
            if !spares.is_closed {
                spares.items.push(item);
            }
            !spares.is_closed
        })
    }

    /// Takes all items, and refuses later ones.
    pub fn close(&self) -> Vec<T> {
        self.0.with(thread::current(), |spares| {
            spares.is_closed = true;
            std::mem::take(&mut spares.items)
        })
    }
}
