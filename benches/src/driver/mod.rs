//! Runs every case on both libraries, launching again after each case that ends a job.

mod job;
mod launcher;

pub use launcher::{Launcher, launch_rank};

use crate::case::{Case, Library};
use crate::cli::Run;
use crate::event::{Failure, Setting};
use crate::median::median;
use crate::report::{Outcome, Report, Row};
use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Cases travel as arguments, and launchers limit those.
const CASES_PER_JOB: usize = 64;

/// A case's nanoseconds per operation in each launch so far, or its first failure.
type Samples = Result<Vec<f64>, Failure>;

struct Driver<'a> {
    launcher: &'a Launcher,
    cases: &'a [Case],
    run: &'a Run,
    progress: ProgressBar,
    setting: Option<Setting>,
}

pub fn measure(launcher: &Launcher, cases: Vec<Case>, run: &Run) -> Result<Report> {
    let libraries = [Library::Farside, Library::Host];
    let wanted = |library| run.only.is_none_or(|only| only == library);
    let steps = cases.len() * run.repeat * libraries.into_iter().filter(|&one| wanted(one)).count();
    let progress = ProgressBar::new(steps as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?)
        .with_finish(ProgressFinish::AndClear);
    let mut driver = Driver { launcher, cases: &cases, run, progress, setting: None };

    let mut samples = libraries.map(|_| vec![Ok(Vec::new()); cases.len()]);
    for _ in 0..run.repeat {
        for (library, samples) in libraries.into_iter().zip(&mut samples) {
            if wanted(library) {
                driver.pass(library, samples)?;
            }
        }
    }

    let setting = driver.setting.context("no job ran")?;
    let [farside, host] = samples;
    let row = |(case, (farside, host)): (Case, (Samples, Samples))| {
        let outcome = |samples: Samples| match samples {
            Ok(times) if times.is_empty() => None,
            Ok(mut times) => Some(Outcome::measured(&case, setting.ranks, median(&mut times))),
            Err(failure) => Some(Outcome::Failed(failure)),
        };
        let (farside, host) = (outcome(farside), outcome(host));
        Row::new(case, farside, host)
    };
    let results = cases.into_iter().zip(farside.into_iter().zip(host)).map(row).collect();
    Ok(Report::new(setting, launcher.to_string(), results))
}

impl Driver<'_> {
    /// Measures once every case that has not failed.
    fn pass(&mut self, library: Library, samples: &mut [Samples]) -> Result<()> {
        let sound: Vec<usize> = (0..samples.len()).filter(|&at| samples[at].is_ok()).collect();
        self.progress.inc((samples.len() - sound.len()) as u64);
        // MPI_THREAD_MULTIPLE slows some hosts and stops others, so only threaded cases ask for it.
        let (threaded, plain): (Vec<usize>, Vec<usize>) =
            sound.iter().partition(|&&at| library == Library::Host && self.cases[at].threads > 1);
        for mut left in plain.chunks(CASES_PER_JOB).chain(threaded.chunks(CASES_PER_JOB)) {
            while !left.is_empty() {
                let results = self.launch(library, left)?;
                let (done, rest) = left.split_at(results.len());
                for (&at, result) in done.iter().zip(results) {
                    match (&mut samples[at], result) {
                        (Ok(times), Ok(time)) => times.push(time),
                        (slot, result) => *slot = result.map(|time| vec![time]),
                    }
                }
                left = rest;
            }
        }
        Ok(())
    }

    /// Runs one job, and returns the results of the chosen cases up to the first that fails.
    fn launch(&mut self, library: Library, chosen: &[usize]) -> Result<Vec<Result<f64, Failure>>> {
        let cases: Vec<&Case> = chosen.iter().map(|&at| &self.cases[at]).collect();
        let finished = job::run(self.launcher, library, &cases, self.run, &self.progress)?;
        self.setting = self.setting.take().or(finished.setting);
        if let (None, Some(failure)) = (&self.setting, &finished.failure) {
            bail!("`{}` started no job: {}\n{}", self.launcher, failure.detail, finished.output);
        }
        // What a failing host prints is summed up in its row.
        if library == Library::Farside || finished.failure.is_none() {
            self.progress.suspend(|| eprint!("{}", finished.output));
        }
        Ok(finished.times.into_iter().map(Ok).chain(finished.failure.map(Err)).collect())
    }
}
