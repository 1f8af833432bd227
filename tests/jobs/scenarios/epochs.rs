//! What each kind of epoch promises.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{hint, thread};

use farside::LockKind::{Exclusive, Shared};
use farside::mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use farside::{Error, Result, Window};

use super::Scenario;
use crate::context::{Context, assert_fails, settled};
use crate::named;

pub const ALL: &[Scenario] = named![
    exclusive_locks_exclude,
    shared_locks_share,
    unchecked_locks_complete_their_operations,
    lock_all_locks_only_the_ranks_that_it_touches,
    a_flush_completes_at_the_target,
    fences_order_rounds,
    steps_order_rounds,
    an_exposure_can_be_tested,
    nothing_touches_a_slice_of_local_memory,
    an_epoch_that_fails_still_completes,
    a_caught_panic_leaves_a_lock_epoch_complete,
    a_target_answers_while_it_computes,
    a_target_answers_inside_other_mpi_calls,
];

fn exclusive_locks_exclude(cx: &Context) -> Result<()> {
    const ROUNDS: i32 = 100;
    cx.each_window::<i32>(2, |window| {
        for _ in 0..ROUNDS {
            window.lock(Exclusive, 0, |epoch| {
                let count = epoch.read_value(0, 0)? + 1;
                epoch.write_value(count, 0, 0)?;
                epoch.flush(0)?;
                epoch.write_value(count, 0, 1)
            })?;
            let mut pair = [0; 2];
            window.lock(Shared, 0, |epoch| epoch.get(&mut pair, 0, 0))?;
            assert_eq!(pair[0], pair[1]);
        }
        assert_eq!(settled(window)?, [if cx.rank == 0 { ROUNDS * cx.size } else { 0 }; 2]);
        Ok(())
    })
}

fn shared_locks_share(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(1, |window| {
        window.lock(Shared, 0, |epoch| {
            epoch.fetch_add(1, 0, 0)?;
            window.barrier()?;
            assert_eq!(epoch.read_value(0, 0)?, cx.size);
            Ok(())
        })
    })
}

fn unchecked_locks_complete_their_operations(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(2, |window| {
        // SAFETY: each rank has one origin, and the barriers keep the other epochs apart.
        unsafe {
            window.lock_unchecked(Exclusive, cx.next, |epoch| epoch.put(&[1], cx.next, 0))?;
            window.barrier()?;
            window.lock_all_unchecked(|epoch| epoch.put(&[2], cx.next, 1))?;
        }
        assert_eq!(settled(window)?, [1, 2]);
        Ok(())
    })
}

fn lock_all_locks_only_the_ranks_that_it_touches(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(1, |window| {
        if cx.rank == 0 {
            window.with_local(|_| window.barrier().and_then(|()| window.barrier()))?
        } else {
            window.barrier()?;
            window.lock_all(|epoch| epoch.fetch_add(1, 1, 0).and_then(|_| epoch.flush_all()))?;
            window.barrier()
        }?;
        assert_eq!(settled(window)?, [if cx.rank == 1 { cx.size - 1 } else { 0 }]);
        Ok(())
    })
}

fn a_flush_completes_at_the_target(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(1, |window| {
        window.lock_all(|epoch| {
            for round in 1..=20 {
                epoch.write_value(round, cx.next, 0)?;
                if round % 2 == 0 { epoch.flush_local(cx.next) } else { epoch.flush_local_all() }?;
                if round % 4 < 2 { epoch.flush(cx.next) } else { epoch.flush_all() }?;
                window.barrier()?;
                window.sync()?;
                assert_eq!(epoch.read_value(cx.rank, 0)?, round);
                window.barrier()?;
            }
            Ok(())
        })
    })
}

fn fences_order_rounds(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(cx.size as usize, |window| {
        for round in 1..=50 {
            let put =
                |epoch: &farside::Epoch<_>, to| epoch.write_value(round, to, cx.rank as usize);
            window.fence(|epoch| (0..cx.size).try_for_each(|to| put(epoch, to)))?;
            let seen = window.fence(|epoch| epoch.read_value(cx.next, cx.previous as usize))?;
            assert_eq!(seen, round);
            window.with_local(|mine| assert!(mine.iter().all(|&value| value == round)))?;
        }
        Ok(())
    })
}

fn steps_order_rounds(cx: &Context) -> Result<()> {
    const ROUNDS: usize = 50;
    cx.each_window::<usize>(2, |window| {
        window.fence_steps(|steps| {
            for round in 1..=ROUNDS {
                let mut theirs = [usize::MAX];
                steps.step(|epoch| {
                    assert_eq!(epoch.read_value(cx.rank, (round - 1) % 2)?, round - 1);
                    epoch.get(&mut theirs, cx.previous, (round - 1) % 2)?;
                    epoch.write_value(round, cx.next, round % 2)
                })?;
                assert_eq!(theirs, [round - 1]);
            }
            Ok(())
        })?;
        window.with_local(|mine| assert_eq!(mine, [ROUNDS, ROUNDS - 1]))
    })
}

fn an_exposure_can_be_tested(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(1, |window| {
        for round in 1..=10 {
            window.expose(&[cx.previous], |exposure| {
                assert!(!exposure.test()?);
                window.barrier()?;
                window.access(&[cx.next], |epoch| epoch.write_value(round, cx.next, 0))?;
                while !exposure.test()? {}
                assert!(exposure.test()?);
                Ok(())
            })?;
            assert_eq!(window.with_local(|mine| mine[0])?, round);
        }
        Ok(())
    })
}

