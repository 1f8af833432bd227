//! The cases that are not bursts to one target. Each returns nanoseconds per operation.

use super::role::Role;
use super::timer::Timer;
use super::{expect, filled_window};
use crate::backend::{Backend, Epoch, Window};
use crate::case::WORD;
use mpi::Rank;
use mpi::collective::SystemOperation;
use mpi::point_to_point::send_receive_into;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

/// Words at each rank in the table of random updates: 64 MiB.
const TABLE: usize = 1 << 23;

/// Every rank adds one to random words of all ranks. Each word has a weight, so the table must end
/// up as heavy as all that was issued.
pub fn random_updates(backend: &impl Backend, timer: &Timer) -> f64 {
    let (Role { rank, ranks, .. }, burst) = (timer.role, timer.case.burst);
    let weight = |rank: Rank, at: usize| scramble((rank as usize * TABLE + at) as u64);
    let window = filled_window(backend, timer.case, TABLE, |_| 0_u64);
    let (mut balance, mut nanoseconds) = (0_u64, 0.0);
    window.lock_all(|epoch| {
        let timing = timer.time(&window, |rounds| {
            for round in rounds {
                for update in round * burst..(round + 1) * burst {
                    let random = scramble(update as u64 * ranks as u64 + rank as u64);
                    let target = (((random >> 32) * ranks as u64) >> 32) as Rank;
                    let at = random as usize % TABLE;
                    epoch.accumulate(&[1], target, at);
                    balance = balance.wrapping_add(weight(target, at));
                }
                epoch.flush_all();
            }
        });
        nanoseconds = timing.nanoseconds / burst as f64;
    });

    window.barrier();
    window.with_regions(|table| {
        for (at, count) in table.iter().enumerate() {
            balance = balance.wrapping_sub(count.wrapping_mul(weight(rank, at)));
        }
    });
    let mut total = 0;
    SimpleCommunicator::world().all_reduce_into(&balance, &mut total, SystemOperation::sum());
    expect(total, 0_u64, "the checksum of the updates on rank", rank as usize);
    window.free();
    nanoseconds
}

/// The output function of SplitMix64.
#[inline]
pub fn scramble(index: u64) -> u64 {
    let bits = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// A value goes back and forth between the ranks of each pair. An operation is one way.
pub fn hand_off(backend: &impl Backend, timer: &Timer) -> f64 {
    let Role { source, target, issues, is_target, ranks, .. } = timer.role;
    let window = filled_window(backend, timer.case, 2, |_| 0_u64);
    let mut nanoseconds = 0.0;
    window.lock_all(|epoch| {
        let timing = timer.time(&window, |rounds| {
            for turn in (rounds.start + 1..=rounds.end).take_while(|_| issues || is_target) {
                let value = scramble(turn as u64);
                if issues {
                    window.hand_over(epoch, value, target, turn);
                }
                expect(window.take_over(epoch, turn), value, "the value of turn", turn);
                if !issues {
                    window.hand_over(epoch, value, source, turn);
                }
            }
        });
        nanoseconds = timing.nanoseconds / f64::from(ranks.min(2));
    });
    window.free();
    nanoseconds
}

pub fn create_windows(backend: &impl Backend, timer: &Timer) -> f64 {
    let create = || backend.create::<u64>(timer.case.window, 1, timer.case.bytes / WORD);
    let window = create();
    let timing = timer.time(&window, |rounds| rounds.for_each(|_| create().free()));
    window.free();
    timing.nanoseconds
}

/// The program's own messages, while a window is open.
pub fn round_trip(backend: &impl Backend, timer: &Timer) -> f64 {
    let Role { source, target, issues, is_target, .. } = timer.role;
    let world = SimpleCommunicator::world();
    let (source, target) = (world.process_at_rank(source), world.process_at_rank(target));
    let window = filled_window(backend, timer.case, 1, |_| 0_u64);
    let timing = timer.time(&window, |rounds| {
        for round in rounds.take_while(|_| issues || is_target) {
            let (sent, mut received) = (round as u64, u64::MAX);
            if issues {
                send_receive_into(&sent, &target, &mut received, &target);
            } else {
                source.receive_into(&mut received);
                source.send(&received);
            }
            expect(received, sent, "message", round);
        }
    });
    window.free();
    timing.nanoseconds
}
