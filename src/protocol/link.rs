//! The origin's way to one remote rank of one window, as far as issuing threads touch it.
//!
//! A thread appends to a lane under that lane's lock. Only the endpoint empties lanes, and it
//! sends what it took before anyone else can use it, so a flush covers every operation whose call
//! has returned. Puts and gets use the lane of their thread; atomics all use the first, which
//! keeps them in the order that MPI demands of one process.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

use super::flags::{AtomicFlags, Flags, Lanes};
use super::lane::{Item, Lane};
use super::site::Count;
use super::wire::{self, Action, Extent, Place};
use super::{Address, WindowId};
use crate::memory::Run;
use crate::sync::{AtomicU32, AtomicU64, Biased, Mutex, OnceLock, Thread, fence};

const LINE: usize = 64;

/// The sizes that suit one kind of connection.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The longest request or reply.
    pub frame: usize,
    /// A frame takes no more lists or items of up to a cache line once it is this long, so that
    /// the target starts on a burst while the origin goes on. It holds at least one such item.
    pub burst: usize,
    /// The bytes of requests, replies and long transfers that may be unacknowledged.
    pub credit: u64,
    /// Contiguous puts and gets from this length on are long transfers.
    pub long_from: usize,
    /// The longest long transfer.
    pub long_piece: usize,
    /// How many long transfers may be outstanding.
    pub long_transfers: u32,
}

impl Limits {
    #[inline(always)]
    fn frame_for(&self, run: Run) -> usize {
        if run.len * run.count <= LINE { self.burst } else { self.frame }
    }

    /// The most bytes that one item may cover; whole cache lines, where frames are that long.
    #[inline(always)]
    pub fn piece(&self) -> usize {
        let room = (self.frame - wire::OVERHEAD).min(wire::MAX_BLOCK);
        if room > LINE { room & !(LINE - 1) } else { room }
    }
}

pub struct Link {
    pub window: WindowId,
    pub address: Address,
    pub limits: Limits,
    /// `limits.piece()`.
    pub piece: usize,
    pub flags: AtomicFlags,
    first_lane: Biased<Lane>,
    other_lanes: [OnceLock<Box<CachePadded<Biased<Lane>>>>; Lanes::COUNT - 1],
    /// The position up to which frames are complete at both ends; see [`super::Receipt`].
    pub(super) acknowledged: AtomicU64,
    /// The batches and long transfers that have borrowed a user's buffer, and those that are done.
    pub(super) borrowers: AtomicU32,
    pub(super) returners: Count,
    pub(super) long_transfers: AtomicU32,
    /// How many flushes have begun.
    pub(super) flushes: AtomicU64,
    /// The addresses of the first refused access that has not been reported.
    pub(super) fault: Mutex<Option<Range<i128>>>,
    /// The target's answer to `AskExtent`.
    pub extent: OnceLock<Extent>,
}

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

#[inline(always)]
fn lane_of(thread: &Thread, action: Action) -> usize {
    match action {
        Action::Put | Action::Get | Action::Probe => thread.index % Lanes::COUNT,
        Action::Accumulate(_) | Action::GetAccumulate(_) | Action::Swap => 0,
    }
}

impl Link {
    pub fn new(window: WindowId, address: Address, limits: Limits) -> Self {
        Self {
            window,
            address,
            limits,
            piece: limits.piece(),
            flags: AtomicFlags::default(),
            first_lane: Biased::default(),
            other_lanes: Default::default(),
            acknowledged: AtomicU64::default(),
            borrowers: AtomicU32::default(),
            returners: Count::default(),
            long_transfers: AtomicU32::default(),
            flushes: AtomicU64::default(),
            fault: Mutex::default(),
            extent: OnceLock::new(),
        }
    }

    #[inline(always)]
    fn made_lane(&self, index: usize) -> Option<&Biased<Lane>> {
        match index.checked_sub(1) {
            None => Some(&self.first_lane),
            Some(other) => self.other_lanes[other].get().map(|lane| &***lane),
        }
    }

    #[inline(always)]
    pub(super) fn lane(&self, index: usize) -> &Biased<Lane> {
        self.made_lane(index)
            .unwrap_or_else(|| self.other_lanes[index - 1].get_or_init(Box::default))
    }

