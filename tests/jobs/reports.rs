//! What Farside says about itself: stall reports, statistics and trace events.

use std::io::{self, Write};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use farside::LockKind::{Exclusive, Shared};
use farside::{Error, Result, Window};
use libtest_mimic::Trial;

use crate::context::{Context, Peers, assert_fails, on_threads};
use crate::{Program, job, named, trial};

pub const PROGRAMS: &[Program] = named![
    stall_in_every_way,
    stall_with_the_streams_locked,
    trace_an_epoch,
    trace_to_a_writer_that_panics
];

/// Each is the name of a window on which rank 1 keeps rank 0 waiting, and what the report must say.
const STALLS: [(&str, &[&str]); 6] = [
    ("locked", &["rank 1", "held by rank 1 (exclusive)", "queued: rank 0 (shared)"]),
    ("fenced", &["fence on", "rank 1 to arrive"]),
    ("exposed", &["wait on", "rank 1 to complete"]),
    ("failed", &["holds back this error: failed: there is no rank 7"]),
    ("signalled", &["signal 3 to reach 1"]),
    ("contended", &["lock rank 0 on", "another thread"]),
];

const THRESHOLD: Duration = Duration::from_millis(200);

/// The events of this rank, one to a line.
static LOG: Mutex<String> = Mutex::new(String::new());

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// For each of `STALLS`, how many of the lines of `text` that contain `mark` report it.
fn count_reports(text: &str, mark: &str) -> [usize; STALLS.len()] {
    STALLS.map(|(window, details)| {
        let is_report = |line: &&str| {
            line.contains(mark)
                && line.contains(&format!(" on {window} waits"))
                && details.iter().all(|detail| line.contains(detail))
        };
        text.lines().filter(is_report).count()
    })
}

/// Keeps rank 0 waiting on `window` until `release` has a signal.
fn stall(name: &str, window: &Window<u8>, release: &Window<u8>) -> Result<()> {
    let dawdle = || release.wait_signal(0, 1).map(drop);
    match (name, window.rank()) {
        ("locked", 0) => window.barrier().and(window.lock(Shared, 1, |epoch| epoch.flush(1))),
        ("locked", _) => window.with_local(|_| window.barrier().and(dawdle()))?,
        ("fenced", 0) => window.fence(|_| Ok(())),
        ("fenced", _) => dawdle().and(window.fence(|_| Ok(()))),
        ("exposed", 0) => window.expose(&[1], |_| Ok(())),
        ("exposed", _) => dawdle().and(window.access(&[0], |_| Ok(()))),
        ("failed", 0) => {
            assert_fails!(window.expose(&[1], |_| window.len_at(7)), Error::Rank { .. });
            Ok(())
        }
        ("failed", _) => dawdle().and(window.access(&[0], |_| Ok(()))),
        ("signalled", 0) => window.wait_signal(3, 1).map(drop),
        ("signalled", _) => dawdle().and(window.lock_all(|epoch| epoch.notify(0, 3))),
        ("contended", 0) => on_threads(2, |_| window.with_local(|_| dawdle())?).map(drop),
        _ => Ok(()),
    }
}

/// Ends the stalls once each has been reported, and has had the time to be reported again.
fn release_when_reported(release: &Window<u8>) -> Result<()> {
    let counts = || count_reports(&LOG.lock().unwrap(), "stalled: ");
    while counts().contains(&0) {
        thread::sleep(THRESHOLD / 10);
    }
    thread::sleep(2 * THRESHOLD);
    let counts = counts();
    release.lock_all(|epoch| epoch.notify(0, 0).and(epoch.notify(1, 0)))?;
    assert_eq!(counts, [1; STALLS.len()]);
    Ok(())
}

