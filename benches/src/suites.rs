//! The named cases, and the suites that group them.

use crate::case::Metric::{Bandwidth, Gups, Latency, Rate};
use crate::case::Operation::*;
use crate::case::Synchronisation::{Fence, Lock, LockAll, Pscw};
use crate::case::{Case, Memory, Target, WORD};
use crate::size;
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Suite {
    /// The main patterns
    Quick,
    /// Every operation, synchronisation mode and layout
    Patterns,
    /// Put, get, accumulate and get-accumulate from 1 byte to 64 MiB
    Sweep,
    /// Two threads against one, while the target sleeps
    Threads,
    /// 1,000 windows against one, and 10,000 attached regions against one
    Scale,
    /// Whole kernels on arrays and mailboxes, against a bucketed MPI_Alltoallv
    Kernels,
}

const QUICK: [&str; 14] = [
    "put_rate",
    "acc_rate",
    "get_rate",
    "fadd_rate",
    "put_rate_4_threads",
    "gups",
    "put_flush",
    "get_flush",
    "busy_get",
    "lock_put",
    "fence_put",
    "hand_off",
    "put_1m",
    "get_1m",
];

impl Suite {
    pub fn cases(self) -> Vec<Case> {
        match self {
            Self::Quick => QUICK.into_iter().filter_map(find).collect(),
            Self::Patterns => patterns(),
            Self::Sweep => sweep(),
            Self::Threads => threads(),
            Self::Scale => scale(),
            Self::Kernels => kernels(),
        }
    }
}

pub fn named() -> impl Iterator<Item = Case> {
    [patterns(), threads(), scale(), kernels()].into_iter().flatten()
}

pub fn find(name: &str) -> Option<Case> {
    named().find(|case| case.name.eq_ignore_ascii_case(name))
}

fn patterns() -> Vec<Case> {
    let single = |name, operation| Case::new(name, Latency, operation, WORD);
    let scattered = |name, operation| Case::new(name, Rate, operation, WORD);
    let long =
        |name, operation| Case { burst: 1, ..Case::new(name, Bandwidth, operation, 1 << 20) };
    let strided = |name, operation, blocks: usize, block: usize| Case {
        block: Some(block),
        ..Case::new(name, Latency, operation, blocks * block * WORD)
    };
    let (get_flush, put_rate) = (single("get_flush", Get), scattered("put_rate", Put));
    vec![
        single("round_trip", RoundTrip),
        single("put_flush", Put),
        get_flush.clone(),
        Case { target: Target::Computing, ..get_flush.varied("busy_get") },
        Case { target: Target::Reducing, ..get_flush.varied("reducing_get") },
        single("fadd_flush", FetchAdd),
        single("cas_flush", CompareAndSwap),
        single("lock_put", Put).under(Lock),
        single("lock_get", Get).under(Lock),
        single("lock_all_put", Put).under(LockAll),
        single("fence_put", Put).under(Fence),
        single("pscw_put", Put).under(Pscw),
        single("hand_off", HandOff),
        Case { burst: 64, ..scattered("put_64", Put) },
        put_rate.clone(),
        Case { threads: 4, ..put_rate.varied("put_rate_4_threads") },
        scattered("get_rate", Get),
        Case { both_ways: true, ..scattered("acc_rate", Accumulate) },
        scattered("fadd_rate", FetchAdd),
        Case { threads: 4, burst: 256, ..scattered("mt_put_rate", Put) },
        Case { threads: 4, burst: 1, ..scattered("mt_fadd_flush", FetchAdd) },
        Case { both_ways: true, ..Case::new("gups", Gups, RandomUpdate, WORD) },
        Case::new("put_4k", Bandwidth, Put, 4096),
        long("put_1m", Put),
        long("get_1m", Get),
        long("acc_1m", Accumulate),
        strided("put_column", Put, 1024, 1),
        strided("get_patch", Get, 64, 64),
        strided("acc_patch", Accumulate, 64, 64),
        Case { both_ways: true, ..Case::new("win_cycle", Latency, CreateWindow, 4096) },
    ]
}

fn sweep() -> Vec<Case> {
    let series = |operation| {
        let sizes = size::doublings(1, 64 << 20).0.into_iter();
        sizes.map(move |bytes| Case::new("", Bandwidth, operation, bytes))
    };
    [Put, Get, Accumulate, GetAccumulate].into_iter().flat_map(series).collect()
}

fn threads() -> Vec<Case> {
    let pair = |(name, operation)| {
        let one = Case::new(&format!("{name}_1_thread"), Rate, operation, WORD);
        let one = Case { target: Target::Sleeping, ..one };
        let two = Case { threads: 2, ..one.varied(&format!("{name}_2_threads")) };
        [one, two]
    };
    [("put", Put), ("fadd", FetchAdd)].into_iter().flat_map(pair).collect()
}

fn scale() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, metric) in [("flush", Latency), ("rate", Rate)] {
        let one = Case::new(&format!("{name}_1_window"), metric, Put, WORD);
        let many = Case { windows: 1000, ..one.varied(&format!("{name}_1000_windows")) };
        cases.extend([one, many]);

        let one = Case::new(&format!("{name}_1_region"), metric, Put, WORD);
        let one = Case { window: Memory::Dynamic, ..one };
        let many = Case { regions: 10_000, ..one.varied(&format!("{name}_10000_regions")) };
        cases.extend([one, many]);
    }
    cases
}

fn kernels() -> Vec<Case> {
    let kernel = |name: &str, operation, mib: usize| Case {
        table: Some(mib << 20),
        burst: 1 << 22,
        both_ways: true,
        ..Case::new(&format!("{name}_{mib}m"), Rate, operation, WORD)
    };
    let names = ["histogram", "gather", "count_keys", "bfs", "page_rank"];
    let mut cases = Vec::new();
    for (name, operation) in names.into_iter().zip([Histogram, Gather, CountKeys, Bfs, PageRank]) {
        if matches!(operation, Histogram | Gather) {
            let short = kernel(&format!("short_{name}"), operation, 1);
            cases.push(Case { burst: 1 << 15, ..short });
        }
        cases.extend([1, 128].map(|mib| kernel(name, operation, mib)));
    }
    cases
}
