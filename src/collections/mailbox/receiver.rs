//! The owner's side of an exchange: receiving, replying, and finding out that all is over.
//!
//! A reply never waits for room, because every rank might be waiting in one. It joins a backlog,
//! and a rank with a backlog takes only replies. So replies always move, and with them everything
//! else.
//!
//! The end is found in waves, each of which adds up over a tree the values that idle ranks have
//! sent and received. If one wave finds as many sent as the one before found received, then none
//! was under way between the two, and no rank had work (Mattern's four counters). If nobody has
//! replied, one wave can do: no rank sends after it has been counted, so equal totals mean the end.

use std::collections::VecDeque;
use std::mem;

use bytemuck::{Pod, Zeroable, cast};
use mpi::Rank;

use super::SCOPE;
use super::outbox::{Batches, Outbox};
use super::rings::{CELLS, Heads, Kind, Rings};
use crate::Result;
use crate::window::or_abort;

/// A rank has a cell for each of its children in the tree, and then one for its parent.
const CHILDREN: usize = CELLS - 1;

/// What the owner keeps from one exchange to the next.
pub(super) struct ReceiverState<T> {
    heads: Heads,
    /// The replies that do not fill a batch yet.
    replies: Batches<T>,
    pub counts: Counts,
    /// How many waves there have been, which is how often each cell has been written.
    waves: u64,
    /// What the last wave has found.
    totals: Counts,
}

/// How many values there have been since the mailbox was made.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Counts {
    pub sent: u64,
    received: u64,
    /// The replies among those sent, plus the replies among those received.
    replies: u64,
}

impl<T: Pod> ReceiverState<T> {
    pub fn new(rings: &Rings, heads: Heads) -> Self {
        let (counts, waves, totals) = Default::default();
        Self { heads, replies: Batches::new(rings), counts, waves, totals }
    }
}

/// Replies that have found no room, oldest first.
type Backlog<T> = VecDeque<(Rank, Vec<T>)>;

pub(super) struct Receiver<'a, T, F, E> {
    rings: &'a Rings,
    pub state: &'a mut ReceiverState<T>,
    backlog: Backlog<T>,
    receive: F,
    /// The first error of `receive`. Once there is one, values are dropped.
    pub failure: Option<E>,
    /// Whether the program's `send` has returned. An idle rank then sends even short batches.
    is_ending: bool,
}

/// The way to send a batch of replies, which never waits.
fn replying<T: Pod>(
    rings: &Rings,
    backlog: &mut Backlog<T>,
    counts: &mut Counts,
) -> impl FnMut(Rank, &mut Vec<T>) -> Result<()> {
    move |rank, batch| {
        counts.sent += batch.len() as u64;
        counts.replies += batch.len() as u64;
        if !(backlog.is_empty() && rings.try_send(Kind::Reply, rank, batch)?) {
            // A short batch is copied, so that the backlog holds no half-empty buffers.
            let is_full = batch.len() == batch.capacity();
            backlog.push_back((rank, if is_full { mem::take(batch) } else { batch.clone() }));
        }
        Ok(())
    }
}

