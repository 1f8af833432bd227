//! Small programs that aim at one corner each.

use super::job::Job;
use crate::raw::LockKind;
use crate::testing::{Blueprint, for_each_seed, get, put};

#[test]
fn a_frame_left_waiting_is_sent_without_a_flush() {
    for_each_seed(20, |seed| {
        Job::new(seed, 2).run_on(&Blueprint::new(2, 1), |_, window| {
            window.lock_all(false).unwrap();
            if window.rank() == 0 {
                put(window, &[7], 1, 0).unwrap();
            } else {
                while get(window, 1, 1, 0).unwrap() != [7] {}
            }
            window.barrier().unwrap();
            window.unlock_all().unwrap();
        });
    });
}

/// Each reader holds its own lock and queues behind a writer for the other's.
#[test]
fn lock_all_does_not_deadlock_with_waiting_writers() {
    for per_host in [1, 2, 4] {
        for_each_seed(20, |seed| {
            Job::new(seed, 4).run_on(&Blueprint::new(4, per_host), |host, window| {
                let rank = window.rank();
                if rank < 2 {
                    window.lock_all(false).unwrap();
                    window.barrier().unwrap();
                    let mut turns = 0..500;
                    host.idle_until(|| turns.next().is_none());
                    put(window, &[1], 1 - rank, 0).unwrap();
                    window.unlock_all().unwrap();
                } else {
                    window.barrier().unwrap();
                    window.lock(LockKind::Exclusive, rank - 2, false).unwrap();
                    put(window, &[2], rank - 2, 1).unwrap();
                    window.unlock(rank - 2).unwrap();
                }
                window.barrier().unwrap();
                window.lock_all(false).unwrap();
                assert_eq!(get(window, 2, rank % 2, 0).unwrap(), [1, 2]);
                window.unlock_all().unwrap();
            });
        });
    }
}

#[test]
fn a_writer_gets_its_turn_among_readers_that_always_overlap() {
    for per_host in [1, 2, 4] {
        for_each_seed(10, |seed| {
            Job::new(seed, 4).run_on(&Blueprint::new(4, per_host), |host, window| {
                let mut turns = 0..1000;
                if window.rank() == 0 {
                    host.idle_until(|| turns.next().is_none());
                    window.lock(LockKind::Exclusive, 1, false).unwrap();
                    put(window, &[1], 1, 0).unwrap();
                    return window.unlock(1).unwrap();
                }
                let mut is_written = false;
                while !is_written {
                    window.lock(LockKind::Shared, 1, false).unwrap();
                    is_written = get(window, 1, 1, 0).unwrap() == [1];
                    turns = 0..500 + 170 * window.rank();
                    host.idle_until(|| turns.next().is_none());
                    window.unlock(1).unwrap();
                }
            });
        });
    }
}
