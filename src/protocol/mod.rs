//! The wire format and the state machines. No MPI, threads, clock or `unsafe`.
//!
//! Threads that issue operations touch only a [`Link`]. Everything else belongs to the
//! [`Endpoint`], which takes messages and finished transfers in and gives [`Output`]s out. It
//! reports to waiting threads through the atomics of links and [`Site`]s.

#![forbid(unsafe_code)]

mod barrier;
mod endpoint;
mod epochs;
mod flags;
mod lane;
mod link;
mod origin;
mod output;
mod ranks;
mod serve;
mod site;
mod tags;
mod target;
#[cfg(all(test, not(loom)))]
mod tests;
pub mod wire;

pub use barrier::BarrierKind;
pub use endpoint::Endpoint;
pub use epochs::{Access, Epochs, Hold, Mode, Visit};
pub use flags::{Flags, Lanes};
pub use lane::Item;
pub use link::{Issued, Limits, Link};
pub use origin::{Dispatch, LongTransfer, Receipt};
pub use output::{Output, Pool, Transfer};
pub use ranks::Ranks;
pub use site::{Claim, Neighbour, Site};
pub use tags::Tags;
pub use target::Target;

/// A process's rank in the private communicator that frames travel on.
pub type Address = u32;

/// Names a window to all its ranks: the address of its rank 0 above that process's serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowId(pub u64);

impl WindowId {
    const SERIAL_BITS: u32 = 40;

    pub fn new(leader: Address, serial: u64) -> Self {
        Self(u64::from(leader) << Self::SERIAL_BITS | serial)
    }
}

impl std::fmt::Display for WindowId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let serial = self.0 & ((1 << Self::SERIAL_BITS) - 1);
        write!(f, "window {}.{serial}", self.0 >> Self::SERIAL_BITS)
    }
}
