//! Locks that wait for each other: cycles end with one error, and other waits with none.

use std::cell::RefCell;

use super::job::{Host, Job};
use crate::error::{Error, Result};
use crate::raw::LockKind::{Exclusive, Shared};
use crate::raw::{FenceHints, Output, Shape, Target, Window};
use crate::testing::{Blueprint, for_each_seed, get, put};

/// Turns that the search for deadlocks takes for several seconds.
const AGES: u32 = 30_000;

/// Runs `program` on four single-threaded ranks in every layout, and checks each run's errors.
fn errors_of(program: fn(&Host, &Window) -> Result<()>, check: fn(&[Error])) {
    for (per_host, is_mapped) in [(1, true), (2, true), (4, true), (4, false)] {
        for_each_seed(4, |seed| {
            let blueprint = Blueprint { is_mapped, serial: seed, ..Blueprint::new(4, per_host) };
            let errors = &*Box::leak(Box::new(RefCell::new(Vec::new())));
            Job::new(seed, 4).run_on(&blueprint, move |host, window| {
                host.process.progress().other_threads.get_or_init(|| || false);
                let outcome = program(host, window);
                errors.borrow_mut().extend(outcome.err());
                window.barrier().unwrap();
                // Whatever happened, every lock is free again.
                for rank in 0..4 {
                    window.lock(Exclusive, rank, false).unwrap();
                    put(window, &[1], rank, 0).unwrap();
                    window.unlock(rank).unwrap();
                }
            });
            check(&errors.borrow());
        });
    }
}

fn is_one_deadlock(errors: &[Error]) {
    std::assert_matches!(errors, [Error::Deadlock { .. }]);
    let text = errors[0].to_string();
    assert!(text.contains("deadlock") && text.contains("waits to lock rank"), "{text}");
}

/// Holds `first`, meets the others, and then asks for `second`.
fn nest(window: &Window, first: i32, second: i32) -> Result<()> {
    window.lock(Exclusive, first, false)?;
    get(window, 1, first, 0)?;
    window.barrier()?;
    let inner = window.lock(Exclusive, second, false).and_then(|()| {
        let read = get(window, 1, second, 0);
        read.and(window.unlock(second))
    });
    inner.and(window.unlock(first))
}

#[test]
fn lock_all_against_nested_locks_fails_one_call() {
    let program = |_: &Host, window: &Window| match window.rank() {
        0 => {
            window.lock_all(false)?;
            get(window, 1, 2, 0)?;
            window.barrier()?;
            get(window, 1, 1, 0).and(window.unlock_all())
        }
        3 => nest(window, 1, 2),
        _ => window.barrier(),
    };
    errors_of(program, is_one_deadlock);
}

#[test]
fn a_rank_that_only_tests_its_request_is_found_in_a_cycle_too() {
    let program = |_: &Host, window: &Window| match window.rank() {
        0 => {
            window.lock_all(false)?;
            window.barrier()?;
            let (mut byte, shape) = (0, Shape::Bytes(1));
            let from = Target { rank: 3, displacement: 0, shape };
            // SAFETY: the byte outlives the epoch.
            let mut tested =
                unsafe { window.get(Output { base: &raw mut byte, shape }, from) }.map(|()| false);
            while let (Ok(false), Some(mut request)) = (&tested, window.request(3)) {
                tested = window.test(&mut request);
            }
            tested.and(window.unlock_all())
        }
        3 => nest(window, 3, 0),
        _ => window.barrier(),
    };
    errors_of(program, is_one_deadlock);
}

#[test]
fn a_cycle_through_all_ranks_fails_one_call() {
    errors_of(
        |_, window| nest(window, (window.rank() + 1) % 4, (window.rank() + 2) % 4),
        is_one_deadlock,
    );
}

#[test]
fn a_long_chain_of_waits_that_ends_is_no_deadlock() {
    let program = |host: &Host, window: &Window| match window.rank() {
        3 => {
            window.lock(Exclusive, 3, false)?;
            window.barrier()?;
            host.idle_for(AGES);
            window.unlock(3)
        }
        rank => nest(window, rank, rank + 1),
    };
    errors_of(program, |errors| assert_eq!(errors, []));
}

