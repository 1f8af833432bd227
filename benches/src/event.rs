//! What workers tell the driver, as marked lines among whatever else the job prints.

use serde::{Deserialize, Serialize};
use std::{io::Write, time::Duration};

/// A worker that finishes trials says so at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// How long a worker that has failed waits for the driver to end the job.
const LAST_WAIT: Duration = Duration::from_secs(5);

const MARK: &str = "@farside-bench ";

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Started(Setting),
    /// A slow case is getting on.
    Alive,
    /// The next case is done and its data is right: nanoseconds per operation at an origin.
    Measured(f64),
    /// The next case cannot be done, and the job ends.
    Failed(Failure),
}

/// Where the job runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setting {
    pub mpi: String,
    pub ranks: usize,
    pub hosts: usize,
    /// How many CPUs rank 0 may run on.
    pub cpus: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub failure: Fault,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    /// A call returned an error.
    Refused,
    /// The data was not what the operations should have left.
    Wrong,
    Crashed,
    Hung,
}

impl Fault {
    pub fn because(self, detail: impl ToString) -> Failure {
        Failure { failure: self, detail: detail.to_string() }
    }

    /// Reports the case under way, whereupon the driver ends the job. Exiting at once would let
    /// the launcher end it first, and perhaps drop the report.
    #[cold]
    pub fn end_job(self, detail: impl ToString) -> ! {
        // If nobody reads the event, there is nobody else to tell.
        _ = Event::Failed(self.because(detail)).send();
        std::thread::sleep(LAST_WAIT);
        std::process::exit(1)
    }
}

impl Event {
    pub fn send(&self) -> std::io::Result<()> {
        // One write, so that another rank's output cannot split the line.
        let line = format!("{MARK}{}\n", serde_json::to_string(self)?);
        std::io::stdout().write_all(line.as_bytes())
    }

    pub fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line.split_once(MARK)?.1).ok()
    }
}
