//! Bursts of one operation, under any synchronisation, from any number of threads.

use super::pattern::{Pattern, STRIDE};
use super::role::Role;
use super::timer::{Timer, Timing};
use super::{expect, filled_window};
use crate::backend::{Backend, Element, Epoch, Window};
use crate::case::{Case, Operation, Synchronisation};
use farside::LockKind;
use mpi::Rank;
use mpi::point_to_point::send_receive_into;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use std::{iter::zip, slice::IterMut};

/// What one thread issues in each round.
struct Burst<'a, T, Layout> {
    operation: Operation,
    target: Rank,
    pattern: &'a Pattern<T>,
    layout: Option<&'a Layout>,
    /// For each operation, its index in the pattern and its offset at the target.
    starts: &'a [usize],
    offsets: Vec<usize>,
}

/// Each thread's burst, and the buffer for what it fetches.
type Lane<'a, T, Layout> = (Burst<'a, T, Layout>, Vec<T>);

/// Elements of the buffer for each compare-and-swap: the old, the expected and the new value.
const SWAP_ELEMENTS: usize = 3;
/// Spare elements after each buffer, which keep threads off each other's cache lines.
const PADDING: usize = 128;

pub fn measure<T: Element>(backend: &impl Backend, timer: &Timer) -> f64 {
    let pattern = Pattern::<T>::new(timer.case);
    let window = filled_window(backend, timer.case, pattern.len / timer.case.regions, T::pattern);
    let timing = run(&window, &pattern, timer);

    let expected = pattern.window_after(if timer.role.is_target { timing.rounds } else { 0 });
    let mut expected = expected.into_iter().enumerate();
    window.barrier();
    window.with_regions(|region| {
        for (&mut found, (index, expected)) in zip(region, &mut expected) {
            expect(found, expected, "the window's element", index);
        }
    });
    window.free();
    timing.nanoseconds / (timer.case.burst * timer.case.threads) as f64
}

fn run<T: Element, W: Window<T>>(window: &W, pattern: &Pattern<T>, timer: &Timer) -> Timing {
    let &Case { operation, sync, block, burst, .. } = timer.case;
    let Role { source, target, issues, .. } = timer.role;
    let layout = block.map(|block| W::strided(pattern.count / block, block, STRIDE));
    let regions = regions_of_target(window.regions(), timer.role);
    let region_len = pattern.len / regions.len();
    let offset = |start: &usize| regions[start / region_len] + start % region_len;
    let fetched = match operation {
        Operation::CompareAndSwap => burst * SWAP_ELEMENTS,
        _ if operation.fetches() => burst * pattern.count,
        _ => 0,
    };
    let mut lanes: Vec<Lane<T, W::Layout>> = Vec::new();
    for starts in pattern.starts.iter().filter(|_| issues) {
        let (layout, offsets) = (layout.as_ref(), starts.iter().map(offset).collect());
        let burst = Burst { operation, target, pattern, layout, starts, offsets };
        lanes.push((burst, vec![T::default(); fetched + PADDING]));
    }

    let timing = if sync == Synchronisation::Flush {
        time_flushes(window, &mut lanes, timer)
    } else {
        let kind = if operation == Operation::Get { LockKind::Shared } else { LockKind::Exclusive };
        let mut time = |mut fences: Option<&mut W::Fences<'_>>| {
            timer.time(window, |rounds| {
                for round in rounds.take_while(|_| issues) {
                    let lent = lanes.iter_mut();
                    let body = move |epoch: &_| {
                        on_threads(lent, |(burst, buffer)| burst.issue(epoch, buffer, round));
                    };
                    match (sync, &mut fences) {
                        (_, Some(fences)) => W::fence(fences, body),
                        (Synchronisation::Lock, _) => window.lock(kind, target, body),
                        (Synchronisation::Pscw, _) => window.pscw(source, target, body),
                        _ => window.lock_all(body),
                    }
                    lanes.iter().for_each(|(burst, buffer)| burst.check_ends(buffer, round));
                }
            })
        };
        if sync == Synchronisation::Fence {
            window.fences(|fences| time(Some(fences)))
        } else {
            time(None)
        }
    };
    for (burst, buffer) in &lanes {
        (0..pattern.count).for_each(|element| burst.check(buffer, timing.rounds - 1, element));
    }
    timing
}

fn time_flushes<T: Element, W: Window<T>>(
    window: &W,
    lanes: &mut [Lane<T, W::Layout>],
    timer: &Timer,
) -> Timing {
    let mut lanes: Vec<_> = lanes.iter_mut().map(|(burst, buffer)| (&*burst, buffer)).collect();
    let mut timing = Timing::default();
    window.lock_all(|epoch| {
        timing = timer.time(window, |rounds| {
            on_threads(lanes.iter_mut(), |&mut (burst, ref mut buffer)| {
                for round in rounds.clone() {
                    if burst.operation.fetches() {
                        W::batch(epoch, burst.target, |part| burst.issue(part, buffer, round));
                        burst.check_ends(buffer, round);
                    } else {
                        burst.issue(epoch, &mut [], round);
                        epoch.flush(burst.target);
                    }
                }
            });
        });
    });
    timing
}

