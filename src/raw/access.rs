//! Opening a peer on its first access in an epoch, and closing the peers that an epoch has touched.

use super::mapped::Mapped;
use super::peer::{Peer, Route};
use super::port::Until;
use super::{Flavor, Window};
use crate::error::{Error, Result};
use crate::protocol::wire::{Closing, Opening};
use crate::protocol::{Dispatch, Epochs, Hold, Link, Mode, Visit};
use crate::sync::{Thread, Ticket, Turn, thread};
use crate::trace::event;

impl Window {
    /// The peer, ready for operations.
    #[inline(always)]
    pub(super) fn access(&self, rank: i32) -> Result<&Peer> {
        let peer = self.peer(rank)?;
        if !peer.access.is_open() {
            self.first_access(peer, thread::current())?;
        }
        Ok(peer)
    }

    #[inline(always)]
    pub(super) fn first_access(&self, peer: &Peer, thread: &'static Thread) -> Result<()> {
        loop {
            match self.epochs.with(thread, |epochs| epochs.claim(peer.rank, &peer.access)) {
                Some((hold, true)) => return self.open(peer, hold),
                Some((_, false)) if self.wait_for_opener(peer)? => return Ok(()),
                Some(_) => {}
                None => return self.no_epoch(peer),
            }
        }
    }

    /// The usual first access, with less around it. On `false`, `first_access` does the rest.
    #[inline(never)]
    pub(super) fn try_first_access(&self, peer: &Peer) -> bool {
        let Some(thread) = thread::registered() else { return false };
        let claim = self.epochs.with_if_owned(
            thread,
            #[inline(always)]
            |epochs| epochs.claim(peer.rank, &peer.access),
        );
        matches!(claim, Some(Some((hold, true))) if self.open(peer, hold).is_ok())
    }

    /// Waits for the thread that won the claim. Returns false if the epoch has ended instead.
    #[cold]
    fn wait_for_opener(&self, peer: &Peer) -> Result<bool> {
        self.progress().wait_quietly(|| peer.access.is_open() || !peer.access.is_claimed())?;
        Ok(peer.access.is_open())
    }

    #[cold]
    pub(super) fn no_epoch<T>(&self, peer: &Peer) -> Result<T> {
        self.port.refuse(|window| Error::NoEpoch { window, rank: peer.rank as i32 })
    }

    /// Takes `hold` on a mapped peer, or has the next frame to a remote one ask for it.
    #[inline(always)]
    pub(super) fn open(&self, peer: &Peer, hold: Hold) -> Result<()> {
        match (&peer.route, hold) {
            (Route::Mapped(mapped), Hold::Lock(kind)) => {
                if let Some(ticket) = mapped.try_lock(kind, || self.site().party.may_relax) {
                    self.queue_for_lock(peer.rank, mapped, ticket)?;
                }
                mapped.claim(kind, false);
            }
            (Route::Mapped(mapped), Hold::Start) => self.wait_for_post(peer.rank, mapped)?,
            (Route::Mapped(_), Hold::Fence | Hold::Unchecked) => {}
            (Route::Remote(link), _) => self.open_remote(peer, link, hold)?,
        }
        peer.access.open();
        Ok(())
    }

    #[inline(never)]
    fn open_remote(&self, peer: &Peer, link: &Link, hold: Hold) -> Result<()> {
        self.learn_extent(peer)?;
        match hold {
            Hold::Lock(kind) => link.flags.want(Opening::Lock(kind)),
            Hold::Start => link.flags.want(Opening::Start),
            Hold::Fence | Hold::Unchecked => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn queue_for_lock(&self, rank: u32, mapped: &Mapped, mut ticket: Ticket) -> Result<()> {
        mapped.claim(ticket.kind, true);
        event!(TRACE, window = self.name(), rank, kind = ?ticket.kind, "queued for a lock");
        self.progress().wait(
            || mapped.control.header.lock.poll(&mut ticket) == Turn::Granted,
            || self.port.stalled_on_rank("lock", rank),
        )
    }

    #[inline(never)]
    fn wait_for_post(&self, rank: u32, mapped: &Mapped) -> Result<()> {
        self.progress()
            .wait(|| mapped.has_posted(), || self.port.stalled_on_ranks("start", [rank], "post"))
    }

    /// Opens every mapped peer that the epoch covers.
    pub(super) fn open_neighbours(&self, thread: &'static Thread) -> Result<()> {
        self.site().neighbours.iter().try_for_each(|neighbour| {
            let peer = self.peer(neighbour.rank as i32)?;
            let is_lazy = |epochs: &mut Epochs| {
                // A rank may post to itself after its start.
                let is_own_start =
                    epochs.mode() == Mode::Started && peer.rank == self.site().own.rank;
                epochs.mode() != Mode::Fenced
                    && !is_own_start
                    && epochs.covers(peer.rank, &peer.access).is_some()
            };
            if self.epochs.with(thread, is_lazy) { self.first_access(peer, thread) } else { Ok(()) }
        })
    }

    /// Sends to every remote peer of `visits`, waits, and reports the first access that one
    /// refused.
    #[inline(never)]
    pub(super) fn finish_remotes(
        &self,
        call: &str,
        thread: &'static Thread,
        visits: &[Visit],
        dispatch: impl Fn(Hold) -> Dispatch,
        until: Until,
    ) -> Result<()> {
        let remotes = || {
            visits.iter().filter_map(|visit| {
                Some((self.touched(visit.rank).remote()?, dispatch(visit.hold)))
            })
        };
        self.port.send_all(call, thread, remotes(), until)?;
        // Every fault is taken, so that none is left to blame on a later epoch.
        remotes().map(|(remote, _)| self.port.check_fault(remote)).fold(Ok(()), Result::and)
    }

    /// The last frame of an active epoch, and how far to wait for it. Only the target of a dynamic
    /// window can refuse an access, and then the origin must learn of it here.
    pub(super) fn ending(&self, closing: Closing) -> (Dispatch, Until) {
        let acknowledge = self.flavor == Flavor::Dynamic;
        (
            Dispatch { closing: Some(closing), acknowledge, ..Dispatch::PUSH },
            if acknowledge { Until::Remote } else { Until::Local },
        )
    }

    pub(super) fn end_visits(&self, thread: &'static Thread, visits: Vec<Visit>, next: Mode) {
        visits.iter().for_each(|visit| self.touched(visit.rank).access.close());
        self.change_epochs(thread, |epochs| epochs.ended(visits, next));
    }
}
