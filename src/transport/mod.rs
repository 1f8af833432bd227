//! The only code that moves bytes: through the host MPI, or through a neighbour's inbox.

mod abort;
mod arrivals;
mod cache;
mod comm;
mod haste;
pub mod hook;
mod inbox;
mod messages;
mod neighbours;
mod network;
mod posted;
mod request;
#[cfg(all(test, not(loom)))]
mod tests;
mod wires;

pub use abort::abort;
pub use cache::{CommCache, at_finalize};
pub use comm::Comm;
pub use inbox::Peephole;
pub use network::Network;

use crate::error::Result;
use crate::protocol::{Address, Output, Pool, Transfer};

/// Where a received frame lies until it is recycled.
#[derive(Clone, Copy, Debug)]
pub enum Slot {
    Posted(u32),
    Inbox(u32),
}

#[derive(Clone, Copy, Debug)]
pub enum Completion {
    Frame { from: Address, slot: Slot },
    Transferred(Transfer),
}

/// How much a poll may and should do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Shared memory alone: this thread may not call the host MPI now.
    WithoutHost,
    /// The inbox alone, for a wait on a neighbour. What it makes the rank send may take any route.
    Inbox,
    /// From inside the host's progress loop, which must not be entered again.
    Nested,
    /// Only where Farside's own messages can be.
    Quick,
    /// For a wait that drags on: also lets the host progress the program's own messages, and
    /// wakes neighbours that leave frames unread.
    Thorough,
}

impl Effort {
    #[inline]
    pub fn includes_mpi(self) -> bool {
        !matches!(self, Self::WithoutHost | Self::Inbox)
    }
}

/// What the engine needs of a network. The simulator brings its own.
pub trait Transport: Send {
    /// Starts `output`. Never waits for a peer.
    fn transmit(&mut self, output: Output, effort: Effort, pool: &mut Pool) -> Result<()>;

    /// Reports what has completed; frames from one peer come in the order sent. Each frame is
    /// recycled, in the order reported, before the next poll.
    fn poll(
        &mut self,
        effort: Effort,
        pool: &mut Pool,
        report: &mut dyn FnMut(Completion),
    ) -> Result<()>;

    /// A look at the inbox that needs no lock, if there is an inbox.
    fn peephole(&self) -> Option<Peephole> {
        None
    }

    fn frame(&self, slot: Slot) -> &[u8];

    fn recycle(&mut self, slot: Slot) -> Result<()>;

    /// Whether everything transmitted has left.
    fn is_idle(&self) -> bool;

    /// Says whether frames are to be expected through the host MPI. At first they are not.
    fn expect_mpi(&mut self, _expected: bool) {}

    /// Stops for good. Afterwards no span of an output is touched.
    fn halt(&mut self);

    /// Frees what peers write to, once every process of the network has halted.
    fn release(&mut self) {}
}
