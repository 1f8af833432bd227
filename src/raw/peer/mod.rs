//! A window's peers: how each is reached, and how much memory it has.
//!
//! The window owns its [`Peers`], a table in which each [`Peer`] is made on first use and then
//! stays. Any thread may use them. A peer's route is decided when it is made: it is [`Mapped`], or
//! it is [`Remote`] and has a link, whose frames go through an inbox or through the host MPI.

mod active;
mod call;
mod direct;
mod joint_trial;
mod mapped;
mod neighbour_lock;
mod refusal;
mod remote;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use self::active::ActiveEpochs;
pub(super) use self::direct::Buffers;
use self::direct::Direct;
pub(super) use self::mapped::Mapped;
use self::neighbour_lock::NeighbourLock;
pub(crate) use self::refusal::RefusalCount;
pub(super) use self::remote::{Remote, Sent, Until};
use super::context::WindowContext;
use crate::error::{Error, Result};
use crate::protocol::wire::Extent;
use crate::protocol::{Access, Link, NodeRank};
use crate::sync::{AtomicUsize, Table, thread};
use crate::transport::InboxProbe;

/// What an origin knows of its peers' sizes before it has touched them.
#[derive(Clone)]
pub(crate) enum Extents {
    Equal(Extent),
    Listed(Box<[Extent]>),
    /// The first access asks.
    Unknown,
    /// Only the target knows its regions, so any address may be asked for.
    Dynamic,
}

pub(super) enum Reach {
    Mapped(Mapped),
    Remote(Arc<Link>),
}

pub(super) struct Peer {
    pub rank: u32,
    pub access: Access,
    /// Offsets up to here pass the origin's check. This and the next two fields are set before the
    /// access opens.
    bytes: AtomicUsize,
    /// Zero while it is not known.
    unit: AtomicUsize,
    /// How many displacements a word of 4 bytes, and of 8, may have with no further check.
    word_displacements: [AtomicUsize; 2],
    pub reach: Reach,
    direct: Option<Box<Direct>>,
}

impl Peer {
    #[inline]
    pub fn mapped(&self) -> Option<&Mapped> {
        match &self.reach {
            Reach::Mapped(mapped) => Some(mapped),
            Reach::Remote(_) => None,
        }
    }

    fn set_extent(&self, Extent { bytes, unit }: Extent) {
        for (count, len) in self.word_displacements.iter().zip([4, 8]) {
            count.store(bytes.checked_sub(len).map_or(0, |last| last / unit + 1), Relaxed);
        }
        self.bytes.store(bytes, Relaxed);
        self.unit.store(unit, Release);
    }

    /// The offset of `displacement`, if a word of 4 or 8 bytes there is in range.
    #[inline]
    pub fn word_offset(&self, displacement: isize, len: usize) -> Option<isize> {
        ((displacement as usize) < self.word_displacements[len / 8].load(Relaxed))
            .then(|| displacement.wrapping_mul(self.unit.load(Relaxed) as isize))
    }

    /// The offset of `displacement`, if the next `len` bytes there are in range.
    #[inline]
    pub fn block_offset(&self, displacement: isize, len: usize) -> Option<isize> {
        let offset = usize::try_from(displacement).ok()?.checked_mul(self.unit.load(Relaxed))?;
        (offset.checked_add(len)? <= self.bytes.load(Relaxed)).then_some(offset as isize)
    }
}

pub(super) struct Peers {
    table: Table<Peer>,
    has_mapped: bool,
    has_remote: bool,
    /// This rank's inbox, if a peer of this window writes to it.
    inbox: Option<InboxProbe>,
    extents: Extents,
    context: Arc<WindowContext>,
}

impl Peers {
    pub fn new(context: Arc<WindowContext>, extents: Extents) -> Self {
        let local = &context.local;
        Self {
            table: Table::new(local.ranks.len() as usize),
            has_mapped: local.is_mapped && local.neighbours.len() > 1,
            has_remote: local.has_remote_peers(),
            inbox: context
                .engine
                .inbox_probe()
                .filter(|_| local.has_remote_peers() && !local.is_mapped),
            extents,
            context,
        }
    }

    /// Whether any other rank is mapped.
    #[inline]
    pub fn has_mapped(&self) -> bool {
        self.has_mapped
    }

    #[inline]
    pub fn has_remote(&self) -> bool {
        self.has_remote
    }

    /// Whether a neighbour may be waiting for this rank to serve its inbox.
    #[inline]
    pub fn have_written(&self) -> bool {
        self.inbox.is_some_and(|inbox| !inbox.shows_nothing())
    }

    /// The peer, if it has been made.
    #[inline(always)]
    pub fn get(&self, rank: i32) -> Option<&Peer> {
        self.table.get(rank as u32 as usize)
    }

