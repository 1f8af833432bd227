//! Distributed arrays, grids and mailboxes, each on one window that it keeps to itself.
//!
//! | Type | Who touches it |
//! |---|---|
//! | [`Array`], [`Grid`] and their `Storage` | Any thread. A phase that lends memory takes `&mut` |
//! | [`Mailbox`] | The thread that is in an exchange, and its `Rings` any thread that sends |
//! | [`Outbox`] | One thread |
//!
//! Each window is in one `lock_all` epoch for life, and takes no locks. So something else has to
//! keep writers away from a slice. For an array or grid that is a *phase*, which `Storage` puts
//! between two barriers; for a mailbox, it is that a slot of `Rings` has one owner at a time. Both
//! rely on every rank having the same type of collection, which creating the window checks.

mod array;
mod grid;
mod mailbox;
mod storage;

pub use array::{Array, Distribution};
pub use grid::{Grid, GridSpec, Patch};
#[cfg(all(test, not(loom)))]
pub(crate) use mailbox::Geometry;
pub use mailbox::{Mailbox, Outbox, Senders};
