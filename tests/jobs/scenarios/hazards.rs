//! Programs that have deadlocked, starved or corrupted data on other RMA libraries.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use farside::LockKind::{Exclusive, Shared};
use farside::mpi::topology::SimpleCommunicator;
use farside::mpi::traits::Communicator;
use farside::{Op, Result};

use super::{SMALL_STACK, Scenario, TINY_FRAME, has_tiny_frames};
use crate::context::{Context, on_threads, pattern, settled};
use crate::named;

pub const ALL: &[Scenario] = named![
    threads_create_use_and_free_windows_on_their_own_communicators,
    threads_add_and_subtract_with_a_flush_each,
    fetch_adds_from_all_ranks_see_different_values,
    a_rank_that_polls_its_own_window_sees_updates,
    polling_one_window_serves_another,
    locks_in_a_fixed_order_do_not_deadlock,
    overlapping_readers_let_a_writer_in,
    an_early_post_counts_for_its_own_epoch,
    groups_may_be_empty,
    a_slow_target_with_a_small_stack_survives_a_flood,
    threads_issue_more_long_transfers_than_there_are_tags,
];

/// A communicator that may move to another thread, as Open MPI's handles may not by themselves.
struct Movable(SimpleCommunicator);

// SAFETY: MPI runs with `MPI_THREAD_MULTIPLE`.
unsafe impl Send for Movable {}

fn threads_create_use_and_free_windows_on_their_own_communicators(cx: &Context) -> Result<()> {
    let comms = [(); 2].map(|()| Mutex::new(Movable(cx.world().duplicate())));
    on_threads(2, |thread| {
        let comm = &comms[thread].lock().unwrap().0;
        for round in 0..5 {
            let window = cx.farside.allocate::<[usize; 2]>(comm, 1)?;
            window.fence(|epoch| epoch.write_value([thread, round], cx.next, 0))?;
            assert_eq!(window.with_local(|mine| mine[0])?, [thread, round]);
            window.free()?;
        }
        Ok(())
    })?;
    Ok(())
}

fn threads_add_and_subtract_with_a_flush_each(cx: &Context) -> Result<()> {
    const THREADS: usize = 4;
    cx.each_window::<i64>(1, |window| {
        window.lock_all(|epoch| {
            on_threads(THREADS, |_| {
                for to in (0..cx.size).cycle().take(60) {
                    for step in [1, -1] {
                        let old = epoch.fetch_add(step, to, 0)?;
                        assert!((0..=THREADS as i64 * i64::from(cx.size)).contains(&(old + step)));
                        epoch.flush(to)?;
                    }
                }
                Ok(())
            })
        })?;
        assert_eq!(settled(window)?, [0]);
        Ok(())
    })
}

fn fetch_adds_from_all_ranks_see_different_values(cx: &Context) -> Result<()> {
    const EACH: usize = 10_000;
    cx.each_window::<u64>(1, |window| {
        let mut tickets = vec![0; EACH];
        window.barrier()?;
        window.lock_all(|epoch| {
            for burst in tickets.chunks_mut(100) {
                burst
                    .iter_mut()
                    .try_for_each(|old| epoch.fetch_and_op_into(1, old, 0, 0, Op::Sum))?;
                epoch.flush_local(0)?;
            }
            Ok(())
        })?;
        let mut all = cx.gather(&tickets);
        all.sort_unstable();
        assert!(all.into_iter().eq(0..EACH as u64 * cx.size as u64));
        Ok(())
    })
}

fn a_rank_that_polls_its_own_window_sees_updates(cx: &Context) -> Result<()> {
    const LAPS: i32 = 10;
    cx.each_window::<i32>(1, |window| {
        window.lock_all(|epoch| {
            // A token goes round the ring.
            for lap in 1..=LAPS {
                let awaited = if cx.rank == 0 { lap - 1 } else { lap };
                while epoch.fetch_and_op(0, cx.rank, 0, Op::NoOp)? != awaited {}
                epoch.accumulate(&[lap], cx.next, 0, Op::Replace)?;
                epoch.flush(cx.next)?;
            }
            Ok(())
        })?;
        assert_eq!(settled(window)?, [LAPS]);
        Ok(())
    })
}

fn polling_one_window_serves_another(cx: &Context) -> Result<()> {
    let polled = cx.allocate::<i32>(1)?;
    let other = cx.farside.window_from(&cx.world(), vec![5])?;
    if cx.rank == 0 {
        polled.lock_all(|epoch| {
            while epoch.fetch_and_op(0, 0, 0, Op::NoOp)? != 5 * (cx.size - 1) {}
            Ok(())
        })
    } else {
        let value = other.lock(Shared, 0, |epoch| epoch.read_value(0, 0))?;
        assert_eq!(value, 5);
        polled.lock(Shared, 0, |epoch| epoch.accumulate(&[value], 0, 0, Op::Sum))
    }
}

