//! One rank's part of a window, as shared between its threads and its engine.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};

use super::{BarrierKind, Ranks, WindowId};
use crate::memory::{Block, Control, Exposed, Party};
use crate::sync::{AtomicU32, LockKind, Mutex};

/// A rank whose memory this process reaches by loads and stores.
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

/// A rank that holds a lock or waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Claim {
    pub rank: u32,
    pub state: u32,
}

impl Claim {
    pub const NONE: u32 = 0;
    const QUEUED: u32 = 4;

    #[inline]
    pub fn state(kind: LockKind, queued: bool) -> u32 {
        (1 + kind as u32) | if queued { Self::QUEUED } else { 0 }
    }

    pub fn is_queued(self) -> bool {
        self.state & Self::QUEUED != 0
    }

    pub fn is_exclusive(self) -> bool {
        self.state & !Self::QUEUED == Self::state(LockKind::Exclusive, false)
    }
}

pub struct Site {
    pub id: WindowId,
    pub ranks: Ranks,
    pub exposed: Exposed,
    pub party: Party,
    /// By rising rank, this one included.
    pub neighbours: Vec<Neighbour>,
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

    pub(super) fn clear(&self) {
        self.0.store(0, Relaxed);
    }
}

/// What the endpoint tells waiting threads.
#[derive(Default)]
pub struct Tallies {
    /// Peers whose operations of this exchange fence are complete here.
    pub fenced: Count,
    /// Remote origins of the exposure epoch that have not completed.
    pub exposed_to: Count,
    /// Finished barriers of each kind. Where all ranks are mapped there is no endpoint, and the
    /// thread that enters a barrier counts it.
    pub barriers: [Count; BarrierKind::COUNT],
    /// The latest answer to `AskClaims`; the asker takes it.
    pub claims: Mutex<Option<Vec<Claim>>>,
}

impl Site {
    /// Whether some rank is reached by messages, so that the engine must know the window.
    pub fn has_remote_peers(&self) -> bool {
        self.neighbours.len() < self.ranks.len() as usize
    }

    pub fn place_of(&self, rank: u32) -> Option<usize> {
        self.neighbours.binary_search_by_key(&rank, |neighbour| neighbour.rank).ok()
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
