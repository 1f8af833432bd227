//! Starts MPI jobs for tests, with any MPI's launcher, as root too, and on few cores.
//!
//! The launcher is `$MPIEXEC`, or else `mpiexec`. Other packages include this file by `#[path]`.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::ffi::{OsStr, OsString};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use std::{env, fmt};

/// What Open MPI 4 and 5 need; other libraries ignore these.
const OPEN_MPI: [(&str, &str); 7] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
];

/// The exit codes with which `timeout` reports that it stopped or killed its command.
const TIMED_OUT: [i32; 2] = [124, 137];

/// The program that starts jobs.
pub fn launcher() -> String {
    env::var("MPIEXEC").unwrap_or_else(|_| "mpiexec".into())
}

/// A job on this host. Its ranks see no `FARSIDE_*` variable but those given to [`Job::env`].
pub struct Job {
    /// `None` runs the program without a launcher.
    ranks: Option<usize>,
    words: Vec<OsString>,
    variables: Vec<OsString>,
    seconds: u32,
}

impl Job {
    /// `ranks` copies of `program`, with two minutes to finish.
    pub fn new(ranks: usize, program: impl AsRef<OsStr>) -> Self {
        Self { ranks: Some(ranks), ..Self::singleton(program) }
    }

    /// `program` on its own, without a launcher.
    pub fn singleton(program: impl AsRef<OsStr>) -> Self {
        let words = vec![program.as_ref().into()];
        Self { ranks: None, words, variables: Vec::new(), seconds: 120 }
    }

    /// Adds arguments for the program.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets a variable in the ranks, and not in the launcher.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut variable = OsString::from(format!("{name}="));
        variable.push(value);
        self.variables.push(variable);
        self
    }

    /// Sets the time limit.
    pub fn seconds(self, seconds: u32) -> Self {
        Self { seconds, ..self }
    }

    /// The command, for tests that act while the job runs. It passes signals on to the launcher.
    pub fn command(&self) -> Command {
        let mut command = Command::new("timeout");
        command.args(["--foreground", "--kill-after=5", &self.seconds.to_string()]);
        if let Some(ranks) = self.ranks {
            command.arg(launcher()).args(["-n", &ranks.to_string()]);
        }
        command.arg("env").args(&self.variables).args(&self.words);
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"FARSIDE_") {
                command.env_remove(name);
            }
        }
        command.envs(OPEN_MPI).stdin(Stdio::null());
        command
    }

    /// Runs the job, which may fail. Panics if it runs out of time.
    #[track_caller]
    pub fn run(&self) -> Outcome {
        // One job at a time, because ranks spin while they wait.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let started = Instant::now();
        let output = self.command().output().expect("cannot run `timeout`");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        let outcome = Outcome { status: output.status, stdout, stderr };
        let stopped = output.status.code().is_none_or(|code| TIMED_OUT.contains(&code));
        let late = started.elapsed().as_secs() >= self.seconds.into();
        assert!(!(stopped && late), "the job ran out of its {} s\n{outcome}", self.seconds);
        outcome
    }

    /// Runs the job, and panics unless it succeeds.
    #[track_caller]
    pub fn succeeds(&self) -> Outcome {
        let outcome = self.run();
        assert!(outcome.status.success(), "the job failed\n{outcome}");
        outcome
    }

    /// Runs the job, and panics unless it ends in time with a failure.
    #[track_caller]
    pub fn fails(&self) -> Outcome {
        let outcome = self.run();
        assert!(!outcome.status.success(), "the job should have failed\n{outcome}");
        outcome
    }
}

/// How a job ended, and what its ranks printed.
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Panics unless the job printed `text`, to either stream.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?} in\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}
