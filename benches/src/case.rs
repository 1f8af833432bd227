//! What one measurement does.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// Declares an enum that has the same names on the command line, in JSON and in the table.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($body:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($body)* }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    };
}

choices! {
    /// Whose one-sided communication does the work.
    Library { Farside, Host }
}

choices! {
    /// The figure that a case reports.
    Metric {
        /// One operation, then synchronise
        Latency,
        /// Up to 4,096 scattered operations (1 MiB), then synchronise
        Rate,
        /// Up to 64 operations (4 MiB), then synchronise
        Bandwidth,
        /// Every rank updates random words of all ranks
        #[value(skip)]
        Gups,
    }
}

choices! {
    Operation {
        Put,
        Get,
        Accumulate,
        #[value(alias = "get_accumulate")]
        GetAccumulate,
        #[value(alias = "fetch_add")]
        FetchAdd,
        #[value(alias = "compare_and_swap", alias = "cas")]
        CompareAndSwap,
        /// Accumulates on random words of all ranks.
        #[value(skip)]
        RandomUpdate,
        /// A producer hands data to a consumer that waits for it, and they swap roles.
        #[value(skip)]
        HandOff,
        /// Creates a window and frees it.
        #[value(skip)]
        CreateWindow,
        /// A two-sided message and its answer.
        #[value(skip)]
        RoundTrip,
        #[value(skip)]
        Histogram,
        #[value(skip)]
        Gather,
        #[value(skip)]
        CountKeys,
        #[value(skip)]
        Bfs,
        #[value(skip)]
        PageRank,
    }
}

choices! {
    /// What completes each burst.
    Synchronisation {
        /// A flush, inside one long lock_all epoch
        Flush,
        /// A lock and an unlock: shared for gets, otherwise exclusive
        Lock,
        /// A lock_all and an unlock_all
        #[value(alias = "lock_all")]
        LockAll,
        /// A fence
        Fence,
        /// Post, start, complete and wait
        Pscw,
    }
}

choices! {
    /// Where a window's memory comes from.
    Memory {
        /// From the library, as with MPI_Win_allocate
        #[value(alias = "allocate")]
        Allocated,
        /// From the program's heap, as with MPI_Win_create
        #[value(alias = "create")]
        User,
        #[value(skip)]
        Dynamic,
    }
}

choices! {
    /// What a rank that issues nothing does meanwhile.
    Target {
        /// Waits in a barrier
        Waiting,
        /// Waits in MPI_Allreduce
        Reducing,
        /// Computes, and enters MPI every 10 ms
        Computing,
        /// Sleeps, and enters MPI every 10 ms
        Sleeping,
    }
}

choices! {
    /// The one rank that rank 0 works with, while the others sleep.
    Peer {
        /// A rank that shares memory with rank 0
        #[value(alias = "neighbor")]
        Neighbour,
        /// A rank on another host
        Remote,
    }
}

pub const WORD: usize = size_of::<u64>();

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub metric: Metric,
    pub operation: Operation,
    pub sync: Synchronisation,
    pub window: Memory,
    /// The data of one operation.
    pub bytes: usize,
    /// Operations that each thread issues before it synchronises.
    pub burst: usize,
    pub threads: usize,
    pub target: Target,
    /// Without one, the lower half of the ranks works with the upper half.
    pub peer: Option<Peer>,
    /// Whether the targets are origins too.
    pub both_ways: bool,
    /// If the target's side is strided: the elements in each of its blocks.
    pub block: Option<usize>,
    /// Windows open, the one in use included.
    pub windows: usize,
    /// Regions that the window's memory is split into; only a dynamic window has several.
    pub regions: usize,
    /// In a kernel: the bytes of each rank's table.
    pub table: Option<usize>,
    /// The case that this one is a variation of.
    pub baseline: Option<String>,
}

impl Case {
    /// One thread that flushes after each burst.
    pub fn new(name: &str, metric: Metric, operation: Operation, bytes: usize) -> Self {
        let burst = match metric {
            Metric::Latency => 1,
            Metric::Rate => ((1 << 20) / bytes).clamp(1, 4096),
            Metric::Bandwidth => ((4 << 20) / bytes).clamp(1, 64),
            // The look-ahead that HPC Challenge's RandomAccess allows.
            Metric::Gups => 1024,
        };
        Self {
            name: name.into(),
            metric,
            operation,
            sync: Synchronisation::Flush,
            window: Memory::Allocated,
            bytes,
            burst,
            threads: 1,
            target: Target::Waiting,
            peer: None,
            both_ways: false,
            block: None,
            windows: 1,
            regions: 1,
            table: None,
            baseline: None,
        }
    }

    /// With a fence or PSCW every rank takes part, so every rank is an origin.
    pub fn under(self, sync: Synchronisation) -> Self {
        let both_ways = matches!(sync, Synchronisation::Fence | Synchronisation::Pscw);
        Self { sync, both_ways, ..self }
    }

    /// A copy under another name, which the report sets against this case.
    pub fn varied(&self, name: &str) -> Self {
        Self { name: name.into(), baseline: Some(self.name.clone()), ..self.clone() }
    }

    /// This case between rank 0 and `peer` alone, unless each of its rounds involves every rank.
    pub fn towards(self, peer: Peer) -> Self {
        let involves_all = matches!(self.sync, Synchronisation::Fence | Synchronisation::LockAll)
            || self.table.is_some()
            || matches!(self.operation, Operation::RandomUpdate | Operation::CreateWindow);
        Self { peer: (!involves_all).then_some(peer), ..self }
    }

    /// How many of `ranks` ranks issue operations.
    pub fn origins(&self, ranks: usize) -> usize {
        let ranks = if self.peer.is_some() { 2 } else { ranks };
        if self.both_ways { ranks } else { (ranks / 2).max(1) }
    }
}

impl Operation {
    /// Whether data comes back to the origin.
    pub fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::GetAccumulate) || self.is_single_element()
    }

    /// Whether MPI defines the operation on one element only.
    pub fn is_single_element(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareAndSwap)
    }
}
