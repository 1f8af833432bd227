//! The cases that users put together on the command line: every combination of some lists.

use crate::case::{Case, Metric, Operation, Synchronisation, Target, WORD};
use crate::size::{self, Sizes};
use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::RangedU64ValueParser;

/// The most window memory that a case may ask of a rank.
const LARGEST_WINDOW: usize = 4 << 30;

#[derive(Args, Default, PartialEq)]
pub struct Grid {
    /// [default: latency,rate]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    metric: Vec<Metric>,
    /// [default: put,get]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    op: Vec<Operation>,
    /// [default: flush]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    sync: Vec<Synchronisation>,
    /// Bytes in an operation, such as 8, 4K, or 1..64M for all doublings [default: 8]
    #[arg(long, value_delimiter = ',', value_parser = size::parse)]
    size: Vec<Sizes>,
    /// Threads at each origin [default: 1]
    #[arg(long, value_delimiter = ',', value_parser = thread_count())]
    threads: Vec<usize>,
    /// What the targets do meanwhile [default: waiting]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    target: Vec<Target>,
}

impl Grid {
    pub fn cases(&self) -> Result<Vec<Case>> {
        let sizes: Vec<usize> = self.size.iter().flat_map(|sizes| sizes.0.clone()).collect();
        let mut cases = Vec::new();
        for &metric in or(&self.metric, &[Metric::Latency, Metric::Rate]) {
            for &operation in or(&self.op, &[Operation::Put, Operation::Get]) {
                let fits =
                    |bytes: &&usize| !operation.is_single_element() || [1, WORD].contains(bytes);
                let before = cases.len();
                let sizes = or(&sizes, &[WORD]).iter().filter(fits);
                cases.extend(sizes.map(|&bytes| Case::new("", metric, operation, bytes)));
                ensure!(
                    cases.len() > before,
                    "{operation} works on one element: give --size 1 or 8"
                );
            }
        }
        let cases = vary(cases, &self.sync, Case::under);
        let cases = vary(cases, &self.target, |case, target| Case { target, ..case });
        let cases = vary(cases, &self.threads, |case, threads| Case { threads, ..case });
        for case in &cases {
            ensure!(
                !case.both_ways || case.target == Target::Waiting,
                "with --sync {} every rank issues operations, so none is {}",
                case.sync,
                case.target
            );
            ensure!(
                case.bytes * case.burst * case.threads <= LARGEST_WINDOW,
                "{} threads of {} each need a window above the limit of {}",
                case.threads,
                size::show(case.bytes),
                size::show(LARGEST_WINDOW)
            );
        }
        Ok(cases)
    }
}

fn thread_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=256)
}

fn or<'a, T>(given: &'a [T], default: &'a [T]) -> &'a [T] {
    if given.is_empty() { default } else { given }
}

/// Every case with every value, or as it is if there are none.
pub fn vary<T: Copy>(cases: Vec<Case>, values: &[T], set: impl Fn(Case, T) -> Case) -> Vec<Case> {
    if values.is_empty() {
        return cases;
    }
    let pairs = values.iter().flat_map(|&value| cases.iter().map(move |case| (case, value)));
    pairs.map(|(case, value)| set(case.clone(), value)).collect()
}
