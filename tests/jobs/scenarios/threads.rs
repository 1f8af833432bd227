//! Threads that share a window, with one epoch or each with its own.

use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use corosensei::Coroutine;
use farside::LockKind::{Exclusive, Shared};
use farside::{Error, Op, Result, Window};

use super::Scenario;
use crate::context::{Context, assert_fails, on_threads, settled};
use crate::named;

pub const ALL: &[Scenario] = named![
    threads_run_batches_in_one_epoch,
    threads_share_a_fence_epoch,
    threads_that_lock_one_rank_take_turns,
    threads_that_call_lock_all_share_it,
    threads_mix_all_passive_epochs,
    a_thread_waits_for_the_fence_of_another,
    a_step_does_not_pair_with_the_barrier_of_another_thread,
    a_busy_thread_does_not_starve_another,
    one_thread_exposes_while_another_accesses,
    a_waiting_thread_lets_pass_the_one_that_it_depends_on,
    threads_that_create_windows_on_one_communicator_take_turns,
    suspended_epochs_close_in_any_order,
    a_suspended_epoch_closes_on_another_thread,
    a_suspended_epoch_outlives_its_thread,
    a_forgotten_epoch_stays_open_and_harms_no_other,
];

const THREADS: usize = 4;

fn threads_run_batches_in_one_epoch(cx: &Context) -> Result<()> {
    const ROUNDS: usize = 4;
    const BURST: usize = 1000;
    cx.each_window::<u64>(1, |window| {
        let mut tickets = window
            .lock_all(|epoch| {
                on_threads(THREADS, |_| {
                    let mut tickets = vec![0; ROUNDS * BURST];
                    for burst in tickets.chunks_mut(BURST) {
                        epoch.batch(|batch| {
                            let take = |old| batch.fetch_and_op_into(1, old, cx.next, 0, Op::Sum);
                            burst.iter_mut().try_for_each(take)
                        })?;
                        assert!(burst.is_sorted_by(|a, b| a < b));
                    }
                    Ok(tickets)
                })
            })?
            .concat();
        tickets.sort_unstable();
        assert!(tickets.into_iter().eq(0..(THREADS * ROUNDS * BURST) as u64));
        Ok(())
    })
}

fn threads_share_a_fence_epoch(cx: &Context) -> Result<()> {
    const LEN: usize = 20_000;
    cx.each_window::<usize>(LEN, |window| {
        window.fence(|epoch| {
            on_threads(THREADS, |thread| {
                (thread..LEN).step_by(THREADS).try_for_each(|at| epoch.write_value(at, cx.next, at))
            })
        })?;
        window.with_local(|mine| assert!(mine.iter().copied().eq(0..LEN)))
    })
}

fn threads_that_lock_one_rank_take_turns(cx: &Context) -> Result<()> {
    const ROUNDS: usize = 25;
    cx.each_window::<usize>(1, |window| {
        on_threads(THREADS, |_| {
            (0..ROUNDS).try_for_each(|_| {
                window.lock(Exclusive, 0, |epoch| {
                    epoch.write_value(epoch.read_value(0, 0)? + 1, 0, 0)
                })
            })
        })?;
        let total = if cx.rank == 0 { THREADS * ROUNDS * cx.size as usize } else { 0 };
        assert_eq!(settled(window)?, [total]);
        Ok(())
    })
}

fn threads_that_call_lock_all_share_it(cx: &Context) -> Result<()> {
    cx.each_window::<usize>(1, |window| {
        window.with_local(|mine| mine[0] = 7)?;
        window.barrier()?;
        let all_inside = Barrier::new(THREADS);
        let copies = on_threads(THREADS, |_| {
            let (mut outer, mut inner) = ([0], [0]);
            window.lock_all(|epoch| {
                all_inside.wait();
                window.lock_all(|nested| nested.get(&mut inner, cx.next, 0))?;
                assert_eq!(inner, [7]);
                epoch.get(&mut outer, cx.next, 0)
            })?;
            Ok(outer[0])
        })?;
        assert_eq!(copies, [7; THREADS]);
        Ok(())
    })
}

