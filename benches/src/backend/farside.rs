//! Farside, through its safe API.

use super::{Backend, Element, Epoch, Window};
use crate::case::Memory;
use crate::event::Fault;
use farside::{DynamicWindow, Farside, Layout, LockKind, Op, OwnedWindow};
use mpi::Rank;

pub enum AnyWindow<T> {
    Allocated(farside::Window<T>),
    User(OwnedWindow<T>),
    Dynamic(DynamicWindow<T>, Vec<usize>),
}

/// The origin's contiguous side, and the target's.
pub struct Layouts<T>(Layout<T>, Layout<T>);

#[inline(always)]
pub fn check<R>(result: farside::Result<R>) -> R {
    result.unwrap_or_else(|error| Fault::Refused.end_job(error))
}

/// A closure that cannot fail, in the form that Farside's epochs take.
#[inline(always)]
fn infallible<E>(body: impl FnOnce(&E)) -> impl FnOnce(&E) -> farside::Result<()> {
    #[inline(always)]
    move |epoch| {
        body(epoch);
        Ok(())
    }
}

impl Backend for Farside {
    type Window<T: Element> = AnyWindow<T>;

    fn create<T: Element>(&self, memory: Memory, regions: usize, len: usize) -> AnyWindow<T> {
        let (world, zeroes) = (self.world(), || vec![T::default(); len]);
        match memory {
            Memory::Allocated => AnyWindow::Allocated(check(self.allocate(&world, len))),
            Memory::User => AnyWindow::User(check(self.window_from(&world, zeroes()))),
            Memory::Dynamic => {
                let window = check(self.dynamic(&world));
                let offsets = (0..regions).map(|_| check(window.attach(zeroes()))).collect();
                AnyWindow::Dynamic(window, offsets)
            }
        }
    }
}

impl<T: Element> AnyWindow<T> {
    #[inline]
    fn plain(&self) -> &farside::Window<T> {
        match self {
            Self::Allocated(window) => window,
            Self::User(window) => window,
            Self::Dynamic(window, _) => window,
        }
    }
}

impl<T: Element> Window<T> for AnyWindow<T> {
    type Layout = Layouts<T>;
    type Epoch<'env> = farside::Epoch<'env, T>;

    type Fences<'window> = farside::Steps<'window, T>;

    fn strided(blocks: usize, block: usize, stride: usize) -> Layouts<T> {
        Layouts(
            check(Layout::contiguous(blocks * block)),
            check(Layout::strided(blocks, block, stride)),
        )
    }

    fn regions(&self) -> &[usize] {
        match self {
            Self::Dynamic(_, offsets) => offsets,
            _ => &[0],
        }
    }

    fn with_regions(&self, mut body: impl FnMut(&mut [T])) {
        match self {
            Self::Dynamic(window, offsets) => {
                offsets.iter().for_each(|&offset| check(window.with_region(offset, &mut body)));
            }
            _ => check(self.plain().with_local(body)),
        }
    }

    fn barrier(&self) {
        check(self.plain().barrier());
    }

    fn free(self) {
        match self {
            Self::Allocated(window) => check(window.free()),
            Self::User(window) => drop(window.into_vec()),
            Self::Dynamic(window, _) => check(window.free()),
        }
    }

    fn lock<'env>(&'env self, kind: LockKind, rank: Rank, body: impl FnOnce(&Self::Epoch<'env>)) {
        check(self.plain().lock(kind, rank, infallible(body)));
    }

    fn lock_all<'env>(&'env self, body: impl FnOnce(&Self::Epoch<'env>)) {
        check(self.plain().lock_all(infallible(body)));
    }

    fn fences<R>(&self, body: impl FnOnce(&mut Self::Fences<'_>) -> R) -> R {
        check(self.plain().fence_steps(|steps| Ok(body(steps))))
    }

    fn fence<'env>(steps: &'env mut Self::Fences<'_>, body: impl FnOnce(&Self::Epoch<'env>))
    where
        Self: 'env,
    {
        check(steps.step(infallible(body)));
    }

    fn pscw<'env>(&'env self, source: Rank, target: Rank, body: impl FnOnce(&Self::Epoch<'env>)) {
        let window = self.plain();
        check(window.expose(&[source], |_| window.access(&[target], infallible(body))));
    }

    fn batch<'part>(
        epoch: &'part Self::Epoch<'_>,
        rank: Rank,
        body: impl FnOnce(&Self::Epoch<'part>),
    ) {
        check(epoch.batch_on(rank, infallible(body)));
    }

    fn hand_over(&self, epoch: &Self::Epoch<'_>, value: T, rank: Rank, _: usize) {
        check(epoch.put_notify(&[value], rank, 0, 0));
    }

    fn take_over(&self, epoch: &Self::Epoch<'_>, turn: usize) -> T {
        check(self.plain().wait_signal(0, turn as u64));
        check(epoch.read_value(self.plain().rank(), 0))
    }
}

impl<'env, T: Element> Epoch<'env, T> for farside::Epoch<'env, T> {
    type Layout = Layouts<T>;

    #[inline(always)]
    fn put(&self, data: &'env [T], rank: Rank, at: usize) {
        check(self.put(data, rank, at));
    }

    #[inline(always)]
    fn get(&self, buffer: &'env mut [T], rank: Rank, at: usize) {
        check(self.get(buffer, rank, at));
    }

    #[inline(always)]
    fn accumulate(&self, data: &'env [T], rank: Rank, at: usize) {
        check(self.accumulate(data, rank, at, Op::Sum));
    }

    #[inline(always)]
    fn get_accumulate(&self, data: &'env [T], old: &'env mut [T], rank: Rank, at: usize) {
        check(self.get_accumulate(data, old, rank, at, Op::Sum));
    }

    #[inline(always)]
    fn fetch_add(&self, operand: &'env T, old: &'env mut T, rank: Rank, at: usize) {
        check(self.fetch_and_op_into(*operand, old, rank, at, Op::Sum));
    }

    #[inline(always)]
    fn compare_and_swap(
        &self,
        expected: &'env T,
        new: &'env T,
        old: &'env mut T,
        rank: Rank,
        at: usize,
    ) {
        check(self.compare_and_swap_into(*expected, *new, old, rank, at));
    }

    fn put_strided(&self, data: &'env [T], rank: Rank, at: usize, layout: &Layouts<T>) {
        check(self.put_layout(data, &layout.0, rank, at, &layout.1));
    }

    fn get_strided(&self, buffer: &'env mut [T], rank: Rank, at: usize, layout: &Layouts<T>) {
        check(self.get_layout(buffer, &layout.0, rank, at, &layout.1));
    }

    fn accumulate_strided(&self, data: &'env [T], rank: Rank, at: usize, layout: &Layouts<T>) {
        check(self.accumulate_layout(data, &layout.0, rank, at, &layout.1, Op::Sum));
    }

    #[inline(always)]
    fn flush(&self, rank: Rank) {
        check(self.flush(rank));
    }

    fn flush_all(&self) {
        check(self.flush_all());
    }
}
