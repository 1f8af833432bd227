//! What a job of 4,096 ranks on 64 hosts costs each of them.

use std::cell::Cell;
use std::rc::Rc;

use fastrand::Rng;

use super::job::{Host, Job};
use super::scheduler::{self, pause};
use crate::protocol::wire::Extent;
use crate::protocol::{Limits, Ranks};
use crate::raw::{FenceHints, Layout, Memory, Output, Run, Shape, Target, Team, WindowSpec};
use crate::testing::{Blueprint, Part, put};

const PER_HOST: u32 = 64;
const RANKS: u32 = 64 * PER_HOST;

/// The limits of a real link through the host MPI.
const REAL: Limits = Limits {
    frame: 64 << 10,
    burst: 64 << 10,
    credit: 2 << 20,
    most_credit: 64 << 20,
    long_from: 256 << 10,
    long_piece: 1 << 20,
    long_pieces: 64,
};

fn large_job(ranks: u32) -> Job {
    Job { per_node: PER_HOST, limits: REAL, ..Job::new(1, ranks) }
}

fn blueprint(bytes: usize) -> Blueprint {
    Blueprint {
        extents: vec![Extent { bytes, unit: 1 }; RANKS as usize],
        ..Blueprint::new(RANKS, PER_HOST)
    }
}

/// The most bytes that any rank sends to create a window, and those that the last keeps for it.
fn cost_of_creation(ranks: u32) -> (u64, i64) {
    let (created, kept) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
    let main = |rank: u32| {
        let (created, kept) = (created.clone(), kept.clone());
        move |host: &Host| {
            let all = Ranks::Spaced { first: 0, step: 1, len: ranks };
            let team = Team::new(host.process.engine.clone(), all, rank, rank / PER_HOST, 0);
            pause();
            let (before, memory) = (
                scheduler::held_by_favourite(),
                Memory::Allocate { bytes: rank as usize % 7, align: 8 },
            );
            let spec = WindowSpec { memory, unit: 1, element: "" };
            // SAFETY: Farside allocates the memory.
            let parts = unsafe { team.agree_on_window(host.process.progress(), Ok(spec)) };
            let window = host.process.assemble(parts.unwrap());
            pause();
            if rank == ranks - 1 {
                kept.set(scheduler::held_by_favourite().now - before.now);
            }
            let is_mapped = |other: u32| window.is_mapped(other as i32);
            assert!(is_mapped(rank ^ 1) && !is_mapped(rank ^ PER_HOST));
            created.set(created.get() + 1);
            host.idle_until(|| created.get() == ranks);
        }
    };
    let network = Job { favours_last: true, ..large_job(ranks) }.run((0..ranks).map(main));
    let sent = network.lock().frame_bytes_sent.iter().copied().max().unwrap();
    (sent, kept.get())
}

#[test]
fn creation_costs_a_rank_as_much_among_64_hosts_as_among_2() {
    let ((few_sent, few_kept), (sent, kept)) =
        (cost_of_creation(2 * PER_HOST), cost_of_creation(RANKS));
    // Five more rounds among the leaders, and a word for each 64 ranks to find peers by.
    assert!(sent <= few_sent + 1024 && sent < 24 << 10, "{sent} bytes sent, against {few_sent}");
    assert!(kept <= few_kept + 1024 && kept < 48 << 10, "{kept} bytes kept, against {few_kept}");
}

#[test]
fn a_fence_is_one_message_between_each_two_hosts_and_a_barrier_involves_only_leaders() {
    let sent = large_job(RANKS).run_on(&blueprint(8), |_, window| {
        window.fence(FenceHints { no_precede: true, no_succeed: false }).unwrap();
        window.fence(FenceHints::default()).unwrap();
        window.barrier().unwrap();
    });
    for host in sent.chunks(PER_HOST as usize) {
        assert_eq!(host[0], 1 + 6);
        assert_eq!((host[1..].iter().max(), host.iter().sum()), (Some(&1), 63 + 6));
    }
}

/// The last rank has the load that each would have if all updated all. It sends to every rank, and
/// together they send it more than its budget before it posts.
#[test]
fn scattered_updates_stay_within_the_budget_and_fill_their_messages() {
    const UPDATES: u32 = 1200 * RANKS;
    let (job, last) = (Job { favours_last: true, ..large_job(RANKS) }, RANKS as i32 - 1);
    job.run_on(&Blueprint { is_mapped: false, ..blueprint(1024) }, move |host, window| {
        if window.rank() != last {
            window.start(&[last]).unwrap();
            (0..20).for_each(|_| put(window, &[1; 1024], last, 0).unwrap());
            return window.complete().unwrap();
        }
        let random = &mut Rng::with_seed(0);
        window.lock_all(true).unwrap();
        for _ in 0..UPDATES {
            put(window, &[2; 8], random.i32(0..last), random.isize(0..1000)).unwrap();
        }
        window.unlock_all().unwrap();
        let requests = host.process.engine.traffic().requests;
        assert!(u64::from(UPDATES) / requests >= 200, "{UPDATES} updates in {requests} messages");
        window.post(&Vec::from_iter(0..last)).unwrap();
        window.wait_exposure().unwrap();
        let peak = scheduler::held_by_favourite().peak as usize;
        assert!((job.budget / 4..=job.budget).contains(&peak), "{peak} bytes");
    });
}