fn threads_mix_all_passive_epochs(cx: &Context) -> Result<()> {
    const ROUNDS: usize = 40;
    cx.each_window::<usize>(1, |window| {
        on_threads(THREADS, |thread| {
            let add = |epoch: &farside::Epoch<usize>| epoch.accumulate(&[1], cx.next, 0, Op::Sum);
            (0..ROUNDS).try_for_each(|round| match (thread + round) % 4 {
                0 => window.lock(Exclusive, cx.next, add),
                1 => window.lock(Shared, cx.next, add),
                2 => window.lock_all(add),
                _ => window.with_local(|mine| mine[0] += 1),
            })
        })?;
        assert_eq!(settled(window)?, [THREADS * ROUNDS]);
        Ok(())
    })
}

fn a_thread_waits_for_the_fence_of_another(cx: &Context) -> Result<()> {
    cx.each_window::<u8>(1, |window| {
        let seen = thread::scope(|scope| {
            let reader = window.fence(|epoch| {
                let reader = scope.spawn(|| window.with_local(|mine| mine[0]));
                thread::sleep(Duration::from_millis(20));
                epoch.write_value(9, cx.next, 0)?;
                Ok(reader)
            })?;
            reader.join().unwrap()
        })?;
        assert_eq!(seen, 9);
        Ok(())
    })
}

/// Rank 0 meets the barrier after its steps, and the others meet it on a thread during theirs.
fn a_step_does_not_pair_with_the_barrier_of_another_thread(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(1, |window| {
        window.fence_steps(|steps| {
            thread::scope(|scope| {
                let meeting = (cx.rank != 0).then(|| scope.spawn(|| window.barrier()));
                steps.step(|epoch| {
                    if cx.rank != 0 {
                        thread::sleep(Duration::from_millis(20));
                    }
                    epoch.accumulate(&[1], 0, 0, Op::Sum)
                })?;
                assert_eq!(steps.step(|epoch| epoch.read_value(0, 0))?, cx.size);
                meeting.map_or_else(|| window.barrier(), |thread| thread.join().unwrap())
            })
        })
    })
}

fn a_busy_thread_does_not_starve_another(cx: &Context) -> Result<()> {
    let (window, served) = (cx.allocate::<u8>(1)?, AtomicBool::new(false));
    on_threads(3, |thread| {
        if thread == 0 {
            thread::sleep(Duration::from_millis(5));
            return window.with_local(|_| served.store(true, Relaxed));
        }
        while !served.load(Relaxed) {
            window.lock_all(|_| {
                thread::sleep(Duration::from_millis(1));
                Ok(())
            })?;
        }
        Ok(())
    })?;
    assert!(served.into_inner());
    Ok(())
}

fn one_thread_exposes_while_another_accesses(cx: &Context) -> Result<()> {
    const ROUNDS: u32 = 20;
    cx.each_window::<u32>(1, |window| {
        on_threads(2, |thread| {
            (0..ROUNDS).try_for_each(|_| match thread {
                0 => window.expose(&[cx.previous], |_| Ok(())),
                _ => window.access(&[cx.next], |epoch| epoch.accumulate(&[1], cx.next, 0, Op::Sum)),
            })
        })?;
        assert_eq!(settled(window)?, [ROUNDS]);
        Ok(())
    })
}

fn a_waiting_thread_lets_pass_the_one_that_it_depends_on(cx: &Context) -> Result<()> {
    let (window, exposed) = (cx.allocate::<u8>(1)?, Barrier::new(3));
    on_threads(3, |thread| {
        if thread == 0 {
            return window.expose(&[cx.previous], |_| {
                exposed.wait();
                Ok(())
            });
        }
        exposed.wait();
        if thread == 1 {
            return window.with_local(|mine| assert_eq!(mine, [5]));
        }
        thread::sleep(Duration::from_millis(10));
        window.access(&[cx.next], |epoch| epoch.write_value(5, cx.next, 0))
    })
    .map(drop)
}

fn threads_that_create_windows_on_one_communicator_take_turns(cx: &Context) -> Result<()> {
    on_threads(THREADS, |_| {
        (0..4).try_for_each(|_| {
            let window = cx.allocate::<i32>(1)?;
            window.fence(|epoch| epoch.write_value(cx.rank + 1, cx.next, 0))?;
            window.with_local(|mine| assert_eq!(mine, [cx.previous + 1]))
        })
    })
    .map(drop)
}

