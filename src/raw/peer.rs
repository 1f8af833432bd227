//! A window's peers, each of which is made on first use.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::mapped::Mapped;
use super::port::Remote;
use super::{Flavor, Window};
use crate::error::{Error, Result};
use crate::protocol::wire::Extent;
use crate::protocol::{Access, Address, Limits, Link};
use crate::sync::{AtomicUsize, thread};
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
            let (route, extent) = match site.place_of(rank) {
                Some(place) => {
                    (Route::Mapped(Mapped::new(site, place)), site.neighbours[place].extent)
                }
                None => {
                    let address = site.ranks.address(rank);
                    let link = Link::new(site.id, address, self.wiring.limits(address));
                    (Route::Remote(Arc::new(link)), self.remote_extent(rank))
                }
            };
            let (access, bytes, unit, word_displacements) = Default::default();
            let peer = Peer { rank, access, bytes, unit, word_displacements, route };
            peer.set_extent(extent);
            peer
        }))
    }

    fn remote_extent(&self, rank: u32) -> Extent {
        match &self.extents {
            _ if self.flavor == Flavor::Dynamic => Extent { bytes: isize::MAX as usize, unit: 1 },
            Extents::Equal(extent) => *extent,
            Extents::Listed(extents) => extents[rank as usize],
            Extents::Unknown => Extent { bytes: 0, unit: 0 },
        }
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
}
