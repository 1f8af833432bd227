//! Everything that can go wrong, as one type.

use std::ops::Range;

use crate::element::{Element, Op};

/// The result of a Farside call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// After misuse nothing has been written and the window stays usable. After [`Mpi`](Self::Mpi),
/// [`Protocol`](Self::Protocol), [`NoThread`](Self::NoThread) or [`Panic`](Self::Panic) in the
/// engine, every call that waits returns that same error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting has a value that Farside cannot use.
    #[error("{name} is {value:?}, but must be {expected}")]
    Setting {
        /// The environment variable of the setting.
        name: &'static str,
        /// The value as given.
        value: String,
        /// What would be accepted.
        expected: String,
    },
    /// MPI was initialised without `MPI_THREAD_MULTIPLE`.
    #[error(
        "MPI runs at thread level {provided}, but Farside needs Multiple: initialise it with \
         `mpi::initialize_with_threading(Threading::Multiple)` or `MPI_THREAD_MULTIPLE`"
    )]
    ThreadLevel {
        /// The level that MPI provides.
        provided: String,
    },
    /// The system has refused to start the background thread, for this reason.
    #[error("cannot start the background thread: {0}")]
    NoThread(String),
    /// The rank is not in the window's group.
    #[error("{window}: there is no rank {rank} among its {size} ranks")]
    Rank {
        /// The window's name.
        window: String,
        /// The rank asked for.
        rank: i32,
        /// The number of ranks in the window.
        size: i32,
    },
    /// An access reaches outside the target's memory.
    #[error(
        "{window}: {unit} {range:?} are outside the {size} {unit} of rank {rank}",
        unit = unit(*in_elements)
    )]
    Range {
        /// The window's name.
        window: String,
        /// The target.
        rank: i32,
        /// What the access spans, from the start of the target's memory.
        range: Range<i128>,
        /// The length of the target's memory.
        size: usize,
        /// Whether these count elements, as in the safe API, or bytes, as in [`raw`](crate::raw).
        in_elements: bool,
    },
    /// An index or patch reaches outside an array or grid.
    #[error("{window}: elements {range:?} are outside the {len} of dimension {dimension}")]
    Index {
        /// The name of the array or grid.
        window: String,
        /// Zero in an array.
        dimension: usize,
        /// The indices asked for.
        range: Range<u128>,
        /// The length of that dimension.
        len: usize,
    },
    /// An access names memory that the target does not expose.
    #[error("{window}: {} are not attached at rank {rank}", places(range, *in_elements))]
    Unattached {
        /// The window's name.
        window: String,
        /// The target.
        rank: i32,
        /// The offsets or addresses that the access spans.
        range: Range<i128>,
        /// Whether these count elements, as in the safe API, or bytes, as in [`raw`](crate::raw).
        in_elements: bool,
    },
    /// A region to attach overlaps one that is attached.
    #[error("{window}: addresses {range:#x?} overlap a region that is already attached")]
    Overlap {
        /// The window's name.
        window: String,
        /// The region to attach.
        range: Range<i128>,
    },
    /// No open epoch gives access to the rank.
    #[error("{window}: no open epoch gives access to rank {rank}")]
    NoEpoch {
        /// The window's name.
        window: String,
        /// The target.
        rank: i32,
    },
    /// A synchronisation call does not fit the epochs that are open.
    #[error("{window}: cannot {call}: {reason}")]
    WrongEpoch {
        /// The window's name.
        window: String,
        /// The call, with its target if it has one.
        call: String,
        /// What stands in the way.
        reason: &'static str,
    },
    /// Ranks wait for each other's locks, and this call has given up so that the others can go on.
    ///
    /// The lock that it waited for is not held, and the operations that needed it are not done.
    #[error("{window}: deadlock: {cycle}")]
    Deadlock {
        /// The window's name.
        window: String,
        /// Who waits for which lock, and who holds it.
        cycle: String,
    },
    /// The call needs a dynamic window.
    #[error("{window}: only a dynamic window can attach and detach memory")]
    NotDynamic {
        /// The window's name.
        window: String,
    },
    /// The two sides of an operation hold different amounts of data.
    #[error(
        "{window}: the local buffer has {local} {}, but the access to rank {rank} {target}",
        unit(*in_elements)
    )]
    Length {
        /// The window's name.
        window: String,
        /// The target.
        rank: i32,
        /// The length of the origin's side.
        local: usize,
        /// The length of the target's side.
        target: usize,
        /// Whether these count elements, as in the safe API, or bytes, as in [`raw`](crate::raw).
        in_elements: bool,
    },
    /// MPI does not define the operation on the element type.
    #[error("{op:?} is not defined on {element:?}")]
    Operation {
        /// The operation.
        op: Op,
        /// The element type.
        element: Element,
    },
    /// The ranks of a new window named different element types.
    #[error("{window}: the element type of rank {rank} differs from that of this rank, {ours}")]
    ElementMismatch {
        /// The window's name.
        window: String,
        /// The first rank whose type differs.
        rank: i32,
        /// This rank's type.
        ours: &'static str,
    },
    /// An argument is invalid in a way that no other variant covers.
    #[error("{0}")]
    Argument(String),
    /// The system refused memory.
    #[error("cannot allocate {bytes} bytes: {reason}")]
    OutOfMemory {
        /// The size asked for.
        bytes: usize,
        /// What the system said.
        reason: String,
    },
    /// The ranks of a shared window cannot map each other's memory.
    #[error("cannot create a shared window: {0}")]
    NotShareable(&'static str),
    /// Creating a window failed on another rank, and so on all.
    #[error("rank {rank} could not create its part of the window: {reason}")]
    PeerFailed {
        /// The first rank that failed.
        rank: i32,
        /// The kind of failure; that rank has the details.
        reason: &'static str,
    },
    /// The host MPI library reported an error.
    #[error("{call} failed: {message}")]
    Mpi {
        /// The MPI function.
        call: &'static str,
        /// Its error code.
        code: i32,
        /// The library's description of the code.
        message: String,
    },
    /// A peer sent something that the protocol does not allow.
    #[error("damaged frame: {0}")]
    Protocol(&'static str),
    /// The progress engine panicked.
    #[error("the progress engine panicked: {0}")]
    Panic(String),
    /// MPI has been finalised.
    #[error("Farside has shut down, because MPI was finalised")]
    ShutDown,
}

fn unit(in_elements: bool) -> &'static str {
    if in_elements { "elements" } else { "bytes" }
}

fn places(range: &Range<i128>, in_elements: bool) -> String {
    if in_elements { format!("offsets {range:?}") } else { format!("addresses {range:#x?}") }
}

impl Error {
    /// The same error, counted in elements of so many `bytes`.
    pub(crate) fn counted_in(mut self, bytes: usize) -> Self {
        let divide = |range: &mut Range<i128>| {
            *range = range.start / bytes as i128..range.end / bytes as i128;
        };
        match &mut self {
            Self::Range { range, size, in_elements: counted @ false, .. } => {
                divide(range);
                (*size, *counted) = (*size / bytes, true);
            }
            Self::Unattached { range, in_elements: counted @ false, .. } => {
                divide(range);
                *counted = true;
            }
            Self::Length { local, target, in_elements: counted @ false, .. } => {
                (*local, *target, *counted) = (*local / bytes, *target / bytes, true);
            }
            _ => {}
        }
        self
    }
}
