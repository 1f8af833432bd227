//! How the ranks of a window are grouped for fences and barriers.
//!
//! The ranks of a group meet by stores in shared memory, and groups meet by messages. A group is
//! either a node, or one rank. Its first rank is its leader.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{Address, Ranks, Routing};
use crate::memory::ANNOUNCEMENTS;

/// The frames from one group to another must fit the count in a header.
const LARGEST_EXCHANGING_GROUP: u32 = 1023;

/// What one rank needs to know of the groups. It does not grow with the number of ranks.
pub struct Groups {
    pub count: u32,
    /// For each `k`, the leaders of the groups `2^k` after this rank's, and `2^k` before it.
    pub leaders: Vec<(u32, u32)>,
    /// `None` if a rank would have more groups to announce to than a barrier would cost.
    pub exchange: Option<Exchange>,
}

/// Who announces to whom in a fence that is one exchange. The ranks of a group take the other
/// groups in turn, starting from the next.
pub struct Exchange {
    /// The ranks that this one announces to, one in each of its groups. They do the same for it.
    pub partners: Vec<u32>,
    /// The groups in order; empty if each is one rank.
    nodes: IndexMap<Address, Node, FxBuildHasher>,
    own: Position,
}

#[derive(Clone, Copy)]
struct Node {
    leader: u32,
    size: u32,
}

/// The index of a group among so many, and its number of ranks.
#[derive(Clone, Copy)]
struct Position {
    index: u32,
    count: u32,
    size: u32,
}

impl Position {
    /// The index of the group that is `distance` further round the ring.
    fn after(self, distance: u32) -> u32 {
        (self.index + distance) % self.count
    }

    /// The place in this group of the rank that announces to `other`, and which of its
    /// announcements that is.
    fn announcer_for(self, other: u32) -> (usize, usize) {
        let between = (other + self.count - self.index - 1) % self.count;
        ((between % self.size) as usize, (between / self.size) as usize)
    }

    /// The groups that the rank at `place` announces to.
    fn announced_by(self, place: u32) -> impl Iterator<Item = u32> {
        (place + 1..self.count)
            .step_by(self.size as usize)
            .map(move |distance| self.after(distance))
    }

    fn leaders(self, leader_of: impl Fn(u32) -> u32) -> Vec<(u32, u32)> {
        let distances =
            (0..u32::BITS).map(|k| 1 << k).take_while(|&distance| distance < self.count);
        let pair = |d| (leader_of(self.after(d)), leader_of(self.after(self.count - d)));
        distances.map(pair).collect()
    }
}

impl Groups {
    /// Each rank on its own.
    pub fn of_ranks(rank: u32, count: u32) -> Self {
        let own = Position { index: rank, count, size: 1 };
        let exchange = || Exchange {
            partners: own.announced_by(0).collect(),
            nodes: IndexMap::default(),
            own,
        };
        let exchange = (count as usize <= ANNOUNCEMENTS + 1).then(exchange);
        Self { count, leaders: own.leaders(|rank| rank), exchange }
    }

    /// The ranks of each node together.
    pub fn of_nodes(rank: u32, ranks: &Ranks, routing: &Routing) -> Self {
        let node_of = |rank| routing.node_of(ranks.address(rank));
        // Calls `visit` with each rank, the index of its node, and its place in that node.
        let walk = |visit: &mut dyn FnMut(u32, usize, u32)| {
            let (mut nodes, mut last) = (IndexMap::<_, Node, FxBuildHasher>::default(), (None, 0));
            for rank in 0..ranks.len() {
                let id = node_of(rank);
                if last.0 != Some(id) {
                    let entry = nodes.entry(id);
                    last = (Some(id), entry.index());
                    entry.or_insert(Node { leader: rank, size: 0 });
                }
                let node = &mut nodes[last.1];
                visit(rank, last.1, node.size);
                node.size += 1;
            }
            nodes
        };
        let (mut index, mut place) = (0, 0);
        let nodes = walk(&mut |other, its_node, its_place| {
            if other == rank {
                (index, place) = (its_node as u32, its_place);
            }
        });
        let count = nodes.len() as u32;
        let position = |index: u32| Position { index, count, size: nodes[index as usize].size };
        let (own, leaders) =
            (position(index), position(index).leaders(|at| nodes[at as usize].leader));
        let can_exchange = |node: &Node| {
            node.size <= LARGEST_EXCHANGING_GROUP && count - 1 <= node.size * ANNOUNCEMENTS as u32
        };
        if !nodes.values().all(can_exchange) {
            return Self { count, leaders, exchange: None };
        }
        let wanted: Vec<_> = (own.announced_by(place))
            .map(|other| (other as usize, position(other).announcer_for(index).0 as u32))
            .collect();
        let mut partners = vec![0; wanted.len()];
        walk(&mut |other, its_node, its_place| {
            if let Some(slot) = wanted.iter().position(|&wanted| wanted == (its_node, its_place)) {
                partners[slot] = other;
            }
        });
        Self { count, leaders, exchange: Some(Exchange { partners, nodes, own }) }
    }
}

impl Exchange {
    /// What an announcement of so many frames adds to the balance of the group that gets it. Each
    /// of those frames takes one away.
    pub fn weight(announced: Option<u32>) -> u64 {
        announced.map_or(u64::MAX, |frames| 1 << 32 | u64::from(frames))
    }

    /// The balance once all the other of `groups` have announced, and their frames have come.
    pub fn settled(groups: u32) -> u64 {
        u64::from(groups - 1) << 32
    }

    pub fn announces_to(&self, rank: u32) -> bool {
        self.partners.contains(&rank)
    }

    /// See [`Position::announcer_for`]; `None` for a rank of this group.
    pub fn announcer_for(
        &self,
        rank: u32,
        address: Address,
        routing: &Routing,
    ) -> Option<(usize, usize)> {
        let group = self.nodes.get_index_of(&routing.node_of(address)).map_or(rank, |at| at as u32);
        (group != self.own.index).then(|| self.own.announcer_for(group))
    }
}