/// A `lock_all` epoch whose closure is suspended in a coroutine.
struct Suspended(Coroutine<(), (), Result<()>>);

// SAFETY: the coroutine's stack holds only the window and its epoch, which are `Send`.
unsafe impl Send for Suspended {}

impl Suspended {
    /// The epoch adds one at this rank before it is suspended, and one after.
    fn open(window: &Arc<Window<u32>>) -> Self {
        let window = window.clone();
        let mut coroutine = Coroutine::new(move |yielder, ()| {
            window.lock_all(|epoch| {
                epoch.fetch_add(1, window.rank(), 0)?;
                yielder.suspend(());
                epoch.accumulate(&[1], window.rank(), 0, Op::Sum)
            })
        });
        assert!(coroutine.resume(()).as_yield().is_some());
        Self(coroutine)
    }

    /// Ends the epoch, and unmaps its stack.
    fn close(mut self) -> Result<()> {
        self.0.resume(()).as_return().unwrap()
    }
}

fn assert_is_inside_lock_all(window: &Window<u32>) {
    let message = assert_fails!(window.with_local(|_| ()), Error::WrongEpoch { .. });
    assert!(message.contains("this thread is inside `lock_all`"), "{message}");
}

/// Reads this rank's element, for which the caller has to wait until another thread has added one.
fn read_after_another_thread(window: &Window<u32>) -> Result<u32> {
    let inside = Barrier::new(2);
    thread::scope(|scope| {
        let add_slowly = |mine: &mut [u32]| {
            inside.wait();
            thread::sleep(Duration::from_millis(5));
            mine[0] += 1;
        };
        scope.spawn(move || window.with_local(add_slowly).unwrap());
        inside.wait();
        window.with_local(|mine| mine[0])
    })
}

fn suspended_epochs_close_in_any_order(cx: &Context) -> Result<()> {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let window = Arc::new(cx.allocate(1)?);
        let mut epochs = [(); 3].map(|()| Some(Suspended::open(&window)));
        for index in order {
            assert_is_inside_lock_all(&window);
            epochs[index].take().unwrap().close()?;
        }
        assert_eq!(read_after_another_thread(&window)?, 7);
    }
    Ok(())
}

fn a_suspended_epoch_closes_on_another_thread(cx: &Context) -> Result<()> {
    let (window, other) = (Arc::new(cx.allocate(1)?), Arc::new(cx.allocate(1)?));
    let moved = Suspended::open(&window);
    let close_inside_another = move || {
        let own = Suspended::open(&other);
        moved.close()?;
        assert_is_inside_lock_all(&other);
        own.close()
    };
    thread::spawn(close_inside_another).join().unwrap()?;
    assert_eq!(read_after_another_thread(&window)?, 3);
    Ok(())
}

/// A later thread waits for that epoch, and does not take it for its own.
fn a_suspended_epoch_outlives_its_thread(cx: &Context) -> Result<()> {
    let (window, other) = (Arc::new(cx.allocate(1)?), cx.allocate::<u8>(1)?);
    let epoch = on_threads(1, |_| Ok(Suspended::open(&window)))?.remove(0);
    let seen = thread::scope(|scope| {
        let later = scope.spawn(|| other.with_local(|_| window.with_local(|mine| mine[0]))?);
        thread::sleep(Duration::from_millis(10));
        epoch.close()?;
        later.join().unwrap()
    })?;
    assert_eq!(seen, 2);
    Ok(())
}

fn a_forgotten_epoch_stays_open_and_harms_no_other(cx: &Context) -> Result<()> {
    let (window, leaked) = (Arc::new(cx.allocate(1)?), Arc::new(cx.allocate(1)?));
    on_threads(1, |_| {
        let outer = Suspended::open(&window);
        mem::forget(Suspended::open(&leaked));
        outer.close()?;
        assert_is_inside_lock_all(&leaked);
        assert_eq!(read_after_another_thread(&window)?, 3);
        Ok(())
    })
    .map(drop)
}
