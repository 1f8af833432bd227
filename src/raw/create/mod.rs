//! Creating a window: the ranks describe their memory to each other, and map it where they can.
//!
//! Each rank sends its [`Member`] to its node, and the nodes merge a [`Summary`]. Every rank decides
//! from that, so all fail or succeed together. A communicator owns its [`Team`], which one thread at
//! a time uses, as MPI orders the collective calls on a communicator.

mod mapping;
mod member;
mod summary;
mod team;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;

use self::mapping::Group;
use self::member::{Local, Member, failure_of, prepare};
pub use self::member::{Memory, WindowSpec};
use self::summary::{Sharing, Summary};
use self::team::Collectives;
pub(crate) use self::team::Team;
use super::peer::Extents;
use super::window::{Flavor, Parts};
use crate::error::{Error, Result};
use crate::memory::{ANNOUNCEMENTS, Block, Exposed, Party, Presence};
use crate::progress::Progress;
use crate::protocol::{Groups, Neighbour, Site, WindowId};
use crate::sync::asymmetric;

/// So few ranks fence fastest by a frame between each two, unless some are mapped.
const FEW_RANKS: u32 = ANNOUNCEMENTS as u32 + 1;

impl Team {
    /// Collective. An `Err` as `spec` makes it fail on all ranks.
    ///
    /// # Safety
    /// [`Memory::Existing`] must stay valid and writable while the site is used.
    pub(crate) unsafe fn agree_on_window(
        &self,
        progress: &Progress,
        spec: Result<WindowSpec>,
    ) -> Result<Parts> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let mut own = Member {
            serial: SERIAL.fetch_add(1, Relaxed),
            may_relax: asymmetric::is_available().into(),
            presence: Presence::own().1,
            ..Member::zeroed()
        };
        let local = spec.and_then(|spec| prepare(spec, self, &mut own));
        own.failure = failure_of(&local);
        let collectives = Collectives::begin(self, progress)?;
        let members = collectives.all_gather(&self.node, own)?;
        let group = match self.may_group(&members) {
            true => Group::map(&collectives, &self.node, &members, || Ok(()))?,
            false => None,
        };
        let mut group = group.unwrap_or_else(|| Group::alone(&own));
        let summary = Summary::of_all(&collectives, &members, group.sharing)?;
        let (id, mut local) = (WindowId::new(self.ranks.address(0), summary.serial()), local?);
        summary.check(id, &own, local.element)?;

        let wants_groups = summary.some_node_is_mapped() || self.ranks.len() > FEW_RANKS;
        let groups = if local.flavor == Flavor::Shared {
            if !summary.is_one_host() {
                return Err(Error::NotShareable("its ranks are on different hosts"));
            }
            // With shared memory turned off, a host has several nodes.
            let all: Vec<_> = (0..self.ranks.len()).collect();
            let members =
                if self.is_one_node() { members } else { collectives.all_gather(&all, own)? };
            group = Group::share_segments(&collectives, &all, members, &mut local)?;
            Arc::new(Groups::of_ranks(0, 1))
        } else if wants_groups && !summary.some_node_is_apart() {
            self.by_nodes.clone()
        } else {
            group = Group::alone(&own);
            self.by_ranks.clone()
        };
        let flavor = local.flavor;
        Ok(Parts {
            // SAFETY: the caller's promise.
            site: Arc::new(unsafe { self.make_site(id, &own, local, group, groups) }),
            extents: if flavor == Flavor::Dynamic {
                Extents::Dynamic
            } else {
                summary.into_extents()
            },
            engine: self.engine.clone(),
            flavor,
        })
    }

    /// Whether the `members` of this node should map each other before they hear from the others.
    fn may_group(&self, members: &[Member]) -> bool {
        let is_ready =
            |member: &Member| member.failure == 0 && member.flavor != Flavor::Shared as u8;
        let is_few = self.is_one_node() && self.ranks.len() <= FEW_RANKS;
        members.iter().all(is_ready) && (!is_few || members.iter().all(Member::shares_memory))
    }

    /// # Safety
    /// Memory of `local` that is not a block must stay valid and writable while the site is used.
    unsafe fn make_site(
        &self,
        id: WindowId,
        member: &Member,
        local: Local,
        Group { sharing, mut neighbours, presences, may_relax }: Group,
        groups: Arc<Groups>,
    ) -> Site {
        let base = local.memory.as_ref().map_or(local.base, Block::as_ptr);
        let own = Neighbour {
            rank: self.rank,
            base: base.expose_provenance(),
            extent: member.extent,
            control: local.control,
            _memory: local.memory.map(Arc::new),
        };
        let place = neighbours.partition_point(|neighbour| neighbour.rank < self.rank);
        neighbours.insert(place, own.clone());
        let exposed = match local.flavor {
            Flavor::Dynamic => Exposed::dynamic(),
            // SAFETY: the memory is a block that outlives the window's use, or the caller's promise.
            _ => unsafe { Exposed::fixed(base, own.extent.bytes) },
        };
        Site {
            id,
            ranks: self.ranks.clone(),
            exposed,
            party: Party { own: Presence::own().0, neighbours: presences, may_relax },
            groups,
            neighbours,
            is_mapped: sharing == Sharing::Memory,
            has_mpi_peers: !self.is_one_node() && local.flavor != Flavor::Shared,
            place,
            own,
            tallies: Default::default(),
        }
    }
}