/// The other ranks write to rank 0 in every kind of epoch while it holds a slice.
fn nothing_touches_a_slice_of_local_memory(cx: &Context) -> Result<()> {
    let origins: Vec<_> = (1..cx.size).collect();
    let hold = |window: &Window<u64>| {
        window.with_local(|mine| {
            mine[0] = 0;
            window.barrier()?;
            thread::sleep(Duration::from_millis(20));
            window.sync()?;
            assert_eq!(hint::black_box(mine)[0], 0);
            Ok(())
        })?
    };
    let overwrite = |epoch: &farside::Epoch<u64>| {
        if let Some(segment) = epoch.segment(0)? {
            segment.store(0, 1);
        }
        epoch.write_value(1, 0, 0).and_then(|()| epoch.flush(0))
    };
    cx.each_window::<u64>(1, |window| {
        for kind in 0..4 {
            if cx.rank == 0 { hold(window) } else { window.barrier() }?;
            match (kind, cx.rank) {
                (0, 0) => window.fence(|_| Ok(())),
                (0, _) => window.fence(overwrite),
                (1, 0) => window.expose(&origins, |_| Ok(())),
                (1, _) => window.access(&[0], overwrite),
                (2, _) => window.lock(Shared, 0, overwrite),
                _ => window.lock_all(overwrite),
            }?;
            window.barrier()?;
        }
        Ok(())
    })
}

fn an_epoch_that_fails_still_completes(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(1, |window| {
        let outcome = window.fence(|epoch| {
            epoch.write_value(5, cx.next, 0)?;
            if cx.rank == 0 { epoch.write_value(6, cx.next, 1) } else { Ok(()) }
        });
        assert_eq!(outcome.is_err(), cx.rank == 0);
        assert_eq!(window.with_local(|mine| mine[0])?, 5);
        window.barrier()?;
        let mut copy = [0];
        let outcome = window.lock(Exclusive, cx.next, |epoch| {
            epoch.get(&mut copy, cx.next, 0)?;
            epoch.read_value(cx.next, 1)
        });
        assert_fails!(outcome, Error::Range { .. });
        assert_eq!(copy, [5]);
        Ok(())
    })
}

fn a_caught_panic_leaves_a_lock_epoch_complete(cx: &Context) -> Result<()> {
    // `resume_unwind` prints nothing.
    let give_up = || -> Result<()> { panic::resume_unwind(Box::new("giving up")) };
    let catch = |body: &mut dyn FnMut() -> Result<()>| panic::catch_unwind(AssertUnwindSafe(body));
    cx.each_window::<u8>(300_000, |window| {
        catch(&mut || {
            window.with_local(|mine| {
                mine.fill(3);
                give_up()
            })?
        })
        .unwrap_err();
        window.barrier()?;
        let (mut one, mut all) = (vec![0; 300_000], [0; 8]);
        catch(&mut || {
            window.lock(Exclusive, cx.next, |epoch| epoch.get(&mut one, cx.next, 0).and(give_up()))
        })
        .unwrap_err();
        window.lock_all(|epoch| {
            catch(&mut || epoch.batch(|batch| batch.get(&mut all, cx.next, 0).and(give_up())))
                .unwrap_err();
            assert!(one == [3; 300_000] && all == [3; 8]);
            Ok(())
        })
    })
}

fn a_target_answers_while_it_computes(cx: &Context) -> Result<()> {
    // A shared window lets rank 0 see that the others are done without any call.
    let done = cx.farside.allocate_shared::<u8>(&cx.world(), 1)?;
    cx.each_window::<i32>(1, |window| {
        done.with_local(|mine| mine[0] = 0)?;
        done.barrier()?;
        done.lock_all(|flags| {
            let flags = (0..cx.size).map(|rank| Ok(flags.segment(rank)?.unwrap()));
            let flags = flags.collect::<Result<Vec<_>>>()?;
            if cx.rank == 0 {
                while flags[1..].iter().any(|flag| flag.load(0) == 0) {
                    hint::spin_loop();
                }
            } else {
                thread::sleep(Duration::from_millis(10));
                window.lock(Exclusive, 0, |epoch| epoch.fetch_add(1, 0, 0))?;
                flags[cx.rank as usize].store(0, 1);
            }
            Ok(())
        })?;
        assert_eq!(settled(window)?, [if cx.rank == 0 { cx.size - 1 } else { 0 }]);
        Ok(())
    })
}

fn a_target_answers_inside_other_mpi_calls(cx: &Context) -> Result<()> {
    let world = cx.world();
    cx.each_window::<i32>(1, |window| {
        if cx.rank == 0 {
            // The wildcards must see the program's messages and none of Farside's.
            let mut tickets: Vec<i32> =
                (1..cx.size).map(|_| world.any_process().receive().0).collect();
            tickets.sort_unstable();
            assert!(tickets.into_iter().eq(0..cx.size - 1));
        } else {
            let ticket = window.lock_all(|epoch| epoch.fetch_add(1, 0, 0))?;
            world.process_at_rank(0).send(&ticket);
        }
        world.barrier();
        if cx.rank != 0 {
            assert_eq!(window.lock_all(|epoch| epoch.read_value(0, 0))?, cx.size - 1);
        }
        world.barrier();
        Ok(())
    })
}
