//! Misuse is an error that names its cause; nothing is written, and the window stays usable.

use farside::LockKind::{Exclusive, Shared};
use farside::{Epoch, Error, Layout, Op, Result, SIGNALS, Window};

use super::Scenario;
use crate::context::{Context, assert_fails, settled};
use crate::named;

pub const ALL: &[Scenario] = named![
    an_access_out_of_range_names_window_rank_and_range,
    a_rank_outside_the_window_is_refused,
    an_epoch_reaches_only_its_own_targets,
    bad_lengths_layouts_and_signals_are_refused,
    nesting_that_would_deadlock_is_refused,
    an_unattached_access_comes_back_at_the_next_synchronisation,
    a_refused_access_raises_no_signal,
];

/// Runs `misuse` on a window of four elements, which must then be untouched and work.
fn harmless(cx: &Context, misuse: impl Fn(&Window<u32>) -> Result<()>) -> Result<()> {
    cx.each_window::<u32>(4, |window| {
        misuse(window)?;
        window.barrier()?;
        window.fence(|epoch| epoch.write_value(1, cx.next, 0))?;
        assert_eq!(settled(window)?, [1, 0, 0, 0]);
        Ok(())
    })
}

fn an_access_out_of_range_names_window_rank_and_range(cx: &Context) -> Result<()> {
    harmless(cx, |window| {
        window.set_name("the ledger");
        let (two, wide) = (Layout::contiguous(2)?, Layout::strided(2, 1, 4)?);
        let late = Layout::indexed([1..2, 3..4])?;
        window.lock_all(|epoch| {
            let to = cx.next;
            let message = assert_fails!(epoch.put(&[7, 7], to, 3), Error::Range { .. });
            let expected =
                format!("the ledger: elements 3..5 are outside the 4 elements of rank {to}");
            assert_eq!(message, expected);
            assert_fails!(epoch.put_layout(&[7, 7], &two, to, 0, &wide), Error::Range { .. });
            for offset in [4, 1 << 62, usize::MAX] {
                assert_fails!(epoch.write_value(7, to, offset), Error::Range { .. });
                assert_fails!(epoch.read_value(to, offset), Error::Range { .. });
                assert_fails!(epoch.accumulate(&[7], to, offset, Op::Sum), Error::Range { .. });
                assert_fails!(epoch.fetch_add(7, to, offset), Error::Range { .. });
                assert_fails!(epoch.compare_and_swap(0, 7, to, offset), Error::Range { .. });
                assert_fails!(epoch.request_get(vec![0], to, offset), Error::Range { .. });
                assert_fails!(epoch.put_notify(&[7], to, offset, 0), Error::Range { .. });
                assert_fails!(
                    epoch.put_layout(&[7, 7], &two, to, offset, &late),
                    Error::Range { .. }
                );
            }
            Ok(())
        })?;
        window.barrier()?;
        assert_eq!(window.signal_count(0)?, 0);
        Ok(())
    })
}

fn a_rank_outside_the_window_is_refused(cx: &Context) -> Result<()> {
    harmless(cx, |window| {
        for bad in [-1, cx.size, i32::MAX, i32::MIN] {
            let misuse = |epoch: &Epoch<u32>| {
                let written = epoch.write_value(7, bad, 0);
                assert_fails!(written, Error::Rank { rank, .. } if rank == bad);
                assert_fails!(epoch.batch_on(bad, |_| Ok(())), Error::Rank { .. });
                assert_fails!(epoch.write(&[], bad, 0), Error::Rank { .. });
                assert_fails!(epoch.flush(bad), Error::Rank { .. });
                assert_fails!(epoch.notify(bad, 0), Error::Rank { .. });
                assert_fails!(epoch.segment(bad), Error::Rank { .. });
                Ok(())
            };
            window.lock_all(misuse)?;
            window.lock(Shared, 0, misuse)?;
            assert_fails!(window.lock(Shared, bad, |_| Ok(())), Error::Rank { .. });
            assert_fails!(window.access(&[bad], |_| Ok(())), Error::Rank { .. });
            assert_fails!(window.expose(&[bad], |_| Ok(())), Error::Rank { .. });
            assert_fails!(window.len_at(bad), Error::Rank { .. });
            assert!(!window.is_mapped(bad));
        }
        assert_fails!(window.access(&[0, 0], |_| Ok(())), Error::Argument(_));
        Ok(())
    })
}

