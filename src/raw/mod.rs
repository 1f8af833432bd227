//! The untyped layer under the safe API and the drop-in: bytes, displacement units, and epochs as
//! plain calls.
//!
//! Most programs want the safe API instead. This one follows chapter 12 of MPI 4.1 closely, for
//! those who bind another interface to Farside.

// A `Window` owns parts that each have their own folder and private state. Any thread may use any
// of them. From the bottom up:
//
// | Folder       | State           | Job                                                       |
// |--------------|-----------------|-----------------------------------------------------------|
// | `context.rs` | `WindowContext` | The window's name, its engine, and this rank's memory     |
// | `diagnose/`  |                 | Stall reports, deadlocks, and ranks that have left early  |
// | `peer/`      | `Peers`         | Each peer's route and size, and sending to a remote one   |
// | `epoch/`     | `EpochState`    | Locks, fences, post and start, flushes, barriers          |
// | `operation/` |                 | One path for a word, and one for everything else          |
// | `create/`    | `Team`          | Agreeing on a window, and mapping the neighbours' memory  |
// | `runtime/`   | `Runtime`       | Start-up, the networks, and shutdown                      |

mod activity;
mod context;
mod create;
mod diagnose;
mod epoch;
mod operation;
mod peer;
mod pool;
mod runtime;
mod window;

#[cfg(all(test, not(loom)))]
pub(crate) use create::Team;
pub use create::{Memory, WindowSpec};
pub(crate) use diagnose::{Left, Watchdog};
pub use epoch::FenceHints;
pub use operation::{COPIED_PUT_BYTES, Input, Output, Request, Routes, Target, Word};
pub(crate) use peer::RefusalCount;
pub use pool::Pool;
pub use runtime::{Runtime, abort};
pub use window::{Flavor, Segment, Window};
#[cfg(test)]
pub(crate) use {peer::Extents, window::Parts, window::Process};

pub use crate::memory::{Block, Element, Kernel, Layout, Run, SIGNALS, Shape};
pub use crate::progress::HostAccess;
pub(crate) use crate::protocol::{BarrierKind, wire::Action, wire::IndexedOperation};
pub use crate::sync::LockKind;
