//! Kernels on a random graph, whose edges are computed. Each rank has a block of the vertices.

use super::{Mover, Router, below, sum, time, visit_prefetched};
use crate::case::WORD;
use crate::event::Fault;
use crate::worker::expect;
use crate::worker::special::scramble;
use crate::worker::timer::Timer;
use farside::bytemuck::{self, Pod, Zeroable};
use std::mem;

const DEGREE: usize = 4;
const DAMPING: f64 = 0.85;

#[derive(Clone, Copy)]
struct Graph {
    /// The logarithm of a block's length.
    shift: u32,
    first: usize,
    vertices: usize,
}

impl Graph {
    fn new(timer: &Timer, len: usize) -> Self {
        let (rank, ranks) = (timer.role.rank as usize, timer.role.ranks as usize);
        Self { shift: len.ilog2(), first: rank * len, vertices: ranks * len }
    }

    /// The owner of each neighbour of `vertex`, and its offset there.
    #[inline]
    fn neighbours(self, vertex: usize) -> impl Iterator<Item = (usize, u32)> {
        (vertex * DEGREE..(vertex + 1) * DEGREE).map(move |edge| {
            let neighbour = below(scramble(edge as u64), self.vertices);
            (neighbour >> self.shift, (neighbour & ((1 << self.shift) - 1)) as u32)
        })
    }
}

/// A word on its way to a vertex.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "bytemuck")]
#[repr(C, packed(4))]
struct Edge {
    offset: u32,
    word: u64,
}

/// A round is a whole search from vertex 0, which finds each vertex's parent.
pub fn bfs<M: Mover>(mover: &M, timer: &Timer, bytes: usize) -> f64 {
    const NONE: u64 = u64::MAX;
    let (mut parents, mut router) = (vec![NONE; bytes / WORD], mover.router::<Edge>());
    let graph = Graph::new(timer, parents.len());
    let (mut frontier, mut next, mut edges) = (Vec::new(), Vec::new(), 0);
    let timing = time(timer, M::BATCHES, |batch| {
        parents.fill(NONE);
        if graph.first == 0 {
            parents[0] = 0;
            next.push(0);
        }
        edges = 0;
        loop {
            mem::swap(&mut frontier, &mut next);
            next.clear();
            let outgoing = frontier.iter().flat_map(|&offset| {
                let vertex = graph.first + offset as usize;
                graph
                    .neighbours(vertex)
                    .map(move |(rank, offset)| (rank, Edge { offset, word: vertex as u64 }))
            });
            let visit = |incoming: &[Edge]| {
                edges += incoming.len() as u64;
                visit_prefetched(
                    incoming,
                    &mut parents,
                    |edge| edge.offset as usize,
                    |edge, parents, at| {
                        if parents[at] == NONE {
                            parents[at] = edge.word;
                            next.push(edge.offset);
                        }
                    },
                );
            };
            if !router.route(outgoing, visit, batch) {
                break;
            }
        }
    });

    let (rank, mut reached) = (timer.role.rank as usize, 0);
    for (offset, &parent) in (0..).zip(&parents).filter(|(_, parent)| **parent != NONE) {
        let is_root = (rank, offset) == (0, 0);
        if !(is_root || graph.neighbours(parent as usize).any(|child| child == (rank, offset))) {
            Fault::Wrong
                .end_job(format!("vertex {offset} of rank {rank} has no edge from its parent"));
        }
        reached += DEGREE as u64;
    }
    let edges = sum(edges);
    expect(edges, sum(reached), "the number of edges seen from rank", rank);
    timing.nanoseconds * f64::from(timer.role.ranks) / edges as f64
}

/// A round is one iteration, in which each vertex sends its neighbours their shares of its score.
pub fn page_rank<M: Mover>(mover: &M, timer: &Timer, bytes: usize) -> f64 {
    let (len, mut router) = (bytes / WORD, mover.router::<Edge>());
    let graph = Graph::new(timer, len);
    let (mut scores, mut next) = (vec![1.0; len], vec![0.0; len]);
    let timing = time(timer, M::BATCHES, |batch| {
        next.fill(1.0 - DAMPING);
        let shares = (graph.first..).zip(&scores).flat_map(|(vertex, score): (_, &f64)| {
            let word = (score * (DAMPING / DEGREE as f64)).to_bits();
            graph.neighbours(vertex).map(move |(rank, offset)| (rank, Edge { offset, word }))
        });
        let add = |shares: &[Edge]| {
            visit_prefetched(
                shares,
                &mut next,
                |edge| edge.offset as usize,
                |edge, next, at| {
                    next[at] += f64::from_bits(edge.word);
                },
            );
        };
        router.route(shares, add, batch);
        mem::swap(&mut scores, &mut next);
    });

    // Each vertex has a weight, and what the last iteration has sent must weigh what has arrived.
    let weight = |offset: u32| (scramble(offset.into()) % 1024) as f64;
    let sent = (graph.first..).zip(&next).flat_map(|(vertex, score)| {
        graph
            .neighbours(vertex)
            .map(move |(_, offset)| weight(offset) * score * DAMPING / DEGREE as f64)
    });
    let arrived =
        (0..).zip(&scores).map(|(offset, score)| weight(offset) * (score - (1.0 - DAMPING)));
    let (sent, arrived) = (sum::<f64>(sent.sum()), sum::<f64>(arrived.sum()));
    if (sent / arrived - 1.0).abs() > 1e-9 {
        Fault::Wrong.end_job(format!("the shares weigh {arrived} instead of {sent}"));
    }
    timing.nanoseconds / (len * DEGREE) as f64
}
