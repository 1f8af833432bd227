//! Kernels on random places of a table.

use super::{Mover, Router, Table, below, sum, time, visit_prefetched};
use crate::case::WORD;
use crate::worker::expect;
use crate::worker::special::scramble;
use crate::worker::timer::Timer;

/// The indices or keys of one rank in a round. A debug build is there only to check them.
const ITEMS: usize = if cfg!(debug_assertions) { 1 << 16 } else { 1 << 22 };

/// This rank's random numbers below `each` times the number of ranks.
fn draws(timer: &Timer, each: usize) -> impl Iterator<Item = usize> {
    let (rank, ranks) = (timer.role.rank as usize, timer.role.ranks as usize);
    (rank * ITEMS..(rank + 1) * ITEMS).map(move |draw| below(scramble(draw as u64), each * ranks))
}

/// Ends the job unless the `counts` of all ranks' keys are `rounds` times those of their `keys`.
/// Each key has a weight, and the totals are compared.
fn expect_counts(
    timer: &Timer,
    keys: impl Iterator<Item = u64>,
    rounds: usize,
    counts: impl Iterator<Item = (u64, u64)>,
) {
    let weigh = |total: u64, (key, count): (u64, u64)| {
        total.wrapping_add(scramble(key).wrapping_mul(count))
    };
    let expected = keys.map(|key| (key, rounds as u64)).fold(0, weigh);
    expect(
        sum(counts.fold(0, weigh)),
        sum(expected),
        "the checksum on rank",
        timer.role.rank as usize,
    );
}

pub fn histogram<M: Mover>(mover: &M, timer: &Timer, bytes: usize) -> f64 {
    let (len, mut table) = (bytes / WORD, mover.table(bytes / WORD));
    let indices = Vec::from_iter(draws(timer, len));
    let timing = time(timer, M::BATCHES, |batch| {
        indices.chunks(timer.case.burst).for_each(|indices| table.add_one(indices, batch));
        table.complete();
    });
    table.with_local(|counts| {
        let counts = (timer.role.rank as u64 * len as u64..).zip(counts.iter().copied());
        expect_counts(timer, indices.iter().map(|&index| index as u64), timing.rounds, counts);
    });
    timing.nanoseconds / ITEMS as f64
}

pub fn gather<M: Mover>(mover: &M, timer: &Timer, bytes: usize) -> f64 {
    let (len, mut table, burst) = (bytes / WORD, mover.table(bytes / WORD), timer.case.burst);
    let (indices, mut found) = (Vec::from_iter(draws(timer, len)), vec![0; ITEMS]);
    let own = timer.role.rank as u64 * len as u64..;
    table.with_local(|mine| {
        mine.iter_mut().zip(own).for_each(|(word, index)| *word = scramble(index))
    });
    let timing = time(timer, M::BATCHES, |batch| {
        let calls = indices.chunks(burst).zip(found.chunks_mut(burst));
        calls.for_each(|(indices, found)| table.gather(indices, found, batch));
    });
    for (&index, found) in indices.iter().zip(found) {
        expect(found, scramble(index as u64), "element", index);
    }
    timing.nanoseconds / ITEMS as f64
}

/// The table has open addressing, and ends up about half full. A slot is a key and its count.
pub fn count_keys<M: Mover>(mover: &M, timer: &Timer, bytes: usize) -> f64 {
    let (mut slots, mut router) = (vec![[0_u64; 2]; bytes / (2 * WORD)], mover.router::<u64>());
    let (mask, ranks) = (slots.len() - 1, timer.role.ranks as usize);
    let keys = Vec::from_iter(draws(timer, slots.len() / 2).map(|draw| scramble(draw as u64)));
    let timing = time(timer, M::BATCHES, |batch| {
        let insert = |keys: &[u64]| {
            visit_prefetched(
                keys,
                &mut slots,
                |&key| key as usize & mask,
                |&key, slots, mut at| {
                    while slots[at][0] != key && slots[at][1] != 0 {
                        at = (at + 1) & mask;
                    }
                    slots[at] = [key, slots[at][1] + 1];
                },
            );
        };
        router.route(keys.iter().map(|&key| (below(key, ranks), key)), insert, batch);
    });
    expect_counts(
        timer,
        keys.into_iter(),
        timing.rounds,
        slots.into_iter().map(|[key, count]| (key, count)),
    );
    timing.nanoseconds / ITEMS as f64
}
