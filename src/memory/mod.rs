//! Window memory: who owns it, how neighbours map it, and how bytes in it are moved and combined.

mod block;
mod blocks;
mod control;
mod cursor;
mod element;
mod exposed;
mod gate;
pub(crate) mod heap;
mod kernel;
mod layout;
mod presence;
mod ranges;
#[cfg(all(test, not(loom)))]
pub(crate) mod reference;
mod span;
#[cfg(all(test, not(loom)))]
mod tests;
mod update;
mod walk;

pub use block::Block;
pub use control::SIGNALS;
pub(crate) use control::{Control, Pair};
pub(crate) use cursor::Cursor;
pub use element::{Element, Op};
pub(crate) use exposed::{Exposed, View};
#[cfg(test)]
pub(crate) use gate::Gate;
pub(crate) use gate::Party;
pub use kernel::Kernel;
pub(crate) use kernel::PREFETCHED_BLOCK;
pub(crate) use layout::Measure;
pub use layout::{Layout, Run, Shape};
pub(crate) use presence::{Doorbell, Presence};
pub(crate) use span::{Sink, Source, Tail};
pub(crate) use update::{MAX_SWAP_BYTES, Update};
pub(crate) use walk::Walk;
