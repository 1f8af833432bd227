//! The long tests of size and endurance, which run if `FARSIDE_SOAK` is 1.

use std::{env, fs};

use farside::{Op, Result};
use libtest_mimic::Trial;

use crate::context::{Context, Peers, settled};
use crate::{Program, job, named, trial};

pub const PROGRAMS: &[Program] = named![
    unflushed_operations_take_bounded_memory,
    one_transfer_moves_5_gib,
    ten_thousand_windows_live_at_once,
    creating_and_freeing_leaks_nothing,
];

const MIB: usize = 1 << 20;

/// A size from `/proc/self/status`, in bytes.
fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

fn unflushed_operations_take_bounded_memory() -> Result<()> {
    const OPERATIONS: usize = 100_000_000;
    const SLOTS: usize = 1000;
    let cx = Context::start()?;
    cx.each_window::<usize>(2 * SLOTS, |window| {
        let before = status("VmRSS:");
        if cx.rank == 0 {
            window.lock_all(|epoch| {
                (0..OPERATIONS / 2).try_for_each(|i| {
                    epoch.accumulate(&[1], 1, i * 7 % SLOTS, Op::Sum)?;
                    epoch.write_value(1, 1, SLOTS + i * 7 % SLOTS)
                })
            })?;
        }
        let expected = [OPERATIONS / 2 / SLOTS, 1].map(|value| [value * cx.rank as usize; SLOTS]);
        assert_eq!(settled(window)?, expected.concat());
        let growth = status("VmHWM:").saturating_sub(before);
        println!("rank {} grew by {} KiB", cx.rank, growth >> 10);
        assert!(growth <= 64 * MIB);
        Ok(())
    })
}

fn one_transfer_moves_5_gib() -> Result<()> {
    const LEN: usize = 5 * 1024 * MIB / size_of::<usize>();
    let cx = Context::start()?;
    cx.each_window::<usize>(LEN * cx.rank as usize, |window| {
        let mut data: Vec<_> = (0..if cx.rank == 0 { LEN } else { 0 }).collect();
        window.fence(|epoch| epoch.put(&data, 1, 0))?;
        window.with_local(|mine| assert!(mine.iter().copied().eq(0..mine.len())))?;
        data.fill(0);
        window.fence(|epoch| epoch.get(&mut data, 1, 0))?;
        assert!(data.iter().copied().eq(0..data.len()));
        Ok(())
    })
}

fn ten_thousand_windows_live_at_once() -> Result<()> {
    let cx = Context::start()?;
    let windows = (0..10_000).map(|_| cx.allocate::<usize>(1)).collect::<Result<Vec<_>>>()?;
    for (index, window) in windows.iter().enumerate() {
        window.lock_all(|epoch| epoch.write_value(index, cx.next, 0))?;
    }
    windows[0].barrier()?;
    for (index, window) in windows.iter().enumerate() {
        assert_eq!(window.with_local(|mine| mine[0])?, index);
    }
    Ok(())
}

fn creating_and_freeing_leaks_nothing() -> Result<()> {
    let cx = Context::start()?;
    let cycles = |count| {
        (0..count).try_for_each(|cycle| {
            let touch = |window: &farside::Window<u64>| {
                window
                    .lock_all(|epoch| epoch.fetch_add(1, cx.next, 0))
                    .map(|old| assert_eq!(old, 0))
            };
            match cycle % 3 {
                0 => cx.allocate(512).and_then(|window| touch(&window).and(window.free())),
                1 => touch(&cx.allocate(512)?),
                _ => touch(&*cx.farside.window_from(&cx.world(), vec![0; 512])?),
            }
        })
    };
    let usage = || {
        let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        (status("VmRSS:"), fs::read_dir("/proc/self/fd").unwrap().count(), mappings)
    };
    const CYCLES: usize = 20_000;
    cycles(5000)?;
    let mut usages = vec![usage()];
    for _ in 0..8 {
        cycles(CYCLES)?;
        usages.push(usage());
    }
    println!("rank {}: bytes, descriptors and mappings were {usages:?}", cx.rank);
    // Freed blocks keep their pages, so memory rises whenever more dropped windows wait at once than
    // ever before. A leak would show in every round, even one of ten bytes a cycle.
    assert!(usages.array_windows().any(|[before, after]| after.0 < before.0 + 10 * CYCLES));
    // The C library may add an arena for the background thread.
    let (before, after) = (usages[0], usages[8]);
    assert!(after.1 == before.1 && after.2 <= before.2 + 2);
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let soaks = env::var("FARSIDE_SOAK").is_ok_and(|value| value.trim() == "1");
    let each = |&(program, _): &Program| {
        [Peers::Mapped, Peers::Messages].map(|peers| {
            let run = move || print!("{}", job(2, peers, program).seconds(1800).succeeds().stdout);
            trial(format!("limits::{program}_{}", peers.name()), run).with_ignored_flag(!soaks)
        })
    };
    PROGRAMS.iter().flat_map(each).collect()
}
