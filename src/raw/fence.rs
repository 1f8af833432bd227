//! Synchronisation by fence (MPI 4.1, section 12.5.1).

use smallvec::SmallVec;

use super::Window;
use super::port::Until;
use crate::error::Result;
use crate::protocol::wire::Closing;
use crate::protocol::{BarrierKind, Dispatch, Hold, Mode, Site, Target, Visit};
use crate::sync::{Thread, thread};

/// Up to this many ranks, a message to each costs less than the rounds of a barrier.
const EXCHANGE_RANKS: u32 = 8;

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
            let missing = |target: &Target| {
                self.others()
                    .filter(|&rank| !target.has_fenced(site.ranks.address(rank)))
                    .collect::<Vec<_>>()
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
}
