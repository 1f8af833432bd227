//! Creating a window: the ranks describe their memory to each other, and map it where they can.
//!
//! Each rank describes its part as a [`Member`], and sends that to its node. The ranks of a node
//! that map each other are a [`Group`]. The nodes then merge a [`Summary`], from which every rank
//! decides, so all fail or succeed together.
//!
//! A communicator owns its [`Team`]. One thread at a time uses that, as MPI orders the collective
//! calls on a communicator.

mod mapping;
mod member;
mod summary;
mod team;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;

use self::mapping::Group;
use self::member::{Member, Prepared, failure_of, prepare};
pub use self::member::{Memory, WindowSpec};
use self::summary::{Sharing, Summary};
use self::team::Collectives;
pub(crate) use self::team::Team;
use super::peer::Extents;
use super::window::{Flavor, Parts};
use crate::error::{Error, Result};
use crate::memory::{ANNOUNCEMENTS, Block, Control, Exposed, GateUsers, ProcessPage};
use crate::progress::Progress;
use crate::protocol::{Groups, LocalWindow, Neighbour, NodeRank, WindowId};
use crate::sync::asymmetric;

/// Up to so many ranks fence fastest if each sends a frame to every other, unless some are mapped.
const FEW_RANKS: u32 = ANNOUNCEMENTS as u32 + 1;

impl Team {
    /// Collective. An `Err` as `spec` makes it fail on all ranks.
    ///
    /// # Safety
    /// [`Memory::Existing`] must stay valid and writable while the local window is used.
    pub(crate) unsafe fn agree_on_window(
        &self,
        progress: &Progress,
        spec: Result<WindowSpec>,
    ) -> Result<Parts> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let mut own = Member {
            serial: SERIAL.fetch_add(1, Relaxed),
            may_relax: asymmetric::is_available().into(),
            process_page: ProcessPage::own().1,
            ..Member::zeroed()
        };
        let prepared = spec.and_then(|spec| prepare(spec, self, &mut own));
        own.failure = failure_of(&prepared);
        let collectives = Collectives::begin(self, progress)?;
        let members = collectives.all_gather(&self.node, own)?;
        let group = match self.may_group(&members) {
            true => Group::map(&collectives, &self.node, &members, || Ok(()))?,
            false => None,
        };
        let mut group = group.unwrap_or_else(|| Group::alone(&own));
        let summary = Summary::of_all(&collectives, &members, group.sharing)?;
        let (id, mut prepared) =
            (WindowId::new(self.ranks.address(0), summary.serial()), prepared?);
        summary.check(id, &own, prepared.element)?;

        let is_unmapped = prepared.flavor != Flavor::Shared
            && (group.sharing != Sharing::Memory || summary.some_node_is_apart());
        let node = if is_unmapped { self.node_ranks(&members, &group) } else { Vec::new() };
        // Fences and barriers go by nodes only if every node can meet in shared memory. Otherwise
        // each rank is a group of its own, and none stays mapped.
        let wants_groups = summary.some_node_is_mapped() || self.ranks.len() > FEW_RANKS;
        let groups = if prepared.flavor == Flavor::Shared {
            if !summary.is_one_host() {
                return Err(Error::NotShareable("its ranks are on different hosts"));
            }
            // With shared memory turned off, a host has several nodes.
            let all: Vec<_> = (0..self.ranks.len()).collect();
            let members =
                if self.is_one_node() { members } else { collectives.all_gather(&all, own)? };
            group = Group::share_segments(&collectives, &all, members, &mut prepared)?;
            Arc::new(Groups::of_ranks(0, 1))
        } else if wants_groups && !summary.some_node_is_apart() {
            self.by_nodes.clone()
        } else {
            group = Group::alone(&own);
            self.by_ranks.clone()
        };
        let flavor = prepared.flavor;
        // SAFETY: the caller's promise.
        let local = unsafe { self.make_local_window(id, &own, prepared, group, groups) };
        Ok(Parts {
            local: Arc::new(LocalWindow { node, ..local }),
            extents: if flavor == Flavor::Dynamic {
                Extents::Dynamic
            } else {
                summary.into_extents()
            },
            engine: self.engine.clone(),
            flavor,
        })
    }

    /// The `members` of this node, each with its control block where that can be mapped. Nothing
    /// is agreed on, as a lock can always be taken by message.
    fn node_ranks(&self, members: &[Member], group: &Group) -> Vec<NodeRank> {
        let mut mapped = group.neighbours.iter().map(|neighbour| neighbour.control.clone());
        let node_rank = |(&rank, member): (&u32, &Member)| {
            // SAFETY: the member made it for this node.
            let map = || unsafe { Control::map(member.control, members.len()) }.ok();
            // The rank's own shared locks may count on a heavy fence from every writer.
            let may_lock =
                rank != self.rank && member.control.exists() && asymmetric::is_available();
            let control = may_lock.then(|| mapped.next().or_else(map)).flatten();
            NodeRank { rank, base: member.base, control }
        };
        self.node.iter().zip(members).map(node_rank).collect()
    }

    /// Whether the `members` of this node should map each other before they hear from the others.
    fn may_group(&self, members: &[Member]) -> bool {
        let is_ready =
            |member: &Member| member.failure == 0 && member.flavor != Flavor::Shared as u8;
        let is_few = self.is_one_node() && self.ranks.len() <= FEW_RANKS;
        members.iter().all(is_ready) && (!is_few || members.iter().all(Member::shares_memory))
    }

    /// # Safety
    /// Memory of `prepared` that is not a block must stay valid and writable while the local window
    /// is used.
    unsafe fn make_local_window(
        &self,
        id: WindowId,
        member: &Member,
        prepared: Prepared,
        Group { sharing, mut neighbours, process_pages, may_relax }: Group,
        groups: Arc<Groups>,
    ) -> LocalWindow {
        let base = prepared.memory.as_ref().map_or(prepared.base, Block::as_ptr);
        let own = Neighbour {
            rank: self.rank,
            base: base.expose_provenance(),
            extent: member.extent,
            control: prepared.control,
            _memory: prepared.memory.map(Arc::new),
        };
        let place = neighbours.partition_point(|neighbour| neighbour.rank < self.rank);
        neighbours.insert(place, own.clone());
        let exposed = match prepared.flavor {
            Flavor::Dynamic => Exposed::dynamic(),
            // SAFETY: the memory is a block that outlives the window's use, or the caller's promise.
            _ => unsafe { Exposed::fixed(base, own.extent.bytes) },
        };
        LocalWindow {
            id,
            ranks: self.ranks.clone(),
            exposed,
            gate_users: GateUsers {
                own: ProcessPage::own().0,
                neighbours: process_pages,
                may_relax,
            },
            groups,
            neighbours,
            is_mapped: sharing == Sharing::Memory,
            node: Vec::new(),
            has_mpi_peers: !self.is_one_node() && prepared.flavor != Flavor::Shared,
            place,
            own,
            tallies: Default::default(),
        }
    }
}
