//! The only code that sends and receives messages: through the host MPI, or through a neighbour's
//! inbox.
//!
//! Connecting gives a [`Network`], which any thread may read, and its [`Transport`], which an
//! engine owns and uses under its lock. That is a `Router` in a real job: it picks `shared` or
//! `mpi` for each output, and polls each only as far as the [`PollScope`] asks.

mod mpi;
mod network;
mod router;
mod shared;

pub use self::mpi::{Comm, CommCache, abort, at_finalize, hook};
pub use self::network::Network;
pub use self::shared::{CALL_BYTES, CallBox, InboxProbe, writes_in_a_lap};
use crate::error::Result;
use crate::protocol::{Address, LongBuffer, Output, Pool, Transfer};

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
pub enum PollScope {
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

impl PollScope {
    #[inline]
    pub fn includes_mpi(self) -> bool {
        !matches!(self, Self::WithoutHost | Self::Inbox)
    }
}

/// What the engine needs of a network. The simulator brings its own.
pub trait Transport: Send {
    /// Starts `output`. Never waits for a peer.
    fn transmit(&mut self, output: Output, scope: PollScope, pool: &mut Pool) -> Result<()>;

    /// Reports what has completed; frames from one peer come in the order sent. Each frame is
    /// recycled, in the order reported, before the next poll.
    fn poll(
        &mut self,
        scope: PollScope,
        pool: &mut Pool,
        report: &mut dyn FnMut(Completion),
    ) -> Result<()>;

    /// Where neighbours call this process.
    fn call_box(&self) -> Option<&'static CallBox> {
        None
    }

    /// Where this process calls another of its node.
    fn call_box_of(&mut self, _peer: Address) -> Option<&'static CallBox> {
        None
    }

    /// Has thorough polls wake that process if it leaves its call unanswered, as for a frame.
    /// It has answered so many calls without that since the last time.
    fn watch_call(&mut self, _peer: Address, _prompt_calls: u64) {}

    /// Does a put or get at `address` in a process of this node, without its help. Returns whether
    /// that could be done. It cannot once the peer's transport has halted.
    fn copy_directly(&mut self, _peer: Address, _buffer: LongBuffer, _address: usize) -> bool {
        false
    }

    /// A look at the inbox that needs no lock, if there is an inbox.
    fn inbox_probe(&self) -> Option<InboxProbe> {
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
