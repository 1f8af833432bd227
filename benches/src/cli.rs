//! The command line, and the cases that it asks for.

use crate::case::{Case, Library, Memory, Peer};
use crate::grid::{Grid, vary};
use crate::suites::{self, Suite};
use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand};
use std::{path::PathBuf, time::Duration};

/// Measures Farside beside the host MPI library's own one-sided communication.
///
/// Options that take lists take them with commas. With no case chosen, runs the quick suite.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Subcommand)]
pub enum Command {
    /// Draws rate by size as SVG, from the JSON of a run with several sizes
    Chart {
        /// What --json or --output wrote
        results: PathBuf,
        /// Where to write [default: beside RESULTS, ending in .svg]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    #[command(hide = true)]
    Worker(Job),
}

/// What the driver tells the ranks that it launches.
#[derive(Args)]
pub struct Job {
    /// The rank that turns off shared memory, to stand in for another host.
    #[arg(long)]
    pub stand_in: Option<usize>,
    pub library: Library,
    #[arg(value_parser = seconds)]
    pub trial: Duration,
    #[arg(value_parser = seconds)]
    pub timeout: Duration,
    #[arg(value_parser = |json: &str| serde_json::from_str::<Case>(json))]
    pub cases: Vec<Case>,
}

#[derive(Args)]
pub struct Run {
    /// Suites of cases
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    suite: Vec<Suite>,
    /// Cases of the suites, by name
    #[arg(long, value_delimiter = ',', value_name = "NAME", value_parser = named_case)]
    case: Vec<Case>,
    /// The memory of the windows
    #[arg(long, value_delimiter = ',', ignore_case = true, default_value = "allocated")]
    window: Vec<Memory>,
    /// Time rank 0 against one peer of each kind, in a window over all ranks
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub peer: Vec<Peer>,

    #[command(flatten, next_help_heading = "Cases of your own (every combination runs)")]
    grid: Grid,

    /// Ranks to launch on this machine [default: 2, or 3 with --peer]
    #[arg(short = 'n', long, value_parser = up_to(1 << 20), help_heading = "Running")]
    pub ranks: Option<usize>,
    /// The command that starts a job, up to the program, such as "mpirun -n 2 --host a,b"
    /// [default: $MPIEXEC or mpiexec, with -n RANKS]
    #[arg(long, value_name = "COMMAND", conflicts_with = "ranks", help_heading = "Running")]
    pub launcher: Option<String>,
    /// Measure one library only
    #[arg(long, ignore_case = true, help_heading = "Running")]
    pub only: Option<Library>,
    /// The length of each of a case's five trials
    #[arg(long, default_value = "0.04", value_parser = seconds, help_heading = "Running")]
    pub seconds: Duration,
    /// Launch every case this often, the libraries taking turns, and report the median
    #[arg(long, default_value = "1", value_parser = up_to(1000), help_heading = "Running")]
    pub repeat: usize,
    /// How long a trial may overrun before its case counts as hung
    #[arg(long, default_value = "20", value_name = "SECONDS", value_parser = seconds)]
    #[arg(help_heading = "Running")]
    pub timeout: Duration,

    /// Print JSON instead of the table
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Also write the JSON to a file
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub output: Option<PathBuf>,
    /// Show every figure of the table as nanoseconds per operation
    #[arg(long, help_heading = "Output")]
    pub nanoseconds: bool,
}

impl Run {
    pub fn cases(&self) -> Result<Vec<Case>> {
        let mut cases: Vec<Case> = self.suite.iter().flat_map(|suite| suite.cases()).collect();
        cases.extend(self.case.iter().cloned());
        if self.grid != Grid::default() {
            cases.extend(self.grid.cases()?);
        }
        if cases.is_empty() {
            cases = Suite::Quick.cases();
        }
        let cases = vary(cases, &self.peer, Case::towards);
        let mut distinct = Vec::new();
        for case in vary(cases, &self.window, |case, window| match case.window {
            Memory::Dynamic => case,
            _ if case.table.is_some() => case,
            _ => Case { window, ..case },
        }) {
            if !distinct.contains(&case) {
                distinct.push(case);
            }
        }
        Ok(distinct)
    }
}

fn named_case(name: &str) -> Result<Case, String> {
    suites::find(name.trim()).ok_or_else(|| {
        let names: Vec<String> = suites::named().map(|case| case.name).collect();
        format!("the cases are {}", names.join(", "))
    })
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (1e-6..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0.000001 to 1000000")
}
