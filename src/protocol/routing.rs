//! How messages reach each process of a network, and the sizes that suit each way.

use std::sync::Arc;

use super::{Address, wire};

/// The way that messages take to a process. Mapped peers of a window need none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Its queue in shared memory.
    Inbox,
    /// The host MPI's point-to-point calls.
    Mpi,
}

/// The sizes that suit one route.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The longest request or reply.
    pub frame: usize,
    /// A frame takes no more lists or items of up to a cache line once it is this long, so that
    /// the target starts on a burst while the origin goes on. It holds at least one such item.
    pub burst: usize,
    /// The credit that keeps a link with a short round trip busy. Large jobs start with less.
    pub credit: usize,
    /// More credit than this would gain nothing.
    pub most_credit: usize,
    /// Contiguous puts and gets from this length on are long transfers.
    pub long_from: usize,
    /// The longest piece of a long transfer.
    pub long_piece: usize,
    /// How many such pieces may be outstanding on a link.
    pub long_pieces: u32,
}

/// A frame is not made shorter than this for want of credit.
const SHORTEST_FRAME: usize = 1024;

impl Limits {
    /// The longest frame for a peer that has given so much credit.
    pub fn frame_within(&self, credit: usize) -> usize {
        credit.max(SHORTEST_FRAME + wire::OVERHEAD + 64).min(self.frame)
    }
}

/// The same on all processes of a network, but for `neighbours`.
pub struct Routing {
    pub inbox: Limits,
    /// Its frames and pieces are the longest of any route.
    pub mpi: Limits,
    /// The processes of this one's *node*, which are those that share memory with it, in order.
    pub neighbours: Vec<Address>,
    /// By address, the lowest address of each process's node.
    pub nodes: Arc<[Address]>,
    /// The bytes that a process may hold for its links, as origin and as target together.
    pub budget: usize,
}

impl Routing {
    pub fn node_of(&self, address: Address) -> Address {
        self.nodes[address as usize]
    }

    pub fn route(&self, to: Address) -> Route {
        if self.neighbours.binary_search(&to).is_ok() { Route::Inbox } else { Route::Mpi }
    }

    pub fn limits(&self, route: Route) -> &Limits {
        match route {
            Route::Inbox => &self.inbox,
            Route::Mpi => &self.mpi,
        }
    }
}