/// The target answers in bursts, as if at the end of a link with a long round trip.
#[test]
fn one_busy_link_uses_most_of_the_budget() {
    let job =
        Job { limits: Limits { credit: 256 << 10, ..REAL }, budget: 8 << 20, ..Job::new(0, 2) };
    let extents = vec![Extent { bytes: 32 << 10, unit: 1 }; 2];
    job.run_on(&Blueprint { extents, ..Blueprint::new(2, 1) }, move |host, window| {
        if window.rank() == 0 {
            window.lock_all(true).unwrap();
            (0..1000).for_each(|_| put(window, &[1; 32 << 10], 1, 0).unwrap());
            window.signal(1, 0).unwrap();
            return window.unlock_all().unwrap();
        }
        let (mut most_in_flight, in_flight) = (0, || host.network.lock().bytes_on_their_way_to(1));
        while window.signal_count(0) == Ok(0) {
            (0..5000).for_each(|_| pause());
            most_in_flight = in_flight().max(most_in_flight);
            while in_flight() > 0 {
                host.process.progress().stand_in_for_thread();
            }
        }
        assert!((job.budget / 2..job.budget).contains(&most_in_flight), "{most_in_flight} bytes");
    });
}

#[test]
fn the_places_of_scattered_replies_count_towards_the_budget() {
    let job = Job { favours_last: true, limits: REAL, budget: 4 << 20, ..Job::new(0, 17) };
    let mut scattered = Layout::default();
    (0..7000).for_each(|at| scattered.push(Run::block(at * 12 + at % 2 * 2, 4)).unwrap());
    let (layout, into) = (&*Box::leak(Box::new(scattered)), vec![0u8; 96_000].leak().as_mut_ptr());
    let extents = vec![Extent { bytes: 28_000, unit: 1 }; 17];
    job.run_on(&Blueprint { extents, ..Blueprint::new(17, 1) }, move |_, window| {
        window.lock_all(true).unwrap();
        for rank in (0..16).cycle().take(64).filter(|_| window.rank() == 16) {
            let into =
                Output { base: into, shape: Shape::Repeated { layout, count: 1, extent: 0 } };
            // SAFETY: the buffer is leaked, and nothing reads it.
            unsafe {
                window.get(into, Target { rank, displacement: 0, shape: Shape::Bytes(28_000) })
            }
            .unwrap();
        }
        window.unlock_all().and_then(|()| window.barrier()).unwrap();
        pause();
        let peak = scheduler::held_by_favourite().peak as usize;
        assert!((job.budget / 8..=job.budget).contains(&peak), "{peak} bytes");
    });
}

#[test]
fn what_waits_for_a_post_hardly_grows_with_the_number_of_windows() {
    const WINDOWS: u64 = 40;
    let job = Job { limits: REAL, budget: 1 << 20, ..Job::new(0, 2) };
    let extents = || vec![Extent { bytes: 60_000, unit: 1 }; 2];
    let parts = |serial| Blueprint { serial, extents: extents(), ..Blueprint::new(2, 1) }.parts();
    let (origin, target): (Vec<_>, Vec<_>) =
        (0..WINDOWS).map(parts).map(|mut parts| (parts.remove(0), parts.remove(0))).unzip();
    let main = |parts: Vec<Part>| {
        move |host: &Host| {
            let windows = parts.into_iter().map(|part| host.process.open(part)).collect::<Vec<_>>();
            if host.address == 1 {
                host.idle_for(2000);
                let waiting = host.network.lock().frame_bytes_sent[0] as usize;
                assert!((60_000..job.budget / 4).contains(&waiting), "{waiting} bytes");
                windows.iter().for_each(|window| window.post(&[0]).unwrap());
            }
            host.in_threads(windows.into_iter().map(|window| {
                move || {
                    if window.rank() == 0 {
                        window.start(&[1]).and_then(|()| put(&window, &[1; 60_000], 1, 0)).unwrap();
                    }
                    if window.rank() == 0 { window.complete() } else { window.wait_exposure() }
                        .unwrap();
                    window.free().unwrap();
                }
            }));
        }
    };
    job.run([origin, target].map(main));
}
