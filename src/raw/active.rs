//! Active-target synchronisation: fence, and post, start, complete and wait (MPI 4.1, sections
//! 12.5.1 and 12.5.2).

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use smallvec::SmallVec;

use super::port::Until;
use super::{Flavor, Window};
use crate::error::{Error, Result};
use crate::progress::Weight;
use crate::protocol::wire::Closing;
use crate::protocol::{BarrierKind, Dispatch, Hold, Mode, Site, Visit};
use crate::sync::{Thread, thread};

/// Up to this many ranks, a message to each costs less than the rounds of a barrier.
const EXCHANGE_RANKS: u32 = 8;

/// How many ranks a round of the barrier in shared memory brings together.
const BARRIER_RADIX: usize = 8;

type Group = SmallVec<[u32; 8]>;

/// What the caller of [`Window::fence`] promises. All ranks give the same.
#[derive(Clone, Copy, Debug, Default)]
pub struct FenceHints {
    /// `MPI_MODE_NOPRECEDE`: the fence completes no operation. It may then not synchronise at all.
    pub no_precede: bool,
    /// `MPI_MODE_NOSUCCEED`: the fence opens no epoch.
    pub no_succeed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fencing {
    /// Each rank sends each other one frame, with its last operations. A rank may leave before its
    /// own have landed, so this needs every access to pass the target's engine.
    Exchange,
    /// Each rank flushes the peers that it touched, and then all meet in a barrier.
    Barrier,
}

impl Fencing {
    pub fn of(site: &Site, any_mapped: bool) -> Self {
        let is_small = (2..=EXCHANGE_RANKS).contains(&site.ranks.len());
        if is_small && !any_mapped { Self::Exchange } else { Self::Barrier }
    }
}

impl Window {
    /// The last frame of an active epoch, and how far to wait for it. Only the target of a dynamic
    /// window can refuse an access, and then the origin must learn of it here.
    fn ending(&self, closing: Closing) -> (Dispatch, Until) {
        let acknowledge = self.flavor == Flavor::Dynamic;
        (
            Dispatch { closing: Some(closing), acknowledge, ..Dispatch::PUSH },
            if acknowledge { Until::Remote } else { Until::Local },
        )
    }

    fn end_visits(&self, thread: &'static Thread, visits: Vec<Visit>, next: Mode) {
        visits.iter().for_each(|visit| self.touched(visit.rank).access.close());
        self.change_epochs(thread, |epochs| epochs.ended(visits, next));
    }

    /// Completes the operations of the last epoch from and to this rank, and opens the next on all
    /// ranks. Collective.
    pub fn fence(&self, hints: FenceHints) -> Result<()> {
        let thread = thread::current();
        self.progress().check()?;
        let visits = match self.change_epochs(thread, |epochs| epochs.fence(hints.no_precede)) {
            Ok(visits) => visits,
            Err(reason) => return self.wrong_epoch("fence", None, reason),
        };
        // A refused access must not keep this rank from its part.
        let (sent, met) = match self.fencing {
            Fencing::Exchange if hints.no_precede => (Ok(()), self.finish_exchange(thread)),
            Fencing::Exchange => (self.send_exchange(thread), self.wait_for_exchange(thread)),
            Fencing::Barrier if self.has_remote_peers => (
                self.finish_remotes("fence", thread, &visits, |_| Dispatch::FLUSH, Until::Remote),
                self.meet("fence", BarrierKind::Fence, thread),
            ),
            Fencing::Barrier => (Ok(()), self.meet("fence", BarrierKind::Fence, thread)),
        };
        self.end_visits(thread, visits, if hints.no_succeed { Mode::Idle } else { Mode::Fenced });
        self.trace_epoch("fence", None);
        met.and(sent)
    }

    fn others(&self) -> impl Iterator<Item = u32> {
        let (own, size) = (self.site().own.rank, self.site().ranks.len());
        (own + 1..size).chain(0..own)
    }

    fn send_exchange(&self, thread: &'static Thread) -> Result<()> {
        let visit = |rank: u32| self.peer(rank as i32).map(|_| Visit { rank, hold: Hold::Fence });
        let all =
            self.others().map(visit).collect::<Result<SmallVec<[_; EXCHANGE_RANKS as usize]>>>()?;
        let (dispatch, until) = self.ending(Closing::Fence);
        self.finish_remotes("fence", thread, &all, |_| dispatch, until)
    }

