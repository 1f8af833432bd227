//! The ranks of a communicator, and the collectives with which they create a window.
//!
//! The collectives run on Farside's own routes: ranks of a node tell each other everything, and
//! nodes tell each other only a summary. So their cost grows with a node, and not with the job.

use std::sync::Arc;

use bytemuck::Pod;

use crate::error::Result;
use crate::progress::{Engine, Progress};
use crate::protocol::{Address, Endpoint, Groups, Ranks, Route, WindowId};
use crate::sync::thread;

/// What the windows of one communicator have in common.
pub(crate) struct Team {
    /// Keeps its messages apart from those of other teams.
    id: WindowId,
    pub(super) engine: Arc<Engine>,
    pub(super) ranks: Ranks,
    pub(super) rank: u32,
    /// The same for all processes of a host, even if they do not share memory.
    pub(super) host: Address,
    /// The ranks of this one's node, in order.
    pub(super) node: Vec<u32>,
    /// The two ways in which a window's ranks may meet: a node as one group, or each rank alone.
    pub(super) by_nodes: Arc<Groups>,
    pub(super) by_ranks: Arc<Groups>,
}

impl Team {
    /// `serial` tells it from the other teams with the same rank 0.
    pub fn new(engine: Arc<Engine>, ranks: Ranks, rank: u32, host: Address, serial: u64) -> Self {
        let node_of = |rank| engine.routing.node_of(ranks.address(rank));
        Self {
            id: WindowId::new(ranks.address(0), serial),
            node: (0..ranks.len()).filter(|&other| node_of(other) == node_of(rank)).collect(),
            by_nodes: Arc::new(Groups::of_nodes(rank, &ranks, &engine.routing)),
            by_ranks: Arc::new(Groups::of_ranks(rank, ranks.len())),
            engine,
            ranks,
            rank,
            host,
        }
    }

    pub(super) fn is_one_node(&self) -> bool {
        self.node.len() == self.ranks.len() as usize
    }

    fn slowest_route(&self) -> Route {
        if self.is_one_node() { Route::Inbox } else { Route::Mpi }
    }
}

/// A team while it creates a window. The engine expects its messages until this is dropped.
pub(super) struct Collectives<'a> {
    pub team: &'a Team,
    progress: &'a Progress,
}

impl<'a> Collectives<'a> {
    pub fn begin(team: &'a Team, progress: &'a Progress) -> Result<Self> {
        let collectives = Self { team, progress };
        collectives.run(|endpoint| endpoint.change_users(team.slowest_route(), 1))?;
        Ok(collectives)
    }

    fn run<R>(&self, step: impl FnOnce(&mut Endpoint) -> R) -> Result<R> {
        self.progress.run(&self.team.engine, thread::current(), |endpoint| Ok(step(endpoint)))
    }

    fn send<T: Pod>(&self, to: u32, values: &[T]) -> Result<()> {
        let Team { id, ranks, .. } = self.team;
        self.run(|endpoint| {
            endpoint.send_note(ranks.address(to), *id, bytemuck::cast_slice(values))
        })
    }

    fn receive<T: Pod>(&self, from: u32, values: &mut [T]) -> Result<()> {
        let (team, bytes) = (self.team, bytemuck::cast_slice_mut(values));
        let (address, mut taken) = (team.ranks.address(from), Ok(false));
        let has_come = || {
            taken = self.run(|endpoint| endpoint.take_note(address, team.id, bytes));
            taken != Ok(false)
        };
        let stall =
            || format!("creating a window waits for rank {from}, or for one that it waits for");
        self.progress.wait(team.engine.routing.route(address), has_come, stall)?;
        taken.map(drop)
    }

    /// The value of each of `ranks`, which rise and include this one (Bruck's algorithm).
    pub fn all_gather<T: Pod>(&self, ranks: &[u32], value: T) -> Result<Vec<T>> {
        let (count, own) = (ranks.len(), ranks.partition_point(|&rank| rank < self.team.rank));
        let (mut values, mut known) = (vec![value; count], 1);
        while known < count {
            let more = known.min(count - known);
            self.send(ranks[(own + count - known) % count], &values[..more])?;
            self.receive(ranks[(own + known) % count], &mut values[known..known + more])?;
            known += more;
        }
        values.rotate_right(own);
        Ok(values)
    }

    /// Raises each of `words`, on which the ranks of a node agree, to its maximum over all nodes.
    /// The first rank of each node does that with the other nodes, and then tells its own.
    pub fn max_over_nodes(&self, words: &mut [u64]) -> Result<()> {
        let team = self.team;
        if team.rank != team.node[0] {
            return self.receive(team.node[0], words);
        }
        let mut theirs = vec![0; words.len()];
        for &(to, from) in &team.by_nodes.leaders {
            self.send(to, words)?;
            self.receive(from, &mut theirs)?;
            words.iter_mut().zip(&theirs).for_each(|(word, &other)| *word = other.max(*word));
        }
        team.node[1..].iter().try_for_each(|&rank| self.send(rank, words))
    }
}

impl Drop for Collectives<'_> {
    fn drop(&mut self) {
        // After a failure nothing is polled any more.
        let _ = self.run(|endpoint| endpoint.change_users(self.team.slowest_route(), -1));
        if self.team.engine.is_urgent() {
            // A message has yet to leave, and the program may not call again soon.
            self.progress.wake_thread_if_parked();
        }
    }
}
