//! Window memory: who owns it, how neighbours map it, and how bytes in it are moved and combined.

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