impl<'a, T: Pod, F: FnMut(&[T], &mut Outbox<'_, T>) -> Result<(), E>, E> Receiver<'a, T, F, E> {
    pub fn new(rings: &'a Rings, state: &'a mut ReceiverState<T>, receive: F) -> Self {
        Self { rings, state, backlog: Backlog::new(), receive, failure: None, is_ending: false }
    }

    /// Does a little of what there is to do, and returns whether there was anything.
    fn step(&mut self) -> Result<bool> {
        let (rings, mut worked) = (self.rings, false);
        while let Some((rank, batch)) = self.backlog.front()
            && rings.try_send(Kind::Reply, *rank, batch)?
        {
            self.backlog.pop_front();
            worked = true;
        }
        for kind in [Kind::Reply, Kind::Original] {
            if (kind == Kind::Reply || self.backlog.is_empty())
                && let Some(slot) = rings.try_take(&mut self.state.heads, kind)?
            {
                slot.lend(|values| self.handle(kind, values))?;
                worked = true;
            }
        }
        let ReceiverState { replies, counts, .. } = self.state;
        Ok(worked
            || (self.is_ending
                && replies.flush(&mut replying(rings, &mut self.backlog, counts))?))
    }

    fn handle(&mut self, kind: Kind, values: &[T]) {
        let ReceiverState { replies, counts, .. } = self.state;
        if self.failure.is_none() {
            let post = &mut replying(self.rings, &mut self.backlog, counts);
            // This may run within the program's `send`. If that caught a panic from here, these
            // values would never be counted, and the exchange would never end.
            let rings = self.rings;
            let receive = || replies.outbox(rings, post, |outbox| (self.receive)(values, outbox));
            self.failure = or_abort(rings.raw(), SCOPE, receive).err();
        }
        counts.received += values.len() as u64;
        counts.replies += if kind == Kind::Reply { values.len() as u64 } else { 0 };
    }

    /// Receives until `attempt` gives something. It is told whether this rank is idle.
    pub fn serve_until<R>(
        &mut self,
        what: &str,
        mut attempt: impl FnMut(&Self, bool) -> Result<Option<R>>,
    ) -> Result<R> {
        loop {
            let (raw, mut outcome) = (self.rings.raw(), Ok(None));
            // Work ends a wait, so only a rank that gets nowhere yields or reports a stall.
            raw.wait_until("exchange", what, || {
                let worked = self.step();
                let is_idle = worked == Ok(false) && self.backlog.is_empty();
                let has_worked = worked != Ok(false);
                outcome = worked.and_then(|_| attempt(self, is_idle));
                has_worked || !matches!(outcome, Ok(None))
            })?;
            if let Some(result) = outcome? {
                return Ok(result);
            }
        }
    }

    /// Sends a batch that is no reply, and receives what has come meanwhile.
    pub fn post(&mut self, rank: Rank, batch: &[T]) -> Result<()> {
        self.state.counts.sent += batch.len() as u64;
        let is_own = rank == self.rings.raw().rank();
        self.serve_until("a rank to make room in its mailbox", |this, _| {
            let has_room = this.backlog.is_empty()
                && (is_own || this.rings.try_send(Kind::Original, rank, batch)?);
            Ok(has_room.then_some(()))
        })?;
        if is_own {
            self.handle(Kind::Original, batch);
        }
        self.rings.raw().serve_peers();
        while self.step()? {}
        Ok(())
    }

    /// Receives until no value is under way anywhere. Returns how many all ranks have sent.
    pub fn finish(&mut self) -> Result<u64> {
        self.is_ending = true;
        let before = self.state.totals;
        loop {
            let now = self.wave()?;
            let last = mem::replace(&mut self.state.totals, now);
            if now.sent == last.received
                || (now.sent == now.received && now.replies == before.replies)
            {
                return Ok(now.sent - before.sent);
            }
        }
    }

    /// Adds up the counts of all ranks: up the tree once each is idle, and the totals down again.
    fn wave(&mut self) -> Result<Counts> {
        const WHAT: &str = "the other ranks to end it too";
        self.state.waves += 1;
        let (rings, wave) = (self.rings, self.state.waves);
        let (rank, size) = (rings.raw().rank() as usize, rings.raw().size() as usize);
        let children = CHILDREN * rank + 1..size.min(CHILDREN * (rank + 1) + 1);
        let mut totals = self.serve_until(WHAT, |this, is_idle| {
            let add = |ours: [u64; 3], cell| {
                rings
                    .read_cell(cell, wave)
                    .map(|theirs| std::array::from_fn(|at| ours[at] + theirs[at]))
            };
            let own = cast(this.state.counts);
            Ok((0..children.len()).try_fold(own, add).filter(|_| is_idle))
        })?;
        if let Some(place) = rank.checked_sub(1) {
            rings.write_cell((place / CHILDREN) as Rank, place % CHILDREN, totals)?;
            totals = self.serve_until(WHAT, |_, _| Ok(rings.read_cell(CHILDREN, wave)))?;
        }
        children
            .into_iter()
            .try_for_each(|child| rings.write_cell(child as Rank, CHILDREN, totals))?;
        Ok(cast(totals))
    }
}
