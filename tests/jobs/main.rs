//! Real MPI jobs. This binary is both the test runner and, given `--as-rank`, each rank.
//!
//! `FARSIDE_SOAK=1` adds the tests of limits. `FARSIDE_SCENARIO=text` runs only the scenarios whose
//! names contain the text.

mod context;
mod endings;
mod heap;
#[path = "../launch/mod.rs"]
mod launch;
mod limits;
mod reports;
mod scenarios;
mod start_up;

#[path = "../../examples/bfs.rs"]
mod bfs;
#[path = "../../examples/first.rs"]
mod first;
#[path = "../../examples/halo.rs"]
mod halo;
#[path = "../../examples/histogram.rs"]
mod histogram;
#[path = "../../examples/kmers.rs"]
mod kmers;
#[path = "../../examples/matmul.rs"]
mod matmul;
#[path = "../../examples/work_stealing.rs"]
mod work_stealing;

use std::env;

use farside::Result;
use libtest_mimic::{Arguments, Trial};

use crate::context::Peers;
use crate::launch::Job;

/// What the ranks of a job can run, by name.
type Program = (&'static str, fn() -> Result<()>);

/// Pairs each function with its name.
macro_rules! named {
    ($($(#[$condition:meta])* $function:path),* $(,)?) => {
        &[$($(#[$condition])* (stringify!($function), $function)),*]
    };
}
pub(crate) use named;

const EXAMPLES: &[(&str, fn())] = named![
    first::main,
    histogram::main,
    bfs::main,
    kmers::main,
    matmul::main,
    halo::main,
    work_stealing::main
];

/// A job whose ranks run `program`.
fn job(ranks: usize, peers: Peers, program: &str) -> Job {
    let job = Job::new(ranks, env::current_exe().unwrap()).args(["--as-rank", program]);
    peers.apply(job)
}

fn trial(name: impl Into<String>, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

fn example_trials() -> impl Iterator<Item = Trial> {
    let jobs = [(3, Peers::Mapped), (2, Peers::Messages)];
    EXAMPLES.iter().map(move |&(program, _)| {
        trial(format!("examples::{}", program.trim_end_matches("::main")), move || {
            for (ranks, peers) in jobs {
                let outcome = job(ranks, peers, program).succeeds();
                assert_eq!(outcome.stdout.matches('\n').count(), ranks, "{outcome}");
            }
        })
    })
}

fn main() -> Result<()> {
    if let [_, flag, wanted] = &env::args().collect::<Vec<_>>()[..]
        && flag == "--as-rank"
    {
        if let Some((_, example)) = EXAMPLES.iter().find(|(name, _)| name == wanted) {
            example();
            return Ok(());
        }
        let programs = [
            scenarios::PROGRAMS,
            start_up::PROGRAMS,
            endings::PROGRAMS,
            reports::PROGRAMS,
            limits::PROGRAMS,
        ];
        let program = programs.concat().into_iter().find(|(name, _)| name == wanted);
        return program.expect("no such program").1();
    }
    let mut arguments = Arguments::from_args();
    // Each job keeps several cores busy.
    arguments.test_threads.get_or_insert(1);
    let trials = [
        scenarios::trials(),
        example_trials().collect(),
        start_up::trials(),
        endings::trials(),
        reports::trials(),
        limits::trials(),
    ];
    libtest_mimic::run(&arguments, trials.into_iter().flatten().collect()).exit()
}
