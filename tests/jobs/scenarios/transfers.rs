//! Puts and gets: their sizes, layouts, requests and signals.

use std::mem;
use std::time::Duration;

use farside::{Layout, LockKind, Op, Result};

use super::Scenario;
use crate::context::{Context, pattern, settled};
use crate::named;

pub const ALL: &[Scenario] = named![
    every_size_arrives_whole,
    write_is_done_with_its_buffer_on_return,
    batches_give_their_buffers_back_round_after_round,
    layouts_work_on_either_side,
    a_layout_has_50_000_irregular_blocks,
    requests_give_their_buffers_back,
    requests_are_futures,
    dropped_and_forgotten_requests_are_harmless,
    whoever_sees_a_signal_sees_its_data,
    an_accumulate_carries_a_signal,
    a_put_leaves_without_a_flush,
    lone_operations_and_bursts_agree_whichever_way_they_take,
];

fn every_size_arrives_whole(cx: &Context) -> Result<()> {
    const LONGEST: usize = (9 << 20) + 3;
    let (sent, expected) = (pattern(cx.rank, LONGEST), pattern(cx.previous, LONGEST));
    let near_powers = (1..=18).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let lens: Vec<usize> = near_powers.chain([0, 63 << 10, 126 << 10, LONGEST]).collect();
    let starts =
        || lens.iter().scan(1, |next, len| Some((mem::replace(next, *next + len + 1), *len)));
    cx.each_window::<u8>(lens.iter().sum::<usize>() + lens.len() + 1, |window| {
        window.fence(|epoch| {
            starts().try_for_each(|(at, len)| epoch.put(&sent[..len], cx.next, at))
        })?;
        window.with_local(|mine| {
            for (at, len) in starts() {
                assert!(mine[at..at + len] == expected[..len], "a put of {len}");
                assert_eq!((mine[at - 1], mine[at + len]), (0, 0), "beside a put of {len}");
            }
        })?;
        let mut copies: Vec<_> = lens.iter().map(|&len| vec![0; len]).collect();
        window.fence(|epoch| {
            starts().zip(&mut copies).try_for_each(|((at, _), copy)| epoch.get(copy, cx.next, at))
        })?;
        copies.iter().for_each(|copy| assert!(sent.starts_with(copy), "a get of {}", copy.len()));
        Ok(())
    })
}

fn write_is_done_with_its_buffer_on_return(cx: &Context) -> Result<()> {
    for len in [8, 1024, 1025, 1 << 20] {
        cx.each_window::<u8>(len, |window| {
            window.lock_all(|epoch| {
                let mut scratch = pattern(1, len);
                epoch.write(&scratch, cx.next, 0)?;
                scratch.fill(0);
                epoch.flush(cx.next)?;
                epoch.read(&mut scratch, cx.next, 0)?;
                assert!(scratch == pattern(1, len), "a write of {len}");
                Ok(())
            })
        })?;
    }
    Ok(())
}

fn batches_give_their_buffers_back_round_after_round(cx: &Context) -> Result<()> {
    const LEN: usize = 5000;
    let value = |rank: i32, at: usize| rank as usize * LEN + at;
    let place = |i: usize, round: usize| ((i % cx.size as usize) as i32, (i * 31 + round) % LEN);
    cx.each_window::<usize>(LEN, |window| {
        window.with_local(|mine| (0..LEN).for_each(|at| mine[at] = value(cx.rank, at)))?;
        window.barrier()?;
        let mut found = vec![0; LEN];
        window.lock_all(|epoch| {
            for round in 0..3 {
                epoch.batch(|batch| {
                    found.chunks_mut(1).enumerate().try_for_each(|(i, slot)| {
                        let (rank, at) = place(i, round);
                        batch.get(slot, rank, at)
                    })
                })?;
                let expected = (0..LEN).map(|i| place(i, round)).map(|(rank, at)| value(rank, at));
                assert!(found.iter().copied().eq(expected));
            }
            epoch.batch_on(cx.next, |batch| batch.get(&mut found, cx.next, 0))?;
            assert!(found.iter().copied().eq((0..LEN).map(|at| value(cx.next, at))));
            Ok(())
        })
    })
}

/// A layout and the indices that it chooses.
type Choice = (Layout<u32>, Vec<usize>);

fn strided(count: usize, block: usize, stride: usize) -> Result<Choice> {
    let indices = (0..count).flat_map(|i| i * stride..i * stride + block).collect();
    Ok((Layout::strided(count, block, stride)?, indices))
}