fn an_epoch_reaches_only_its_own_targets(cx: &Context) -> Result<()> {
    harmless(cx, |window| {
        let refuses_rank_0 = |epoch: &Epoch<u32>| {
            assert_fails!(epoch.write_value(7, 0, 0), Error::NoEpoch { rank: 0, .. });
            assert_fails!(epoch.batch(|batch| batch.fetch_add(7, 0, 0)), Error::NoEpoch { .. });
            assert_fails!(epoch.batch_on(0, |on| on.fetch_add(7, 0, 0)), Error::NoEpoch { .. });
            assert_fails!(epoch.flush(0), Error::NoEpoch { .. });
            Ok(())
        };
        window.access(&[], refuses_rank_0)?;
        if cx.size > 1 {
            // That another epoch holds rank 0 gives this one no right to it.
            window.lock(Shared, 0, |_| window.lock(Shared, 1, refuses_rank_0))?;
            window.lock_all(|epoch| epoch.batch_on(1, refuses_rank_0))?;
        }
        Ok(())
    })
}

fn bad_lengths_layouts_and_signals_are_refused(cx: &Context) -> Result<()> {
    assert_fails!(Layout::<u32>::contiguous(usize::MAX), Error::Argument(_));
    assert_fails!(Layout::<u32>::strided(1 << 40, 1, 1 << 40), Error::Argument(_));
    assert_fails!(Layout::<u32>::strided(1 << 40, 1 << 40, 0), Error::Argument(_));
    assert_fails!(Layout::<u32>::indexed([0..1, 2..usize::MAX]), Error::Argument(_));
    assert_fails!(
        Layout::<u32>::indexed([std::ops::Range { start: 2, end: 1 }]),
        Error::Argument(_)
    );
    let wide = cx.allocate::<[u64; 3]>(1)?;
    assert_fails!(
        wide.lock_all(|epoch| epoch.compare_and_swap([0; 3], [1; 3], 0, 0)),
        Error::Argument(_)
    );
    harmless(cx, |window| {
        let (two, three) = (Layout::contiguous(2)?, Layout::contiguous(3)?);
        let (spread, mut old, mut short) = (Layout::strided(2, 1, 2)?, [0; 3], [0; 2]);
        window.lock_all(|epoch| {
            let to = cx.next;
            assert_fails!(epoch.put_layout(&[7; 3], &two, to, 0, &three), Error::Length { .. });
            assert_fails!(epoch.put_layout(&[7; 2], &spread, to, 0, &two), Error::Argument(_));
            assert_fails!(epoch.get_layout(&mut short, &spread, to, 0, &two), Error::Argument(_));
            assert_fails!(
                epoch.get_accumulate(&[7], &mut old, to, 0, Op::Sum),
                Error::Length { .. }
            );
            assert_fails!(epoch.put_notify(&[7], to, 1, SIGNALS), Error::Argument(_));
            assert_fails!(
                epoch.accumulate_notify(&[7], to, 1, Op::Sum, SIGNALS),
                Error::Argument(_)
            );
            assert_fails!(window.wait_signal(SIGNALS, 0), Error::Argument(_));
            Ok(())
        })
    })
}

