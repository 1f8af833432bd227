//! How the ranks of a new window come to map each other's memory.

use std::io;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::member::{LOOSE, Member, Prepared, failure_of, peer_failure};
use super::summary::Sharing;
use super::team::Collectives;
use crate::error::{Error, Result};
use crate::memory::heap::Location;
use crate::memory::{Block, Control, ProcessPage};
use crate::protocol::Neighbour;
use crate::trace::event;

/// What this rank has mapped of the others on its node.
pub(super) struct Group {
    pub sharing: Sharing,
    /// By rising rank, and without this one.
    pub neighbours: Vec<Neighbour>,
    /// Empty unless memory is shared.
    pub process_pages: Vec<&'static ProcessPage>,
    /// Whether all of them have `membarrier`, without which a gate may not relax.
    pub may_relax: bool,
}

impl Group {
    pub fn alone(own: &Member) -> Self {
        let (neighbours, process_pages) = Default::default();
        Self { sharing: Sharing::Nothing, neighbours, process_pages, may_relax: own.may_relax != 0 }
    }

    /// Collective over `ranks`: each maps the control blocks of the others, and their memory too if
    /// all can share that. `None` on all if that fails on one. `own_memory` runs first, and may
    /// fail too.
    pub fn map(
        collectives: &Collectives<'_>,
        ranks: &[u32],
        members: &[Member],
        own_memory: impl FnOnce() -> io::Result<()>,
    ) -> Result<Option<Self>> {
        let rank = collectives.team.rank;
        let is_alone = ranks.len() == 1;
        if !is_alone && !members.iter().all(Member::shares_control) {
            return Ok(None);
        }
        let shares_memory = members.iter().all(Member::shares_memory);
        let mut group = Self {
            sharing: if shares_memory { Sharing::Memory } else { Sharing::ControlBlocks },
            neighbours: Vec::with_capacity(ranks.len()),
            process_pages: Vec::new(),
            may_relax: members.iter().all(|member| member.may_relax != 0),
        };
        let mut others = ranks.iter().zip(members).filter(|(other, _)| **other != rank);
        let mapped = own_memory()
            .and_then(|()| {
                others.try_for_each(|(&rank, member)| group.add(rank, member, ranks.len()))
            })
            .inspect_err(|error| event!(WARN, %error, "cannot map a neighbour's memory"));
        let outcomes = collectives.all_gather(ranks, u8::from(mapped.is_ok()))?;
        Ok((!outcomes.contains(&0)).then_some(group))
    }

    fn add(&mut self, rank: u32, member: &Member, size: usize) -> io::Result<()> {
        let mut memory = None;
        if self.sharing == Sharing::Memory {
            memory = map_memory(member)?.map(Arc::new);
            // SAFETY: the member has named its own process page.
            self.process_pages.push(unsafe { ProcessPage::map(member.process_page) }?);
        }
        let base = memory.as_ref().map_or(0, |memory| memory.as_ptr().expose_provenance());
        // SAFETY: the member made it for this group, and keeps it until this rank has departed.
        let control = unsafe { Control::map(member.control, size) }?;
        self.neighbours.push(Neighbour {
            rank,
            base,
            extent: member.extent,
            control,
            _memory: memory,
        });
        Ok(())
    }

    /// Collective over the team: has rank 0 allocate the segments of a shared window, and maps
    /// them. `members` are those of all `ranks`.
    pub fn share_segments(
        collectives: &Collectives<'_>,
        ranks: &[u32],
        mut members: Vec<Member>,
        prepared: &mut Prepared,
    ) -> Result<Self> {
        let rank = collectives.team.rank as usize;
        let (starts, total, align) = place_segments(&members);
        let allocate = if members.len() > 1 { Block::inheritable } else { Block::private };
        let block = (rank == 0).then(|| allocate(total, align)).transpose();
        let location = block.iter().flatten().next().map(Block::location).unwrap_or_default();
        let allocation = Allocation { location, failure: failure_of(&block).into() };
        let Allocation { location, failure } = collectives.all_gather(ranks, allocation)?[0];
        prepared.memory = block?;
        if failure != 0 {
            return Err(peer_failure(0, failure as u8));
        }
        if members.len() > 1 && !(location.exists() && members.iter().all(Member::shares_control)) {
            return Err(Error::NotShareable("the system gives no shared memory"));
        }
        for (member, start) in members.iter_mut().zip(starts) {
            member.memory = location.moved(start);
        }
        let own_segment = || {
            if rank != 0 {
                prepared.memory = map_memory(&members[rank])?;
            }
            Ok(())
        };
        Self::map(collectives, ranks, &members, own_segment)?
            .ok_or(Error::NotShareable("a rank cannot map the memory of another"))
    }
}

/// What rank 0 of a shared window has allocated.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Allocation {
    location: Location,
    failure: u64,
}

/// The start of each segment of a shared window, and the size and alignment of the whole.
fn place_segments(members: &[Member]) -> (Vec<usize>, usize, usize) {
    let is_loose = members.iter().all(|member| member.placement & LOOSE != 0);
    let aligns = members.iter().map(|member| 1usize << (member.placement & !LOOSE));
    let align = aligns.max().expect("this rank");
    // Segments that need not touch start on pages of their own.
    let step = if is_loose { align.max(rustix::param::page_size()) } else { 1 };
    let mut total = 0usize;
    let place = |member: &Member| {
        let start = total.checked_next_multiple_of(step).unwrap_or(usize::MAX);
        total = start.saturating_add(member.extent.bytes);
        start
    };
    let starts = members.iter().map(place).collect();
    (starts, total, align.max(step))
}

/// This process's view of a member's memory, if it has any.
fn map_memory(member: &Member) -> io::Result<Option<Block>> {
    member.memory.exists().then(|| Block::map(member.memory, member.extent.bytes)).transpose()
}
