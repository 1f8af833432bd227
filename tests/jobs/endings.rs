//! Jobs that end badly, or with work left open. None may hang or leave anything behind.

use std::io::{BufRead, BufReader};
use std::pin::Pin;
use std::process::Stdio;
use std::sync::{Arc, Barrier};
use std::task::{self, Wake, Waker};
use std::time::{Duration, Instant};
use std::{env, fs, io, mem, thread};

use farside::LockKind::Exclusive;
use farside::{Error, Farside, Result, Settings, mpi};
use libtest_mimic::Trial;
use rustix::process::{Pid, Signal, kill_process};

use crate::context::{Context, Peers, assert_fails, on_threads};
use crate::{Program, job, named, trial};

pub const PROGRAMS: &[Program] = named![
    one_rank_panics,
    one_rank_fails,
    one_rank_returns_early,
    one_rank_skips_a_meeting,
    one_rank_is_merely_slow,
    another_thread_takes_the_next_steps,
    the_engine_fails,
    finalize_with_work_open,
    finalize_with_long_transfers_queued,
    finalize_with_mapped_memory_lent,
    run_until_killed
];

const PLACES: [&str; 7] =
    ["lock", "thread", "fence", "access", "expose", "with_window", "destructor"];
const LAST_WORDS: &str = "the last words of rank 1";

/// Rank 0 waits for something that rank 1 never gets to do.
fn one_rank_panics() -> Result<()> {
    struct Meets<'a>(&'a farside::Window<u8>);

    impl Drop for Meets<'_> {
        fn drop(&mut self) {
            self.0.barrier().unwrap();
        }
    }

    let cx = Context::start()?;
    let window = cx.allocate::<u8>(1)?;
    let fail = || match cx.rank {
        0 => window.wait_signal(0, 1).map(drop),
        _ => panic!("{LAST_WORDS}"),
    };
    match env::var("PANIC_IN").unwrap().as_str() {
        "lock" => window.lock(Exclusive, cx.next, |epoch| epoch.put(&[1], cx.next, 0).and(fail())),
        "thread" => window.lock_all(|_| on_threads(2, |_| fail()).map(drop)),
        "fence" => window.fence(|_| fail()),
        "access" => window.access(&[cx.next], |_| fail()),
        "expose" => window.expose(&[cx.next], |_| fail()),
        "with_window" => cx.farside.with_window(&cx.world(), &mut [0], |_| fail()),
        _ => {
            let _meets = Meets(&window);
            fail()
        }
    }
}

fn one_rank_fails() -> Result<()> {
    farside::run(|farside| {
        let window = farside.allocate::<u8>(&farside.world(), 1)?;
        window.fence(|epoch| epoch.write_value(1, 0, window.rank() as usize))?;
        Ok(window.barrier()?)
    });
    Ok(())
}

fn one_rank_returns_early() -> Result<()> {
    let farside = farside::initialize()?;
    let window = farside.allocate::<u8>(&farside.world(), 1)?;
    if window.rank() == 1 && env::var_os("RETURN_EARLY").is_some() {
        return Err(Error::Argument(LAST_WORDS.into()));
    }
    window.fence(|epoch| epoch.write_value(1, 0, 0))
}

/// Rank 1 fails, and then has to wait for the others, which wait for it.
fn one_rank_skips_a_meeting() -> Result<()> {
    let cx = Context::start()?;
    let window = cx.allocate::<u8>(1)?;
    let _kept_from_other_threads = io::stderr().lock();
    let go_on = || if cx.rank == 1 { Err(Error::Argument(LAST_WORDS.into())) } else { Ok(()) };
    window.fence(|_| Ok(()))?;
    match env::var("SKIPPED").unwrap().as_str() {
        "fence" => go_on().and_then(|()| window.fence(|_| Ok(()))),
        "barrier" => go_on().and_then(|()| window.barrier()),
        "step" => window.fence_steps(|steps| go_on().and_then(|()| steps.step(|_| Ok(())))),
        _ => cx.farside.with_window(&cx.world(), &mut [0], |lent| {
            go_on().and_then(|()| lent.fence(|_| Ok(())))
        }),
    }
}