fn stall_in_every_way() -> Result<()> {
    tracing_subscriber::fmt().with_writer(|| LogWriter).init();
    let cx = Context::start()?;
    let windows = STALLS.iter().map(|_| cx.allocate(1)).collect::<Result<Vec<_>>>()?;
    let release = cx.allocate(0)?;
    on_threads(STALLS.len() + 1, |index| match STALLS.get(index) {
        Some((name, _)) => {
            windows[index].set_name(name);
            stall(name, &windows[index], &release)
        }
        None if cx.rank == 0 => release_when_reported(&release),
        None => Ok(()),
    })?;
    Ok(())
}

/// Farside's own thread reports this stall, while the thread that waits keeps the locks that both
/// printing and the subscriber would take.
fn stall_with_the_streams_locked() -> Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).init();
    let cx = Context::start()?;
    let window = cx.allocate::<u8>(1)?;
    let _streams = (io::stdout().lock(), io::stderr().lock());
    let failed = window.fence(|_| {
        thread::sleep(3 * THRESHOLD * cx.rank as u32);
        window.len_at(7)
    });
    assert_fails!(failed, Error::Rank { .. });
    Ok(())
}

fn trace_an_epoch() -> Result<()> {
    let cx = Context::start()?;
    let window = cx.allocate::<u8>(1)?;
    window.set_name("traced");
    if cx.rank == 0 {
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).init();
        window.lock(Exclusive, 1, |epoch| epoch.put(&[1], 1, 0))?;
        window.lock_all(|epoch| epoch.put(&[1], 1, 9)).unwrap_err();
        window.with_local(|_| window.lock_all(|_| Ok::<_, farside::Error>(())).unwrap_err())?;
    }
    window.fence(|_| Ok(()))
}

fn trace_to_a_writer_that_panics() -> Result<()> {
    let writer = || -> io::Sink { panic!("the writer is broken") };
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(writer).init();
    let cx = Context::start()?;
    let window = cx.farside.window_from(&cx.world(), vec![cx.rank])?;
    assert_eq!(window.lock_all(|epoch| epoch.read_value(cx.next, 0))?, cx.next);
    Ok(())
}

fn stalls_are_reported_once(peers: Peers) {
    let threshold = THRESHOLD.as_secs_f64().to_string();
    let outcome =
        job(2, peers, "stall_in_every_way").env("FARSIDE_STALL_SECONDS", threshold).succeeds();
    let printed = count_reports(&outcome.stderr, "farside rank 0: still waiting");
    assert!(!printed.contains(&0), "{printed:?}\n{outcome}");
}

pub fn trials() -> Vec<Trial> {
    vec![
        trial("reports::stalls_mapped", || stalls_are_reported_once(Peers::Mapped)),
        trial("reports::stalls_messages", || stalls_are_reported_once(Peers::Messages)),
        trial("reports::a_stall_report_holds_up_no_thread", || {
            let job = job(2, Peers::Mapped, "stall_with_the_streams_locked");
            job.env("FARSIDE_STALL_SECONDS", THRESHOLD.as_secs_f64().to_string()).succeeds();
        }),
        trial("reports::statistics_at_finalize", || {
            let outcome =
                job(2, Peers::Messages, "first::main").env("FARSIDE_STATS", "1").succeeds();
            for rank in 0..2 {
                outcome
                    .says(&format!("rank {rank}: 0 operations mapped (0 bytes), 1 sent (4 bytes"));
            }
        }),
        trial("reports::a_subscriber_cannot_unwind_through_an_operation", || {
            let job = job(2, Peers::Messages, "trace_to_a_writer_that_panics");
            job.succeeds().says("the writer is broken");
        }),
        trial("reports::trace_events", || {
            let outcome = job(2, Peers::Messages, "trace_an_epoch").succeeds();
            for event in [
                r#"lock window="traced" rank=1 hold=Lock(Exclusive)"#,
                r#"unlock window="traced" rank=1"#,
                r#"fence window="traced""#,
                "frame sent",
                "frame received",
                "refused error=traced: elements 9..10 are outside",
                "refused error=traced: cannot lock_all",
            ] {
                outcome.says(event);
            }
        }),
    ]
}
