//! Kernels on a random graph, whose edges are computed. Each rank has a block of the vertices.

use super::{Addressed, Mover, Router, Sums, below, sum, time, visit_prefetched};
use crate::case::WORD;
use crate::event::Fault;
use crate::worker::expect;
use crate::worker::special::scramble;
use crate::worker::timer::Timer;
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

    #[inline]
    fn neighbours(self, vertex: usize) -> impl Iterator<Item = usize> {
        let edges = vertex * DEGREE..(vertex + 1) * DEGREE;
        edges.map(move |edge| below(scramble(edge as u64), self.vertices))
    }

    /// The owner of `vertex`, and what to send there to give it `word`.
    #[inline]
    fn address(self, vertex: usize, word: u64) -> (usize, Addressed) {
        (
            vertex >> self.shift,
            Addressed { offset: (vertex & ((1 << self.shift) - 1)) as u32, word },
        )
    }
}

/// A round is a whole search from vertex 0, which finds each vertex's parent.
pub fn bfs<M: Mover>(mover: &M, timer: &Timer, bytes: usize) -> f64 {
    const NONE: u64 = u64::MAX;
    let (mut parents, mut router) = (vec![NONE; bytes / WORD], mover.router::<Addressed>());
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
                graph.neighbours(vertex).map(move |next| graph.address(next, vertex as u64))
            });
            let visit = |incoming: &[Addressed]| {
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
    for (vertex, &parent) in (graph.first..).zip(&parents).filter(|(_, parent)| **parent != NONE) {
        if !(vertex == 0 || graph.neighbours(parent as usize).any(|child| child == vertex)) {
            Fault::Wrong.end_job(format!("vertex {vertex} has no edge from its parent"));
        }
        reached += DEGREE as u64;
    }
    let edges = sum(edges);
    expect(edges, sum(reached), "the number of edges seen from rank", rank);
    timing.nanoseconds * f64::from(timer.role.ranks) / edges as f64
}

/// A round is one iteration, in which each vertex adds shares of its score to its neighbours'.
pub fn page_rank<M: Mover>(mover: &M, timer: &Timer, bytes: usize) -> f64 {
    let (len, mut sums) = (bytes / WORD, mover.sums(bytes / WORD));
    let (graph, mut scores) = (Graph::new(timer, len), vec![1.0; len]);
    let shares = |(vertex, score): (usize, &f64)| {
        let share = score * (DAMPING / DEGREE as f64);
        graph.neighbours(vertex).map(move |neighbour| (neighbour, share))
    };
    let mut iterate = |scores: &mut [f64], batch| {
        sums.add((graph.first..).zip(&*scores).flat_map(shares), batch);
        sums.with_local(|sums| {
            scores
                .iter_mut()
                .zip(sums)
                .for_each(|(score, sum)| *score = 1.0 - DAMPING + mem::take(sum));
        });
    };
    let timing = time(timer, M::BATCHES, |batch| iterate(&mut scores, batch));

    // Each vertex has a weight, and what one more iteration sends must weigh what arrives.
    let weigh = |(vertex, share): (usize, f64)| (scramble(vertex as u64) % 1024) as f64 * share;
    let sent = sum::<f64>((graph.first..).zip(&scores).flat_map(shares).map(weigh).sum());
    iterate(&mut scores, M::BATCHES[0]);
    let arrived = (graph.first..).zip(scores.iter().map(|score| score - (1.0 - DAMPING)));
    let arrived = sum::<f64>(arrived.map(weigh).sum());
    if (sent / arrived - 1.0).abs() > 1e-9 {
        Fault::Wrong.end_job(format!("the shares weigh {arrived} instead of {sent}"));
    }
    timing.nanoseconds / (len * DEGREE) as f64
}
