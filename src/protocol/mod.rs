//! The wire format and the state machines. No MPI, threads, clock or `unsafe`.
//!
//! | Type | One for each | Who touches it |
//! |---|---|---|
//! | [`Endpoint`] | Network | Whichever thread holds the engine |
//! | [`LocalWindow`] | Window | Any thread; it is fixed, but for the counts that the endpoint raises |
//! | [`Link`] | Window and remote peer | Issuing threads, and the endpoint |
//! | [`Epochs`] | Window | The window's threads, under a lock |
//!
//! The endpoint owns the state of `origin`, `target` and `barrier` for every window. It takes
//! messages and finished transfers in, and gives [`Output`]s out. It reports to waiting threads
//! through the atomics of links and local windows.

#![forbid(unsafe_code)]

mod admission;
mod barrier;
mod budget;
mod endpoint;
mod epochs;
mod groups;
mod local_window;
mod locks;
mod origin;
mod output;
mod ranks;
mod routing;
mod target;
#[cfg(all(test, not(loom)))]
mod tests;
pub mod wire;

pub use admission::Admission;
pub use barrier::BarrierKind;
pub use budget::LaneBudget;
pub use endpoint::Endpoint;
pub use epochs::{Access, AccessedRank, Epochs, Hold, Mode};
pub use groups::{Exchange, Groups};
pub use local_window::{LocalWindow, Neighbour, NodeRank};
pub use locks::{Claim, Wait};
pub use origin::{
    Acknowledge, Dispatch, Flags, Issued, Item, Lanes, Link, LongBuffer, LongTransfer, Receipt,
    Refusal, Tags,
};
#[cfg(all(test, not(loom)))]
pub use output::Outputs;
pub use output::{Output, Pool, Transfer};
pub use ranks::Ranks;
pub use routing::{Limits, Route, Routing};
pub use target::{CallRequest, TargetState};

/// A process's rank in the private communicator that frames travel on.
pub type Address = u32;

/// Names a window to all its ranks: the address of its rank 0 above that process's serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowId(pub u64);

impl WindowId {
    const SERIAL_BITS: u32 = 40;
    /// For messages that belong to no window.
    const NONE: Self = Self(u64::MAX);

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