fn indexed(blocks: Vec<std::ops::Range<usize>>) -> Result<Choice> {
    Ok((Layout::indexed(blocks.clone())?, blocks.into_iter().flatten().collect()))
}

/// Runs each operation with every pair of layouts, which lie within `len` elements.
fn check_layouts(cx: &Context, len: usize, pairs: &[(&Choice, &Choice)]) -> Result<()> {
    const OFFSET: usize = 3;
    let data: Vec<u32> = (1..=len as u32).collect();
    cx.each_window::<u32>(len + OFFSET, |window| {
        for &((local, from), (target, to)) in pairs {
            let (mut old, mut copy) = (vec![0; len], vec![0; len]);
            window.lock(LockKind::Exclusive, cx.next, |epoch| {
                epoch.put_layout(&data, local, cx.next, OFFSET, target)?;
                epoch.flush_all()?;
                epoch.accumulate_layout(&data, local, cx.next, OFFSET, target, Op::Sum)?;
                epoch.get_accumulate_layout(
                    &data,
                    &mut old,
                    local,
                    cx.next,
                    OFFSET,
                    target,
                    Op::Sum,
                )?;
                epoch.flush_all()?;
                epoch.get_layout(&mut copy, local, cx.next, OFFSET, target)
            })?;
            let scattered = |times: u32, places: &[usize], offset: usize| {
                let mut all = vec![0; len + offset];
                places.iter().zip(from).for_each(|(at, &i)| all[at + offset] = times * data[i]);
                all
            };
            assert!(old == scattered(2, from, 0) && copy == scattered(3, from, 0));
            window.barrier()?;
            window.with_local(|mine| {
                assert!(*mine == scattered(3, to, OFFSET));
                mine.fill(0);
            })?;
            window.barrier()?;
        }
        Ok(())
    })
}

fn layouts_work_on_either_side(cx: &Context) -> Result<()> {
    let choices = [
        (Layout::contiguous(6000)?, (0..6000).collect()),
        strided(6000, 1, 3)?,
        strided(4, 1500, 4000)?,
        indexed(vec![9000..14_993, 7..7, 20..26, 0..1])?,
    ];
    let pairs: Vec<_> = choices.iter().flat_map(|a| choices.iter().map(move |b| (a, b))).collect();
    check_layouts(cx, 18_000, &pairs)?;
    check_layouts(cx, 1, &[(&strided(0, 5, 9)?, &indexed(vec![])?)])
}

fn a_layout_has_50_000_irregular_blocks(cx: &Context) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(5);
    let mut block = |i: usize| 6 * i + random.usize(0..3)..6 * i + random.usize(3..6);
    let mut blocks: Vec<_> = (0..50_000).map(&mut block).collect();
    let in_order = indexed(blocks.clone())?;
    random.shuffle(&mut blocks);
    check_layouts(cx, 300_000, &[(&in_order, &indexed(blocks)?)])
}

fn requests_give_their_buffers_back(cx: &Context) -> Result<()> {
    const LONG: usize = 300_000;
    cx.each_window::<u8>(LONG, |window| {
        let (borrowed, mut tail) = ([1, 2, 3], [0; 3]);
        window.lock(LockKind::Shared, cx.next, |epoch| {
            let mut buffer = epoch.request_put(pattern(2, LONG), cx.next, 0)?.wait()?;
            buffer.fill(0);
            epoch.flush(cx.next)?;
            let mut get = epoch.request_get(buffer, cx.next, 0)?;
            while !get.test()? {}
            assert!(get.wait()? == pattern(2, LONG));

            epoch.request_put(&borrowed, cx.next, 0)?.wait()?;
            epoch.flush(cx.next)?;
            let first = epoch.request_get_accumulate(&[1; 3], &mut tail, cx.next, 0, Op::Sum)?;
            let second = epoch.request_get_accumulate(&[], vec![0; 3], cx.next, 0, Op::NoOp)?;
            assert_eq!((second.wait()?, *first.wait()?), (vec![2, 3, 4], borrowed));
            Ok(())
        })
    })
}

fn requests_are_futures(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(100_000, |window| {
        window.with_local(|mine| mine.fill(cx.rank + 1))?;
        window.barrier()?;
        window.lock_all(|epoch| {
            // This executor parks its thread, so only a wake-up gets the future polled again.
            pollster::block_on(async {
                for len in [1, 100, 100_000] {
                    let next = epoch.request_get(vec![0; len], cx.next, 0)?;
                    let previous = epoch.request_get(vec![0; len], cx.previous, 0)?;
                    assert!(previous.await? == vec![cx.previous + 1; len]);
                    assert!(next.await? == vec![cx.next + 1; len]);
                }
                Ok(())
            })
        })
    })
}

