//! Synchronisation by fence (MPI 4.1, section 12.5.1).
//!
//! Where the window's groups are few enough, a fence is one *exchange*, and nothing is
//! acknowledged:
//!
//! 1. Each rank sends a closing frame, with its last operations, to each peer that it has touched.
//!    It counts those frames by the peer's group, in its own group's shared memory.
//! 2. Its group meets, which makes the counts final.
//! 3. The ranks of the group share out the other groups, and announce each its count. Operations
//!    for the rank that gets an announcement ride with it.
//! 4. The leader waits until all groups have announced, and as many frames as they announced have
//!    been served by the ranks of its group. Then the group meets again.
//!
//! A rank may leave before its own operations have landed elsewhere. That is safe, because a frame
//! of the next epoch waits at its target until that has left the fence too.
//!
//! With more groups, each rank flushes the peers that it has touched, and all meet in a barrier.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::error::Result;
use crate::protocol::wire::Closing;
use crate::protocol::{AccessedRank, BarrierKind, Dispatch, Exchange, Mode, Route, TargetState};
use crate::raw::Window;
use crate::raw::peer::{Sent, Until};
use crate::sync::{Thread, thread};

/// What the caller of [`Window::fence`] promises. All ranks give the same.
#[derive(Clone, Copy, Debug, Default)]
pub struct FenceHints {
    /// `MPI_MODE_NOPRECEDE`: the fence completes no operation. It may then not synchronise at all.
    pub no_precede: bool,
    /// `MPI_MODE_NOSUCCEED`: the fence opens no epoch.
    pub no_succeed: bool,
}

impl Window {
    /// Completes the operations of the last epoch from and to this rank, and opens the next on all
    /// ranks. Collective.
    pub fn fence(&self, hints: FenceHints) -> Result<()> {
        let thread = thread::current();
        self.drain_pipeline(thread);
        self.progress.check()?;
        let accessed = match self.epochs.change(thread, |epochs| epochs.fence(hints.no_precede)) {
            Ok(accessed) => accessed,
            Err(reason) => return self.wrong_epoch("fence", None, reason),
        };
        let result = if self.epochs.fences_by_exchange {
            self.fence_by_exchange(thread, &accessed, hints)
        } else if self.peers.has_remote() {
            self.flush_and_meet(thread, &accessed)
        } else {
            self.meet("fence", BarrierKind::Fence, thread)
        };
        self.local_window().tallies.fences.add(1);
        self.end_accesses(
            thread,
            accessed,
            if hints.no_succeed { Mode::Idle } else { Mode::Fenced },
        );
        self.trace_epoch("fence", None);
        result
    }

    #[inline(never)]
    fn flush_and_meet(&self, thread: &'static Thread, accessed: &[AccessedRank]) -> Result<()> {
        let flushed =
            self.finish_remotes("fence", thread, accessed, |_, _| Dispatch::FLUSH, Until::Remote);
        // A refused access must not keep this rank from its part.
        self.meet("fence", BarrierKind::Fence, thread).and(flushed)
    }

    #[inline(never)]
    fn fence_by_exchange(
        &self,
        thread: &'static Thread,
        accessed: &[AccessedRank],
        hints: FenceHints,
    ) -> Result<()> {
        let local = self.local_window();
        let exchange = local.groups.exchange.as_ref().expect("the window fences by exchange");
        self.epochs.may_be_ahead.store(hints.no_precede, Relaxed);
        let mut sent = Sent::new(self.ending(Closing::Fence(None)).1);
        if !hints.no_precede {
            self.send_closing_frames(thread, exchange, accessed, &mut sent)?;
            sent.wait("fence")?;
            if local.place == 0 {
                self.wait_for_closing_frames(exchange)?;
            }
            self.meet_in_memory("fence", BarrierKind::Fence, self.context.local.slowest_route())?;
        } else if self.peers.has_mapped() {
            // Loads and stores cannot wait at their target, as frames do.
            self.meet_in_memory("fence", BarrierKind::Fence, Route::Inbox)?;
        }
        self.context.run(thread, |endpoint| endpoint.finish_fence(local.id))?;
        sent.check_refusals()
    }

    /// The first three steps of an exchange.
    fn send_closing_frames<'a>(
        &'a self,
        thread: &'static Thread,
        exchange: &Exchange,
        accessed: &'a [AccessedRank],
        sent: &mut Sent<'a>,
    ) -> Result<()> {
        let (local, routing) = (self.local_window(), &*self.context.engine.routing);
        let closing = |announced| self.ending(Closing::Fence(announced)).0;
        let counted =
            self.remotes(accessed).filter(|(remote, _)| !exchange.announces_to(remote.rank));
        let counted = counted.map(|(remote, _)| {
            match exchange.announcer_for(remote.rank, remote.link.address, routing) {
                Some((place, slot)) => {
                    local.neighbours[place].control.header.announced[slot].fetch_add(1, Relaxed);
                }
                None => _ = local.fence_balance().fetch_add(1, Relaxed),
            }
            (remote, closing(None))
        });
        sent.add(thread, counted)?;
        self.meet_in_memory("fence", BarrierKind::Fence, Route::Inbox)?;
        exchange.partners.iter().try_for_each(|&rank| self.peers.find(rank as i32).map(drop))?;
        let counts = &local.own.control.header.announced;
        let announcements = exchange.partners.iter().zip(counts.iter()).map(|(&rank, count)| {
            let partner = self.peers.remote(self.peers.touched(rank)).expect("in another group");
            // Nobody adds to it again before the group has met once more.
            let frames = count.load(Relaxed);
            count.store(0, Relaxed);
            (partner, closing(Some(frames)))
        });
        sent.add(thread, announcements)
    }

    fn wait_for_closing_frames(&self, exchange: &Exchange) -> Result<()> {
        let (context, local) = (&self.context, self.local_window());
        let stall = || {
            let missing = |target: &TargetState| {
                let partners = exchange.partners.iter().copied();
                partners.filter(|&rank| !target.has_fenced(local.ranks.address(rank))).collect()
            };
            match context.ask_target::<Vec<_>>(missing).filter(|missing| !missing.is_empty()) {
                Some(missing) => context.stalled_on_ranks("fence", missing, "arrive"),
                None => context.stalled("fence", "a rank of another host to arrive"),
            }
        };
        let (balance, settled) = (local.fence_balance(), Exchange::settled(local.groups.count));
        self.progress.wait(
            context.local.slowest_route(),
            || balance.load(Acquire) == settled,
            stall,
        )?;
        balance.store(0, Relaxed);
        Ok(())
    }

    /// Whether a fence is a flush and a barrier. Only then is a [`step`](Self::step) cheaper than
    /// closing one epoch and opening the next.
    #[inline]
    pub(crate) fn fences_by_barrier(&self) -> bool {
        !self.epochs.fences_by_exchange
    }

    /// Completes operations as a fence does, but leaves the fence epoch open. Collective.
    #[inline]
    pub(crate) fn step(&self) -> Result<()> {
        self.drain_pipeline(thread::current());
        self.progress.check()?;
        let flushed = if self.peers.has_remote() { self.flush_all() } else { Ok(()) };
        self.meet("fence step", BarrierKind::Step, thread::current()).and(flushed)
    }
}
