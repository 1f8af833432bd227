//! Creating a window: the ranks describe their memory to each other, and map it where they can.
//!
//! Every rank decides from the same gathered descriptions, so all fail or succeed together.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use mpi::ffi::MPI_Comm;
use rustc_hash::FxHashMap;

use super::peer::{Extents, Wiring};
use super::runtime::Team;
use super::window::Parts;
use super::{Flavor, Runtime, Window};
use crate::error::{Error, Result};
use crate::memory::heap::{self, Location};
use crate::memory::{Block, Control, Exposed, Party, Presence};
use crate::protocol::wire::Extent;
use crate::protocol::{Neighbour, Site, WindowId};
use crate::sync::asymmetric;
use crate::trace::event;
use crate::transport::Comm;

/// The segments of a shared window that need not touch start on pages of their own.
const SEGMENT_ALIGN: usize = 4096;

/// The memory that a rank gives to a new window.
pub enum Memory {
    /// Zeroed memory from Farside, aligned to at least 64 bytes.
    Allocate {
        /// The size; may be zero.
        bytes: usize,
        /// A power of two.
        align: usize,
    },
    /// Zeroed memory that all ranks map, whatever the settings.
    Shared {
        /// The size of this rank's segment; may be zero.
        bytes: usize,
        /// A power of two. If the segments are contiguous, it holds for the first only.
        align: usize,
        /// Whether each segment must start where that of the rank before ends.
        contiguous: bool,
    },
    /// The caller's memory. Peers map it if it lies within a [`Block`].
    Existing {
        /// The start; anything if `bytes` is zero.
        base: *mut u8,
        /// The size.
        bytes: usize,
    },
    /// Regions that are attached later. Displacements are their addresses.
    Dynamic,
}

/// One rank's arguments to [`Runtime::create_window`].
pub struct WindowSpec {
    /// The memory.
    pub memory: Memory,
    /// Bytes in one step of a displacement at this rank: at least 1. Ignored if dynamic.
    pub unit: usize,
    /// A name for the element type, on which the ranks must agree; unless it is empty, on `unit`
    /// too.
    pub element: &'static str,
}

/// What a rank tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Member {
    serial: u64,
    extent: Extent,
    element: u64,
    /// Equal for the ranks that may map each other.
    group: u32,
    /// Zero, or one more than an index into `FAILURES`.
    failure: u8,
    flavor: u8,
    may_relax: u8,
    /// In a shared window, the logarithm of the segment's alignment, and `LOOSE`.
    placement: u8,
    memory: Location,
    control: Location,
    presence: Location,
}

const LOOSE: u8 = 1 << 7;
const FAILURES: [&str; 2] = ["an argument is invalid", "it has not enough memory"];

impl Member {
    fn is_mappable(&self) -> bool {
        let has_memory =
            self.memory.exists() || self.extent.bytes == 0 || self.flavor == Flavor::Shared as u8;
        has_memory && self.control.exists() && self.presence.exists()
    }
}

/// What a rank has made ready on its own.
struct Local {
    flavor: Flavor,
    element: &'static str,
    base: *mut u8,
    memory: Option<Block>,
    control: (Control, Block),
}