fn nesting_that_would_deadlock_is_refused(cx: &Context) -> Result<()> {
    const EPOCHS: [&str; 6] = ["lock", "with_local", "lock_all", "fence", "access", "expose"];
    const ALLOWED: [[&str; 2]; 3] = [["lock_all"; 2], ["access", "expose"], ["expose", "access"]];
    harmless(cx, |window| {
        let inside = |epoch, body: &dyn Fn() -> Result<()>| match epoch {
            "lock" => window.lock(Exclusive, cx.rank, |_| body()),
            "with_local" => window.with_local(|_| body())?,
            "lock_all" => window.lock_all(|_| body()),
            "fence" => window.fence(|_| body()),
            "access" => window.access(&[], |_| body()),
            _ => window.expose(&[], |_| body()),
        };
        for (outer, inner) in
            EPOCHS.into_iter().flat_map(|outer| EPOCHS.map(|inner| (outer, inner)))
        {
            let nested = inside(outer, &|| inside(inner, &|| Ok(())));
            if ALLOWED.contains(&[outer, inner]) {
                nested?;
            } else {
                let message = assert_fails!(nested, Error::WrongEpoch { .. });
                assert!(message.contains(&format!("`{outer}`")), "{message}");
            }
        }
        Ok(())
    })
}

fn an_unattached_access_comes_back_at_the_next_synchronisation(cx: &Context) -> Result<()> {
    let window = cx.farside.dynamic::<u32>(&cx.world())?;
    let region = window.attach(vec![0; 4])?;
    let (to, theirs) = (cx.next, cx.gather(&[region])[cx.next as usize]);
    let overrun = |epoch: &Epoch<u32>| epoch.write(&[7, 7], to, theirs + 3);
    assert_fails!(window.lock(Shared, to, overrun), Error::Unattached { rank, .. } if rank == to);
    assert_fails!(window.lock_all(overrun), Error::Unattached { .. });
    window.barrier()?;
    assert_fails!(window.fence(overrun), Error::Unattached { .. });
    let accessed = window.expose(&[cx.previous], |_| window.access(&[to], overrun));
    assert_fails!(accessed, Error::Unattached { .. });
    window.barrier()?;
    window.lock_all(|epoch| {
        assert_fails!(overrun(epoch).and_then(|()| epoch.flush(to)), Error::Unattached { .. });
        assert_fails!(epoch.read_value(to, theirs + 4), Error::Unattached { .. });
        assert_fails!(epoch.fetch_add(1, to, 0), Error::Unattached { .. });
        let long = epoch.request_get(vec![0; 1 << 18], to, theirs).and_then(|get| get.wait());
        assert_fails!(long, Error::Unattached { .. });
        let long = epoch.write(&vec![7; 1 << 18], to, theirs).and_then(|()| epoch.flush(to));
        assert_fails!(long, Error::Unattached { .. });
        assert_fails!(
            epoch.read_value(to, usize::MAX),
            (Error::Unattached { .. } | Error::Range { .. })
        );
        epoch.write_value(1, to, theirs)
    })?;
    window.barrier()?;
    assert_eq!(window.detach(region)?, [1, 0, 0, 0]);
    Ok(())
}

fn a_refused_access_raises_no_signal(cx: &Context) -> Result<()> {
    let window = cx.farside.dynamic::<u32>(&cx.world())?;
    let region = window.attach(vec![0; 4])?;
    let (to, theirs) = (cx.next, cx.gather(&[region])[cx.next as usize]);
    window.lock_all(|epoch| {
        let overrun = || epoch.write(&[7, 7], to, theirs + 3);
        for refused in [
            epoch.put_notify(&[7, 7], to, theirs + 3, 0),
            epoch.put_notify(&vec![7; 1 << 18], to, theirs, 0),
            epoch.accumulate_notify(&[7], to, theirs + 4, farside::Op::Sum, 0),
            overrun().and_then(|()| epoch.notify(to, 0)),
            overrun().and_then(|()| epoch.set_signal(to, 0, 9)),
        ] {
            assert_fails!(refused, Error::Unattached { .. });
        }
        epoch.put_notify(&[1], to, theirs, 0)
    })?;
    window.barrier()?;
    assert_eq!(window.signal_count(0)?, 1);
    assert_eq!(window.detach(region)?, [1, 0, 0, 0]);
    Ok(())
}
