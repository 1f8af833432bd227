//! Small programs whose outcome is known.

use super::Job;
use crate::raw::{Element, FenceHints, Input, Kernel, LockKind, Output, Shape, Target, Window};

fn put(window: &Window, bytes: &[u8], rank: i32, displacement: isize) {
    let shape = Shape::Bytes(bytes.len());
    // SAFETY: every caller completes the put before the bytes go.
    unsafe {
        window.put(Input { base: bytes.as_ptr(), shape }, Target { rank, displacement, shape })
    }
    .unwrap();
}

fn read(window: &Window, len: usize, rank: i32, displacement: isize) -> Vec<u8> {
    let (mut bytes, shape) = (vec![0; len], Shape::Bytes(len));
    // SAFETY: the flush completes the get.
    unsafe {
        window.get(Output { base: bytes.as_mut_ptr(), shape }, Target { rank, displacement, shape })
    }
    .unwrap();
    window.flush_local(rank).unwrap();
    bytes
}

fn on_every_kind_of_peer(program: impl Fn(&Window) + Copy + 'static) {
    for (ranks, ranks_per_host) in [(1, 1), (2, 1), (4, 1), (4, 2), (4, 4), (11, 1)] {
        for seed in 0..20 {
            Job { ranks_per_host, ..Job::new(seed, ranks) }.run(program);
        }
    }
}

#[test]
fn exclusive_locks_make_increments_safe() {
    on_every_kind_of_peer(|window| {
        for _ in 0..5 {
            window.lock(LockKind::Exclusive, 0, false).unwrap();
            let next = [read(window, 1, 0, 0)[0] + 1];
            put(window, &next, 0, 0);
            window.unlock(0).unwrap();
        }
        window.barrier().unwrap();
        window.lock(LockKind::Shared, 0, false).unwrap();
        assert_eq!(read(window, 1, 0, 0), [5 * window.size() as u8]);
        window.unlock(0).unwrap();
    });
}

#[test]
fn a_fence_shows_a_put_to_third_ranks() {
    on_every_kind_of_peer(|window| {
        let (rank, size) = (window.rank(), window.size());
        window.fence(FenceHints { no_precede: true, no_succeed: false }).unwrap();
        for len in [1, 300, 4000] {
            let data = vec![(rank + len) as u8; len as usize];
            put(window, &data, (rank + 1) % size, 0);
            window.fence(FenceHints::default()).unwrap();
            let expected = vec![((rank + 1) % size + len) as u8; len as usize];
            assert_eq!(read(window, len as usize, (rank + 2) % size, 0), expected);
            window.fence(FenceHints::default()).unwrap();
        }
    });
}

#[test]
fn a_put_waits_for_its_post() {
    on_every_kind_of_peer(|window| {
        let (rank, size) = (window.rank(), window.size());
        for round in 1..5 {
            let data = [round; 600];
            window.post(&[(rank + size - 1) % size]).unwrap();
            window.start(&[(rank + 1) % size]).unwrap();
            put(window, &data, (rank + 1) % size, 0);
            window.complete().unwrap();
            window.wait_exposure().unwrap();
            window.lock(LockKind::Shared, rank, false).unwrap();
            assert_eq!(read(window, 600, rank, 0), data);
            window.unlock(rank).unwrap();
        }
    });
}

#[test]
fn fetch_adds_of_one_rank_keep_their_order() {
    on_every_kind_of_peer(|window| {
        let add = Kernel::new(crate::Op::Sum, Element::U64).unwrap();
        let mut old = [0u64; 200];
        window.lock_all(false).unwrap();
        for old in &mut old {
            // SAFETY: `unlock_all` completes the operation.
            unsafe {
                window.fetch_and_op(
                    add,
                    1u64.to_ne_bytes().as_ptr(),
                    std::ptr::from_mut(old).cast(),
                    0,
                    8,
                )
            }
            .unwrap();
        }
        window.unlock_all().unwrap();
        assert!(old.is_sorted_by(|a, b| a < b));
        window.barrier().unwrap();
        window.lock_all(false).unwrap();
        assert_eq!(read(window, 8, 0, 8), (200 * window.size() as u64).to_ne_bytes());
        window.unlock_all().unwrap();
    });
}

#[test]
fn lock_all_put_unlock_all_is_two_messages_among_4096_ranks() {
    let sent = Job::new(1, 4096).run(|window| {
        window.lock_all(false).unwrap();
        if window.rank() == 7 {
            put(window, &[1], 4000, 0);
        }
        window.unlock_all().unwrap();
    });
    assert_eq!((sent[7], sent[4000], sent.iter().sum()), (1, 1, 2));
}