    fn wait_for_exchange(&self, thread: &'static Thread) -> Result<()> {
        let site = self.site();
        let stall = || {
            let missing = |target: &crate::protocol::Target| {
                self.others()
                    .filter(|&rank| !target.has_fenced(site.ranks.address(rank)))
                    .collect::<Group>()
            };
            self.port.stalled_on_ranks(
                "fence",
                self.port.ask_target(missing).unwrap_or_default(),
                "arrive",
            )
        };
        self.progress().wait(|| site.tallies.fenced.get() == site.ranks.len() - 1, stall)?;
        self.finish_exchange(thread)
    }

    fn finish_exchange(&self, thread: &'static Thread) -> Result<()> {
        self.port.run(thread, |endpoint| endpoint.finish_fence(self.site().id))
    }

    /// Waits for all ranks, serving peers meanwhile. Collective, for one thread of a rank at a
    /// time.
    ///
    /// It completes no operation, and is allowed in any epoch.
    pub fn barrier(&self) -> Result<()> {
        self.progress().check()?;
        self.meet("barrier", BarrierKind::Plain, thread::current())
    }

    /// Whether a fence is a barrier, and [`step`](Self::step) therefore saves one.
    #[inline]
    pub(crate) fn fences_by_barrier(&self) -> bool {
        self.fencing == Fencing::Barrier
    }

    /// Completes operations as a fence does, but leaves the fence epoch open. Collective.
    #[inline]
    pub(crate) fn step(&self) -> Result<()> {
        self.progress().check()?;
        let flushed = if self.has_remote_peers { self.flush_all() } else { Ok(()) };
        self.meet("fence step", BarrierKind::Step, thread::current()).and(flushed)
    }

    fn meet(&self, call: &str, kind: BarrierKind, thread: &'static Thread) -> Result<()> {
        let site = self.site();
        if !site.has_remote_peers() {
            return self.meet_in_memory(call, kind as usize);
        }
        let before = site.barriers(kind);
        self.port.run(thread, |endpoint| {
            endpoint.enter_barrier(site.id, kind);
            Ok(())
        })?;
        self.progress()
            .wait(|| site.barriers(kind) != before, || self.port.stalled_in_barrier(call, kind))
    }

    /// A dissemination barrier of stores. A rank tells several others in each round: the stores
    /// overlap, and ranks that share cores need fewer turns.
    fn meet_in_memory(&self, call: &str, kind: usize) -> Result<()> {
        let (ranks, own) = (&self.site().neighbours, self.site().place);
        let entered = &self.site().tallies.barriers[kind];
        entered.add(1);
        let number = entered.get();
        let after = |rank: usize, distance: usize| {
            (rank + distance).checked_sub(ranks.len()).unwrap_or(rank + distance)
        };
        let arrivals = |rank: usize| &ranks[rank].control.header.arrivals[kind];
        let has_heard =
            |rank, slot: usize| arrivals(rank)[slot].load(Acquire).wrapping_sub(number) as i32 >= 0;
        // A rank's first step is to tell the next, so that one's memory shows whether it has come.
        let missing = || {
            (0..ranks.len()).filter(|&rank| !has_heard(after(rank, 1), 0)).map(|rank| rank as u32)
        };
        let (mut slots, mut step) = (0..0, 1);
        while step < ranks.len() {
            slots.start = slots.end;
            for distance in (1..BARRIER_RADIX)
                .map(|times| times * step)
                .take_while(|&distance| distance < ranks.len())
            {
                arrivals(after(own, distance))[slots.end].store(number, Release);
                slots.end += 1;
            }
            let have_come = || slots.clone().all(|slot| has_heard(own, slot));
            self.progress()
                .wait(have_come, || self.port.stalled_on_ranks(call, missing(), "arrive"))?;
            step *= BARRIER_RADIX;
        }
        Ok(())
    }

    /// The ranks, checked and sorted.
    fn group(&self, ranks: &[i32]) -> Result<Group> {
        let mut group =
            ranks.iter().map(|&rank| self.check_rank(rank)).collect::<Result<Group>>()?;
        group.sort_unstable();
        match group.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(twice) => self.port.refuse(|window| {
                Error::Argument(format!("{window}: rank {} is in the group twice", twice[0]))
            }),
            None => Ok(group),
        }
    }

