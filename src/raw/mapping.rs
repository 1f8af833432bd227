//! How the ranks of a new window come to map each other's memory.

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Flavor;
use super::member::{LOOSE, Local, Member, agree, failure_of};
use crate::error::{Error, Result};
use crate::memory::heap::Location;
use crate::memory::{Block, Control, Presence};
use crate::protocol::Neighbour;
use crate::trace::event;
use crate::transport::Comm;

/// The other ranks that a rank maps, by rising rank.
#[derive(Default)]
pub(super) struct Group {
    pub neighbours: Vec<Neighbour>,
    pub presences: Vec<&'static Presence>,
}

/// Has rank 0 allocate all segments of a shared window, and gives each member its location.
pub(super) fn place_segments(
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
    // Segments that need not touch start on pages of their own.
    let step = if is_loose { align.max(rustix::param::page_size()) } else { 1 };
    let mut total = 0usize;
    let place = |member: &Member| {
        let start = total.checked_next_multiple_of(step).unwrap_or(usize::MAX);
        total = start.saturating_add(member.extent.bytes);
        start
    };
    let starts: Vec<_> = members.iter().map(place).collect();
    let allocate = if members.len() > 1 { Block::inheritable } else { Block::private };
    let block = (rank == 0).then(|| allocate(total, align.max(step))).transpose();
    let location = block
        .as_ref()
        .ok()
        .and_then(Option::as_ref)
        .map_or_else(Location::default, Block::location);
    let failures = comm.all_gather(failure_of(&block))?;
    local.memory = agree(block, failures)?;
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

/// This process's view of a member's memory, if it has any.
fn map_memory(member: &Member) -> io::Result<Option<Block>> {
    member.memory.exists().then(|| Block::map(member.memory, member.extent.bytes)).transpose()
}

/// Maps the other members of this rank's group, and its own segment if rank 0 has allocated that.
fn map_group(members: &[Member], own: usize, local: &mut Local) -> io::Result<Group> {
    if local.flavor == Flavor::Shared && own != 0 {
        local.memory = map_memory(&members[own])?;
    }
    let group = || (0..).zip(members).filter(|(_, member)| member.group == members[own].group);
    let size = group().count();
    let (mut neighbours, mut presences) = (Vec::with_capacity(size), Vec::with_capacity(size));
    for (rank, member) in group().filter(|&(rank, _)| rank as usize != own) {
        let memory = map_memory(member)?.map(Arc::new);
        let base = memory.as_ref().map_or(0, |memory| memory.as_ptr().expose_provenance());
        // SAFETY: the member made these for this window's group, and keeps its control block
        // until this rank has departed.
        let (control, presence) =
            unsafe { (Control::map(member.control, size)?, Presence::map(member.presence)?) };
        neighbours.push(Neighbour { rank, base, extent: member.extent, control, _memory: memory });
        presences.push(presence);
    }
    Ok(Group { neighbours, presences })
}

/// Collective. Returns the ranks that this one maps, and whether any two ranks map each other.
pub(super) fn map_groups(
    comm: Comm,
    rank: usize,
    members: &[Member],
    local: &mut Local,
) -> Result<(Group, bool)> {
    // A group maps if it has several members, and all of them can be mapped.
    let mut groups = FxHashMap::<u32, (usize, bool)>::default();
    for member in members {
        let (size, mappable) = groups.entry(member.group).or_insert((0, true));
        (*size, *mappable) = (*size + 1, *mappable && member.is_mappable());
    }
    let maps = |&(size, mappable): &(usize, bool)| size > 1 && mappable;
    if !groups.values().any(maps) {
        return Ok((Group::default(), false));
    }
    let attempt =
        maps(&groups[&members[rank].group]).then(|| map_group(members, rank, local)).transpose();
    let attempt =
        attempt.inspect_err(|error| event!(WARN, %error, "cannot map a neighbour's memory"));
    if !comm.all_gather(u8::from(attempt.is_ok()))?.contains(&0) {
        Ok((attempt.ok().flatten().unwrap_or_default(), true))
    } else if local.flavor == Flavor::Shared {
        Err(Error::NotShareable("a rank cannot map the memory of another"))
    } else {
        Ok((Group::default(), false))
    }
}
