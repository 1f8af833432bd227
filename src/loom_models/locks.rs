//! The locks, the gate and the tags.

use std::sync::Arc;

use loom::thread::yield_now;

use super::{Data, model, race, spawn};
use crate::memory::{Element, Gate, GateUsers, Kernel, Op, ProcessPage, Sink, Source, Update};
use crate::protocol::Tags;
use crate::sync::{Biased, LockKind, TicketLock, TicketState, thread};

fn hold(lock: &TicketLock, kind: LockKind, section: impl FnOnce()) {
    let mut ticket = lock.request(kind);
    while lock.poll(&mut ticket) != TicketState::Granted {
        yield_now();
    }
    section();
    lock.release(kind);
}

fn write((lock, data): &(TicketLock, Data)) {
    hold(lock, LockKind::Exclusive, || data.bump());
}

fn read((lock, data): &(TicketLock, Data)) {
    hold(lock, LockKind::Shared, || _ = data.get());
}

#[test]
fn the_lock_in_shared_memory_excludes_across_the_wrap() {
    for start in [0, u64::from(u32::MAX), u64::MAX] {
        model(3, move || {
            let shared = Arc::new((TicketLock::used_up_to(start), Data::default()));
            let twice = |shared: &_| [write, read].map(|access| access(shared));
            race(&shared, twice, twice);
            assert_eq!(shared.1.get(), 2);
        });
    }
}

/// The first reader leaves only once the second, which may be behind the writer, has been in.
#[test]
fn a_writer_that_readers_keep_waiting_lets_others_past() {
    model(2, || {
        let shared = Arc::new((TicketLock::used_up_to(u32::MAX.into()), Data::default()));
        let mut writer = None;
        hold(&shared.0, LockKind::Shared, || {
            let other = shared.clone();
            writer = Some(spawn(1, move || write(&other)));
            yield_now();
            read(&shared);
            assert_eq!(shared.1.get(), 0);
        });
        writer.unwrap().join().unwrap();
        assert_eq!(shared.1.get(), 1);
    });
}

#[test]
fn the_owner_shares_its_lock_only_while_no_writer_has_it() {
    model(3, || {
        let shared = Arc::new((TicketLock::default(), Data::default()));
        let share = |shared @ (lock, data): &(TicketLock, Data)| {
            if !lock.try_share_as_owner(|| true) {
                return read(shared);
            }
            data.get();
            assert!(lock.try_release_as_owner());
        };
        // The first share ends with a streak, so the second takes the light fence.
        race(&shared, move |shared| (0..2).for_each(|_| share(shared)), write);
    });
}

#[test]
fn a_lock_that_is_taken_without_waiting_excludes_tickets_and_the_owner() {
    model(3, || {
        let shared = Arc::new((TicketLock::used_up_to(u32::MAX.into()), Data::default()));
        let visit = |(lock, data): &(TicketLock, Data)| {
            if lock.try_take(LockKind::Exclusive) {
                data.bump();
                lock.release(LockKind::Exclusive);
            }
            if lock.try_take(LockKind::Shared) {
                data.get();
                lock.release(LockKind::Shared);
            }
        };
        let own = |shared @ (lock, data): &(TicketLock, Data)| {
            if lock.try_share_as_owner(|| true) {
                data.get();
                assert!(lock.try_release_as_owner());
            }
            write(shared);
        };
        race(&shared, visit, own);
        assert!(shared.0.try_take(LockKind::Exclusive), "the lock is free again");
    });
}

#[test]
fn a_guest_evicts_the_owner_of_a_biased_lock() {
    model(3, || {
        let lock = Arc::new(Biased::<u32>::default());
        let add = |lock: &Biased<u32>| lock.with(thread::current(), |count| *count += 1);
        (0..2).for_each(|_| add(&lock));
        assert_eq!(lock.with_if_owned_or(thread::current(), || false, |count| *count), Some(2));
        let thrice = move |lock: &_| (0..3).for_each(|_| add(lock));
        race(&lock, move |lock| (0..2).for_each(|_| add(lock)), thrice);
        assert_eq!(lock.with(thread::current(), |count| *count), 7);
    });
}

#[test]
fn a_bulk_update_waits_for_words_that_pass_the_relaxed_gate() {
    model(3, || {
        let gate_users =
            GateUsers { own: ProcessPage::leaked(), neighbours: Vec::new(), may_relax: true };
        let shared = Arc::new((Gate::default(), gate_users, Data::default()));
        let words = |(gate, gate_users, data): &(Gate, GateUsers, Data)| {
            let kernel = Kernel::new(Op::Sum, Element::U8).unwrap();
            let update = Update::Combine { kernel, operand: Source::of(&[1]), old: None };
            gate.update(gate_users, thread::current(), Sink::of(&mut [0]), update);
            gate.pass(gate_users.own, thread::current(), || data.bump())
        };
        assert!(words(&shared), "one word relaxes the gate");
        let bulk = |(gate, gate_users, data): &(Gate, GateUsers, Data)| {
            gate.exclusive(gate_users, |_| data.bump())
        };
        let (passed, ()) = race(&shared, |shared| [words(shared), words(shared)], bulk);
        assert_eq!(shared.2.get(), 2 + u32::from(passed[0]) + u32::from(passed[1]));
    });
}

#[test]
fn a_tag_in_flight_is_never_given_out_again() {
    for start in [0, u32::MAX - 1] {
        model(3, move || {
            let shared = Arc::new((Tags::used_up_to(3, start), <[Data; 4]>::default()));
            let held = shared.0.acquire(false).unwrap();
            let transfers = move |(tags, users): &(Tags, [Data; 4])| {
                // A round of the counter can miss the free tag; that transfer goes in frames.
                for tag in (0..2).filter_map(|_| tags.acquire(false)) {
                    assert_ne!(tag, held);
                    users[usize::from(tag)].bump();
                    tags.release(tag);
                }
            };
            race(&shared, transfers, transfers);
        });
    }
}

#[test]
fn racing_threads_get_different_tags_while_there_are_enough() {
    model(4, || {
        let twice = |tags: &Tags| [(); 2].map(|()| tags.acquire(true).unwrap());
        let (first, second) = race(&Arc::new(Tags::new(4)), twice, twice);
        let mut all = [first, second].concat();
        all.sort_unstable();
        assert_eq!(all, [5, 6, 7, 8]);
    });
}
