//! A window's peers: each is made on first use, and opened on its first access in an epoch.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::port::Remote;
use super::{Flavor, Window};
use crate::error::{Error, Result};
use crate::memory::{Control, Pair, Presence};
use crate::protocol::wire::{Extent, Opening};
use crate::protocol::{Access, Address, Claim, Hold, Limits, Link};
use crate::sync::{AtomicU32, AtomicUsize, LockKind, Thread, Ticket, Turn, thread};
use crate::trace::event;
use crate::transport::Network;

/// Larger groups that differ in size do not keep a list, so a window's state does not grow with
/// them.
const LISTED_EXTENTS: usize = 32;

/// What an origin knows of its peers' sizes before it has touched them.
pub(crate) enum Extents {
    Equal(Extent),
    Listed(Box<[Extent]>),
    /// The first access asks.
    Unknown,
}

impl Extents {
    pub fn new(all: impl ExactSizeIterator<Item = Extent> + Clone) -> Self {
        let first = all.clone().next().expect("a window has a rank");
        if all.clone().all(|extent| extent == first) {
            Self::Equal(first)
        } else if all.len() <= LISTED_EXTENTS {
            Self::Listed(all.collect())
        } else {
            Self::Unknown
        }
    }
}

/// Tells which limits suit the way to a process.
pub(crate) trait Wiring: Send + Sync {
    fn limits(&self, to: Address) -> Limits;
}

impl Wiring for Network {
    fn limits(&self, to: Address) -> Limits {
        if self.is_on_island(to) { self.inbox_limits() } else { self.message_limits() }
    }
}

pub(super) struct Mapped {
    pub base: usize,
    pub control: Control,
    /// This process's, kept here to save atomics three loads.
    pub presence: &'static Presence,
    /// What this rank's control block holds about the peer, and the peer's about this rank.
    pair: &'static Pair,
    their_pair: &'static Pair,
    /// This rank's posts and completes to the peer. Reading them back from there would be a miss.
    posts: AtomicU32,
    completes: AtomicU32,
    is_own: bool,
}

pub(super) enum Route {
    Mapped(Mapped),
    Remote(Arc<Link>),
}

pub(super) struct Peer {
    pub rank: u32,
    pub access: Access,
    /// Offsets up to here pass the origin's check. All three are set before the access opens.
    pub bytes: AtomicUsize,
    /// Zero while it is not known.
    pub unit: AtomicUsize,
    /// How many displacements are in range for 4 bytes, and for 8.
    word_displacements: [AtomicUsize; 2],
    pub route: Route,
}

impl Peer {
    #[inline]
    pub fn mapped(&self) -> Option<&Mapped> {
        match &self.route {
            Route::Mapped(mapped) => Some(mapped),
            Route::Remote(_) => None,
        }
    }

    fn set_extent(&self, Extent { bytes, unit }: Extent) {
        for (count, len) in self.word_displacements.iter().zip([4, 8]) {
            count.store(bytes.checked_sub(len).map_or(0, |last| last / unit + 1), Relaxed);
        }
        self.bytes.store(bytes, Relaxed);
        self.unit.store(unit, Release);
    }

    /// The offset of `displacement`, if `len` bytes there are in range and `len` is not zero.
    #[inline(always)]
    pub fn offset(&self, displacement: isize, len: usize) -> Option<isize> {
        let offset = (displacement as usize).checked_mul(self.unit.load(Relaxed))?;
        (offset.checked_add(len)? <= self.bytes.load(Relaxed) && len > 0).then_some(offset as isize)
    }

    /// [`offset`](Self::offset) for 4 or 8 bytes, in one comparison.
    #[inline(always)]
    pub fn word_offset(&self, displacement: isize, len: usize) -> Option<isize> {
        ((displacement as usize) < self.word_displacements[len / 8].load(Relaxed))
            .then(|| displacement.wrapping_mul(self.unit.load(Relaxed) as isize))
    }

    #[inline]
    pub fn remote(&self) -> Option<Remote<'_>> {
        match &self.route {
            Route::Remote(link) => Some(Remote { rank: self.rank, link }),
            Route::Mapped(_) => None,
        }
    }
}

/// Adds one to a count that one thread at a time writes, and shows the result to the peer.
fn announce(count: &AtomicU32, shown: &AtomicU32) {
    let next = count.load(Relaxed).wrapping_add(1);
    count.store(next, Relaxed);
    shown.store(next, Release);
}

impl Mapped {
    pub fn post(&self) {
        announce(&self.posts, &self.pair.posted);
    }

