//! Creating a window: the ranks describe their memory to each other, and map it where they can.
//!
//! Every rank decides from the same gathered descriptions, so all fail or succeed together.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;
use mpi::ffi::MPI_Comm;

use super::mapping::{Group, map_groups, place_segments};
use super::member::{Local, Member, WindowSpec, agree, failure_of, prepare};
use super::peer::{Extents, Wiring};
use super::runtime::Team;
use super::window::Parts;
use super::{Flavor, Runtime, Window};
use crate::error::{Error, Result};
use crate::memory::{Block, Exposed, Party, Presence};
use crate::protocol::{Neighbour, Site, WindowId};
use crate::sync::asymmetric;
use crate::trace::event;
use crate::transport::Comm;

impl Runtime {
    /// Creates a window. Collective: if it fails on one rank it fails on all, and an `Err` as
    /// `spec` lets a rank with a bad argument take part in that.
    ///
    /// # Safety
    /// `comm` must be a valid communicator. [`Memory::Existing`](super::Memory::Existing) must stay
    /// valid and writable until [`Window::free`] returns, or what is given to
    /// [`Window::keep_until_closed`] is dropped.
    pub unsafe fn create_window(&self, comm: MPI_Comm, spec: Result<WindowSpec>) -> Result<Window> {
        let progress = &self.shared().progress;
        progress.check()?;
        progress.release_closed(false);
        // SAFETY: the caller's promise.
        let created = unsafe { self.try_create(Comm::new(comm), spec) };
        created.inspect_err(|error| event!(ERROR, %error, "cannot create a window"))
    }

    /// # Safety
    /// As for `create_window`.
    unsafe fn try_create(&self, comm: Comm, spec: Result<WindowSpec>) -> Result<Window> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let team = self.team(comm)?;
        let (network, rank) = (&team.carrier.network, team.rank as usize);
        let mut member = Member {
            serial: SERIAL.fetch_add(1, Relaxed),
            group: network.island[0],
            may_relax: asymmetric::is_available().into(),
            presence: Presence::own().1,
            ..Member::zeroed()
        };
        let local = spec.and_then(|spec| prepare(spec, &team, &mut member));
        member.failure = failure_of(&local);
        let mut members = comm.all_gather(member)?;
        let mut local = agree(local, members.iter().map(|member| member.failure))?;
        let id = WindowId::new(team.ranks.address(0), members[0].serial);
        if members.iter().any(|other| other.flavor != member.flavor) {
            return Err(Error::Argument("the ranks ask for different kinds of window".into()));
        }
        if let Some(other) = members.iter().position(|other| other.element != member.element) {
            return Err(Error::ElementMismatch {
                window: id.to_string(),
                rank: other as i32,
                ours: local.element,
            });
        }
        if local.flavor == Flavor::Shared {
            place_segments(comm, rank, &mut members, &mut local)?;
        }

        let (group, any_mapped) = map_groups(comm, rank, &members, &mut local)?;
        let flavor = local.flavor;
        // SAFETY: the caller's promise.
        let site = unsafe { make_site(id, &team, &members, local, group) };
        let window = Window::assemble(Parts {
            runtime: Some(self.clone()),
            shared: self.shared().clone(),
            engine: team.carrier.engine.clone(),
            site: Arc::new(site),
            flavor,
            extents: Extents::new(members.iter().map(|member| member.extent)),
            wiring: network.clone() as Arc<dyn Wiring>,
            any_mapped,
        })?;
        let bytes = member.extent.bytes;
        event!(DEBUG, window = %id, ?flavor, bytes, any_mapped, "created");
        Ok(window)
    }
}

/// # Safety
/// Memory of `local` that is not a block must stay valid and writable while the site is used.
unsafe fn make_site(
    id: WindowId,
    team: &Team,
    members: &[Member],
    local: Local,
    group: Group,
) -> Site {
    let (rank, presence) = (team.rank, Presence::own().0);
    let own = Neighbour {
        rank,
        base: local.memory.as_ref().map_or(local.base, Block::as_ptr).expose_provenance(),
        extent: members[rank as usize].extent,
        control: local.control,
        _memory: local.memory.map(Arc::new),
    };
    let Group { mut neighbours, presences } = group;
    let place = neighbours.partition_point(|neighbour| neighbour.rank < rank);
    neighbours.insert(place, own.clone());
    let may_relax =
        neighbours.iter().all(|neighbour| members[neighbour.rank as usize].may_relax != 0);
    let exposed = match local.flavor {
        Flavor::Dynamic => Exposed::dynamic(),
        // SAFETY: the memory is a block that outlives the window's use, or the caller's promise.
        _ => unsafe {
            Exposed::fixed(std::ptr::with_exposed_provenance_mut(own.base), own.extent.bytes)
        },
    };
    Site {
        id,
        ranks: team.ranks.clone(),
        exposed,
        party: Party { own: presence, neighbours: presences, may_relax },
        neighbours,
        place,
        own,
        tallies: Default::default(),
    }
}
