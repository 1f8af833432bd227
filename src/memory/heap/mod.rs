//! Memory that the other processes of this host can map.
//!
//! A [`Block`] owns its bytes, and a [`Held`] shares a value in one. Blocks are cut from arenas,
//! each a `Mapping` of a file or segment that neighbours find by a [`Location`]. A neighbour maps
//! an arena once for all the blocks that it views, so a small window costs no descriptor and no
//! mapping. Any thread may use any of these.
//!
//! The registration caches of RDMA libraries pin pages, and learn that an address has lost its
//! pages only by hooking libc. So a page that exists stays for as long as its arena does, and each
//! process gives up an arena by libc's `munmap`. For the same reason no block is ever moved.

mod arenas;
mod backing;
mod block;
mod fork;
mod held;
mod huge_pages;
mod mapping;
mod pages;
mod ranges;
#[cfg(all(test, not(loom)))]
mod tests;

pub use arenas::{Location, locate, map};
pub use block::Block;
pub use held::Held;
pub(crate) use huge_pages::{HUGE_PAGE, ask_for_huge_pages};
