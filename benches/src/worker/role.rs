//! Who issues to whom.

use crate::case::Case;
use mpi::Rank;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

/// Each rank issues to the one half the world away, so pairs span hosts that are filled in order.
#[derive(Clone, Copy)]
pub struct Role {
    pub rank: Rank,
    pub ranks: Rank,
    pub target: Rank,
    /// The rank whose target this one is.
    pub source: Rank,
    pub issues: bool,
    pub is_target: bool,
}

impl Role {
    pub fn in_case(case: &Case) -> Self {
        let world = SimpleCommunicator::world();
        let (rank, ranks) = (world.rank(), world.size());
        let (target, source) = ((rank + ranks / 2) % ranks, (rank + ranks - ranks / 2) % ranks);
        let origins = case.origins(ranks as usize) as Rank;
        let (issues, is_target) = (rank < origins, source < origins);
        Self { rank, ranks, target, source, issues, is_target }
    }
}