fn dropped_and_forgotten_requests_are_harmless(cx: &Context) -> Result<()> {
    cx.each_window::<u8>(200_000, |window| {
        window.with_local(|mine| mine.fill(7))?;
        window.barrier()?;
        let (mut forgotten, mut dropped) = (vec![0; 200_000], [0; 9]);
        let successor = window.lock_all(|epoch| {
            drop(epoch.request_get(vec![0; 50_000], cx.next, 0)?);
            // Likely to get the freed memory, where a late reply would land.
            let successor = vec![1_u8; 50_000];
            mem::forget(epoch.request_get(&mut forgotten, cx.next, 0)?);
            drop(epoch.request_get(&mut dropped, cx.next, 0)?);
            Ok(successor)
        })?;
        assert!(forgotten == [7; 200_000] && dropped == [7; 9] && successor == [1; 50_000]);
        Ok(())
    })
}

fn whoever_sees_a_signal_sees_its_data(cx: &Context) -> Result<()> {
    const FILLED: usize = 0;
    const EMPTIED: usize = farside::SIGNALS - 1;
    cx.each_window::<u8>(500_000, |window| {
        window.lock_all(|epoch| {
            for (round, len) in (1_u32..).zip([1, 2000, 0, 500_000, 8, 70_000].repeat(2)) {
                epoch.put_notify(&pattern(round, len), cx.next, 0, FILLED)?;
                assert_eq!(window.wait_signal(FILLED, round.into())?, round.into());
                let mut arrived = vec![0; len];
                epoch.read(&mut arrived, cx.rank, 0)?;
                assert!(arrived == pattern(round, len), "{len} bytes");
                epoch.notify(cx.previous, EMPTIED)?;
                while window.signal_count(EMPTIED)? < round.into() {}
            }
            Ok(())
        })
    })
}

fn an_accumulate_carries_a_signal(cx: &Context) -> Result<()> {
    cx.each_window::<i32>(1, |window| {
        window.lock(LockKind::Shared, 0, |epoch| {
            epoch.accumulate_notify(&[cx.rank + 1], 0, 0, Op::Sum, 3)
        })?;
        if cx.rank == 0 {
            window.wait_signal(3, cx.size as u64)?;
            assert_eq!(window.with_local(|mine| mine[0])?, (1..=cx.size).sum());
        }
        assert_eq!(window.signal_count(2)?, 0);
        Ok(())
    })
}

fn a_put_leaves_without_a_flush(cx: &Context) -> Result<()> {
    cx.each_window::<u64>(1, |window| {
        window.lock_all(|epoch| {
            epoch.accumulate(&[1], cx.next, 0, Op::Replace)?;
            while epoch.fetch_and_op(0, cx.rank, 0, Op::NoOp)? == 0 {
                std::thread::sleep(Duration::from_micros(100));
            }
            Ok(())
        })?;
        assert_eq!(settled(window)?, [1]);
        Ok(())
    })
}

/// It runs for long enough that every way is timed, for each length.
fn lone_operations_and_bursts_agree_whichever_way_they_take(cx: &Context) -> Result<()> {
    const WORDS: usize = 1 << 14;
    cx.each_window::<u64>(WORDS, |window| {
        let (mut model, mut found) = (vec![0u64; WORDS], vec![0; WORDS]);
        let mut random = fastrand::Rng::with_seed(cx.rank as u64);
        window.lock_all(|epoch| {
            for (len, round) in
                [1, 300, 9000].into_iter().flat_map(|len| (0..12).map(move |round| (len, round)))
            {
                let at = random.usize(..WORDS - len);
                model[at..at + len].fill(round);
                epoch.write(&model[at..at + len], cx.next, at)?;
                epoch.flush(cx.next)?;
                assert_eq!(epoch.fetch_add(1, cx.next, at)?, round);
                model[at] += 1;
                epoch.read(&mut found[..len], cx.next, at)?;
                assert!(found[..len] == model[at..at + len], "{len} words");
            }
            for _ in 0..10_000 {
                let at = random.usize(..WORDS);
                if random.bool() {
                    model[at] += 3;
                    epoch.accumulate(&[3], cx.next, at, Op::Sum)?;
                } else {
                    model[at] = 5;
                    epoch.write_value(5, cx.next, at)?;
                }
            }
            epoch.read(&mut found, cx.next, 0)
        })?;
        assert!(found == model);
        window.barrier()
    })
}
