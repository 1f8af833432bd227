//! What operations cost in messages and heap allocations.

use farside::LockKind::{Exclusive, Shared};
use farside::{Op, Result, Stats};

use super::Scenario;
use crate::context::{Context, Peers};
use crate::{heap, named};

pub const ALL: &[Scenario] = named![
    small_operations_do_not_allocate,
    passive_epochs_take_the_fewest_frames,
    active_epochs_take_one_frame_for_each_peer,
    statistics_count_operations_and_bytes,
];

/// How much `counter` grows during `action`, at the least. The engine sends a frame that waits too
/// long, as it may when this thread loses its core, so a single try could count too many. And the
/// pool of buffers grows in each try that has more frames under way than any before it, as most of
/// the first ten may.
fn least(counter: impl Fn() -> u64, mut action: impl FnMut() -> Result<()>) -> Result<u64> {
    (0..50).try_fold(u64::MAX, |least, _| {
        let before = counter();
        action()?;
        Ok(least.min(counter() - before))
    })
}

fn small_operations_do_not_allocate(cx: &Context) -> Result<()> {
    cx.each_window::<u64>(64, |window| {
        let (to, mut found) = (cx.next, vec![0; 2000]);
        let in_bursts = window.lock_all(|epoch| {
            least(heap::allocations, || {
                epoch.batch(|batch| {
                    for (i, pair) in found.chunks_mut(2).enumerate() {
                        let (got, old) = pair.split_at_mut(1);
                        batch.write_value(1, to, i % 16)?;
                        batch.get(got, to, 16 + i % 16)?;
                        batch.accumulate(&[1], to, 32 + i % 16, Op::Sum)?;
                        batch.fetch_and_op_into(1, &mut old[0], to, 48 + i % 16, Op::Sum)?;
                    }
                    batch.flush(to)
                })
            })
        })?;
        window.barrier()?;
        let one_by_one = least(heap::allocations, || {
            window.lock(Exclusive, to, |epoch| epoch.write_value(1, to, 0))?;
            window.lock_all(|epoch| {
                epoch.compare_and_swap(0, 1, to, 0)?;
                epoch.request_get(&mut found[..1], to, 1)?.wait()?;
                epoch.put_notify(&[1], to, 2, 0)
            })?;
            window.with_local(|_| ())
        })?;
        window.barrier()?;
        let fenced =
            least(heap::allocations, || window.fence(|epoch| epoch.write_value(1, to, 0)))?;
        assert_eq!((in_bursts, one_by_one, fenced), (0, 0, 0));
        Ok(())
    })
}

fn passive_epochs_take_the_fewest_frames(cx: &Context) -> Result<()> {
    cx.each_window::<u64>(8, |window| {
        // Rank 0 is the only origin, so that it sends no replies.
        if cx.rank == 0 {
            let (to, mut found) = (cx.next, [0; 8]);
            let one = u64::from(!window.is_mapped(to));
            let requests = || cx.farside.stats().requests;
            let put = |epoch: &farside::Epoch<u64>| epoch.write_value(1, to, 0);
            // A free lock of a neighbour needs no frame, and a lone operation may need none.
            let lone = if cx.peers == Peers::Messages { one..=one } else { 0..=one };
            assert!(lone.contains(&least(requests, || window.lock(Exclusive, to, put))?));
            let messages = || cx.farside.stats().messages;
            assert!(lone.contains(&least(messages, || window.lock(Exclusive, to, put))?));
            assert!(lone.contains(&least(requests, || window.lock_all(put))?));
            assert_eq!(least(requests, || window.lock_all(|epoch| epoch.flush_all()))?, 0);
            window.lock(Shared, to, |epoch| {
                let flushed_put = || put(epoch).and_then(|()| epoch.flush(to));
                assert!(lone.contains(&least(requests, flushed_put)?));
                assert_eq!(least(requests, || epoch.flush(to))?, 0);
                assert_eq!(least(requests, || epoch.put_notify(&[1], to, 0, 0))?, one);
                let gets = || {
                    epoch.batch(|batch| {
                        found.chunks_mut(1).try_for_each(|slot| batch.get(slot, to, 0))
                    })
                };
                assert!(lone.contains(&least(requests, gets)?));
                Ok(())
            })?;
        }
        window.barrier()
    })
}

fn active_epochs_take_one_frame_for_each_peer(cx: &Context) -> Result<()> {
    if cx.peers == Peers::Mixed {
        // The simulator counts the messages of a fence in two levels.
        return Ok(());
    }
    cx.each_window::<u64>(1, |window| {
        let one = u64::from(!window.is_mapped(cx.next));
        let messages = || cx.farside.stats().messages;
        let put = |epoch: &farside::Epoch<u64>| epoch.write_value(1, cx.next, 0);
        assert_eq!(least(messages, || window.fence(put))?, one * (cx.size as u64 - 1));
        let exchange = || window.expose(&[cx.previous], |_| window.access(&[cx.next], put));
        assert_eq!(least(messages, exchange)?, one);
        Ok(())
    })
}

fn statistics_count_operations_and_bytes(cx: &Context) -> Result<()> {
    let counts = |stats: Stats| {
        [stats.mapped_operations, stats.mapped_bytes, stats.sent_operations, stats.sent_bytes]
    };
    cx.each_window::<u32>(8, |window| {
        let before = counts(cx.farside.stats());
        window.lock_all(|epoch| {
            epoch.put(&[1; 5], cx.next, 0)?;
            epoch.fetch_add(1, cx.next, 7)
        })?;
        let after = counts(cx.farside.stats());
        let expected = if window.is_mapped(cx.next) { [2, 24, 0, 0] } else { [0, 0, 2, 24] };
        assert_eq!([0, 1, 2, 3].map(|i| after[i] - before[i]), expected);
        Ok(())
    })
}
