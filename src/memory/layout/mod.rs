//! Where the bytes of an operation lie, and copying by that description.
//!
//! A [`Shape`] is a length, a [`Run`] or some copies of a [`Layout`], which its maker owns and any
//! thread may read. A [`Cursor`] borrows a shape for one call, and hands out its runs. A [`Walk`]
//! adds an address, and so hands out spans of memory, [`Source`] and [`Sink`], which any thread may
//! use for as long as the memory is lent. Only [`racy`] touches memory that a peer may use.

mod blocks;
mod cursor;
mod leaves;
mod listed;
mod measure;
mod pace;
pub(crate) mod racy;
mod run;
mod shape;
mod span;
#[cfg(all(test, not(loom)))]
mod tests;
mod walk;

pub(super) use blocks::Blocks;
pub(crate) use cursor::Cursor;
pub(crate) use listed::{Entry, LISTED_RUN, Listed, Scattered};
pub(crate) use measure::Measure;
pub use run::Run;
pub use shape::{Layout, Shape};
pub(crate) use span::{Sink, Source, Tail};
pub(crate) use walk::Walk;
