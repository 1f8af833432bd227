//! The results of a run. Their JSON form is these types.

mod chart;
mod table;

pub use chart::draw_chart;

use crate::case::Case;
use crate::event::{Failure, Setting};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Report {
    version: String,
    #[serde(flatten)]
    setting: Setting,
    launcher: String,
    results: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    case: Case,
    farside: Option<Outcome>,
    host: Option<Outcome>,
    /// How many times faster Farside is.
    ratio: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Outcome {
    Measured(Figures),
    Failed(Failure),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figures {
    /// Per operation at one origin, over all its threads.
    nanoseconds: f64,
    /// Over all origins.
    operations_per_second: f64,
    bytes_per_second: f64,
}

impl Report {
    pub fn new(setting: Setting, launcher: String, results: Vec<Row>) -> Self {
        Self { version: env!("CARGO_PKG_VERSION").into(), setting, launcher, results }
    }

    /// The host's failures are findings; Farside's are errors.
    pub fn check_farside(&self) -> Result<()> {
        let failed = |row: &&Row| matches!(row.farside, Some(Outcome::Failed(_)));
        let count = self.results.iter().filter(failed).count();
        ensure!(count == 0, "Farside failed {count} of {} cases", self.results.len());
        Ok(())
    }

    fn heading(&self) -> String {
        let Setting { mpi, ranks, hosts, .. } = &self.setting;
        let (ranks, hosts) = (counted(*ranks, "rank"), counted(*hosts, "host"));
        format!("Farside {} on {mpi}: {ranks} on {hosts}", self.version)
    }
}

impl Row {
    pub fn new(case: Case, farside: Option<Outcome>, host: Option<Outcome>) -> Self {
        let both = figures(&farside).zip(figures(&host));
        let ratio = both.map(|(farside, host)| host.nanoseconds / farside.nanoseconds);
        Self { case, farside, host, ratio }
    }

    fn outcomes(&self) -> [(&'static str, &Option<Outcome>); 2] {
        [("Farside", &self.farside), ("host", &self.host)]
    }
}

impl Outcome {
    pub fn measured(case: &Case, ranks: usize, nanoseconds: f64) -> Self {
        let operations_per_second = case.origins(ranks) as f64 * 1e9 / nanoseconds;
        let bytes_per_second = operations_per_second * case.bytes as f64;
        Self::Measured(Figures { nanoseconds, operations_per_second, bytes_per_second })
    }
}

fn figures(outcome: &Option<Outcome>) -> Option<Figures> {
    match outcome {
        Some(Outcome::Measured(figures)) => Some(*figures),
        _ => None,
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Three significant digits, or all before the point.
fn rounded(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize)
}

/// The value in the first of `units`, each a thousand times the last, that keeps it short.
fn scaled<'a>(value: f64, units: &[&'a str]) -> (f64, &'a str) {
    let step = ((value.log10() / 3.0 + 1e-9) as usize).min(units.len() - 1);
    (value / 1000f64.powi(step as i32), units[step])
}

const BANDWIDTH_UNITS: [&str; 5] = ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"];
