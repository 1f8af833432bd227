//! What epochs and windows cost in messages and memory.

use std::rc::Rc;

use super::job::{Host, Job};
use crate::error::Result;
use crate::protocol::Limits;
use crate::protocol::wire::Extent;
use crate::raw::{FenceHints, LockKind, Output, Shape, Target, Window};
use crate::testing::{Blueprint, TINY, for_each_seed, get, initial_memory, put};

const MANY: u32 = 4096;
const OPENING: FenceHints = FenceHints { no_precede: true, no_succeed: false };

/// Checks how many messages each rank sends, whatever the timing.
#[track_caller]
fn assert_sends(expected: &'static [u64], program: impl Fn(&Window) + Copy + 'static) {
    let ranks = expected.len() as u32;
    for_each_seed(20, |seed| {
        let sent = Job::new(seed, ranks)
            .run_on(&Blueprint::new(ranks, 1), move |_, window| program(window));
        assert_eq!(sent, expected);
    });
}

#[test]
fn lock_put_unlock_is_one_frame_each_way() {
    assert_sends(&[1, 1], |window| {
        if window.rank() == 0 {
            window.lock(LockKind::Exclusive, 1, false).unwrap();
            (0..10).for_each(|index| put(window, &[1; 8], 1, 16 * index).unwrap());
            window.unlock(1).unwrap();
        }
    });
}

#[test]
fn a_neighbours_lock_takes_no_message_while_it_is_free() {
    let blueprint = Blueprint { is_mapped: false, ..Blueprint::new(2, 2) };
    let sent = Job::new(0, 2).run_on(&blueprint, |_, window| {
        let kinds = [LockKind::Exclusive, LockKind::Shared, LockKind::Exclusive];
        for kind in kinds.into_iter().filter(|_| window.rank() == 0) {
            window.lock(kind, 1, false).unwrap();
            window.flush(1).unwrap();
            window.unlock(1).unwrap();
        }
    });
    assert_eq!(sent, [0, 0]);
}

#[test]
fn a_flush_is_one_frame_each_way_and_none_if_nothing_is_new() {
    assert_sends(&[3, 3], |window| {
        window.lock_all(true).unwrap();
        for _ in (0..3).filter(|_| window.rank() == 0) {
            put(window, &[1], 1, 0).unwrap();
            window.flush_local(1).unwrap();
            window.flush(1).unwrap();
            window.flush(1).unwrap();
            window.flush_all().unwrap();
        }
        window.unlock_all().unwrap();
    });
}

#[test]
fn a_long_get_needs_no_reply_once_its_lock_is_held() {
    for_each_seed(20, |seed| {
        Job::new(seed, 2).run_on(&Blueprint::new(2, 1), |host, window| {
            if window.rank() == 0 {
                window.lock(LockKind::Shared, 1, false).unwrap();
                let replies_to_get = || {
                    let before = host.network.lock().frame_bytes_sent[1];
                    get(window, TINY.long_from, 1, 0).unwrap();
                    host.network.lock().frame_bytes_sent[1] > before
                };
                assert_eq!([replies_to_get(), replies_to_get()], [true, false]);
                window.unlock(1).unwrap();
            }
        });
    });
}

/// The messages that the target sends for so many long gets between `open` and `close`.
fn sent_for_long_gets(
    seed: u64,
    gets: usize,
    [open, close]: [fn(&Window) -> Result<()>; 2],
) -> u64 {
    Job::new(seed, 2).run_on(&Blueprint::new(2, 1), move |_, window| {
        let mut buffers = vec![[1u8; TINY.long_from]; if window.rank() == 0 { gets } else { 0 }];
        open(window).unwrap();
        for buffer in &mut buffers {
            let shape = Shape::Bytes(buffer.len());
            let into = Output { base: buffer.as_mut_ptr(), shape };
            // SAFETY: the buffer outlives the epoch.
            unsafe { window.get(into, Target { rank: 1, displacement: 0, shape }) }.unwrap();
        }
        close(window).unwrap();
        assert!(buffers.iter().all(|buffer| *buffer == *initial_memory(TINY.long_from)));
        window.barrier().unwrap();
    })[1]
}

/// The target could still refuse a get whose lock it has not granted.
#[test]
fn a_further_long_get_costs_only_its_data_unless_its_lock_may_be_queued() {
    let cost_of_second =
        |seed, epoch| sent_for_long_gets(seed, 2, epoch) - sent_for_long_gets(seed, 1, epoch);
    let fence = |window: &Window| window.fence(FenceHints::default());
    for_each_seed(20, |seed| {
        assert_eq!(cost_of_second(seed, [fence, fence]), 1);
        assert_eq!(cost_of_second(seed, [|window| window.lock_all(false), Window::unlock_all]), 2);
    });
}

#[test]
fn a_fence_in_a_small_group_is_one_frame_to_each_peer() {
    assert_sends(&[3; 4], |window| {
        window.fence(OPENING).unwrap();
        (0..4).for_each(|rank| put(window, &[1], rank, window.rank() as isize).unwrap());
        window.fence(FenceHints::default()).unwrap();
    });
}

#[test]
fn post_start_put_complete_wait_is_one_frame() {
    assert_sends(&[1, 0], |window| {
        if window.rank() == 0 {
            window.start(&[1]).unwrap();
            put(window, &[1], 1, 0).unwrap();
            window.complete().unwrap();
        } else {
            window.post(&[0]).unwrap();
            window.wait_exposure().unwrap();
        }
    });
}

