//! The arithmetic of accumulates, and what makes it atomic.

mod element;
mod gate;
mod kernel;
#[cfg(all(test, not(loom)))]
pub(crate) mod reference;
#[cfg(all(test, not(loom)))]
mod tests;
mod update;

pub use element::{Element, Op};
pub(crate) use gate::{Gate, Party};
pub use kernel::Kernel;
pub(crate) use kernel::PREFETCHED_BLOCK;
pub(crate) use update::{MAX_SWAP_BYTES, Update};