/// Every rank fails at the same places, to which rank 0 is late. It also uses rank 1's window while
/// that finalises.
fn one_rank_is_merely_slow() -> Result<()> {
    let cx = Context::start()?;
    let fail = || -> Result<()> {
        if cx.rank == 0 {
            thread::sleep(Duration::from_millis(300));
        }
        Err(Error::Argument(LAST_WORDS.into()))
    };
    let window = cx.allocate::<u8>(1)?;
    let stepped = window.fence_steps(|steps| steps.step(|_| Ok(())).and(fail()));
    let lent = cx.farside.with_window(&cx.world(), &mut [0], |lent| lent.barrier().and(fail()));
    for outcome in [stepped, lent, fail()] {
        assert_fails!(outcome, Error::Argument(_));
    }
    window.lock(Exclusive, 1, |epoch| epoch.write_value(1, 1, 0))
}

/// Rank 1 leaves a series of steps with an error, and is held up on its way out by its subscriber.
/// Meanwhile another of its threads is late to a step of the next series.
fn another_thread_takes_the_next_steps() -> Result<()> {
    let cx = Context::start()?;
    let window = cx.allocate::<u8>(1)?;
    let dawdle = |times| thread::sleep(times * Duration::from_millis(300));
    if cx.rank != 1 {
        window.fence_steps(|_| Ok(()))?;
        return window.fence_steps(|steps| steps.step(|_| Ok(())));
    }
    let slow_writer = move || {
        dawdle(1);
        io::sink()
    };
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    let take_a_late_step = || {
        window.fence_steps(|steps| {
            dawdle(2);
            steps.step(|_| Ok::<_, farside::Error>(()))
        })
    };
    thread::scope(|scope| {
        let _slow = tracing::subscriber::set_default(subscriber.with_writer(slow_writer).finish());
        let failed = window.fence_steps(|_| -> Result<()> {
            scope.spawn(|| take_a_late_step().unwrap());
            Err(Error::Argument(LAST_WORDS.into()))
        });
        assert_fails!(failed, Error::Argument(_));
    });
    Ok(())
}

/// A waker is the one piece of a program that Farside's own thread runs.
fn the_engine_fails() -> Result<()> {
    struct Faulty;

    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            panic!("{LAST_WORDS}");
        }
    }

    let cx = Context::start()?;
    let window = cx.allocate::<u8>(1)?;
    if cx.rank == 0 {
        return window.with_local(|_| window.barrier().and(window.wait_signal(0, 1)).map(drop))?;
    }
    window.barrier()?;
    on_threads(3, |thread| {
        let outcome = match thread {
            0 => window.lock(Exclusive, 0, |epoch| {
                let (mut get, waker) = (epoch.request_get(vec![0], 0, 0)?, Arc::new(Faulty).into());
                for waker in [Waker::noop(), &waker] {
                    let polled = Pin::new(&mut get).poll(&mut task::Context::from_waker(waker));
                    assert!(polled.is_pending());
                    // A young request wakes its task itself.
                    thread::sleep(Duration::from_millis(50));
                }
                get.wait().map(drop)
            }),
            _ => window.wait_signal(0, 1).map(drop),
        };
        assert!(assert_fails!(outcome, Error::Panic(_)).contains(LAST_WORDS));
        Ok(())
    })?;
    eprintln!("every thread got the error");
    Ok(())
}