/// MPI lets any thread release a lock of its process.
#[test]
fn a_cycle_that_another_thread_breaks_is_no_deadlock() {
    for per_host in [1, 2] {
        Job::new(0, 2).run_on(&Blueprint::new(2, per_host), |host, window| {
            host.process.progress().other_threads.get_or_init(|| || true);
            let (rank, other) = (window.rank(), 1 - window.rank());
            window.lock(Exclusive, rank, false).unwrap();
            window.barrier().unwrap();
            host.in_threads([true, false].map(|is_waiter| {
                let (host, window) = (host.clone(), window.clone());
                move || {
                    if is_waiter {
                        window.lock(Exclusive, other, false).unwrap();
                        get(&window, 1, other, 0).unwrap();
                        return window.unlock(other).unwrap();
                    }
                    host.idle_for(AGES);
                    window.unlock(rank).unwrap();
                }
            }));
        });
    }
}

/// Were each reader held up for twice as long as the last, the run would pass its limit of turns.
#[test]
fn readers_go_on_passing_a_writer_that_another_reader_keeps_waiting() {
    for per_host in [1, 3] {
        Job::new(0, 3).run_on(&Blueprint::new(3, per_host), |host, window| {
            if window.rank() == 0 {
                window.lock(Shared, 0, false).unwrap();
            }
            window.barrier().unwrap();
            match window.rank() {
                0 => window.wait_signal(0, 1).map(drop).unwrap(),
                1 => {
                    window.lock(Exclusive, 0, false).and_then(|()| put(window, &[1], 0, 0)).unwrap()
                }
                _ => {
                    host.idle_for(300);
                    for _ in 0..100 {
                        window.lock(Shared, 0, false).unwrap();
                        assert_eq!(get(window, 1, 0, 0).unwrap(), [0]);
                        window.unlock(0).unwrap();
                    }
                    window.lock(Shared, 0, false).and_then(|()| window.signal(0, 0)).unwrap();
                }
            }
            window.unlock(0).unwrap();
        });
    }
}

#[test]
fn flush_all_does_not_wait_for_a_lock_that_another_thread_has_only_asked_for() {
    for_each_seed(20, |seed| {
        Job::new(seed, 3).run_on(&Blueprint::new(3, 1), |host, window| {
            if window.rank() == 1 {
                window.lock(Exclusive, 1, false).unwrap();
            }
            window.barrier().unwrap();
            match window.rank() {
                0 => host.in_threads([1, 2].map(|rank| {
                    let (host, window) = (host.clone(), window.clone());
                    move || {
                        window.lock(Exclusive, rank, false).unwrap();
                        host.idle_for(if rank == 1 { 1000 } else { 50 });
                        if rank == 2 {
                            put(&window, &[1], 2, 0).and_then(|()| window.flush_all()).unwrap();
                            window.barrier().unwrap();
                        }
                        window.unlock(rank).unwrap();
                    }
                })),
                1 => window.barrier().and_then(|()| window.unlock(1)).unwrap(),
                _ => window.barrier().unwrap(),
            }
        });
    });
}

/// Rank 0 is ahead, and its frames wait for rank 1, which first takes its own lock.
#[test]
fn a_neighbours_lock_is_not_held_while_its_frames_wait_for_a_fence_or_a_post() {
    type Step = fn(&Window) -> Result<()>;
    let fence: Step = |window| window.fence(FenceHints { no_precede: true, no_succeed: true });
    let access: Step = |window| window.start(&[1]).and_then(|()| window.complete());
    let expose: Step = |window| window.post(&[0]).and_then(|()| window.wait_exposure());
    for (ahead, behind) in [(fence, fence), (access, expose)] {
        let blueprint = Blueprint { is_mapped: false, ..Blueprint::new(2, 2) };
        Job::new(0, 2).run_on(&blueprint, move |host, window| {
            match window.rank() {
                0 => ahead(window).unwrap(),
                _ => host.idle_for(200),
            }
            window.lock(Exclusive, 1, false).unwrap();
            assert_eq!(get(window, 1, 1, 0).unwrap(), [0]);
            window.unlock(1).unwrap();
            if window.rank() == 1 {
                behind(window).unwrap();
            }
        });
    }
}