    #[inline]
    pub fn find(&self, rank: i32) -> Result<&Peer> {
        match self.get(rank) {
            Some(peer) => Ok(peer),
            None => self.make(rank),
        }
    }

    /// A peer that an epoch has touched.
    #[inline]
    pub fn touched(&self, rank: u32) -> &Peer {
        self.table.get(rank as usize).expect("it was touched")
    }

    #[inline]
    pub fn remote<'a>(&'a self, peer: &'a Peer) -> Option<Remote<'a>> {
        match &peer.reach {
            Reach::Remote(link) => Some(self.remote_by(peer, link)),
            Reach::Mapped(_) => None,
        }
    }

    /// [`remote`](Self::remote) for a caller that has the peer's link.
    #[inline]
    pub fn remote_by<'a>(&'a self, peer: &'a Peer, link: &'a Arc<Link>) -> Remote<'a> {
        Remote { context: &self.context, rank: peer.rank, link, direct: peer.direct.as_deref() }
    }

    #[inline]
    pub fn check_rank(&self, rank: i32) -> Result<u32> {
        let size = self.context.local.ranks.len() as i32;
        if (0..size).contains(&rank) {
            Ok(rank as u32)
        } else {
            self.context.refuse(|window| Error::Rank { window, rank, size })
        }
    }

    #[cold]
    fn make(&self, rank: i32) -> Result<&Peer> {
        let (WindowContext { local, engine, .. }, rank) = (&*self.context, self.check_rank(rank)?);
        Ok(self.table.get_or_make(rank as usize, || {
            let place = local.mapped_place(rank);
            let reach = match place {
                Some(place) => Reach::Mapped(Mapped::new(local, place)),
                None => {
                    let (address, budget) = (local.ranks.address(rank), engine.lane_budget.clone());
                    Reach::Remote(Arc::new(Link::new(local.id, address, &engine.routing, budget)))
                }
            };
            let (access, bytes, unit, word_displacements) = Default::default();
            let unmapped = local.node_place(rank).filter(|_| place.is_none());
            let direct =
                unmapped.map(|at| &local.node[at]).map(|NodeRank { base, control, .. }| {
                    let is_fixed = !matches!(self.extents, Extents::Dynamic);
                    Box::new(Direct::new(local, is_fixed.then_some(*base), control.as_ref()))
                });
            let peer = Peer { rank, access, bytes, unit, word_displacements, reach, direct };
            peer.set_extent(match (&self.extents, place) {
                (Extents::Dynamic, _) => Extent { bytes: isize::MAX as usize, unit: 1 },
                (_, Some(place)) => local.neighbours[place].extent,
                (Extents::Equal(extent), _) => *extent,
                (Extents::Listed(extents), _) => extents[rank as usize],
                (Extents::Unknown, _) => Extent { bytes: 0, unit: 0 },
            });
            if let (Extents::Dynamic, Some(_)) = (&self.extents, place) {
                // This rank's own regions have to be looked up.
                peer.word_displacements.iter().for_each(|count| count.store(0, Relaxed));
            }
            peer
        }))
    }

    /// The peer's size and unit, for which this asks it unless they are known.
    #[inline]
    pub fn learn_extent(&self, peer: &Peer) -> Result<Extent> {
        if let (0, Reach::Remote(link)) = (peer.unit.load(Acquire), &peer.reach) {
            self.ask_extent(peer, link)?;
        }
        Ok(Extent { bytes: peer.bytes.load(Relaxed), unit: peer.unit.load(Relaxed) })
    }

    #[cold]
    fn ask_extent(&self, peer: &Peer, link: &Arc<Link>) -> Result<()> {
        let context = &self.context;
        context.run(thread::current(), |endpoint| {
            endpoint.ask_extent(link);
            Ok(())
        })?;
        let stall = || context.stalled_on_ranks("a first access", [peer.rank], "tell its size");
        context.progress.wait(link.route, || link.extent.get().is_some(), stall)?;
        peer.set_extent(*link.extent.get().expect("just waited for"));
        Ok(())
    }

    /// The offset of `displacement`, if `bounds` from there can be in the memory of an open peer.
    #[inline]
    pub fn check_range(
        &self,
        peer: &Peer,
        displacement: isize,
        bounds: Range<i128>,
    ) -> Result<isize> {
        let offset = displacement as i128 * peer.unit.load(Relaxed) as i128;
        let (range, size) = (offset + bounds.start..offset + bounds.end, peer.bytes.load(Relaxed));
        if range.start >= 0 && range.end <= size as i128 {
            // The offset alone may be out of range, and wrap; cursors wrap it back.
            return Ok(offset as isize);
        }
        let (rank, is_dynamic) = (peer.rank as i32, matches!(self.extents, Extents::Dynamic));
        self.context.refuse(move |window| match is_dynamic {
            true => Error::Unattached { window, rank, range, in_elements: false },
            false => Error::Range { window, rank, range, size, in_elements: false },
        })
    }
}