fn finalize_with_work_open() -> Result<()> {
    let cx = Context::start()?;
    let (rank, next) = (cx.rank, cx.next);
    let (window, freed_late) = (Arc::new(cx.allocate::<i32>(1)?), cx.allocate::<i32>(1)?);
    let owned = cx.farside.window_from(&cx.world(), vec![0])?;
    let dynamic = cx.farside.dynamic(&cx.world())?;
    let region = dynamic.attach(vec![4])?;
    mem::forget(cx.farside.window_from(&cx.world(), vec![0])?);
    let waiters = [(); 3].map(|()| {
        let window = Arc::clone(&window);
        thread::spawn(move || window.wait_signal(0, 1))
    });
    // The other ranks are finalising by now, and must still answer.
    if rank == 0 {
        thread::sleep(Duration::from_millis(100));
    }
    owned.lock_all(|epoch| epoch.write_value(7, next, 0))?;
    // This drops the universe.
    let farside = { cx }.farside;

    let world = &farside.world();
    assert_fails!(farside.allocate::<u8>(world, 1), Error::ShutDown);
    assert_fails!(farside.array::<u8>(world, 1, farside::Distribution::Block), Error::ShutDown);
    assert_fails!(farside.grid::<u8, 1>(world, [1]), Error::ShutDown);
    assert_fails!(farside.mailbox::<u8>(world), Error::ShutDown);
    for waiter in waiters {
        assert_fails!(waiter.join().unwrap(), Error::ShutDown);
    }
    assert_fails!(window.lock_all(|_| Ok(())), Error::ShutDown);
    assert_fails!(window.fence(|_| Ok(())), Error::ShutDown);
    assert_eq!((owned.into_vec(), dynamic.detach(region)?), (vec![7], vec![4]));
    freed_late.free()
}

/// Each rank holds its own lock to the end, and the transfers of the other wait behind it.
fn finalize_with_long_transfers_queued() -> Result<()> {
    const LONG: usize = 256 << 10;
    let cx = Context::start()?;
    let (rank, next) = (cx.rank, cx.next);
    let window = cx.farside.window_from(&cx.world(), vec![0u8; 2 * LONG])?;
    let (data, mut buffer, ready) = (vec![1; LONG], vec![2; LONG], Barrier::new(2));
    thread::scope(|scope| {
        let holder = scope.spawn(|| {
            window.lock(Exclusive, rank, |_| {
                ready.wait();
                window.wait_signal(0, 1)
            })
        });
        ready.wait();
        window.barrier()?;
        let origin = scope.spawn(|| {
            window.lock(Exclusive, next, |epoch| {
                let issued = match rank {
                    0 => epoch.put(&data, next, 0),
                    _ => epoch.get(&mut buffer, next, LONG),
                };
                ready.wait();
                issued
            })
        });
        ready.wait();
        drop(cx);
        assert_fails!(holder.join().unwrap(), Error::ShutDown);
        assert_fails!(origin.join().unwrap(), Error::ShutDown);
        Ok::<_, Error>(())
    })?;
    assert!(window.into_vec().iter().all(|&byte| byte == 0));
    assert!(buffer.iter().all(|&byte| byte == 2));
    Ok(())
}

fn finalize_with_mapped_memory_lent() -> Result<()> {
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
    let farside = Farside::on(&universe, Settings::default())?;
    let outer = farside.allocate::<u8>(&farside.world(), 1)?;
    outer.with_local(|mine| {
        farside.with_window(&farside.world(), mine, |inner| {
            if inner.rank() == 0 {
                drop(universe);
                return Ok(());
            }
            let _shut_down = inner.lock(Exclusive, 0, |epoch| {
                drop(universe);
                thread::sleep(Duration::from_millis(100));
                epoch.write_value(7, 0, 0)
            });
            Ok(())
        })?;
        assert_eq!(mine, [if outer.rank() == 0 { 7 } else { 0 }]);
        Ok(())
    })?
}

/// The line of `/proc/self/maps` that holds `address`.
fn mapping_of(address: usize) -> String {
    let holds = |line: &&str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
        (start..end).contains(&address)
    };
    fs::read_to_string("/proc/self/maps").unwrap().lines().find(holds).unwrap().into()
}

fn run_until_killed() -> Result<()> {
    let cx = Context::start()?;
    let window = cx.allocate::<u64>(1 << 20)?;
    // Memory that has no name while the job runs cannot leave a file behind.
    let mapping = mapping_of(window.with_local(|mine| mine.as_ptr().addr())?);
    assert!(window.is_mapped(cx.next) && mapping.ends_with("(deleted)"), "{mapping}");
    window.barrier()?;
    println!("{}", std::process::id());
    loop {
        window.lock(Exclusive, 0, |epoch| epoch.fetch_add(1, 0, 0))?;
    }
}