    pub fn complete(&self) {
        announce(&self.completes, &self.their_pair.completed);
    }

    /// Whether the peer has posted for this rank's open access epoch.
    fn has_posted(&self) -> bool {
        self.their_pair.posted.load(Acquire).wrapping_sub(self.completes.load(Relaxed)) as i32 > 0
    }

    /// Whether the peer has completed for every post of this rank.
    pub fn has_completed(&self) -> bool {
        self.pair.completed.load(Acquire).wrapping_sub(self.posts.load(Relaxed)) as i32 >= 0
    }

    /// Returns whether that was a fence too.
    #[inline(always)]
    pub fn unlock(&self, kind: LockKind) -> bool {
        self.pair.claim.store(Claim::NONE, Relaxed);
        let lock = &self.control.header.lock;
        let has_ticket = !(self.is_own && lock.try_release_as_owner());
        if has_ticket {
            lock.release(kind);
        }
        has_ticket
    }
}

impl Window {
    #[inline(always)]
    pub(super) fn peer(&self, rank: i32) -> Result<&Peer> {
        match self.peers.get(rank as u32 as usize) {
            Some(peer) => Ok(peer),
            None => self.make_peer(rank),
        }
    }

    /// A peer that an epoch has touched.
    #[inline]
    pub(super) fn touched(&self, rank: u32) -> &Peer {
        self.peers.get(rank as usize).expect("it was touched")
    }

    pub(crate) fn check_rank(&self, rank: i32) -> Result<u32> {
        let size = self.size();
        if (0..size).contains(&rank) {
            Ok(rank as u32)
        } else {
            self.port.refuse(|window| Error::Rank { window, rank, size })
        }
    }

    #[cold]
    fn make_peer(&self, rank: i32) -> Result<&Peer> {
        let (site, rank) = (self.site(), self.check_rank(rank)?);
        Ok(self.peers.get_or_make(rank as usize, || {
            let (route, extent) = if let Some(place) = site.place_of(rank) {
                let neighbour = site.neighbours[place];
                let pair = &site.own.control.pairs[place];
                (
                    Route::Mapped(Mapped {
                        base: neighbour.base,
                        control: neighbour.control,
                        presence: site.party.own,
                        pair,
                        their_pair: &neighbour.control.pairs[site.place],
                        posts: AtomicU32::new(0),
                        completes: AtomicU32::new(0),
                        is_own: place == site.place,
                    }),
                    neighbour.extent,
                )
            } else {
                let address = site.ranks.address(rank);
                let extent = match &self.extents {
                    _ if self.flavor == Flavor::Dynamic => {
                        Extent { bytes: isize::MAX as usize, unit: 1 }
                    }
                    Extents::Equal(extent) => *extent,
                    Extents::Listed(extents) => extents[rank as usize],
                    Extents::Unknown => Extent { bytes: 0, unit: 0 },
                };
                (
                    Route::Remote(Arc::new(Link::new(
                        site.id,
                        address,
                        self.wiring.limits(address),
                    ))),
                    extent,
                )
            };
            let (access, bytes, unit, word_displacements) = Default::default();
            let peer = Peer { rank, access, bytes, unit, word_displacements, route };
            peer.set_extent(extent);
            peer
        }))
    }

    /// Asks the peer for its size, unless that is known.
    pub(super) fn learn_extent(&self, peer: &Peer) -> Result<()> {
        if let (0, Route::Remote(link)) = (peer.unit.load(Acquire), &peer.route) {
            self.port.run(thread::current(), |endpoint| {
                endpoint.ask_extent(link);
                Ok(())
            })?;
            let stall =
                || self.port.stalled_on_ranks("a first access", [peer.rank], "tell its size");
            self.progress().wait(|| link.extent.get().is_some(), stall)?;
            peer.set_extent(*link.extent.get().expect("just waited for"));
        }
        Ok(())
    }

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
                let lock = &mapped.control.header.lock;
                let is_own_share = mapped.is_own && matches!(kind, LockKind::Shared);
                if !(is_own_share && lock.try_share_as_owner(|| self.site().party.may_relax)) {
                    let ticket = lock.request(kind);
                    if !lock.is_granted(ticket) {
                        self.queue_for_lock(peer.rank, mapped, ticket)?;
                    }
                }
                mapped.pair.claim.store(Claim::state(kind, false), Relaxed);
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
        mapped.pair.claim.store(Claim::state(ticket.kind, true), Relaxed);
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
}