fn locks_in_a_fixed_order_do_not_deadlock(cx: &Context) -> Result<()> {
    const ROUNDS: i32 = 50;
    let (a, b) = (cx.size / 2, cx.size / 2 - 1);
    if b < 0 {
        return Ok(());
    }
    cx.each_window::<i32>(1, |window| {
        for _ in 0..ROUNDS {
            // The inner lock is used first, so a lazy outer one would be taken out of order.
            window.lock(Exclusive, a, |at_a| {
                window.lock(Exclusive, b, |at_b| {
                    at_b.write_value(at_b.read_value(b, 0)? + 1, b, 0)?;
                    at_a.write_value(at_a.read_value(a, 0)? + 1, a, 0)
                })
            })?;
        }
        let is_target = cx.rank == a || cx.rank == b;
        assert_eq!(settled(window)?, [if is_target { ROUNDS * cx.size } else { 0 }]);
        Ok(())
    })
}

fn overlapping_readers_let_a_writer_in(cx: &Context) -> Result<()> {
    cx.each_window::<u8>(1, |window| {
        window.barrier()?;
        if cx.rank == cx.size - 1 {
            thread::sleep(Duration::from_millis(10));
            window.lock(Exclusive, 0, |epoch| epoch.write_value(1, 0, 0))?;
        }
        let read_slowly = |epoch: &farside::Epoch<u8>| {
            let value = epoch.read_value(0, 0)?;
            thread::sleep(Duration::from_micros(700 + 300 * cx.rank as u64));
            Ok(value)
        };
        while window.lock(Shared, 0, read_slowly)? == 0 {}
        Ok(())
    })
}

/// Rank 0 visits the others in turn, though the later ones have posted long before the first.
fn an_early_post_counts_for_its_own_epoch(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(1, |window| {
        for round in 1..=3 {
            if cx.rank == 0 {
                for to in 1..cx.size {
                    let before = window.access(&[to], |epoch| epoch.fetch_add(to, to, 0))?;
                    assert_eq!(before, 100 * round);
                }
                continue;
            }
            if cx.rank == 1 {
                thread::sleep(Duration::from_millis(10));
            }
            window.with_local(|mine| mine[0] = 100 * round)?;
            window.expose(&[0], |_| Ok(()))?;
            assert_eq!(window.with_local(|mine| mine[0])?, 100 * round + cx.rank);
        }
        Ok(())
    })
}

fn groups_may_be_empty(cx: &Context) -> Result<()> {
    let all: Vec<_> = (0..cx.size).rev().collect();
    cx.each_window::<i32>(1, |window| {
        window.access(&[], |_| Ok(()))?;
        assert!(window.expose(&[], |exposure| exposure.test())?);
        // An epoch without operations counts at its targets too.
        window.expose(&all, |_| window.access(&all, |_| Ok(())))?;
        window.expose(&all, |_| window.access(&all, |epoch| epoch.fetch_add(1, 0, 0)))?;
        assert_eq!(settled(window)?, [if cx.rank == 0 { cx.size } else { 0 }]);
        Ok(())
    })
}

/// The job gives every spawned thread, Farside's too, the small stack.
fn a_slow_target_with_a_small_stack_survives_a_flood(cx: &Context) -> Result<()> {
    const SLOTS: usize = 1000;
    const EACH: usize = 100 * SLOTS;
    assert_eq!(std::env::var("RUST_MIN_STACK"), Ok(SMALL_STACK.to_string()));
    cx.each_window::<usize>(SLOTS, |window| {
        let flood = |epoch: &farside::Epoch<usize>| {
            (0..EACH).try_for_each(|i| epoch.accumulate(&[1], 0, i * 7 % SLOTS, Op::Sum))
        };
        on_threads(1, |_| {
            if cx.rank == 0 {
                // The flood piles up behind the lock.
                window.with_local(|_| {
                    window.barrier()?;
                    thread::sleep(Duration::from_millis(100));
                    Ok(())
                })??;
            } else {
                window.barrier()?;
                window.lock(Shared, 0, flood)?;
            }
            let each = if cx.rank == 0 { EACH / SLOTS * (cx.size as usize - 1) } else { 0 };
            assert_eq!(settled(window)?, [each; SLOTS]);
            Ok(())
        })?;
        Ok(())
    })
}

/// There are 8,192 tags each way. That many long transfers are quick only between two ranks with
/// tiny frames; other jobs issue only a few dozen.
fn threads_issue_more_long_transfers_than_there_are_tags(cx: &Context) -> Result<()> {
    const THREADS: usize = 4;
    let (len, each) =
        if has_tiny_frames() && cx.size == 2 { (2 * TINY_FRAME, 2100) } else { (128 << 10, 12) };
    let share = len * each;
    let data = pattern(cx.rank, THREADS * share);
    let window = cx.allocate::<u8>(data.len())?;
    window.lock_all(|epoch| {
        on_threads(THREADS, |thread| {
            let (mut copy, own) = (vec![0; share], &data[thread * share..][..share]);
            let offsets = || (thread * share..).step_by(len);
            own.chunks(len)
                .zip(offsets())
                .try_for_each(|(piece, at)| epoch.put(piece, cx.next, at))?;
            epoch.flush(cx.next)?;
            epoch.batch(|batch| {
                let get = |(piece, at)| batch.get(piece, cx.next, at);
                copy.chunks_mut(len).zip(offsets()).try_for_each(get)
            })?;
            assert!(copy == own);
            Ok(())
        })
    })?;
    assert!(settled(&window)? == pattern(cx.previous, data.len()));
    Ok(())
}
