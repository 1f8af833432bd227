//! The synchronisation state of one rank's window, where its neighbours on the host can reach it.

use std::io;
use std::ptr::{self, NonNull};

use crossbeam_utils::CachePadded;

use super::heap::Location;
use super::{Block, Gate, Held};
use crate::error::Result;
use crate::sync::{AtomicU32, AtomicU64, TicketLock};

/// The number of signal counters at each rank of a window.
pub const SIGNALS: usize = 64;
/// The most groups that one rank announces its own group's frames to, in a fence.
pub const ANNOUNCEMENTS: usize = 7;
/// Enough for the barrier of 16,384 ranks on one host.
const ARRIVALS: usize = 32;

/// The part of a control block that does not grow with the number of neighbours.
#[repr(C)]
pub struct Header {
    pub lock: CachePadded<TicketLock>,
    /// For fences, their steps and plain barriers: how many of them each partner in the barrier has
    /// entered.
    pub arrivals: [CachePadded<[AtomicU32; ARRIVALS]>; 3],
    /// In a fence: the frames that the group has sent to each group that this rank announces to.
    pub announced: CachePadded<[AtomicU32; ANNOUNCEMENTS]>,
    /// In a group's leader: the announcements that the group has got, and the frames still due.
    pub fence_balance: CachePadded<AtomicU64>,
    /// The exchange fences that the owner has finished.
    pub fences: CachePadded<AtomicU32>,
    /// How often the owner has been about to time its ways to a neighbour.
    pub trials: CachePadded<AtomicU32>,
    pub signals: [AtomicU64; SIGNALS],
    /// It starts a cache line. Only `departed` shares that, and is rarely written.
    pub gate: Gate,
    /// The number of neighbours that will never touch this rank's memory again.
    pub departed: AtomicU32,
}

/// The state that a rank keeps about one rank of its host, itself included.
#[derive(Default)]
#[repr(C, align(8))]
pub struct Pair {
    /// Exposure epochs that the owner has opened to the other rank. It shares a cache line with
    /// `completed`: the two ranks write them alternately, so one move of the line serves a read and
    /// the next write.
    pub posted: AtomicU32,
    /// Access epochs that the other rank has completed on the owner.
    pub completed: AtomicU32,
    /// The owner's claim on the other rank's lock, for stall reports.
    pub claim: AtomicU32,
    /// The other rank's claim on the owner's lock, if it has mapped only this block.
    pub visitor_claim: AtomicU32,
    /// For such a rank too: twice the active epochs of its that have ended here, plus one if the
    /// owner has posted to it since.
    pub admission: AtomicU32,
}

/// All zeros is the initial state.
#[repr(C)]
pub struct ControlBlock {
    pub header: Header,
    /// By position among the window's ranks on the host.
    pub pairs: [Pair],
}

/// A control block, this rank's or a neighbour's. A neighbour's stays mapped while it is held, but
/// its owner may use the memory for something else once every neighbour has departed.
pub type Control = Held<ControlBlock>;

impl Control {
    /// A new control block for so many ranks on the host.
    pub fn allocate(ranks: usize, shared: bool) -> Result<Self> {
        let allocate = if shared { Block::new } else { Block::private };
        let block = allocate(Self::bytes(ranks), align_of::<Header>())?;
        // loom's atomics have to be constructed.
        #[cfg(all(test, loom))]
        // SAFETY: the block is large enough.
        unsafe {
            let (lock, gate, arrivals, announced, fence_balance, fences, trials, departed) =
                Default::default();
            let signals = std::array::from_fn(|_| AtomicU64::default());
            block.as_ptr().cast::<Header>().write(Header {
                lock,
                gate,
                arrivals,
                announced,
                fence_balance,
                fences,
                trials,
                signals,
                departed,
            });
            let pairs = block.as_ptr().add(size_of::<Header>()).cast::<Pair>();
            (0..ranks).for_each(|place| pairs.add(place).write(Pair::default()));
        }
        // SAFETY: the block is large enough, and all zeros is the initial state.
        Ok(unsafe { Self::within(block, ranks) })
    }

    /// # Safety
    /// `location` must be that of a control block for at least so many ranks.
    pub unsafe fn map(location: Location, ranks: usize) -> io::Result<Self> {
        let block = Block::map(location, Self::bytes(ranks))?;
        // SAFETY: the caller's promise.
        Ok(unsafe { Self::within(block, ranks) })
    }

    fn bytes(ranks: usize) -> usize {
        (size_of::<Header>() + ranks * size_of::<Pair>()).next_multiple_of(align_of::<Header>())
    }

    /// # Safety
    /// `block` must start with a control block for at least so many ranks.
    unsafe fn within(block: Block, ranks: usize) -> Self {
        let control = ptr::slice_from_raw_parts_mut(block.as_ptr(), ranks) as *mut ControlBlock;
        // SAFETY: the caller's promise.
        unsafe { Self::new(NonNull::new_unchecked(control), block) }
    }
}
