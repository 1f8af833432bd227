//! The background thread, the completion queue and shutdown.

use std::sync::Arc;

use loom::thread::{JoinHandle, yield_now};

use super::loopback::two_ranks;
use super::{model, race, spawn};
use crate::error::Error;
use crate::progress::queue::Queue;
use crate::raw::{LockKind, Window};
use crate::testing::{Process, get, put};

fn start_thread(process: &Process) -> JoinHandle<()> {
    let process = process.clone();
    spawn(2, move || process.progress().serve_until_failure())
}

/// The steps of `Runtime::shut_down` that need no MPI.
fn shut_down(process: &Process) {
    process.progress().begin_closing();
    assert_eq!(process.progress().fail(Error::ShutDown), Error::ShutDown);
    process.progress().join_thread();
}

#[test]
fn a_queue_loses_nothing_and_keeps_order_across_the_ring_and_its_overflow() {
    model(4, || {
        let queue = Arc::new(Queue::default());
        let poll = |queue: &Queue<_>, items: std::ops::Range<u32>| {
            items.for_each(|item| queue.push(Some(item)));
            std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>()
        };
        let polls = |queue: &_| [poll(queue, 0..3), poll(queue, 3..5)].concat();
        let (mut items, ()) = race(&queue, polls, |queue| queue.push(None));
        items.extend(poll(&queue, 0..0));
        assert_eq!(items.len(), 6);
        assert!(items.into_iter().flatten().eq(0..5));
    });
}

/// The thread may be parking just as the window opens; nobody else sends the put.
#[test]
fn the_thread_wakes_for_a_new_window_and_sends_what_is_left_waiting() {
    model(2, || {
        let (process, part, _, memory) = two_ranks(1);
        let background = start_thread(&process);
        let window = process.open(part);
        window.lock(LockKind::Shared, 1, true).unwrap();
        put(&window, &[1], 1, 0).unwrap();
        while memory.contents()[0] == 0 {
            yield_now();
        }
        shut_down(&process);
        background.join().unwrap();
    });
}

#[test]
fn shutdown_ends_a_thread_that_is_parking() {
    model(4, || {
        let (process, ..) = two_ranks(1);
        let background = start_thread(&process);
        shut_down(&process);
        background.join().unwrap();
    });
}

#[test]
fn shutdown_reaches_a_thread_that_waits_or_is_about_to() {
    model(2, || {
        let (process, part, ..) = two_ranks(1);
        let window = Arc::new(process.open(part));
        window.lock(LockKind::Shared, 1, true).unwrap();
        let wait = |window: &Window| {
            assert!(get(window, 1, 1, 0).map_or_else(|e| e == Error::ShutDown, |got| got == [0]));
            assert_eq!(window.wait_signal(0, 1), Err(Error::ShutDown));
        };
        race(&window, |_| shut_down(&process), wait);
    });
}
