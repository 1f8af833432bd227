//! The table, and the locks under real threads.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Biased, LockKind, Table, TicketLock, TicketState, thread};

#[test]
fn a_table_holds_exactly_the_entries_made() {
    for len in [1, 2, 63, 64, 65, 4096, 4097, 300_000] {
        let (table, made) = (Table::new(len), [0, len / 3, len - 1]);
        for index in made {
            assert_eq!(*table.get_or_make(index, || index), index);
            assert_eq!(*table.get_or_make(index, || unreachable!()), index);
        }
        for index in (0..len + 5000).chain([u32::MAX as usize, usize::MAX]) {
            assert_eq!(table.get(index).copied(), made.contains(&index).then_some(index));
        }
    }
}

#[test]
fn racing_threads_get_the_same_entries() {
    let (table, made) = (Table::new(5000), AtomicUsize::new(0));
    let entry = |index| *table.get_or_make(index, || made.fetch_add(1, Relaxed));
    let fill = || (0..5000).map(entry).collect::<Vec<_>>();
    let [first, second] = std::thread::scope(|scope| {
        [scope.spawn(fill), scope.spawn(fill)].map(|thread| thread.join().unwrap())
    });
    assert_eq!(first, second);
}

#[test]
fn a_biased_lock_loses_no_update_as_it_changes_hands() {
    let lock = Biased::<u64>::default();
    let add = || {
        for _ in 0..100 {
            (0..1000).for_each(|_| lock.with(thread::current(), |count| *count += 1));
            std::thread::yield_now();
        }
    };
    std::thread::scope(|scope| _ = [(); 3].map(|()| scope.spawn(add)));
    assert_eq!(lock.with(thread::current(), |count| *count), 300_000);
}

#[test]
fn tickets_are_granted_in_order_across_the_wrap() {
    use LockKind::{Exclusive, Shared};
    for start in [0, u64::from(u32::MAX) - 1, u64::MAX - 1, u64::MAX << 32] {
        let lock = TicketLock::used_up_to(start);
        let turns: [&[_]; 5] = [&[Exclusive], &[Shared; 2], &[Exclusive], &[Exclusive], &[Shared]];
        let tickets =
            turns.map(|kinds| Vec::from_iter(kinds.iter().map(|&kind| lock.request(kind))));
        for (turn, holders) in tickets.iter().enumerate() {
            for holder in holders {
                assert!(lock.is_granted(*holder));
                assert!(!tickets[turn + 1..].iter().flatten().any(|&later| lock.is_granted(later)));
                lock.release(holder.kind);
            }
        }
    }
}

#[test]
fn a_reader_keeps_its_turn_when_the_writer_behind_it_goes_to_the_back() {
    let lock = TicketLock::default();
    let [first, mut writer, second] =
        [LockKind::Shared, LockKind::Exclusive, LockKind::Shared].map(|kind| lock.request(kind));
    assert_eq!(
        [(); 2].map(|()| lock.poll(&mut writer)),
        [TicketState::Waiting, TicketState::Deferred]
    );
    for reader in [first, second] {
        assert!(lock.is_granted(reader) && !lock.is_granted(writer));
        lock.release(LockKind::Shared);
    }
    assert_eq!(lock.poll(&mut writer), TicketState::Granted);
}

/// Each reader sleeps through three of the writer's polls before it notices its grant.
#[test]
fn readers_that_are_slow_to_notice_their_grants_do_not_starve_a_writer() {
    let lock = TicketLock::default();
    let mut readers = VecDeque::from([(); 3].map(|()| lock.request(LockKind::Shared)));
    let mut writer = lock.request(LockKind::Exclusive);
    let mut round = || {
        let mut reader = readers.pop_front().unwrap();
        if lock.poll(&mut reader) == TicketState::Granted {
            lock.report_hold(reader.passed_at);
            lock.release(LockKind::Shared);
            reader = lock.request(LockKind::Shared);
        }
        readers.push_back(reader);
        (0..3).any(|_| lock.poll(&mut writer) == TicketState::Granted)
    };
    assert!((0..100).any(|_| round()));
}
