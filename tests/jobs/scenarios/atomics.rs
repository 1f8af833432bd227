//! Accumulates and their kin: every operation and type, atomicity and order.

use std::fmt::Debug;

use farside::{Complex, Error, Number, Op, Result, ValueIndex};

use super::Scenario;
use crate::context::{Context, assert_fails, settled};
use crate::named;

pub const ALL: &[Scenario] = named![
    every_operation_works_on_its_types,
    one_thread_s_accumulates_keep_their_order,
    bulk_and_single_accumulates_are_atomic_with_each_other,
    compare_and_swap_has_one_winner,
    swaps_and_sums_are_atomic_with_each_other,
];

/// Checks that `start op operand` is `result`, for single elements and for many.
fn check<T: Number + Debug + PartialEq>(
    cx: &Context,
    start: T,
    operand: T,
    results: &[(Op, T)],
    undefined: Op,
) -> Result<()> {
    const MANY: usize = 67;
    let window = cx.allocate::<T>(MANY + 1)?;
    window.lock_all(|epoch| {
        for &(op, result) in [(Op::Replace, operand), (Op::NoOp, start)].iter().chain(results) {
            epoch.accumulate(&[start; MANY + 1], cx.next, 0, Op::Replace)?;
            assert_eq!(epoch.fetch_and_op(operand, cx.next, MANY, op)?, start);
            let (mut old, mut new) = ([operand; MANY], [start; MANY + 1]);
            epoch.batch(|batch| {
                batch.get_accumulate(&[operand; MANY], &mut old, cx.next, 0, op)?;
                batch.get_accumulate(&[], &mut new, cx.next, 0, Op::NoOp)
            })?;
            assert_eq!((old, new), ([start; MANY], [result; MANY + 1]), "{op:?}");
        }
        assert_fails!(epoch.accumulate(&[operand], cx.next, 0, undefined), Error::Operation { .. });
        Ok(())
    })
}

fn every_operation_works_on_its_types(cx: &Context) -> Result<()> {
    macro_rules! integers {
        ($($int:ty),*) => {$({
            let (a, b) = (<$int>::MAX - 1, (5 as $int).wrapping_neg());
            let results = [
                (Op::Sum, a.wrapping_add(b)),
                (Op::Product, a.wrapping_mul(b)),
                (Op::Min, a.min(b)),
                (Op::Max, a.max(b)),
                (Op::BitAnd, a & b),
                (Op::BitOr, a | b),
                (Op::BitXor, a ^ b),
                (Op::LogicalAnd, 1),
                (Op::LogicalOr, 1),
                (Op::LogicalXor, 0),
            ];
            check(cx, a, b, &results, Op::MinLoc)?;
        })*};
    }
    macro_rules! floats {
        ($($float:ty),*) => {$({
            let results = [(Op::Sum, -0.5), (Op::Product, -3.0), (Op::Min, -2.0), (Op::Max, 1.5)];
            check::<$float>(cx, 1.5, -2.0, &results, Op::BitOr)?;
            let (a, b) = (Complex::<$float>::new(1.0, 2.0), Complex::new(3.0, -4.0));
            check(cx, a, b, &[(Op::Sum, a + b), (Op::Product, a * b)], Op::Max)?;
        })*};
    }
    macro_rules! pairs {
        ($(($value:ty, $index:ty)),*) => {$({
            let pair = |v: i8, index: $index| ValueIndex { value: <$value>::from(v), index };
            let (high, low, tie) = (pair(3, 7), pair(-2, 9), pair(3, 4));
            check(cx, high, low, &[(Op::MinLoc, low), (Op::MaxLoc, high)], Op::Sum)?;
            check(cx, high, tie, &[(Op::MinLoc, tie), (Op::MaxLoc, tie)], Op::Min)?;
        })*};
    }
    integers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
    floats!(f32, f64);
    pairs!((i32, i32), (f32, i32), (i64, i64), (f64, i64));
    Ok(())
}

fn one_thread_s_accumulates_keep_their_order(cx: &Context) -> Result<()> {
    const LONG: usize = 40_000;
    cx.each_window::<u64>(LONG, |window| {
        let mut seen = [0; 8];
        window.fence(|epoch| {
            for (round, seen) in (1..).zip(&mut seen) {
                epoch.accumulate(&vec![round; LONG], cx.next, 0, Op::Replace)?;
                epoch.accumulate(&[10], cx.next, LONG - 1, Op::Product)?;
                epoch.fetch_and_op_into(1, seen, cx.next, LONG - 1, Op::Sum)?;
            }
            Ok(())
        })?;
        assert_eq!(seen, [10, 20, 30, 40, 50, 60, 70, 80]);
        assert_eq!(settled(window)?[LONG - 2..], [8, 81]);
        Ok(())
    })
}

fn bulk_and_single_accumulates_are_atomic_with_each_other(cx: &Context) -> Result<()> {
    const LEN: usize = 500;
    const ROUNDS: usize = 20;
    cx.each_window::<f64>(LEN, |window| {
        window.lock_all(|epoch| {
            for _ in 0..ROUNDS {
                epoch.accumulate(&[1.0; LEN], 0, 0, Op::Sum)?;
                (0..LEN).try_for_each(|at| epoch.accumulate(&[0.5], 0, at, Op::Sum))?;
            }
            Ok(())
        })?;
        let total = if cx.rank == 0 { 1.5 * ROUNDS as f64 * f64::from(cx.size) } else { 0.0 };
        assert_eq!(settled(window)?, [total; LEN]);
        Ok(())
    })
}

fn compare_and_swap_has_one_winner(cx: &Context) -> Result<()> {
    const SEATS: usize = 1000;
    cx.each_window::<[u64; 2]>(SEATS, |window| {
        let (me, mut before) = ([cx.rank as u64 + 1; 2], vec![[9; 2]; SEATS]);
        window.fence(|epoch| {
            let claim = |(seat, old)| epoch.compare_and_swap_into([0; 2], me, old, 0, seat);
            before.iter_mut().enumerate().try_for_each(claim)
        })?;
        let mut winners = vec![[0; 2]; SEATS];
        window.fence(|epoch| epoch.get(&mut winners, 0, 0))?;
        for (before, winner) in before.into_iter().zip(winners) {
            assert_eq!(before, if winner == me { [0; 2] } else { winner });
            assert!(winner[0] != 0 && winner[0] == winner[1]);
        }
        Ok(())
    })
}

fn swaps_and_sums_are_atomic_with_each_other(cx: &Context) -> Result<()> {
    const ROUNDS: u32 = 100;
    cx.each_window::<u32>(1, |window| {
        window.lock_all(|epoch| {
            for _ in 0..ROUNDS {
                let mut guess = epoch.fetch_add(1, 0, 0)? + 1;
                loop {
                    match epoch.compare_and_swap(guess, guess + 1, 0, 0)? {
                        found if found == guess => break,
                        found => guess = found,
                    }
                }
            }
            Ok(())
        })?;
        assert_eq!(settled(window)?, [if cx.rank == 0 { 2 * ROUNDS * cx.size as u32 } else { 0 }]);
        Ok(())
    })
}
