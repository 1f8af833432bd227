//! Small programs that aim at one corner each.

use std::cell::Cell;
use std::rc::Rc;

use fastrand::Rng;

use super::job::{Host, Job};
use super::scheduler::{pause, spawn};
use crate::error::Error;
use crate::raw::{FenceHints, Flavor, Input, Layout, LockKind, Output, Run, Shape, Target, Window};
use crate::sync::thread;
use crate::testing::{Blueprint, Part, for_each_seed, get, put};
use crate::{Epoch, Op};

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
fn lone_operations_on_a_neighbours_own_memory_mostly_take_no_frame() {
    let blueprint = Blueprint { is_mapped: false, ..Blueprint::new(2, 2) };
    let sent = Job::new(0, 2).run_on(&blueprint, |_, window| {
        if window.rank() == 0 {
            window.lock(LockKind::Shared, 1, false).unwrap();
            for at in 16..116 {
                assert_eq!(get(window, 1, 1, at).unwrap(), [at as u8]);
                window.flush(1).unwrap();
            }
            window.unlock(1).unwrap();
        }
    });
    assert!(sent[0] < 50, "{sent:?}");
}

/// A put of one byte goes in a frame, and a long one may be copied by the kernel.
#[test]
fn a_long_put_of_an_active_epoch_overtakes_neither_its_target_nor_a_frame() {
    let blueprint = Blueprint { is_mapped: false, ..Blueprint::new(2, 2) };
    for_each_seed(200, |seed| {
        Job::new(seed, 2).run_on(&blueprint, move |host, window| {
            let (random, mut expected) = (&mut Rng::with_seed(seed), 0);
            for epoch in 1..=10 {
                let (by_fence, is_long) = (seed % 2 == 0, random.bool());
                let turns = [(); 3].map(|()| random.u32(..6).pow(2));
                let fence =
                    |no_precede| window.fence(FenceHints { no_precede, no_succeed: !no_precede });
                if window.rank() == 0 {
                    if by_fence { fence(true) } else { window.start(&[1]) }.unwrap();
                    if !is_long || turns[0] > 4 {
                        put(window, vec![2 * epoch].leak(), 1, 0).unwrap();
                    }
                    host.idle_for(turns[1]);
                    if is_long {
                        put(window, vec![2 * epoch + 1; 64].leak(), 1, 0).unwrap();
                    }
                    if by_fence { fence(false) } else { window.complete() }.unwrap();
                } else {
                    host.idle_for(turns[2]);
                    // SAFETY: the byte is in the window, and simulated threads do not run at once.
                    assert_eq!(unsafe { window.local().base.read() }, expected);
                    if by_fence { fence(true) } else { window.post(&[0]) }.unwrap();
                    if by_fence { fence(false) } else { window.wait_exposure() }.unwrap();
                }
                expected = 2 * epoch + u8::from(is_long);
            }
        });
    });
}