/// The trial gives frames their turns too, so only some epochs do without them.
#[test]
fn the_kernel_copies_long_puts_of_active_epochs_to_a_neighbour_that_is_ready() {
    type Step = fn(&Window) -> Result<()>;
    let fence: Step = |window| window.fence(FenceHints::default());
    let start: Step =
        |window| if window.rank() == 0 { window.start(&[1]) } else { window.post(&[0]) };
    let complete: Step =
        |window| if window.rank() == 0 { window.complete() } else { window.wait_exposure() };
    let blueprint = Blueprint { is_mapped: false, ..Blueprint::new(2, 2) };
    for (open, close) in [(fence, (|_| Ok(())) as Step), (start, complete)] {
        Job::new(0, 2).run_on(&blueprint, move |host, window| {
            let mut copies = 0;
            for _ in 0..8 {
                open(window).unwrap();
                if window.rank() == 0 {
                    host.idle_for(1000);
                    let before = host.network.lock().sent[0];
                    put(window, &[1; TINY.long_from], 1, 0).unwrap();
                    copies += usize::from(host.network.lock().sent[0] == before);
                }
                close(window).unwrap();
            }
            fence(window).unwrap();
            assert!(window.rank() == 1 || copies >= 2, "{copies} copies");
        });
    }
}

#[test]
fn a_notified_put_is_one_frame() {
    for_each_seed(20, |seed| {
        Job::new(seed, 2).run_on(&Blueprint::new(2, 1), |host, window| {
            window.lock_all(false).unwrap();
            if window.rank() == 0 {
                put(window, &[9], 1, 0).unwrap();
                window.signal(1, 5).unwrap();
                host.idle_until(|| host.network.lock().sent[1] > 0);
            } else {
                assert_eq!(window.wait_signal(5, 1), Ok(1));
                assert_eq!(get(window, 1, 1, 0).unwrap(), [9]);
                assert_eq!(host.network.lock().sent, [1, 0]);
            }
            window.barrier().unwrap();
            window.unlock_all().unwrap();
        });
    });
}

fn among_many(program: impl Fn(&Host, &Rc<Window>) + Copy + 'static) -> Vec<u64> {
    let extents = vec![Extent { bytes: 8, unit: 1 }; MANY as usize];
    Job::new(1, MANY).run_on(&Blueprint { extents, ..Blueprint::new(MANY, 1) }, program)
}

#[test]
fn lock_all_put_unlock_all_is_two_messages_among_many_ranks() {
    let sent = among_many(|_, window| {
        window.lock_all(false).unwrap();
        if window.rank() == 7 {
            put(window, &[1], 4000, 0).unwrap();
        }
        window.unlock_all().unwrap();
    });
    assert_eq!((sent[7], sent[4000], sent.iter().sum()), (1, 1, 2));
}

#[test]
fn a_fence_among_many_ranks_costs_a_logarithm_beyond_the_peers_touched() {
    let sent = among_many(|_, window| {
        window.fence(OPENING).unwrap();
        put(window, &[1], (window.rank() + 100) % window.size(), 0).unwrap();
        window.fence(FenceHints::default()).unwrap();
    });
    // Two fences, one put, and the answer to another.
    assert!(
        sent.iter().all(|&sent| sent == u64::from(2 * MANY.next_power_of_two().ilog2() + 2)),
        "{sent:?}"
    );
}

#[test]
fn an_idle_window_holds_under_5_kib_whatever_its_size() {
    for ranks in [2, 32, 64, MANY, MANY + 1] {
        let extents = (0..ranks as usize).map(|rank| Extent { bytes: rank % 2, unit: 1 }).collect();
        let blueprint = Blueprint { extents, ..Blueprint::new(ranks, 1) };
        let mut parts = Blueprint::new(1, 1).parts();
        // This counts the guards, the harness's own records and the communicator's groups too.
        let locals =
            allocation_counter::measure(|| parts.append(&mut blueprint.parts())).bytes_current;
        let part = parts.swap_remove(1);
        Job::new(0, 1).run([move |host: &Host| {
            let mut window = None;
            let opened = allocation_counter::measure(|| window = Some(host.process.open(part)));
            let bytes = locals / i64::from(ranks) + opened.bytes_current;
            // Closing it would wait for ranks that do not run.
            std::mem::forget(window);
            assert!(
                bytes + (size_of::<Window>() as i64) < 5 << 10,
                "{bytes} bytes with {ranks} ranks"
            );
        }]);
    }
}

#[test]
fn small_operations_allocate_nothing_once_warm() {
    Job::new(0, 2).run_on(&Blueprint::new(2, 1), |_, window| {
        window.lock_all(false).unwrap();
        let burst = || {
            (0..1000).for_each(|index| put(window, &[1; 8], 1, index).unwrap());
            window.flush(1).unwrap();
        };
        if window.rank() == 0 {
            (0..20).for_each(|_| burst());
            assert_eq!(allocation_counter::measure(burst).count_total, 0);
        }
        window.unlock_all().unwrap();
    });
}

/// The target does not post until the origin has long since had to stop.
#[test]
fn credit_bounds_what_a_slow_target_has_to_buffer() {
    for_each_seed(10, |seed| {
        Job::new(seed, 2).run_on(&Blueprint::new(2, 1), |host, window| {
            if window.rank() == 0 {
                window.start(&[1]).unwrap();
                (0..4000).for_each(|index| put(window, &[0xFF], 1, index).unwrap());
                return window.complete().unwrap();
            }
            host.idle_for(5000);
            let (Limits { credit, frame, .. }, sent) =
                (TINY, host.network.lock().frame_bytes_sent[0] as usize);
            assert!((credit / 2..=credit + frame).contains(&sent), "{sent} bytes");
            window.post(&[0]).unwrap();
            window.wait_exposure().unwrap();
            window.lock_all(false).unwrap();
            assert_eq!(get(window, 4000, 1, 0).unwrap(), [0xFF; 4000]);
            window.unlock_all().unwrap();
        });
    });
}
