//! The command that starts a job.

use crate::cli::Run;
use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, getppid};
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{env, fmt, fs, path::PathBuf, process::Command};

/// Where launchers tell a process its rank.
const RANK_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"];

/// Lets Open MPI do as MPICH does: start any number of ranks, for any user, on every core.
const LOCAL_DEFAULTS: [(&str, &str); 4] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
];

pub struct Launcher {
    /// The words before the program; at least one.
    words: Vec<OsString>,
    /// Of two values for a name the later counts.
    environment: Vec<(OsString, OsString)>,
    folder: PathBuf,
    /// The rank that stands in for another host, in a job on this machine that needs one.
    pub stand_in: Option<usize>,
}

/// This process's rank, if a launcher started it.
pub fn launch_rank() -> Option<usize> {
    RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.parse().ok())
}

impl Launcher {
    pub fn choose(run: &Run) -> Result<Self> {
        if launch_rank().is_some() {
            ensure!(
                run.launcher.is_none() && run.ranks.is_none(),
                "--launcher and --ranks start jobs of their own: run this without mpirun"
            );
            return Self::of_this_process().context(
                "cannot see the command that launched this job: run farside-bench by itself, \
                 with that command as --launcher \"mpirun -n 2 ...\"",
            );
        }
        let has_peers = !run.peer.is_empty();
        let ranks = run.ranks.unwrap_or(if has_peers { 3 } else { 2 });
        ensure!(!has_peers || ranks >= 3, "--peer needs 3 ranks: rank 0 and a peer of each kind");
        let (line, defaults) = match &run.launcher {
            Some(line) => (line.clone(), &[][..]),
            None => {
                let program = env::var("MPIEXEC").unwrap_or_else(|_| "mpiexec".into());
                (format!("{program} -n {ranks}"), &LOCAL_DEFAULTS[..])
            }
        };
        let words =
            shell_words::split(&line).with_context(|| format!("in the launcher {line:?}"))?;
        ensure!(!words.is_empty(), "--launcher is empty");
        let defaults = defaults.iter().map(|&(name, value)| (name.into(), value.into()));
        Ok(Self {
            words: words.into_iter().map(OsString::from).collect(),
            environment: defaults.chain(env::vars_os()).collect(),
            folder: ".".into(),
            stand_in: (has_peers && run.launcher.is_none()).then_some(ranks - 1),
        })
    }

    /// The launcher that started this process, to be run again just as the user ran it: the nearest
    /// ancestor whose command line ends in ours and that is not itself part of the job.
    fn of_this_process() -> Option<Self> {
        let ours: Vec<OsString> = env::args_os().collect();
        let mut ancestors = std::iter::successors(getppid(), |&pid| parent(pid));
        let (pid, launcher) = ancestors.find_map(|pid| {
            let line = strings(pid, "cmdline")?;
            let (words, program) = line.split_at(line.len().checked_sub(ours.len())?);
            let name = |path: &OsString| PathBuf::from(path).file_name().map(OsStr::to_owned);
            if words.is_empty() || name(&program[0]) != name(&ours[0]) || program[1..] != ours[1..]
            {
                return None;
            }
            let environment: Vec<_> =
                strings(pid, "environ")?.iter().filter_map(variable).collect();
            if environment.iter().any(|(name, _)| RANK_VARIABLES.iter().any(|rank| name == rank)) {
                return None;
            }
            let folder = fs::read_link(format!("/proc/{pid}/cwd")).ok()?;
            Some((pid, Self { words: rejoin_hosts(words), environment, folder, stand_in: None }))
        })?;
        // This rank may be bound to one core, which every rank of the new jobs would inherit.
        sched_setaffinity(None, &sched_getaffinity(Some(pid)).ok()?).ok()?;
        Some(launcher)
    }

    /// Starts this program as a job; its arguments are still to be added.
    pub fn command(&self) -> Result<Command> {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).arg(env::current_exe()?).current_dir(&self.folder);
        command.env_clear().envs(self.environment.iter().cloned());
        Ok(command)
    }
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(self.words.iter().map(|word| word.to_string_lossy())))
    }
}

/// MPICH's launcher cuts `-hosts a:2,b` into `a`, `2` and `b` in place, and `/proc` shows it so.
fn rejoin_hosts(words: &[OsString]) -> Vec<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_program = |word| env::split_paths(&path).any(|folder| folder.join(word).is_file());
    let mut joined: Vec<OsString> = Vec::new();
    for word in words {
        let text = word.to_string_lossy();
        match &mut joined[..] {
            [.., option, hosts]
                if ["host", "hosts", "hostlist"].map(Some).contains(&option_name(option))
                    && !(text.starts_with('-') || text.contains('/') || is_program(word)) =>
            {
                hosts.push(if text.parse::<u32>().is_ok() { ":" } else { "," });
                hosts.push(word);
            }
            _ => joined.push(word.clone()),
        }
    }
    joined
}

fn option_name(word: &OsStr) -> Option<&str> {
    Some(word.to_str()?.strip_prefix('-')?.trim_start_matches('-'))
}

fn parent(pid: Pid) -> Option<Pid> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?)
}

/// A file of `/proc` that holds strings, each ended by a zero.
fn strings(pid: Pid, file: &str) -> Option<Vec<OsString>> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    let strings = bytes.strip_suffix(&[0])?.split(|&byte| byte == 0);
    Some(strings.map(|string| OsStr::from_bytes(string).into()).collect())
}

fn variable(entry: &OsString) -> Option<(OsString, OsString)> {
    let mut parts = entry.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Some((parts.next()?.into(), parts.next()?.into()))
}