#[test]
fn words_in_the_pipeline_land_without_a_flush() {
    Job::new(0, 1).run_on(&Blueprint::new(1, 1), |host, window| {
        // SAFETY: the word is in the window, and simulated threads do not run at once.
        let has_landed = |at| unsafe { window.local().base.offset(at).read() == 0xFF };
        window.lock_all(false).unwrap();
        let is_deferred = |&at: &isize| {
            put(window, &[0xFF; 8], 0, at).unwrap();
            !has_landed(at)
        };
        let deferred = (0..248).step_by(8).find(is_deferred).expect("the pipeline is tried");
        host.idle_until(|| has_landed(deferred));
        window.unlock_all().unwrap();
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

/// Runs `origin` at rank 0 of two. Rank 1 serves it only while the flag that it gets is set.
fn with_a_target_that_stops(flavor: Flavor, origin: fn(&Host, &Window, isize, &Cell<bool>)) {
    for_each_seed(20, |seed| {
        let (is_serving, has_ended) = &*Box::leak(Box::new((Cell::new(true), Cell::new(false))));
        let mut parts = Blueprint { flavor, ..Blueprint::new(2, 1) }.parts();
        let base = if flavor == Flavor::Dynamic { parts[1].attach_all() } else { 0 };
        let main = |part: Part| {
            move |host: &Host| {
                let window = host.process.open(part);
                if window.rank() == 0 {
                    window.lock_all(false).unwrap();
                    origin(host, &window, base, is_serving);
                    is_serving.set(true);
                    window.unlock_all().unwrap();
                    has_ended.set(true);
                }
                while !has_ended.get() {
                    pause();
                    if is_serving.get() {
                        host.process.progress().stand_in_for_thread();
                    }
                }
                window.free().unwrap();
            }
        };
        Job::new(seed, 2).run(parts.drain(..).map(main));
    });
}

/// # Safety
/// The buffer must outlive the epoch.
unsafe fn start_get(window: &Window, into: &mut [u8], displacement: isize) {
    let shape = Shape::Bytes(into.len());
    let from = Target { rank: 1, displacement, shape };
    // SAFETY: the caller's promise.
    unsafe { window.get(Output { base: into.as_mut_ptr(), shape }, from) }.unwrap();
}

#[test]
fn a_request_waits_for_no_later_operation() {
    with_a_target_that_stops(Flavor::Allocated, |host, window, _, is_serving| {
        let [first, second] = Box::leak(Box::new([[0]; 2]));
        // SAFETY: the buffers are leaked.
        unsafe { start_get(window, first, 20) };
        let request = window.request(1).unwrap();
        window.signal(1, 0).unwrap();
        host.idle_until(|| host.network.lock().sent[1] > 0);
        is_serving.set(false);
        // SAFETY: as above.
        unsafe { start_get(window, second, 21) };
        put(window, &[1], 1, 0).unwrap();
        assert_eq!(window.request_for_put(1, 1), None);
        window.wait(request).unwrap();
        assert_eq!((*first, window.test(&mut window.request(1).unwrap())), ([20], Ok(false)));
    });
}

#[test]
fn long_operations_return_at_once_and_stream_behind_the_program() {
    for flavor in [Flavor::Allocated, Flavor::Dynamic] {
        with_a_target_that_stops(flavor, |host, window, base, is_serving| {
            let fetched = Box::leak(Box::new([0; 4096]));
            is_serving.set(false);
            put(window, &[7; 4096], 1, base).unwrap();
            // SAFETY: the buffer is leaked.
            unsafe { start_get(window, fetched, base) };
            let mut request = window.request(1).unwrap();
            is_serving.set(true);
            host.idle_for(5000);
            assert_eq!((window.test_without_turn(&mut request), *fetched), (Ok(true), [7; 4096]));
        });
    }
}

#[test]
fn a_request_reports_a_refusal_that_came_before_it_was_made() {
    with_a_target_that_stops(Flavor::Dynamic, |host, window, base, _| {
        // SAFETY: the buffer is leaked.
        unsafe { start_get(window, Box::leak(Box::new([0; 4096])), base + 1) };
        host.idle_for(5000);
        let request = window.request(1).expect("it has an error to report");
        std::assert_matches!(window.wait(request), Err(Error::Unattached { .. }));
    });
}

#[test]
fn an_indexed_put_on_a_dynamic_window_waits_for_no_answer() {
    with_a_target_that_stops(Flavor::Dynamic, |_, window, displacement, is_serving| {
        let mut layout = Layout::default();
        [0, 70, 90, 400]
            .into_iter()
            .for_each(|at| layout.push(Run::block(at, 1 + at as usize / 4 % 60)).unwrap());
        let shape = Shape::Repeated { layout: &layout, count: 4, extent: 1000 };
        let from = Input { base: [9; 400].as_ptr(), shape: Shape::Bytes(4 * layout.bytes()) };
        is_serving.set(false);
        // SAFETY: so short a put has read its buffer when it returns.
        unsafe { window.put(from, Target { rank: 1, displacement, shape }) }.unwrap();
        is_serving.set(true);
        assert_eq!(get(window, 2, 1, displacement + 3069).unwrap(), [(3069 ^ 3069 >> 8) as u8, 9]);
    });
}

#[test]
fn an_empty_region_overlaps_nothing() {
    let blueprint = Blueprint { flavor: Flavor::Dynamic, ..Blueprint::new(1, 1) };
    Job::new(0, 1).run_on(&blueprint, |_, window| {
        let mut memory = [0u8; 8];
        let base = memory.as_mut_ptr();
        let regions = [(0, 0), (0, 4), (2, 0), (4, 0), (4, 4)];
        for (start, len) in regions {
            // SAFETY: the memory is detached before it goes.
            unsafe { window.attach(base.add(start), len) }.unwrap();
        }
        window.lock_all(false).unwrap();
        put(window, &[1; 8], 0, base.addr() as isize).unwrap();
        window.unlock_all().unwrap();
        regions.iter().for_each(|&(start, _)| window.detach(base.wrapping_add(start)).unwrap());
        assert_eq!(memory, [1; 8]);
    });
}

/// Shutdown drops the requests that wait for a lock, while a thread of their origin still goes on.
#[test]
fn an_unlock_that_follows_abandoned_requests_is_dropped_with_them() {
    for_each_seed(200, |seed| {
        let [until_abandoning, until_unlock] =
            [0, 1].map(|fork| Rng::with_seed(2 * seed + fork).u32(..100));
        let main = |part: Part| {
            move |host: &Host| {
                let (window, progress) =
                    (Rc::new(host.process.open(part)), host.process.progress());
                if window.rank() == 1 {
                    window
                        .lock(LockKind::Exclusive, 1, false)
                        .and_then(|()| window.barrier())
                        .unwrap();
                    host.idle_for(until_abandoning);
                    progress.abandon_waiting(&host.process.engine, thread::current()).unwrap();
                    host.idle_for(1000);
                    return assert_eq!(progress.check(), Ok(()));
                }
                window.barrier().and_then(|()| window.lock(LockKind::Exclusive, 1, false)).unwrap();
                put(&window, &[1], 1, 0).and_then(|()| window.signal(1, 0)).unwrap();
                host.idle_for(until_unlock);
                spawn(move || assert_eq!(window.unlock(1), Err(Error::ShutDown)));
                host.idle_for(500);
                progress.fail(Error::ShutDown);
            }
        };
        Job::new(seed, 2).run(Blueprint::new(2, 1).parts().into_iter().map(main));
    });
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
            std::assert_matches!(result, Err(Error::Unattached { rank: 1, .. }));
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

/// The second thread's flushes often take the error that the first one's access has caused.
#[test]
fn a_refused_fetch_or_notified_put_fails_whichever_thread_hears_of_it() {
    type Call = fn(&Epoch<'_, u8>) -> Result<(), Error>;
    const CALLS: [Call; 5] = [
        |epoch| epoch.put_notify(&[1], 1, 8, 0),
        |epoch| epoch.accumulate_notify(&[1], 1, 8, Op::Sum, 0),
        |epoch| epoch.read(&mut [0], 1, 8),
        |epoch| epoch.fetch_add(1, 1, 8).map(drop),
        |epoch| epoch.compare_and_swap(0, 1, 1, 8).map(drop),
    ];
    let main = |part: Part| {
        move |host: &Host| {
            // SAFETY: the window has no memory.
            let window = Rc::new(unsafe { crate::Window::from_raw(host.process.open(part)) });
            if window.rank() == 0 {
                window.raw.lock_all(false).unwrap();
                host.in_threads([true, false].map(|issues| {
                    let window = window.clone();
                    move || {
                        let epoch = Epoch::new(&window, None);
                        for call in CALLS {
                            if issues {
                                std::assert_matches!(call(&epoch), Err(Error::Unattached { .. }));
                            } else {
                                (0..20).for_each(|_| _ = (pause(), epoch.flush(1)));
                            }
                        }
                    }
                }));
                window.raw.unlock_all().unwrap();
            }
            window.barrier().unwrap();
            assert_eq!(window.signal_count(0), Ok(0));
            Rc::into_inner(window).unwrap().free().unwrap();
        }
    };
    let blueprint = Blueprint { flavor: Flavor::Dynamic, ..Blueprint::new(2, 1) };
    for_each_seed(40, |seed| _ = Job::new(seed, 2).run(blueprint.parts().into_iter().map(main)));
}