/// Fills in `member`, and allocates what needs no other rank.
fn prepare(spec: WindowSpec, team: &Team, member: &mut Member) -> Result<Local> {
    let WindowSpec { memory, unit, element } = spec;
    let has_neighbours = team.on_island > 1;
    let (mut block, mut base) = (None, std::ptr::null_mut());
    let (flavor, bytes) = match memory {
        Memory::Allocate { bytes, align } => {
            let allocate = if has_neighbours { Block::new } else { Block::private };
            base = block.insert(allocate(bytes, align)?).as_ptr();
            (Flavor::Allocated, bytes)
        }
        Memory::Shared { bytes, align, contiguous } => {
            Block::layout(bytes, align)?;
            member.placement = align.ilog2() as u8 | if contiguous { 0 } else { LOOSE };
            member.group = team.carrier.network.host;
            (Flavor::Shared, bytes)
        }
        Memory::Existing { base: start, bytes } => {
            if bytes > 0
                && (start.is_null()
                    || start.addr().checked_add(bytes).is_none_or(|end| end > isize::MAX as usize))
            {
                return Err(Error::Argument(format!("there are no {bytes} bytes at {start:p}")));
            }
            base = start;
            (Flavor::Existing, bytes)
        }
        Memory::Dynamic => (Flavor::Dynamic, 0),
    };
    if unit == 0 && flavor != Flavor::Dynamic {
        return Err(Error::Argument("the displacement unit must be at least 1".into()));
    }
    member.extent = Extent { bytes, unit: if flavor == Flavor::Dynamic { 1 } else { unit } };
    member.flavor = flavor as u8;
    let mut hasher = DefaultHasher::new();
    // Two crates may give one name to types of different sizes.
    (element, if element.is_empty() { 0 } else { unit }).hash(&mut hasher);
    member.element = hasher.finish();
    if has_neighbours && bytes > 0 {
        member.memory = heap::locate(base, bytes);
    }
    let neighbours = match flavor {
        Flavor::Shared => team.ranks.len() as usize,
        Flavor::Dynamic => 1,
        _ if member.memory.exists() || bytes == 0 => team.on_island,
        _ => 1,
    };
    // SAFETY: the block goes into the site with the control.
    let control = unsafe { Control::allocate(neighbours, neighbours > 1)? };
    member.control = control.1.location();
    Ok(Local { flavor, element, base, memory: block, control })
}

/// This rank's error, or else that of the first rank whose `failure` is not zero.
fn agree<T>(own: Result<T>, failures: impl IntoIterator<Item = u8>) -> Result<T> {
    let own = own?;
    match (0..).zip(failures).find(|&(_, failure)| failure != 0) {
        Some((rank, failure)) => {
            Err(Error::PeerFailed { rank, reason: FAILURES[usize::from(failure) - 1] })
        }
        None => Ok(own),
    }
}

fn failure_of<T>(result: &Result<T>) -> u8 {
    result
        .as_ref()
        .map_or_else(|error| 1 + u8::from(matches!(error, Error::OutOfMemory { .. })), |_| 0)
}

/// Has rank 0 allocate all segments of a shared window, and gives each member its location.
fn place_segments(
    comm: Comm,
    rank: usize,
    members: &mut [Member],
    local: &mut Local,
) -> Result<()> {
    if members.iter().any(|member| member.group != members[0].group) {
        return Err(Error::NotShareable("its ranks are on different hosts"));
    }
    let is_loose = members.iter().all(|member| member.placement & LOOSE != 0);
    let align = members
        .iter()
        .map(|member| 1usize << (member.placement & !LOOSE))
        .max()
        .expect("this rank");
    let step = if is_loose { align.max(SEGMENT_ALIGN) } else { 1 };
    let mut total = 0usize;
    let place = |member: &Member| {
        let start = total.checked_next_multiple_of(step).unwrap_or(usize::MAX);
        total = start.saturating_add(member.extent.bytes);
        start
    };
    let starts: Vec<_> = members.iter().map(place).collect();
    let block = (rank == 0).then(|| Block::new(total, align.max(step))).transpose();
    let location = block
        .as_ref()
        .ok()
        .and_then(Option::as_ref)
        .map_or_else(Location::default, Block::location);
    let failures = comm.all_gather(failure_of(&block))?;
    local.memory = agree(block, failures)?;
    local.base = local.memory.as_ref().map_or(local.base, Block::as_ptr);
    let location = comm.all_gather(location)?[0];
    if members.len() > 1 && !(location.exists() && members.iter().all(Member::is_mappable)) {
        return Err(Error::NotShareable("the system gives no shared memory"));
    }
    members
        .iter_mut()
        .zip(starts)
        .for_each(|(member, start)| member.memory = location.moved(start));
    Ok(())
}