    /// Opens an exposure epoch to `origins`. Local, and sends nothing: their frames wait for it
    /// here.
    pub fn post(&self, origins: &[i32]) -> Result<()> {
        let (site, thread, origins) = (self.site(), thread::current(), self.group(origins)?);
        self.progress().check()?;
        let own = self.peers.get(site.own.rank as usize).map(|own| &own.access);
        if let Err(reason) = self.change_epochs(thread, |epochs| epochs.post(&origins, own)) {
            return self.wrong_epoch("post", None, reason);
        }
        self.trace_epoch("post", None);
        let mut remote = Group::new();
        for &rank in &origins {
            match self.peer(rank as i32)?.mapped() {
                Some(mapped) => mapped.post(),
                None => remote.push(site.ranks.address(rank)),
            }
        }
        if remote.is_empty() {
            return Ok(());
        }
        self.port.run(thread, |endpoint| endpoint.post(site.id, remote))
    }

    /// Opens an access epoch on `targets`. Local; the first access to a mapped one waits for its
    /// post.
    pub fn start(&self, targets: &[i32]) -> Result<()> {
        let (thread, targets) = (thread::current(), self.group(targets)?);
        self.progress().check()?;
        if let Err(reason) = self.change_epochs(thread, |epochs| epochs.start(&targets)) {
            return self.wrong_epoch("start", None, reason);
        }
        self.trace_epoch("start", None);
        if self.opens_eagerly.load(Relaxed) { self.open_neighbours(thread) } else { Ok(()) }
    }

    /// Closes the epoch of [`start`](Self::start); its operations are complete at this end. Local.
    pub fn complete(&self) -> Result<()> {
        let (site, thread) = (self.site(), thread::current());
        let started =
            |epochs: &mut crate::protocol::Epochs| epochs.started().map(Group::from_slice);
        let targets = self
            .epochs
            .with(thread, started)
            .or_else(|reason| self.wrong_epoch("complete", None, reason))?;
        // Every target counts on hearing of the epoch, whether it was accessed or not.
        for &rank in
            targets.iter().filter(|&&rank| self.has_remote_peers && site.place_of(rank).is_none())
        {
            self.access(rank as i32)?;
        }
        let visits = self
            .change_epochs(thread, |epochs| epochs.complete())
            .or_else(|reason| self.wrong_epoch("complete", None, reason))?;
        for &rank in &targets {
            if let Some(mapped) = self.peer(rank as i32)?.mapped() {
                mapped.complete();
            }
        }
        let (dispatch, until) = self.ending(Closing::Complete);
        let sent = match self.has_remote_peers {
            true => self.finish_remotes("complete", thread, &visits, |_| dispatch, until),
            false => Ok(()),
        };
        self.end_visits(thread, visits, Mode::Idle);
        self.trace_epoch("complete", None);
        sent
    }

    /// The origins of the exposure epoch.
    fn origins(&self, call: &str, thread: &'static Thread) -> Result<Group> {
        let origins = self.epochs.with(thread, |epochs| epochs.origins().map(Group::from_slice));
        origins.or_else(|reason| self.wrong_epoch(call, None, reason))
    }

    /// Whether a mapped origin has yet to complete; false for a remote one.
    fn awaits_neighbour(&self, rank: u32) -> bool {
        self.touched(rank).mapped().is_some_and(|mapped| !mapped.has_completed())
    }

    fn have_completed(&self, origins: &[u32]) -> bool {
        self.site().tallies.exposed_to.get() == 0
            && !origins.iter().any(|&rank| self.awaits_neighbour(rank))
    }

    fn end_exposure(&self, thread: &'static Thread) {
        self.epochs.with(thread, |epochs| epochs.end_exposure());
        self.trace_epoch("wait", None);
    }

    /// Closes the epoch of [`post`](Self::post), once all its origins have completed. Local.
    pub fn wait_exposure(&self) -> Result<()> {
        let thread = thread::current();
        let origins = self.origins("wait", thread)?;
        let stall = || {
            let is_remote = |rank| {
                self.port.ask_target(|target| target.is_exposed_to(self.site().ranks.address(rank)))
                    == Some(true)
            };
            let missing = origins
                .iter()
                .copied()
                .filter(|&rank| self.awaits_neighbour(rank) || is_remote(rank));
            self.port.stalled_on_ranks("wait", missing, "complete")
        };
        self.progress().wait(|| self.have_completed(&origins), stall)?;
        self.end_exposure(thread);
        Ok(())
    }

    /// [`wait_exposure`](Self::wait_exposure) if it would not wait; returns whether it was. Local.
    pub fn test_exposure(&self) -> Result<bool> {
        let thread = thread::current();
        let origins = self.origins("test", thread)?;
        self.progress().tick(thread, Weight::Full)?;
        let done = self.have_completed(&origins);
        if done {
            self.end_exposure(thread);
        }
        Ok(done)
    }
}
