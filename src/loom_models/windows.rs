//! Threads that share a window whose other rank answers at once.

use std::sync::Arc;

use super::loopback::two_ranks;
use super::{model, race};
use crate::Op;
use crate::raw::{Element, Input, Kernel, LockKind, Shape, Target, Window};
use crate::sync::thread;
use crate::testing::{Guarded, get, put};

/// Checks the first bytes of rank 1 after `program`, and that its lock is free.
fn leaves(expected: &'static [u8], per_host: u32, program: fn(&Arc<Window>, Arc<Guarded>)) {
    model(2, move || {
        let (process, part, local, memory) = two_ranks(per_host);
        program(&Arc::new(process.open(part)), memory.clone());
        assert_eq!(memory.contents()[..expected.len()], *expected);
        let lock = &local.own.control.header.lock;
        assert!(lock.is_granted(lock.request(LockKind::Exclusive)));
    });
}

/// The engine records the ack in the same word in which the issuer marks its lane.
#[test]
fn an_early_lock_ack_loses_no_flag() {
    leaves(&[1, 2], 1, |window, _| {
        window.lock(LockKind::Exclusive, 1, false).unwrap();
        put(window, &[1], 1, 0).unwrap();
        race(window, |window| window.flush(1).unwrap(), |window| put(window, &[2], 1, 1).unwrap());
        window.unlock(1).unwrap();
    });
}

#[test]
fn racing_first_accesses_lock_a_peer_once() {
    for per_host in [1, 2] {
        leaves(&[1, 2], per_host, |window, _| {
            window.lock_all(false).unwrap();
            let first = |window: &_| put(window, &[1], 1, 0).unwrap();
            race(window, first, |window| put(window, &[2], 1, 1).unwrap());
            window.unlock_all().unwrap();
        });
    }
}

/// The flushing thread takes the other's lane, which that thread owns by then, while it is filled.
#[test]
fn a_flush_covers_what_was_issued_before_it_and_loses_nothing_issued_beside_it() {
    leaves(&[1, 2, 3, 4], 1, |window, memory| {
        window.lock_all(false).unwrap();
        put(window, &[1], 1, 0).unwrap();
        put(window, &[2], 1, 1).unwrap();
        let issue = |window: &_| put(window, &[3], 1, 2).and(put(window, &[4], 1, 3)).unwrap();
        race(window, issue, move |window| {
            window.flush(1).unwrap();
            assert_eq!(memory.contents()[..2], [1, 2]);
        });
        window.unlock_all().unwrap();
    });
}

#[test]
fn each_thread_gets_its_reply_whichever_of_them_drives_the_engine() {
    leaves(&[1, 2], 1, |window, _| {
        window.lock(LockKind::Shared, 1, false).unwrap();
        put(window, &[1, 2], 1, 0).and_then(|()| window.flush(1)).unwrap();
        let fetched = race(window, |window| get(window, 1, 1, 0), |window| get(window, 1, 1, 1));
        assert_eq!(fetched, (Ok(vec![1]), Ok(vec![2])));
        window.unlock(1).unwrap();
    });
}

#[test]
fn a_flush_that_threads_share_covers_the_puts_of_both() {
    fn put_and_flush(window: &Window, memory: &Guarded, at: usize) {
        thread::current().met_a_sibling.set(1);
        thread::current().last_yield_nanos.set(10_000);
        put(window, &[1], 1, at as isize).and_then(|()| window.flush(1)).unwrap();
        assert_eq!(memory.contents()[at], 1);
    }
    leaves(&[1, 1], 1, |window, memory| {
        window.lock(LockKind::Shared, 1, true).unwrap();
        let other = memory.clone();
        let second = move |window: &_| put_and_flush(window, &other, 1);
        race(window, |window| put_and_flush(window, &memory, 0), second);
        window.unlock(1).unwrap();
    });
}

/// The other thread's flush may find nothing to do, and must not record that for the put.
#[test]
fn an_idle_flush_of_all_ranks_hides_no_operation_from_the_next() {
    leaves(&[1, 2], 1, |window, memory| {
        window.lock_all(true).unwrap();
        put(window, &[1], 1, 0).and_then(|()| window.flush_all()).unwrap();
        window.flush_all().unwrap();
        race(
            window,
            |window| window.flush_all().unwrap(),
            move |window| {
                put(window, &[2], 1, 1).and_then(|()| window.flush_all()).unwrap();
                assert_eq!(memory.contents()[1], 2);
            },
        );
        window.unlock_all().unwrap();
    });
}

/// Atomics share a lane, so one may join the other's before that call has returned.
#[test]
fn a_flush_of_all_ranks_covers_an_operation_that_has_joined_another_threads() {
    fn add_one(window: &Window, displacement: isize) {
        let (kernel, shape) = (Kernel::new(Op::Sum, Element::U8).unwrap(), Shape::Bytes(1));
        let (one, to) = (Input { base: &1, shape }, Target { rank: 1, displacement, shape });
        // SAFETY: the operand is a constant.
        unsafe { window.accumulate(kernel, one, to) }.unwrap();
    }
    leaves(&[2, 2], 1, |window, memory| {
        window.lock_all(true).unwrap();
        put(window, &[1, 1], 1, 0).unwrap();
        // The second settles the link, and the third remembers that there is nothing to do.
        (0..3).for_each(|_| window.flush_all().unwrap());
        let add_and_flush = |window: &_| {
            add_one(window, 0);
            window.flush_all().unwrap();
            assert_eq!(memory.contents()[0], 2);
        };
        race(window, add_and_flush, |window| add_one(window, 1));
        window.unlock_all().unwrap();
    });
}
