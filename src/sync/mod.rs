//! The primitives that threads and processes synchronise with.
//!
//! Everything else takes its atomics and locks from here, so that loom can stand in for them.
//!
//! Each thread has a [`Thread`] record that only it writes. Any thread may use a [`Biased`] lock, a
//! [`SpinLock`] or a [`Table`], which belong to whatever they guard. A [`TicketLock`] or
//! [`RawSpinLock`] may lie in shared memory, where the threads of all neighbours use it.

#[cfg(not(all(test, loom)))]
pub mod asymmetric;
mod biased;
#[cfg_attr(all(test, loom), path = "modelled.rs")]
mod native;
#[cfg(not(all(test, loom)))]
#[cfg_attr(all(feature = "static-tls", target_arch = "x86_64"), path = "static_slot.rs")]
mod slot;
mod spin;
mod table;
#[cfg(all(test, not(loom)))]
mod tests;
pub mod thread;
mod ticket;

pub use biased::Biased;
pub use native::*;
pub use spin::{RawSpinLock, SpinLock};
pub use table::Table;
pub use thread::Thread;
pub use ticket::{LockKind, Ticket, TicketLock, TicketState};

/// Whether this is a build for loom, in which counts that delay a rare path are tiny.
pub const IS_MODELLED: bool = cfg!(all(test, loom));
