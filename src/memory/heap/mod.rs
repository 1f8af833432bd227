//! Memory that the other processes of this host can map.

mod arenas;
mod block;
mod held;
mod ranges;
#[cfg(all(test, not(loom)))]
mod tests;

pub use arenas::{Location, locate, map};
pub use block::Block;
pub use held::Held;
