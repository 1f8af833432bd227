//! Who issues to whom.

use crate::case::{Case, Peer};
use crate::event::Fault;
use mpi::Rank;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

/// A rank that has this setting `off` is reached by Farside as if it were on another host.
pub const SHARED_MEMORY: &str = "FARSIDE_SHARED_MEMORY";

#[derive(Clone, Copy)]
pub struct Role {
    pub rank: Rank,
    pub ranks: Rank,
    pub target: Rank,
    /// The rank whose target this one is.
    pub source: Rank,
    pub issues: bool,
    pub is_target: bool,
    /// If only rank 0 and one peer take part: that peer.
    pub peer: Option<Rank>,
}

impl Role {
    /// Unless the case names a peer, each rank issues to the one half the world away, so pairs span
    /// hosts that are filled in order. Collective.
    pub fn in_case(case: &Case) -> Self {
        let world = SimpleCommunicator::world();
        let (rank, ranks) = (world.rank(), world.size());
        let peer = case.peer.map(|kind| find(kind, &world));
        let (target, source) = match peer {
            None => ((rank + ranks / 2) % ranks, (rank + ranks - ranks / 2) % ranks),
            Some(peer) if rank == 0 => (peer, peer),
            Some(peer) if rank == peer => (0, 0),
            Some(_) => (rank, rank),
        };
        let is_origin = |rank| match peer {
            None => rank < case.origins(ranks as usize) as Rank,
            Some(peer) => rank == 0 || (rank == peer && case.both_ways),
        };
        let (issues, is_target) = (is_origin(rank), is_origin(source));
        Self { rank, ranks, target, source, issues, is_target, peer }
    }
}

/// The first rank that is such a peer of rank 0. Ends the job if there is none. Collective.
fn find(kind: Peer, world: &SimpleCommunicator) -> Rank {
    const NEIGHBOUR: u8 = 0;
    const STAND_IN: u8 = 1;
    const OTHER_HOST: u8 = 2;
    let mut first_on_host = world.rank();
    world.split_shared(0).process_at_rank(0).broadcast_into(&mut first_on_host);
    let setting = std::env::var(SHARED_MEMORY).unwrap_or_default().to_ascii_lowercase();
    let is_off = matches!(setting.trim(), "off" | "0" | "false" | "no");
    let own = match (first_on_host, is_off) {
        (0, false) => NEIGHBOUR,
        (0, true) => STAND_IN,
        _ => OTHER_HOST,
    };
    let mut places = vec![0; world.size() as usize];
    world.all_gather_into(&own, &mut places[..]);
    let first = |place| (1..world.size()).find(|&rank| places[rank as usize] == place);
    let (found, wanted) = match kind {
        Peer::Neighbour => {
            (first(NEIGHBOUR).filter(|_| places[0] == NEIGHBOUR), "shares memory with rank 0")
        }
        Peer::Remote => (first(OTHER_HOST).or(first(STAND_IN)), "is on another host than rank 0"),
    };
    found.unwrap_or_else(|| Fault::Refused.end_job(format!("no rank of the job {wanted}")))
}
