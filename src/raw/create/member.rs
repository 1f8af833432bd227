//! What a rank asks of a new window, what it prepares alone, and what it tells the others.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytemuck::{Pod, Zeroable};

use super::Team;
use crate::error::{Error, Result};
use crate::memory::heap::{self, Location};
use crate::memory::{Block, Control};
use crate::protocol::wire::Extent;
use crate::raw::window::Flavor;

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

/// One rank's arguments to [`create_window`](crate::raw::Runtime::create_window).
pub struct WindowSpec {
    /// The memory.
    pub memory: Memory,
    /// Bytes in one step of a displacement at this rank: at least 1. Ignored if dynamic.
    pub unit: usize,
    /// A name for the element type, on which the ranks must agree; unless it is empty, on `unit`
    /// too.
    pub element: &'static str,
}

/// What a rank tells the others of its node.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Member {
    /// Counts the windows that the process has asked for. That of rank 0 names the window.
    pub serial: u64,
    pub extent: Extent,
    /// The address of the memory in the rank's own process.
    pub base: usize,
    /// A hash of the element's name and size.
    pub element: u64,
    /// Zero, or one more than an index into `FAILURES`.
    pub failure: u8,
    pub flavor: u8,
    /// Not zero if the process has `membarrier`.
    pub may_relax: u8,
    /// In a shared window, the logarithm of the segment's alignment, and `LOOSE`.
    pub placement: u8,
    pub padding: [u8; 4],
    pub memory: Location,
    pub control: Location,
    pub process_page: Location,
}

/// The segment need not start where that of the rank before ends.
pub(super) const LOOSE: u8 = 1 << 7;

const FAILURES: [&str; 2] = ["an argument is invalid", "it has not enough memory"];

impl Member {
    /// Whether neighbours can map its control block.
    pub fn shares_control(&self) -> bool {
        self.control.exists() && self.process_page.exists()
    }

    /// Whether neighbours can map all the memory that it has, or will have in a shared window.
    pub fn shares_memory(&self) -> bool {
        let has_nothing = self.extent.bytes == 0 && self.flavor != Flavor::Dynamic as u8;
        self.memory.exists() || has_nothing || self.flavor == Flavor::Shared as u8
    }
}

/// What a rank has made ready on its own.
pub(super) struct Prepared {
    pub flavor: Flavor,
    pub element: &'static str,
    pub base: *mut u8,
    pub memory: Option<Block>,
    pub control: Control,
}

/// Fills in `member`, and allocates what needs no other rank.
pub(super) fn prepare(spec: WindowSpec, team: &Team, member: &mut Member) -> Result<Prepared> {
    let WindowSpec { memory, unit, element } = spec;
    let has_neighbours = team.node.len() > 1;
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
    (member.flavor, member.base) = (flavor as u8, base.expose_provenance());
    let mut hasher = DefaultHasher::new();
    // Two crates may give one name to types of different sizes.
    (element, if element.is_empty() { 0 } else { unit }).hash(&mut hasher);
    member.element = hasher.finish();
    if has_neighbours && bytes > 0 {
        member.memory = heap::locate(base, bytes);
    }
    let neighbours =
        if flavor == Flavor::Shared { team.ranks.len() as usize } else { team.node.len() };
    let control = Control::allocate(neighbours, neighbours > 1)?;
    member.control = control.block().location();
    Ok(Prepared { flavor, element, base, memory: block, control })
}

/// The error for the [`Member::failure`] of `rank`.
pub(super) fn peer_failure(rank: u32, failure: u8) -> Error {
    Error::PeerFailed { rank: rank as i32, reason: FAILURES[usize::from(failure) - 1] }
}

/// The [`Member::failure`] that stands for `result`.
pub(super) fn failure_of<T>(result: &Result<T>) -> u8 {
    result
        .as_ref()
        .map_or_else(|error| 1 + u8::from(matches!(error, Error::OutOfMemory { .. })), |_| 0)
}