/// Maps the members of one group.
fn map_group(
    members: &[Member],
    group: u32,
) -> io::Result<(Vec<Neighbour>, Vec<&'static Presence>)> {
    let group = || (0..).zip(members).filter(|(_, member)| member.group == group);
    let size = group().count();
    let map = |(rank, member): (u32, &Member)| {
        let base =
            if member.memory.exists() { heap::map(member.memory)?.expose_provenance() } else { 0 };
        // SAFETY: the member made these for this window's group, and keeps its control block
        // until this rank has departed.
        let (control, presence) = unsafe {
            (Control::at(heap::map(member.control)?, size), Presence::map(member.presence)?)
        };
        Ok((Neighbour { rank, base, extent: member.extent, control }, presence))
    };
    group().map(map).collect()
}

impl Runtime {
    /// Creates a window. Collective: if it fails on one rank it fails on all, and an `Err` as
    /// `spec` lets a rank with a bad argument take part in that.
    ///
    /// # Safety
    /// `comm` must be a valid communicator. [`Memory::Existing`] must stay valid and writable
    /// until [`Window::free`] returns, or what is given to [`Window::keep_until_closed`] is
    /// dropped.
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
        let (presence, presence_location) = Presence::own();
        let mut member = Member {
            serial: SERIAL.fetch_add(1, Relaxed),
            group: network.island[0],
            may_relax: asymmetric::is_available().into(),
            presence: presence_location,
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

        // A group maps if it has several members, and all of them can be mapped.
        let mut groups = FxHashMap::<u32, (usize, bool)>::default();
        for member in &members {
            let (size, mappable) = groups.entry(member.group).or_insert((0, true));
            (*size, *mappable) = (*size + 1, *mappable && member.is_mappable());
        }
        let maps = |&(size, mappable): &(usize, bool)| size > 1 && mappable;
        let mut any_mapped = groups.values().any(maps);
        let mut mapped = None;
        if any_mapped {
            let attempt =
                maps(&groups[&member.group]).then(|| map_group(&members, member.group)).transpose();
            let attempt = attempt
                .inspect_err(|error| event!(WARN, %error, "cannot map a neighbour's memory"));
            any_mapped = !comm.all_gather(u8::from(attempt.is_ok()))?.contains(&0);
            mapped = attempt.ok().flatten().filter(|_| any_mapped);
            if !any_mapped && local.flavor == Flavor::Shared {
                return Err(Error::NotShareable("a rank cannot map the memory of another"));
            }
        }

        let (control, control_block) = local.control;
        let alone = Neighbour {
            rank: team.rank,
            base: local.base.expose_provenance(),
            extent: member.extent,
            control,
        };
        let (mut neighbours, mut presences) =
            mapped.unwrap_or_else(|| (vec![alone], vec![presence]));
        let place =
            neighbours.iter().position(|neighbour| neighbour.rank == team.rank).expect("this rank");
        if local.flavor != Flavor::Shared {
            neighbours[place].base = alone.base;
        }
        presences.remove(place);
        let own = neighbours[place];
        let may_relax =
            neighbours.iter().all(|neighbour| members[neighbour.rank as usize].may_relax != 0);
        let exposed = match local.flavor {
            Flavor::Dynamic => Exposed::dynamic(),
            // SAFETY: the memory is a block that outlives the window's use, or the caller's
            // promise.
            _ => unsafe {
                Exposed::fixed(std::ptr::with_exposed_provenance_mut(own.base), own.extent.bytes)
            },
        };
        let site = Site {
            id,
            ranks: team.ranks.clone(),
            exposed,
            party: Party { own: presence, neighbours: presences, may_relax },
            neighbours,
            place,
            own,
            tallies: Default::default(),
            _blocks: [local.memory, Some(control_block)],
        };
        let window = Window::assemble(Parts {
            runtime: Some(self.clone()),
            shared: self.shared().clone(),
            engine: team.carrier.engine.clone(),
            site: Arc::new(site),
            flavor: local.flavor,
            extents: Extents::new(members.iter().map(|member| member.extent)),
            wiring: network.clone() as Arc<dyn Wiring>,
            any_mapped,
        })?;
        event!(DEBUG, window = %id, flavor = ?local.flavor, bytes = member.extent.bytes, any_mapped, "created");
        Ok(window)
    }
}
