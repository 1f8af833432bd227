//! The untyped layer under the safe API and the drop-in: bytes, displacement units, and epochs as
//! plain calls.
//!
//! Most programs want the safe API instead. This one follows chapter 12 of MPI 4.1 closely, for
//! those who bind another interface to Farside.

mod abandoned;
mod access;
mod barrier;
mod contiguous;
mod create;
mod deferred;
mod dynamic;
mod fence;
mod flush;
mod locks;
mod mapped;
mod mapping;
mod member;
mod operations;
mod peer;
mod pieces;
mod pool;
mod port;
mod pscw;
mod request;
mod runtime;
mod scoped;
mod shaped;
mod shutdown;
mod stall;
mod window;

pub(crate) use abandoned::{Left, Lookout};
pub use fence::FenceHints;
pub use member::{Memory, WindowSpec};
pub use operations::{COPIED_PUT_BYTES, Input, Output, Routes, Target, Word};
pub use pool::Pool;
pub use request::Request;
pub use runtime::{Runtime, abort};
pub use window::{Flavor, Segment, Window};

#[cfg(test)]
pub(crate) use {peer::Extents, peer::Wiring, port::Shared, window::Parts};

pub use crate::memory::{Block, Element, Kernel, Layout, Run, SIGNALS, Shape};
pub use crate::progress::HostAccess;
pub use crate::sync::LockKind;