/// Runs `work` on every lane at once, the first on this thread.
#[inline(always)]
fn on_threads<'a, L: Send>(mut lanes: IterMut<'a, L>, work: impl Fn(&'a mut L) + Sync) {
    let Some(first) = lanes.next() else { return };
    if lanes.len() == 0 {
        return work(first);
    }
    std::thread::scope(|scope| {
        for lane in lanes {
            scope.spawn(|| work(lane));
        }
        work(first);
    });
}

fn regions_of_target(mine: &[usize], role: Role) -> Vec<usize> {
    let (world, mut theirs) = (SimpleCommunicator::world(), vec![0; mine.len()]);
    let (source, target) = (world.process_at_rank(role.source), world.process_at_rank(role.target));
    send_receive_into(mine, &source, &mut theirs[..], &target);
    theirs
}

impl<T: Element, Layout> Burst<'_, T, Layout> {
    #[inline(always)]
    fn issue<'env>(
        &'env self,
        epoch: &impl Epoch<'env, T, Layout = Layout>,
        buffer: &'env mut [T],
        round: usize,
    ) {
        // A program that moves single values knows that when it is compiled.
        match self.pattern.count {
            1 => self.issue_elements(1, epoch, buffer, round),
            count => self.issue_elements(count, epoch, buffer, round),
        }
    }

    /// Plain loops, because a closure would hide from the compiler that `count` is 1.
    #[inline(always)]
    fn issue_elements<'env>(
        &'env self,
        count: usize,
        epoch: &impl Epoch<'env, T, Layout = Layout>,
        buffer: &'env mut [T],
        round: usize,
    ) {
        let (rank, offsets, source) =
            (self.target, self.offsets.iter().copied(), &self.pattern.source[..]);
        let (operand, shift) = (&source[..count], Pattern::<T>::get_shift(round));
        let data = |k| &source[Pattern::<T>::put_shift(round, k)..][..count];
        match (self.operation, self.layout) {
            (Operation::Put, None) => {
                for (k, at) in offsets.enumerate() {
                    epoch.put(data(k), rank, at);
                }
            }
            (Operation::Put, Some(layout)) => {
                for (k, at) in offsets.enumerate() {
                    epoch.put_strided(data(k), rank, at, layout);
                }
            }
            (Operation::Get, None) => {
                for (at, into) in zip(offsets, buffer.chunks_exact_mut(count)) {
                    epoch.get(into, rank, at + shift);
                }
            }
            (Operation::Get, Some(layout)) => {
                for (at, into) in zip(offsets, buffer.chunks_exact_mut(count)) {
                    epoch.get_strided(into, rank, at + shift, layout);
                }
            }
            (Operation::Accumulate, None) => {
                for at in offsets {
                    epoch.accumulate(operand, rank, at);
                }
            }
            (Operation::Accumulate, Some(layout)) => {
                for at in offsets {
                    epoch.accumulate_strided(operand, rank, at, layout);
                }
            }
            (Operation::GetAccumulate, None) => {
                for (at, old) in zip(offsets, buffer.chunks_exact_mut(count)) {
                    epoch.get_accumulate(operand, old, rank, at);
                }
            }
            (Operation::FetchAdd, None) => {
                for (at, old) in zip(offsets, buffer) {
                    epoch.fetch_add(&operand[0], old, rank, at);
                }
            }
            (Operation::CompareAndSwap, None) => {
                let swaps = zip(self.starts, buffer.as_chunks_mut::<SWAP_ELEMENTS>().0);
                for (at, (&start, [old, expected, new])) in zip(offsets, swaps) {
                    *expected = self.pattern.fetched(round, start, 0);
                    *new = expected.plus(operand[0], 1);
                    epoch.compare_and_swap(expected, new, old, rank, at);
                }
            }
            (operation, _) => unreachable!("no case has {operation} in this layout"),
        }
    }

    /// Checks the first and last element of each operation, which is cheap enough to be timed.
    #[inline(always)]
    fn check_ends(&self, buffer: &[T], round: usize) {
        self.check(buffer, round, 0);
        if self.pattern.count > 1 {
            self.check(buffer, round, self.pattern.count - 1);
        }
    }

    /// Checks one element of what each operation fetched in `round`.
    #[inline(always)]
    fn check(&self, buffer: &[T], round: usize, element: usize) {
        let step = match self.operation {
            Operation::Put | Operation::Accumulate => return,
            Operation::CompareAndSwap => SWAP_ELEMENTS,
            _ => self.pattern.count,
        };
        for (k, &start) in self.starts.iter().enumerate() {
            let index = k * step + element;
            expect(
                buffer[index],
                self.pattern.fetched(round, start, element),
                "fetched element",
                index,
            );
        }
    }
}
