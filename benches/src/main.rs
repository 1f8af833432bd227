//! Measures Farside beside the host MPI library's own one-sided communication.
//!
//! The `driver` stays outside MPI and launches this program again as the ranks of a job, the
//! `worker`, so that it outlives a library that crashes. The `report` presents what they measured.

mod backend;
mod case;
mod cli;
mod driver;
mod event;
mod grid;
mod median;
mod report;
mod size;
mod suites;
mod worker;

use anyhow::{Context, Result};
use clap::Parser;
use cli::{Cli, Command, Run};
use report::Report;
use std::io::{Write, stdout};
use std::{fs, process::ExitCode};

fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = match cli.command {
        None => compare(&cli.run),
        Some(Command::Chart { results, output }) => report::draw_chart(&results, output),
        Some(Command::Worker(job)) => worker::run(&job),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("farside-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn compare(run: &Run) -> Result<()> {
    if driver::launch_rank().is_some_and(|rank| rank != 0) {
        return Ok(());
    }
    let cases = run.cases()?;
    let launcher = driver::Launcher::choose(run)?;
    // Opened first, so that a bad path costs no measurement, and emptied only when there is one.
    if let Some(path) = &run.output {
        let opened = fs::File::options().create(true).append(true).open(path);
        opened.with_context(|| format!("cannot write {path:?}"))?;
    }

    let report: Report = driver::measure(&launcher, cases, run)?;
    let json = serde_json::to_string_pretty(&report)? + "\n";
    let saved = run.output.as_ref().map_or(Ok(()), |path| {
        fs::write(path, &json).with_context(|| format!("cannot write {path:?}"))
    });
    let text = if run.json { json } else { report.table(run.nanoseconds) };
    stdout().write_all(text.as_bytes())?;
    saved?;
    report.check_farside()
}
