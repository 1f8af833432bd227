//! Scenarios that end well. One job runs them all, for each number of ranks and kind of peer.

mod atomics;
mod collections;
mod costs;
mod epochs;
mod hazards;
mod misuse;
mod owned_epochs;
mod threads;
mod transfers;
mod windows;

use std::env;
use std::time::Instant;

use farside::Result;
use libtest_mimic::Trial;

use crate::context::{Context, Peers};
use crate::{Program, job, named, trial};

type Scenario = (&'static str, fn(&Context) -> Result<()>);

pub const PROGRAMS: &[Program] = named![run_scenarios];

/// The least that `FARSIDE_FRAME_BYTES` allows.
const TINY_FRAME: usize = 2048;
const SMALL_STACK: usize = 256 << 10;

fn has_tiny_frames() -> bool {
    env::var_os("FARSIDE_FRAME_BYTES").is_some()
}

fn selected() -> Vec<Scenario> {
    let groups = [
        windows::ALL,
        transfers::ALL,
        atomics::ALL,
        epochs::ALL,
        threads::ALL,
        misuse::ALL,
        hazards::ALL,
        costs::ALL,
        owned_epochs::ALL,
        collections::ALL,
    ];
    let filter = env::var("FARSIDE_SCENARIO").unwrap_or_default();
    groups.concat().into_iter().filter(|(name, _)| name.contains(&filter)).collect()
}

fn run_scenarios() -> Result<()> {
    let cx = Context::start()?;
    let fence = cx.allocate::<u8>(0)?;
    for (name, scenario) in selected() {
        let started = Instant::now();
        scenario(&cx).unwrap_or_else(|error| panic!("{name}: {error}"));
        fence.barrier()?;
        if cx.rank == 0 {
            println!("passed {name} in {:.2?}", started.elapsed());
        }
    }
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let jobs = [
        (1, Peers::Mapped, false),
        (1, Peers::Messages, false),
        (2, Peers::Mapped, false),
        (2, Peers::Messages, false),
        (2, Peers::Messages, true),
        (4, Peers::Mapped, false),
        (4, Peers::Messages, false),
        (4, Peers::Mixed, true),
    ];
    let run = |(ranks, peers, tiny): (usize, Peers, bool)| {
        let frames = if tiny { "_tiny_frames" } else { "" };
        trial(format!("scenarios::{ranks}_ranks_{}{frames}", peers.name()), move || {
            let mut job = job(ranks, peers, "run_scenarios")
                .env("FARSIDE_SCENARIO", env::var_os("FARSIDE_SCENARIO").unwrap_or_default())
                .env("RUST_MIN_STACK", SMALL_STACK.to_string())
                .seconds(300);
            if tiny {
                job = job.env("FARSIDE_FRAME_BYTES", TINY_FRAME.to_string());
                job = job.env("FARSIDE_POSTED_RECEIVES", "1");
            }
            let outcome = job.succeeds();
            assert_eq!(outcome.stdout.matches("passed ").count(), selected().len(), "{outcome}");
        })
    };
    jobs.map(run).into()
}
