//! What every rank learns of all the others when a window is created. Its size is fixed.
//!
//! Every word is merged by taking the maximum, so a minimum is kept inverted.

use bytemuck::{Pod, Zeroable};

use super::member::{Member, peer_failure};
use super::team::Collectives;
use crate::error::{Error, Result};
use crate::protocol::WindowId;
use crate::protocol::wire::Extent;
use crate::raw::peer::Extents;

/// Up to so many ranks learn each other's sizes at once. More ask when they first need one.
const MOST_LISTED: usize = 32;
const RANK_BITS: u32 = 24;

/// The least and the greatest of some values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bounds {
    inverted_min: u64,
    max: u64,
}

impl Bounds {
    fn add(&mut self, value: u64) {
        *self = Self { inverted_min: self.inverted_min.max(!value), max: self.max.max(value) };
    }

    /// The value, if all were the same.
    fn common(self) -> Option<u64> {
        (self.max == !self.inverted_min).then_some(self.max)
    }
}

/// The greatest of some values, with the first rank that gave it. Values lose their top bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct MaxLoc(u64);

impl MaxLoc {
    const RANKS: u64 = (1 << RANK_BITS) - 1;

    fn add(&mut self, value: u64, rank: u32) {
        self.0 = self.0.max(value << RANK_BITS | (Self::RANKS - u64::from(rank)));
    }

    /// The rank that gave the greatest value, unless that equals `value`.
    fn rank_unless(self, value: u64) -> Option<i32> {
        (self.0 & !Self::RANKS != value << RANK_BITS).then_some((!self.0 & Self::RANKS) as i32)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Totals {
    /// Rank 0's.
    serial: u64,
    /// The first rank that has failed, with the code of its failure in the low byte, all inverted.
    /// Zero if none has failed.
    failure: u64,
    flavor: Bounds,
    host: Bounds,
    bytes: Bounds,
    unit: Bounds,
    /// The greatest and the least hash of the element. Any rank differs from one, unless all agree.
    elements: [MaxLoc; 2],
    some_node_is_mapped: u64,
    some_node_is_apart: u64,
}

/// How far the ranks of a node have got with mapping each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Nothing,
    ControlBlocks,
    Memory,
}

pub(super) struct Summary {
    totals: Totals,
    /// By rank; empty if there are too many.
    extents: Vec<Extent>,
}

impl Summary {
    /// Collective. `members` are those of this rank's node.
    pub fn of_all(
        collectives: &Collectives<'_>,
        members: &[Member],
        sharing: Sharing,
    ) -> Result<Self> {
        let (team, mut totals) = (collectives.team, Totals::zeroed());
        let listed = Some(team.ranks.len() as usize).filter(|&ranks| ranks <= MOST_LISTED);
        let mut extents = vec![Extent::zeroed(); listed.unwrap_or(0)];
        totals.host.add(team.host.into());
        totals.some_node_is_mapped = u64::from(sharing == Sharing::Memory && members.len() > 1);
        totals.some_node_is_apart = u64::from(sharing == Sharing::Nothing);
        for (&rank, member) in team.node.iter().zip(members) {
            if rank == 0 {
                totals.serial = member.serial;
            }
            if member.failure != 0 {
                let failure = u64::from(rank) << 8 | u64::from(member.failure);
                totals.failure = totals.failure.max(!failure);
            }
            totals.flavor.add(member.flavor.into());
            totals.bytes.add(member.extent.bytes as u64);
            totals.unit.add(member.extent.unit as u64);
            totals.elements[0].add(member.element, rank);
            totals.elements[1].add(!member.element, rank);
            if let Some(extent) = extents.get_mut(rank as usize) {
                *extent = member.extent;
            }
        }
        if !team.is_one_node() {
            let own: &[u64] = bytemuck::cast_slice(std::slice::from_ref(&totals));
            let mut words = [own, bytemuck::cast_slice(&extents)].concat();
            collectives.max_over_nodes(&mut words)?;
            let (merged, list) = words.split_at(own.len());
            totals = bytemuck::cast_slice(merged)[0];
            extents.copy_from_slice(bytemuck::cast_slice(list));
        }
        Ok(Self { totals, extents })
    }

    pub fn serial(&self) -> u64 {
        self.totals.serial
    }

    /// Fails unless all ranks are ready, and ask for the same as `own` does.
    pub fn check(&self, id: WindowId, own: &Member, element: &'static str) -> Result<()> {
        let Totals { failure, flavor, elements: [highest, lowest], .. } = self.totals;
        if failure != 0 {
            return Err(peer_failure((!failure >> 8) as u32, !failure as u8));
        }
        if flavor.common().is_none() {
            return Err(Error::Argument("the ranks ask for different kinds of window".into()));
        }
        match highest.rank_unless(own.element).or(lowest.rank_unless(!own.element)) {
            Some(rank) => {
                Err(Error::ElementMismatch { window: id.to_string(), rank, ours: element })
            }
            None => Ok(()),
        }
    }

    pub fn is_one_host(&self) -> bool {
        self.totals.host.common().is_some()
    }

    pub fn some_node_is_mapped(&self) -> bool {
        self.totals.some_node_is_mapped != 0
    }

    /// Whether the ranks of some node cannot meet in shared memory.
    pub fn some_node_is_apart(&self) -> bool {
        self.totals.some_node_is_apart != 0
    }

    pub fn into_extents(self) -> Extents {
        match self.totals.bytes.common().zip(self.totals.unit.common()) {
            Some((bytes, unit)) => {
                Extents::Equal(Extent { bytes: bytes as usize, unit: unit as usize })
            }
            None if self.extents.is_empty() => Extents::Unknown,
            None => Extents::Listed(self.extents.into()),
        }
    }
}
