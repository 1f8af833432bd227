//! Small programs that aim at one corner each.

use super::job::Job;
use super::scheduler::pause;
use crate::error::Error;
use crate::raw::{Flavor, Input, Layout, LockKind, Output, Run, Shape, Target, Window};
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

#[test]
fn a_test_without_a_turn_sends_its_operation_and_receives_nothing() {
    Job::new(0, 2).run_on(&Blueprint::new(2, 1), |host, window| {
        if window.rank() == 1 {
            return;
        }
        let (mut byte, shape) = (0, Shape::Bytes(1));
        window.lock(LockKind::Shared, 1, false).unwrap();
        let from = Target { rank: 1, displacement: 20, shape };
        // SAFETY: the byte outlives the epoch, and is read only after it.
        unsafe { window.get(Output { base: &raw mut byte, shape }, from) }.unwrap();
        let mut request = window.request(1).unwrap();
        for _ in 0..1000 {
            assert_eq!(window.test_without_turn(&mut request), Ok(false));
            pause();
        }
        assert_eq!(host.network.lock().sent, [1, 1]);
        host.idle_until(|| window.test_without_turn(&mut request).unwrap());
        window.unlock(1).unwrap();
        assert_eq!(byte, 20);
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
                    host.idle_for(500);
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
                if window.rank() == 0 {
                    host.idle_for(1000);
                    window.lock(LockKind::Exclusive, 1, false).unwrap();
                    put(window, &[1], 1, 0).unwrap();
                    return window.unlock(1).unwrap();
                }
                let mut is_written = false;
                while !is_written {
                    window.lock(LockKind::Shared, 1, false).unwrap();
                    is_written = get(window, 1, 1, 0).unwrap() == [1];
                    host.idle_for(500 + 170 * window.rank() as u32);
                    window.unlock(1).unwrap();
                }
            });
        });
    }
}

/// Runs `refused` at rank 0, given the address of 600 bytes that rank 1 has attached.
fn writes_nothing(tags: u16, refused: fn(&Window, isize) -> Result<(), Error>) {
    let mut memory = [0u8; 600];
    let base = memory.as_mut_ptr();
    let blueprint = Blueprint { flavor: Flavor::Dynamic, ..Blueprint::new(2, 1) };
    Job { tags, ..Job::new(0, 2) }.run_on(&blueprint, move |_, window| {
        if window.rank() == 1 {
            // SAFETY: the memory outlives the job.
            unsafe { window.attach(base, 600) }.unwrap();
        }
        window.barrier().unwrap();
        if window.rank() == 0 {
            window.lock_all(false).unwrap();
            let result = refused(window, base.addr() as isize).and(window.unlock_all());
            assert!(matches!(result, Err(Error::Unattached { rank: 1, .. })), "{result:?}");
        }
    });
    assert_eq!(memory, [0; 600]);
}

#[test]
fn a_refused_long_put_writes_nothing_even_if_it_finds_no_tag() {
    for tags in [1, 0] {
        writes_nothing(tags, |window, address| put(window, &[1; 700], 1, address));
    }
}

#[test]
fn a_refused_put_that_ends_within_a_block_writes_nothing() {
    writes_nothing(1, |window, displacement| {
        let bytes = [1u8; 12];
        let from = Input { base: bytes.as_ptr(), shape: Shape::Bytes(12) };
        let shape = Shape::Strided(Run { offset: 0, len: 8, count: 2, stride: 600 });
        // SAFETY: so short a put has read its buffer when it returns.
        unsafe { window.put(from, Target { rank: 1, displacement, shape }) }
    });
}

/// Its two blocks are one run, which the target can refuse whole, though the layout has more.
#[test]
fn a_refused_put_into_the_start_of_an_irregular_layout_writes_nothing() {
    writes_nothing(1, |window, base| {
        let mut layout = Layout::default();
        layout.push(Run { offset: 0, len: 1, count: 2, stride: 1000 })?;
        layout.push(Run::block(5, 3))?;
        let shape = Shape::Repeated { layout: &layout, count: 1, extent: 0 };
        let from = Input { base: b"ab".as_ptr(), shape: Shape::Bytes(2) };
        // SAFETY: the bytes last for ever.
        unsafe { window.put(from, Target { rank: 1, displacement: base, shape }) }
    });
}
