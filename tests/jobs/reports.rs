//! What Farside says about itself: stall reports, statistics and trace events.

use std::thread;
use std::time::Duration;

use farside::LockKind::{Exclusive, Shared};
use farside::{Result, Window};
use libtest_mimic::Trial;

use crate::context::{Context, Peers, on_threads};
use crate::{Program, job, named, trial};

pub const PROGRAMS: &[Program] =
    named![stall_in_every_way, trace_an_epoch, trace_to_a_writer_that_panics];

/// Each is the name of a window on which rank 1 keeps rank 0 waiting, and what the report must say.
const STALLS: [(&str, &[&str]); 5] = [
    ("locked", &["rank 1", "held by rank 1 (exclusive)", "queued: rank 0 (shared)"]),
    ("fenced", &["fence on", "rank 1 to arrive"]),
    ("exposed", &["wait on", "rank 1 to complete"]),
    ("signalled", &["signal 3 to reach 1"]),
    ("contended", &["lock rank 0 on", "another thread"]),
];

fn stall(name: &str, window: &Window<u8>) -> Result<()> {
    let dawdle = || thread::sleep(Duration::from_millis(1500));
    match (name, window.rank()) {
        ("locked", 0) => window.barrier().and(window.lock(Shared, 1, |epoch| epoch.flush(1))),
        ("locked", _) => window.with_local(|_| window.barrier().map(|()| dawdle()))?,
        ("fenced", 0) => window.fence(|_| Ok(())),
        ("exposed", 0) => window.expose(&[1], |_| Ok(())),
        ("signalled", 0) => window.wait_signal(3, 1).map(drop),
        ("contended", 0) => on_threads(2, |_| window.with_local(|_| dawdle())).map(drop),
        _ => {
            dawdle();
            match name {
                "fenced" => window.fence(|_| Ok(())),
                "exposed" => window.access(&[0], |_| Ok(())),
                "signalled" => window.lock_all(|epoch| epoch.notify(0, 3)),
                _ => Ok(()),
            }
        }
    }
}

fn stall_in_every_way() -> Result<()> {
    let cx = Context::start()?;
    let windows = STALLS.iter().map(|_| cx.allocate(1)).collect::<Result<Vec<_>>>()?;
    on_threads(STALLS.len(), |index| {
        windows[index].set_name(STALLS[index].0);
        stall(STALLS[index].0, &windows[index])
    })?;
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
        window.with_local(|_| window.lock_all(|_| Ok(())).unwrap_err())?;
    }
    window.fence(|_| Ok(()))
}

fn trace_to_a_writer_that_panics() -> Result<()> {
    let writer = || -> std::io::Sink { panic!("the writer is broken") };
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(writer).init();
    let cx = Context::start()?;
    let window = cx.farside.window_from(&cx.world(), vec![cx.rank])?;
    assert_eq!(window.lock_all(|epoch| epoch.read_value(cx.next, 0))?, cx.next);
    Ok(())
}

fn stalls_are_reported_once(peers: Peers) {
    let outcome =
        job(2, peers, "stall_in_every_way").env("FARSIDE_STALL_SECONDS", "0.4").succeeds();
    for (window, details) in STALLS {
        let is_report = |line: &&str| {
            line.starts_with("farside rank 0: still waiting")
                && line.contains(&format!(" on {window} waits"))
                && details.iter().all(|detail| line.contains(detail))
        };
        assert_eq!(outcome.stderr.lines().filter(is_report).count(), 1, "{window}\n{outcome}");
    }
}

pub fn trials() -> Vec<Trial> {
    vec![
        trial("reports::stalls_mapped", || stalls_are_reported_once(Peers::Mapped)),
        trial("reports::stalls_messages", || stalls_are_reported_once(Peers::Messages)),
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
                "refused error=traced: bytes 9..10 are outside",
                "refused error=traced: cannot lock_all",
            ] {
                outcome.says(event);
            }
        }),
    ]
}
