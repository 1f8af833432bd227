//! Window memory: who owns it, how neighbours map it, and how bytes in it are moved and combined.
//!
//! A rank owns the [`Block`]s that it allocates, and a [`Control`] block for each window, which its
//! neighbours map. Each process has one [`ProcessPage`]. [`Exposed`] is the memory that a window
//! lets remote origins reach; they are served through a [`View`] of it. Any thread may use any of
//! these.

mod control;
mod exposed;
pub(crate) mod heap;
mod layout;
mod process_page;
mod reduce;

pub use control::*;
pub use exposed::*;
pub use heap::Block;
pub(crate) use heap::Held;
pub use layout::*;
pub use process_page::*;
pub use reduce::*;