/// Starts a job, lets `stop` signal it given the launcher and the ranks, and sees all of them go.
fn leaves_no_process(stop: impl FnOnce(Pid, &[Pid])) {
    let mut command = job(2, Peers::Mapped, "run_until_killed").command();
    let mut launcher = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
    let pid =
        |line: std::io::Result<String>| Pid::from_raw(line.unwrap().parse().unwrap()).unwrap();
    let ranks: Vec<_> = lines.by_ref().take(2).map(pid).collect();
    assert_eq!(ranks.len(), 2, "the ranks did not start");
    // Before the time limit of the job, which would end it too.
    let deadline = Instant::now() + Duration::from_secs(90);
    stop(Pid::from_child(&launcher), &ranks);
    launcher.wait().unwrap();
    // A zombie has no memory map, and may never be reaped in a container.
    let lives = |rank: &Pid| {
        fs::read(format!("/proc/{}/maps", rank.as_raw_pid())).is_ok_and(|maps| !maps.is_empty())
    };
    while ranks.iter().any(lives) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    assert!(Instant::now() < deadline, "the job outlived its signal");
}

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("endings::an_error_on_one_rank_ends_the_job", || {
            job(2, Peers::Mapped, "one_rank_fails").fails().says("elements 1..2 are outside");
        }),
        trial("endings::a_failure_of_the_engine_reaches_every_thread", || {
            let job = job(2, Peers::Messages, "the_engine_fails");
            job.fails().says("every thread got the error");
        }),
        trial("endings::lent_memory_comes_back_only_when_neighbours_have_left", || {
            job(2, Peers::Mapped, "finalize_with_mapped_memory_lent").succeeds();
        }),
        trial("endings::a_killed_rank_leaves_nothing", || {
            leaves_no_process(|_, ranks| kill_process(ranks[0], Signal::KILL).unwrap());
        }),
        trial("endings::ctrl_c_leaves_nothing", || {
            leaves_no_process(|launcher, _| kill_process(launcher, Signal::INT).unwrap());
        }),
    ];
    for peers in [Peers::Mapped, Peers::Messages] {
        trials.push(trial(format!("endings::an_early_return_{}", peers.name()), move || {
            let job = job(2, peers, "one_rank_returns_early");
            job.succeeds();
            job.env("RETURN_EARLY", "1").fails().says(LAST_WORDS);
        }));
        trials.push(trial(
            format!("endings::finalizing_with_work_open_{}", peers.name()),
            move || {
                job(2, peers, "finalize_with_work_open").succeeds();
                job(2, peers, "finalize_with_long_transfers_queued").succeeds();
            },
        ));
    }
    for (ranks, peers) in [(2, Peers::Mapped), (2, Peers::Messages), (3, Peers::Mixed)] {
        let name = peers.name();
        trials.push(trial(format!("endings::a_skipped_meeting_ends_the_job_{name}"), move || {
            let finalizes = "this rank finalises MPI while another waits for it";
            // Steps that are exchanges end without the peers, so the error comes back.
            let after_step = if peers == Peers::Mapped { LAST_WORDS } else { finalizes };
            for (skipped, message) in [
                ("fence", finalizes),
                ("barrier", finalizes),
                ("step", after_step),
                ("with_window", LAST_WORDS),
            ] {
                let job = job(ranks, peers, "one_rank_skips_a_meeting");
                job.env("SKIPPED", skipped).fails().says(message);
            }
        }));
        trials.push(trial(format!("endings::a_slow_rank_ends_nothing_{name}"), move || {
            job(ranks, peers, "one_rank_is_merely_slow").succeeds();
            job(ranks, peers, "another_thread_takes_the_next_steps").succeeds();
        }));
    }
    for (place, peers) in PLACES.into_iter().zip([Peers::Messages, Peers::Mapped].repeat(4)) {
        trials.push(trial(format!("endings::a_panic_in_{place}_ends_the_job"), move || {
            job(2, peers, "one_rank_panics").env("PANIC_IN", place).fails().says(LAST_WORDS);
        }));
    }
    trials
}
