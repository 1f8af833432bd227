//! Opening a peer on its first access in an epoch, and closing the peers that an epoch has touched.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, Result};
use crate::protocol::wire::{Closing, Opening};
use crate::protocol::{
    AccessedRank, Acknowledge, Claim, Dispatch, Epochs, Hold, Link, Mode, Route,
};
use crate::raw::diagnose::DeadlockWatch;
use crate::raw::peer::{Mapped, Peer, Reach, Remote, Sent, Until};
use crate::raw::{Flavor, LockKind, Window};
use crate::sync::{Thread, Ticket, TicketState, thread};
use crate::trace::event;

impl Window {
    /// The peer, ready for operations.
    #[inline(always)]
    pub(in crate::raw) fn access(&self, rank: i32) -> Result<&Peer> {
        let peer = self.peers.find(rank)?;
        if !peer.access.is_open() {
            self.first_access(peer)?;
        }
        Ok(peer)
    }

    #[inline(never)]
    pub(in crate::raw) fn first_access(&self, peer: &Peer) -> Result<()> {
        let thread = thread::current();
        loop {
            let claim = self.epochs.open.with(
                thread,
                #[inline(always)]
                |epochs| epochs.claim(peer.rank, &peer.access),
            );
            match claim {
                Some((hold, true)) => return self.open(peer, hold, None),
                Some((_, false)) if self.wait_for_opener(peer)? => return Ok(()),
                Some(_) => {}
                None => return self.no_epoch(peer),
            }
        }
    }

    /// Waits for the thread that won the claim. Returns false if that has come to nothing.
    #[cold]
    fn wait_for_opener(&self, peer: &Peer) -> Result<bool> {
        self.progress.wait_quietly(|| peer.access.is_open() || !peer.access.is_claimed())?;
        Ok(peer.access.is_open())
    }

    #[cold]
    pub(super) fn no_epoch<T>(&self, peer: &Peer) -> Result<T> {
        self.context.refuse(|window| Error::NoEpoch { window, rank: peer.rank as i32 })
    }

    /// Takes `hold` on a mapped peer, or has the next frame to a remote one ask for it. `locker`
    /// is the thread that calls `lock`, if it is that call.
    #[inline(always)]
    pub(super) fn open(&self, peer: &Peer, hold: Hold, locker: Option<usize>) -> Result<()> {
        match (&peer.reach, hold) {
            (Reach::Mapped(mapped), Hold::Lock(kind)) => {
                if let Some(ticket) =
                    mapped.try_lock(kind, || self.local_window().gate_users.may_relax)
                {
                    self.queue_for_lock(peer, mapped, ticket)?;
                }
                mapped.set_claim(Claim::state(kind, false, locker));
            }
            (Reach::Mapped(mapped), Hold::Start) => self.wait_for_post(peer.rank, mapped)?,
            (Reach::Mapped(_), Hold::Fence | Hold::Unchecked) => {}
            (Reach::Remote(link), _) => self.open_remote(peer, link, hold, locker)?,
        }
        peer.access.open();
        Ok(())
    }

    #[inline(never)]
    fn open_remote(
        &self,
        peer: &Peer,
        link: &Arc<Link>,
        hold: Hold,
        locker: Option<usize>,
    ) -> Result<()> {
        self.peers.learn_extent(peer)?;
        let (remote, mut claim) = (self.peers.remote_by(peer, link), Claim::NONE);
        match hold {
            Hold::Lock(kind) if self.try_lock_in_memory(remote, kind, locker)? => {}
            Hold::Lock(kind) => {
                claim = Claim::state(kind, false, locker);
                link.flags.want(Opening::Lock(kind));
            }
            Hold::Start => link.flags.want(Opening::Start),
            Hold::Fence | Hold::Unchecked => {}
        }
        if let Some(epochs) = remote.active_epochs() {
            // A fence that is a flush and a barrier leaves links settled, as passive epochs do.
            let is_exchange = matches!(hold, Hold::Fence) && self.epochs.fences_by_exchange;
            epochs.open(is_exchange || matches!(hold, Hold::Start), link);
        }
        link.claim.store(claim, Relaxed);
        if !link.is_complete() {
            self.context.activity.note();
        }
        Ok(())
    }

    /// Takes a neighbour's lock if it is free, and the epoch's frames will not have to wait there
    /// for a fence or a post. The neighbour may need its own lock before it gets to those.
    #[inline]
    fn try_lock_in_memory(
        &self,
        remote @ Remote { context, link, .. }: Remote<'_>,
        kind: LockKind,
        locker: Option<usize>,
    ) -> Result<bool> {
        let Some(lock) = remote.lock_in_memory() else { return Ok(false) };
        let is_settled = (link.is_complete() && !self.epochs.may_be_ahead.load(Relaxed))
            || (link.seems_idle() && self.progress.if_settled(&context.engine, link, |_| true)?);
        Ok(is_settled && lock.try_take(kind, locker))
    }