    /// Frees the buffers of empty lanes.
    pub fn trim(&self, thread: &'static Thread) {
        for lane in Lanes::ALL.filter_map(|index| self.made_lane(index)) {
            lane.with(thread, |lane| {
                if lane.batch.is_empty() {
                    *lane = Lane::default();
                }
            });
        }
    }

    /// How many bytes the next item should cover, at most `piece`. Long operations are cut to fill
    /// their frames, as a message costs much the same whatever its length.
    pub fn next_piece(&self, thread: &'static Thread, action: Action) -> usize {
        let used =
            self.lane(lane_of(thread, action)).with(thread, |lane| lane.batch.used_by(action));
        let room = self.piece.saturating_sub(used) & !(LINE - 1);
        if room > self.uncut() { room } else { self.piece }
    }

    /// Operations up to this length are not worth cutting.
    #[inline(always)]
    pub fn uncut(&self) -> usize {
        self.piece / 8
    }

    /// Appends an item of at most `piece` bytes, its list included. `fill` adds its payload and its
    /// reply's sinks.
    #[inline(always)]
    pub fn issue(
        &self,
        thread: &'static Thread,
        action: Action,
        place @ Place { run, list }: Place<'_>,
        fill: impl FnOnce(&mut Item<'_>),
    ) -> Issued {
        let (index, key) = (lane_of(thread, action), action.key(place));
        let limit = match size_of_val(list) {
            0 => self.limits.frame_for(run),
            listed => self.limits.burst.saturating_sub(listed).max(wire::OVERHEAD + run.len),
        };
        self.lane(index).with(
            thread,
            #[inline(always)]
            |lane| {
                if !lane.batch.has_room_for(action, run, limit) {
                    return Issued::Full(index);
                }
                let issued = if lane.continues(key) {
                    Issued::Done
                } else {
                    self.open_record(lane, index, key, place, action.fetches())
                };
                lane.batch.frame.reserve(wire::item_bytes(action, run));
                lane.batch.add_item(action, run, fill);
                issued
            },
        )
    }

    /// [`issue`](Self::issue) for the common case, in few instructions: the thread owns its lane,
    /// and the item joins the last record in room that is there. Returns whether that was so.
    #[inline(always)]
    pub fn try_join(
        &self,
        thread: &'static Thread,
        action: Action,
        run: Run,
        fill: impl FnOnce(&mut Item<'_>),
    ) -> bool {
        let Some(lane) = self.made_lane(lane_of(thread, action)) else { return false };
        lane.with_if_owned(
            thread,
            #[inline(always)]
            |lane: &mut Lane| {
                let joins = lane.continues(action.key(run.into()))
                    && lane.batch.has_room_for(action, run, self.limits.frame_for(run))
                    && lane.batch.has_capacity_for(action, run);
                if joins {
                    lane.batch.add_item(action, run, fill);
                }
                joins
            },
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
        if fetches && lane.batch.borrowers == 0 {
            lane.batch.borrowers = 1;
            self.borrowers.fetch_add(1, Relaxed);
        }
        let unlisted = lane.batch.is_empty() && self.flags.mark_lane(index);
        lane.open_record(key, place);
        if unlisted { Issued::Unlisted } else { Issued::Done }
    }

    /// Takes one of the places for long transfers, if one is free; its completion gives it back.
    pub fn reserve_long_transfer(&self) -> bool {
        let more = |count| (count < self.limits.long_transfers).then_some(count + 1);
        self.long_transfers.fetch_update(AcqRel, Acquire, more).is_ok()
    }

    #[inline]
    pub fn has_acknowledged(&self, position: u64) -> bool {
        self.acknowledged.load(Acquire) >= position
    }

    /// Every flush that begins after this call covers the operations issued before it.
    pub fn flushes(&self) -> u64 {
        fence(SeqCst);
        self.flushes.load(Relaxed)
    }

    /// Whether an operation still needs a user's buffer.
    #[inline]
    pub fn is_borrowing(&self) -> bool {
        // In this order, as whatever is returned was borrowed before.
        self.returners.get() != self.borrowers.load(Relaxed)
    }

    /// The addresses of an access that the target refused since the last call.
    #[inline]
    pub fn take_fault(&self) -> Option<Range<i128>> {
        if self.flags.take(Flags::FAULTED).is_empty() { None } else { self.fault.lock().take() }
    }
}
