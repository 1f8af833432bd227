//! Watches one job until it ends, and ends it if it hangs.

use super::Launcher;
use crate::case::{Case, Library};
use crate::cli::Run;
use crate::event::{Event, Failure, Fault, HEARTBEAT, Setting};
use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader, PipeReader};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

/// How long a launcher gets to start its ranks, beyond a trial's time, and to end them.
const GRACE: Duration = Duration::from_secs(10);
const KEPT_OUTPUT_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Finished {
    pub setting: Option<Setting>,
    /// Of the first cases, in order.
    pub times: Vec<f64>,
    /// Of the case after those; there is one unless every case has a time.
    pub failure: Option<Failure>,
    /// What the launcher and the libraries printed.
    pub output: String,
}

pub fn run(
    launcher: &Launcher,
    library: Library,
    cases: &[&Case],
    run: &Run,
    progress: &ProgressBar,
) -> Result<Finished> {
    // A trial may take twice the time asked for.
    let allowed = run.timeout + run.seconds * 2 + HEARTBEAT;
    let (reader, writer) = std::io::pipe()?;
    let mut command = launcher.command()?;
    command.args(["worker", &library.to_string()]);
    command.args(launcher.stand_in.map(|rank| format!("--stand-in={rank}")));
    command.args([run.seconds, allowed + GRACE].map(|time| time.as_secs_f64().to_string()));
    for case in cases {
        command.arg(serde_json::to_string(case)?);
    }
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut child = command.spawn().with_context(|| format!("cannot run `{launcher}`"))?;
    drop(command);

    let lines = read_lines(reader);
    let mut finished = Finished::default();
    let mut deadline = Instant::now() + allowed + GRACE;
    let hung = loop {
        if let Some(case) = cases.get(finished.times.len()) {
            let size = crate::size::show(case.bytes);
            progress.set_message(format!("{library}: {} {size} {}", case.operation, case.name));
        }
        let line = match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => line,
            Err(error) => break error == RecvTimeoutError::Timeout,
        };
        match Event::parse(&line) {
            Some(Event::Started(_)) if finished.setting.is_some() => {
                stop(&mut child)?;
                bail!(
                    "`{launcher}` starts ranks that do not find each other: it belongs to another \
                     MPI library than this program; name the right one with MPIEXEC or --launcher"
                );
            }
            Some(Event::Started(setting)) => finished.setting = Some(setting),
            Some(Event::Alive) => {}
            Some(Event::Measured(time)) => {
                finished.times.push(time);
                progress.inc(1);
            }
            Some(Event::Failed(failure)) if finished.failure.is_none() => {
                finished.failure = Some(failure);
                ask_to_stop(&child)?;
            }
            Some(Event::Failed(_)) => {}
            None => {
                if finished.output.len() < KEPT_OUTPUT_BYTES {
                    finished.output += &(line + "\n");
                }
                continue;
            }
        }
        deadline = Instant::now() + allowed;
    };
    let status = if hung { stop(&mut child)? } else { child.wait()? };

    if finished.times.len() < cases.len() {
        progress.inc(1);
        finished.failure.get_or_insert_with(|| match hung {
            true => Fault::Hung.because(format!("no progress in {allowed:.0?}")),
            false => Fault::Crashed.because(cause(&finished.output, status)),
        });
    }
    Ok(finished)
}

fn read_lines(reader: PipeReader) -> Receiver<String> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        let mut lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
    });
    receiver
}

/// Only the launcher can end the ranks on other hosts.
fn ask_to_stop(launcher: &Child) -> Result<()> {
    Ok(kill_process(Pid::from_child(launcher), Signal::TERM)?)
}

fn stop(launcher: &mut Child) -> Result<ExitStatus> {
    ask_to_stop(launcher)?;
    let asked = Instant::now();
    while launcher.try_wait()?.is_none() && asked.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(10));
    }
    launcher.kill()?;
    Ok(launcher.wait()?)
}

/// The line of a crashed job's output that names a signal, or else the first that says anything.
fn cause(output: &str, status: ExitStatus) -> String {
    let signal = output.lines().find(|line| line.contains("signal"));
    let line = signal.or_else(|| output.lines().find(|line| line.contains(char::is_alphabetic)));
    line.map_or(status.to_string(), |line| format!("{} ({status})", line.trim()))
}
