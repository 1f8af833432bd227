//! Where a thread keeps the address of its record.

use std::cell::Cell;

use super::Thread;

thread_local! {
    // No destructor, so that it still works in those of other thread-locals.
    static CURRENT: Cell<Option<&'static Thread>> = const { Cell::new(None) };
}

#[inline(always)]
pub fn get() -> Option<&'static Thread> {
    CURRENT.with(Cell::get)
}

pub fn replace(record: Option<&'static Thread>) -> Option<&'static Thread> {
    CURRENT.with(|current| current.replace(record))
}
