//! A link's lanes: issuing threads add operations to them, and the endpoint empties them.
//!
//! A thread appends to a lane under that lane's lock. Only the endpoint empties lanes, and it
//! queues what it took before anyone else can use it, so a flush covers every operation whose call
//! has returned.
//!
//! Each thread starts with a lane of its own. All atomics use the first lane, which keeps them in
//! the order that MPI demands of one process. So with its first atomic a thread moves there for
//! good, and whatever it has left in its own lane is sent before the contents of the first lane.
//! That keeps all of a thread's operations in order.

use std::sync::atomic::Ordering::Relaxed;

use super::Link;
use crate::memory::{Run, Sink};
use crate::protocol::budget::SMALLEST_LANE;
use crate::protocol::origin::Lanes;
use crate::protocol::origin::lane::{Batch, Item, Lane};
use crate::protocol::output::Pool;
use crate::protocol::wire::{self, Action, HEADER, Place};
use crate::sync::{Biased, Thread};

const LINE: usize = 64;

/// What the issuer of an operation must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Issued {
    Done,
    /// Done, but the engine must be told that the link has operations.
    Unlisted,
    /// Not done: send this lane and try again.
    Full(usize),
}

fn is_atomic(action: Action) -> bool {
    matches!(action, Action::Accumulate(_) | Action::GetAccumulate(_) | Action::Swap)
}

impl Link {
    /// The lane in which the thread has left its operations so far.
    #[inline]
    fn lane_of(&self, thread: &Thread) -> usize {
        let own = thread.index % Lanes::COUNT;
        if own == 0 || self.moved_lanes.load(Relaxed) >> own & 1 != 0 { 0 } else { own }
    }

    /// The lane for `action`, to which the thread moves if it has to.
    #[inline]
    fn lane_for(&self, thread: &Thread, action: Action) -> usize {
        let lane = self.lane_of(thread);
        if lane != 0 && is_atomic(action) {
            self.moved_lanes.fetch_or(1 << lane, Relaxed);
            return 0;
        }
        lane
    }

    #[inline]
    pub(super) fn made_lane(&self, index: usize) -> Option<&Biased<Lane>> {
        match index.checked_sub(1) {
            None => Some(&self.first_lane),
            Some(other) => self.other_lanes[other].get().map(|lane| &***lane),
        }
    }

    #[inline]
    fn lane(&self, index: usize) -> &Biased<Lane> {
        let make = || {
            self.budget.change_lanes(1);
            Box::default()
        };
        self.made_lane(index).unwrap_or_else(|| self.other_lanes[index - 1].get_or_init(make))
    }

    /// Empties the first lane if it is among `lanes` and has operations. Returns its batch, and the
    /// other lanes to empty. Their batches must be sent before it, to keep each thread's order.
    #[inline]
    pub(in crate::protocol::origin) fn take_first(
        &self,
        lanes: Lanes,
        thread: &'static Thread,
        pool: &mut Pool,
    ) -> (Option<Batch>, Lanes) {
        if !(lanes.has_first() && self.flags.take_lanes(Lanes::only(0)).has_first()) {
            return (None, self.flags.take_lanes(lanes.but_first()));
        }
        // It is taken first, so that the other lanes then hold all that came before its contents.
        let first = self.take_batch(0, thread, pool);
        let others = lanes.with(self.moved_lanes.load(Relaxed)).but_first();
        (Some(first), self.flags.take_lanes(others))
    }

    /// Empties a lane, which gets spare buffers in return if the budget lets it hold them.
    #[inline(always)]
    pub(in crate::protocol::origin) fn take_batch(
        &self,
        index: usize,
        thread: &'static Thread,
        pool: &mut Pool,
    ) -> Batch {
        let allowance = self.budget.allowance();
        self.lane(index).with(
            thread,
            #[inline(always)]
            |lane| {
                let batch = lane.take(pool);
                let memory = lane.batch.memory();
                // While there is plenty, a lane's share need not follow each change of buffers.
                if memory > lane.charged || allowance != usize::MAX {
                    if memory > allowance.min(16 * self.frame_limit()) {
                        lane.batch = Batch::default();
                    }
                    self.charge(lane);
                }
                batch
            },
        )
    }

    /// Tells the budget what the lane holds now.
    #[cold]
    fn charge(&self, lane: &mut Lane) {
        let change = lane.batch.memory() as isize - lane.charged as isize;
        if change != 0 {
            lane.charged = lane.batch.memory();
            self.charged.fetch_add(change, Relaxed);
            self.budget.change_bytes(change);
        }
    }

    /// Frees the buffers of empty lanes, if other lanes are short of memory.
    pub fn trim(&self, thread: &'static Thread) {
        if self.budget.is_plentiful() {
            return;
        }
        for lane in Lanes::ALL.filter_map(|index| self.made_lane(index)) {
            lane.with(thread, |lane| {
                if lane.batch.is_empty() {
                    lane.batch = Batch::default();
                    self.charge(lane);
                }
            });
        }
    }

    #[inline]
    pub(in crate::protocol::origin) fn frame_limit(&self) -> usize {
        self.frame_limit.load(Relaxed)
    }

    #[inline]
    pub(in crate::protocol::origin) fn fit_frames_to(&self, credit: usize) {
        let limit = self.limits.frame_within(credit);
        if limit != self.frame_limit() {
            self.frame_limit.store(limit, Relaxed);
        }
    }