    /// After a deadlock the epoch is as if the peer had never been asked for.
    #[inline(never)]
    fn queue_for_lock(&self, peer: &Peer, mapped: &Mapped, mut ticket: Ticket) -> Result<()> {
        let (context, rank) = (&*self.context, peer.rank);
        mapped.set_claim(Claim::state(ticket.kind, true, None));
        event!(TRACE, window = self.name(), rank, kind = ?ticket.kind, "queued for a lock");
        let (mut watch, mut deadlock) = (DeadlockWatch::new(context, rank), None);
        let is_over = || {
            mapped.control.header.lock.poll(&mut ticket) == TicketState::Granted || {
                deadlock = watch.poll(|| true);
                deadlock.is_some()
            }
        };
        // The holder may be on another host, and release this rank's own lock by a message.
        let route = if rank == self.local_window().own.rank {
            context.local.slowest_route()
        } else {
            Route::Inbox
        };
        self.progress.wait(route, is_over, || context.stalled_on_rank("lock", rank))?;
        let Some(cycle) = deadlock else {
            mapped.set_passed_at(ticket.passed_at);
            return Ok(());
        };
        let thread = thread::current();
        mapped.set_claim(Claim::NONE);
        context.run(thread, |endpoint| {
            endpoint.locks().withdraw(mapped.control.clone(), ticket);
            Ok(())
        })?;
        self.progress.wake_thread_if_parked();
        self.forget_peer(thread, peer);
        context.refuse(|window| Error::Deadlock { window, cycle })
    }

    /// Takes a peer out of the open epoch, which ends if that was its only one.
    #[inline]
    pub(super) fn forget_peer(&self, thread: &'static Thread, peer: &Peer) {
        self.epochs.change(thread, |epochs| {
            epochs.unlocked(&peer.access, |rank| &self.peers.touched(rank).access)
        });
    }

    #[inline(never)]
    fn wait_for_post(&self, rank: u32, mapped: &Mapped) -> Result<()> {
        let stall = || self.context.stalled_on_ranks("start", [rank], "post");
        self.progress.wait(Route::Inbox, || mapped.has_posted(), stall)
    }

    /// From now on every epoch opens its mapped peers at once, and so does the open one.
    pub(in crate::raw) fn open_eagerly(&self) -> Result<()> {
        if self.epochs.opens_eagerly.swap(true, Relaxed) {
            Ok(())
        } else {
            self.open_mapped_peers()
        }
    }

    /// Opens every mapped peer that the epoch covers.
    pub(super) fn open_mapped_peers(&self) -> Result<()> {
        self.local_window().mapped().iter().try_for_each(|neighbour| {
            let peer = self.peers.find(neighbour.rank as i32)?;
            let is_lazy = |epochs: &mut Epochs| {
                // A rank may post to itself after its start.
                let is_own_start =
                    epochs.mode() == Mode::Started && peer.rank == self.local_window().own.rank;
                epochs.mode() != Mode::Fenced
                    && !is_own_start
                    && epochs.covers(peer.rank, &peer.access).is_some()
            };
            match self.epochs.open.with(thread::current(), is_lazy) {
                true => self.first_access(peer),
                false => Ok(()),
            }
        })
    }

    /// The remote peers among `accessed`, each with its hold.
    pub(super) fn remotes<'a>(
        &'a self,
        accessed: &'a [AccessedRank],
    ) -> impl Iterator<Item = (Remote<'a>, Hold)> {
        let remote = |target: &AccessedRank| self.peers.remote(self.peers.touched(target.rank));
        accessed.iter().filter_map(move |target| Some((remote(target)?, target.hold)))
    }

    /// Sends to every remote peer of `accessed`, waits, and reports the first access that one
    /// refused.
    #[inline(never)]
    pub(super) fn finish_remotes(
        &self,
        call: &str,
        thread: &'static Thread,
        accessed: &[AccessedRank],
        dispatch: impl Fn(Remote<'_>, Hold) -> Dispatch,
        until: Until,
    ) -> Result<()> {
        let mut sent = Sent::new(until);
        sent.add(
            thread,
            self.remotes(accessed).map(|(remote, hold)| (remote, dispatch(remote, hold))),
        )?;
        sent.wait(call)?;
        sent.check_refusals()
    }

    /// The last frame of an active epoch, and how far to wait for it. Only the target of a dynamic
    /// window can refuse an access, and then the origin must learn of it here.
    pub(super) fn ending(&self, closing: Closing) -> (Dispatch, Until) {
        let (acknowledge, until) = match self.flavor() {
            Flavor::Dynamic => (Acknowledge::Everything, Until::Remote),
            _ => (Acknowledge::Nothing, Until::Local),
        };
        (Dispatch { closing: Some(closing), acknowledge, ..Dispatch::PUSH }, until)
    }

    #[inline(always)]
    pub(super) fn end_accesses(
        &self,
        thread: &'static Thread,
        accessed: Vec<AccessedRank>,
        next: Mode,
    ) {
        accessed.iter().for_each(|target| self.peers.touched(target.rank).access.close());
        self.epochs.change(thread, |epochs| epochs.ended(accessed, next));
    }
}
