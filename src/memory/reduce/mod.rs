//! The arithmetic of accumulates, and what makes it atomic.
//!
//! A [`Kernel`] is an [`Op`] on an [`Element`], and an [`Update`] adds the buffers of one call. Both
//! are plain values. Each rank's memory has one [`Gate`], which every thread and neighbour passes
//! to apply an update.

mod gate;
mod indexed;
mod kernel;
mod loops;
#[cfg(all(test, not(loom)))]
pub(crate) mod reference;
#[cfg(all(test, not(loom)))]
mod tests;
mod update;

pub use crate::element::{Element, Op};
pub(crate) use gate::{Gate, GateUsers};
pub(crate) use indexed::{Indexed, PREFETCHED_ELEMENTS};
pub use kernel::Kernel;
pub(crate) use update::{MAX_SWAP_BYTES, Update};