    /// The length up to which a frame takes an item like `run`.
    #[inline]
    fn limit_for(&self, run: Run) -> usize {
        let frame = self.frame_limit();
        if run.len * run.count <= LINE { frame.min(self.limits.burst) } else { frame }
    }

    /// The most bytes that one item should cover; whole cache lines, where frames are that long.
    #[inline]
    pub fn piece(&self) -> usize {
        let room = (self.frame_limit() - wire::OVERHEAD).min(wire::MAX_BLOCK);
        if room > LINE { room & !(LINE - 1) } else { room }
    }

    /// How many bytes the next item should cover, at most `piece`. Long operations are cut to fill
    /// their frames, as a message costs much the same whatever its length.
    pub fn next_piece(&self, thread: &'static Thread, action: Action, piece: usize) -> usize {
        let lane = self.lane(self.lane_for(thread, action));
        let used = lane.with(thread, |lane| lane.batch.used_by(action));
        let room = piece.saturating_sub(used) & !(LINE - 1);
        if room > self.uncut() { room } else { piece }
    }

    /// Operations up to this length are not worth cutting.
    #[inline]
    pub fn uncut(&self) -> usize {
        self.frame_limit().min(wire::MAX_BLOCK) / 8
    }

    /// Appends an item of at most a [`piece`](Self::piece), its list included. `fill` adds its
    /// payload and its reply's sinks.
    #[inline(always)]
    pub fn issue(
        &self,
        thread: &'static Thread,
        action: Action,
        place @ Place { run, list, .. }: Place<'_>,
        fill: impl FnOnce(&mut Item<'_>),
    ) -> Issued {
        let (index, key) = (self.lane_for(thread, action), action.key(place));
        let limit = match size_of_val(list) {
            0 => self.limit_for(run),
            listed => self.frame_limit().min(self.limits.burst).saturating_sub(listed),
        };
        let needed = wire::item_bytes(action, run) + size_of_val(list);
        self.lane(index).with(
            thread,
            #[inline(always)]
            |lane| {
                let batch = &lane.batch;
                let has_capacity = batch.frame.len().max(HEADER) + needed <= batch.frame.capacity()
                    && batch.has_sink_for(action);
                let is_within_budget =
                    || !action.fetches() || lane.charged <= self.budget.allowance();
                if !(batch.is_empty()
                    || (batch.has_room_for(action, run, limit) && is_within_budget()))
                    || !(has_capacity || self.grow(lane, needed, action))
                {
                    return Issued::Full(index);
                }
                let issued = if lane.continues(key) {
                    Issued::Done
                } else {
                    self.open_record(lane, index, key, place, action.fetches())
                };
                lane.batch.add_item(action, run, fill);
                lane.allow_up_to(self.frame_limit().min(self.limits.burst));
                // An item may scatter its reply over many places.
                if action.fetches() && lane.batch.memory() > lane.charged {
                    self.charge(lane);
                }
                issued
            },
        )
    }

    /// Makes room for `needed` more bytes and a sink, unless the budget wants the lane sent first.
    #[cold]
    fn grow(&self, lane: &mut Lane, needed: usize, action: Action) -> bool {
        let batch = &mut lane.batch;
        let (len, capacity) = (batch.frame.len(), batch.frame.capacity());
        let least = len.max(HEADER) + needed;
        let more_sinks = if batch.has_sink_for(action) { 0 } else { batch.sinks.len() / 2 + 4 };
        let sink_bytes = batch.memory() - capacity + more_sinks * size_of::<Sink<'_>>();
        let allowed = self.budget.allowance().saturating_sub(sink_bytes);
        if least > allowed && !batch.is_empty() {
            return false;
        }
        if least > capacity {
            let doubled = (2 * capacity).max(SMALLEST_LANE).min(allowed).min(self.frame_limit());
            batch.frame.reserve_exact(doubled.max(least) - len);
        }
        batch.frame.resize(len.max(HEADER), 0);
        batch.sinks.reserve_exact(more_sinks);
        self.charge(lane);
        true
    }

    /// [`issue`](Self::issue) for the common case, in few instructions: one block joins other items
    /// of the thread's lane, in room that is there. Returns whether that was so. The thread must own
    /// the lane, unless it `may_lock`.
    #[inline(always)]
    pub fn try_join(
        &self,
        thread: &'static Thread,
        may_lock: bool,
        action: Action,
        run: Run,
        fill: impl FnOnce(&mut Item<'_>),
    ) -> bool {
        let index = self.lane_of(thread);
        let Some(lane) = self.made_lane(index).filter(|_| index == 0 || !is_atomic(action)) else {
            return false;
        };
        lane.with_if_owned_or(
            thread,
            #[inline(always)]
            || may_lock && self.flags.has_lane(index),
            #[inline(always)]
            |lane| lane.try_add(action, run, fill),
        ) == Some(true)
    }

    #[inline(never)]
    fn open_record(
        &self,
        lane: &mut Lane,
        index: usize,
        key: u64,
        place: Place<'_>,
        fetches: bool,
    ) -> Issued {
        let unlisted = lane.batch.is_empty() && self.flags.mark_lane(index);
        // After the mark, so that a thread which sees the loan also finds its lane.
        if fetches && lane.batch.loans.is_empty() {
            lane.batch.loans.first = self.new_loan();
        }
        lane.open_record(key, place);
        if unlisted { Issued::Unlisted } else { Issued::Done }
    }
}
