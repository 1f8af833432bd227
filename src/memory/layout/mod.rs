//! Where the bytes of an operation lie, and copying by that description.

mod blocks;
mod cursor;
mod shape;
mod span;
#[cfg(all(test, not(loom)))]
mod tests;
mod walk;

pub(super) use blocks::{Blocks, LINE, SHORT};
pub(crate) use cursor::Cursor;
pub(crate) use shape::Measure;
pub use shape::{Layout, Run, Shape};
pub(crate) use span::{Sink, Source, Tail};
pub(crate) use walk::Walk;
