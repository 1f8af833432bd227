//! One rank's part of a window, as shared between its threads and its engine.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{BarrierKind, Claim, Groups, Ranks, Route, WindowId};
use crate::memory::{Block, Control, Exposed, GateUsers, Pair};
use crate::sync::{AtomicU32, AtomicU64};

/// A rank whose control block this process has mapped, and perhaps its memory too.
#[derive(Clone)]
pub struct Neighbour {
    pub rank: u32,
    /// The address of its memory in this process.
    pub base: usize,
    pub extent: super::wire::Extent,
    pub control: Control,
    /// Keeps `base` valid, unless that is memory which this process's program has lent.
    pub _memory: Option<Arc<Block>>,
}

/// A rank of this node whose memory this process has not mapped.
pub struct NodeRank {
    pub rank: u32,
    /// The address of its memory in its own process.
    pub base: usize,
    /// Its control block, if that could be mapped. It stays valid until the closing barrier ends.
    pub control: Option<Control>,
}

pub struct LocalWindow {
    pub id: WindowId,
    pub ranks: Ranks,
    pub exposed: Exposed,
    pub gate_users: GateUsers,
    pub groups: Arc<Groups>,
    /// The ranks of this one's group, by rising rank.
    pub neighbours: Vec<Neighbour>,
    /// Whether they have mapped each other's memory.
    pub is_mapped: bool,
    /// If they have not: the ranks of this node, itself included, by rising rank.
    pub node: Vec<NodeRank>,
    /// Whether some rank is on another node.
    pub has_mpi_peers: bool,
    /// This rank's position in `neighbours`, and its entry there.
    pub place: usize,
    pub own: Neighbour,
    pub tallies: Tallies,
}

/// A number with one writer at a time, so that it needs no read-modify-write. A thread that reads
/// it sees what the writer did before.
#[derive(Default)]
pub struct Count(AtomicU32);

impl Count {
    #[inline]
    pub fn get(&self) -> u32 {
        self.0.load(Acquire)
    }

    #[inline]
    pub fn add(&self, amount: i32) {
        self.0.store(self.0.load(Relaxed).wrapping_add_signed(amount), Release);
    }
}

/// The counts that waiting threads look at.
#[derive(Default)]
pub struct Tallies {
    /// The fences that this rank has left.
    pub fences: Count,
    /// Remote origins of the exposure epoch that have not completed.
    pub exposed_to: Count,
    /// For each kind, the barriers of messages that the endpoint has finished.
    pub barriers: [Count; BarrierKind::COUNT],
    /// For each kind, the barriers in memory that this rank has entered.
    pub entered: [Count; BarrierKind::COUNT],
}

impl LocalWindow {
    /// The ranks that this one reaches by loads and stores, itself included.
    pub fn mapped(&self) -> &[Neighbour] {
        if self.is_mapped { &self.neighbours } else { std::slice::from_ref(&self.own) }
    }

    /// Whether some rank is reached by messages, so that the engine must know the window.
    pub fn has_remote_peers(&self) -> bool {
        self.mapped().len() < self.ranks.len() as usize
    }

    /// The route to poll in a wait that any rank of the window may end.
    pub fn slowest_route(&self) -> Route {
        if self.has_mpi_peers { Route::Mpi } else { Route::Inbox }
    }

    /// The position of `rank` in `neighbours`, if it is mapped.
    pub fn mapped_place(&self, rank: u32) -> Option<usize> {
        let place = self.neighbours.binary_search_by_key(&rank, |neighbour| neighbour.rank).ok();
        place.filter(|&place| self.is_mapped || place == self.place)
    }

    /// The announcements that the group has got in this fence, and the frames that are announced
    /// but not yet served. See [`Exchange::weight`](super::Exchange::weight).
    pub fn fence_balance(&self) -> &AtomicU64 {
        &self.neighbours[0].control.header.fence_balance
    }

    /// Whether the neighbour before this one has entered more barriers in memory.
    pub fn previous_neighbour_is_ahead(&self, kind: BarrierKind) -> bool {
        let theirs = self.own.control.header.arrivals[kind as usize][0].load(Acquire);
        let ours = self.tallies.entered[kind as usize].get();
        self.neighbours.len() > 1 && theirs.wrapping_sub(ours) as i32 > 0
    }

    /// How many exchange fences this rank has finished.
    #[inline]
    pub fn exchange_fences(&self) -> u32 {
        self.own.control.header.fences.load(Relaxed)
    }

    pub fn barriers(&self, kind: BarrierKind) -> u32 {
        self.tallies.barriers[kind as usize].get()
    }

    /// The claims of neighbours on the lock of the neighbour at `place`.
    pub fn claims_on(&self, place: usize) -> impl Iterator<Item = Claim> {
        let claim = move |neighbour: &Neighbour| Claim {
            rank: neighbour.rank,
            state: neighbour.control.pairs[place].claim.load(Relaxed),
        };
        self.neighbours.iter().map(claim).filter(|claim| claim.state != Claim::NONE)
    }

    /// The position of `rank` in `node`.
    pub fn node_place(&self, rank: u32) -> Option<usize> {
        self.node.binary_search_by_key(&rank, |other| other.rank).ok()
    }

    /// The claims that the ranks of `node` have made on this rank's lock without a message.
    pub fn visitor_claims(&self) -> impl Iterator<Item = Claim> {
        let claim = |(other, pair): (&NodeRank, &Pair)| Claim {
            rank: other.rank,
            state: pair.visitor_claim.load(Relaxed),
        };
        let claims = self.node.iter().zip(&self.own.control.pairs).map(claim);
        claims.filter(|claim| claim.state != Claim::NONE)
    }

    /// Whether every neighbour has closed the window.
    pub fn neighbours_have_left(&self) -> bool {
        self.own.control.header.departed.load(Acquire) as usize == self.neighbours.len() - 1
    }

    /// Whether, this rank having closed the window, no peer can touch its memory any more.
    pub fn is_deserted(&self) -> bool {
        self.neighbours_have_left()
            && (!self.has_remote_peers() || self.barriers(BarrierKind::Close) > 0)
    }
}
