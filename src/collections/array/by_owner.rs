//! Does one action at a list of indices, with an operation for each bucket that they fill.

use std::collections::VecDeque;

use bytemuck::{Pod, cast_slice};
use scopeguard::ScopeGuard;

use super::Array;
use super::buckets::{Bucket, Buckets, STEP};
use super::placement::Placement;
use crate::Result;
use crate::raw::{self, Action, IndexedOperation};

/// Sorting goes on while so many full buckets wait for what they fetch.
const FETCHES_AHEAD: usize = 4;
/// A longer list is done in parts, because positions have 32 bits.
const LONGEST_LIST: usize = if cfg!(test) { 400 } else { 1 << 31 };

/// What a bucket fetches, and where in the list that belongs.
struct Fetch<T> {
    values: Vec<T>,
    positions: Vec<u32>,
}

/// The memory of a call. It is kept for the next, as fresh pages would cost more than the sorting.
pub(super) struct Sorter<T> {
    buckets: Buckets,
    traffic: Traffic<T>,
}

/// The buffers of the operations that a call issues.
struct Traffic<T> {
    /// The operands of one bucket.
    operands: Vec<T>,
    /// The fetches that have not arrived, oldest first.
    under_way: VecDeque<(raw::Request, Fetch<T>)>,
    spare: Vec<Fetch<T>>,
}

impl<T: Pod> Sorter<T> {
    pub fn new(placement: Placement) -> Self {
        let (operands, under_way, spare) = Default::default();
        Self { buckets: Buckets::new(placement), traffic: Traffic { operands, under_way, spare } }
    }

    /// Does `action` at each index. If it carries data, `operands` has one for each index or one
    /// for all. If it fetches, `fetched` has a place for each. After an error, drop the sorter.
    pub fn run(
        &mut self,
        array: &Array<T>,
        action: Action,
        indices: &[usize],
        operands: &[T],
        fetched: &mut [T],
    ) -> Result<()> {
        let (Self { buckets, traffic }, raw) = (self, array.storage.raw());
        let on_failure = array.storage.flush_on_failure();
        let has_positions = action.fetches() || operands.len() > 1;
        for (start, indices) in (0..).step_by(LONGEST_LIST).zip(indices.chunks(LONGEST_LIST)) {
            let fetched = fetched.get_mut(start..).unwrap_or_default();
            let mut issue = |bucket: Bucket<'_>, ahead| {
                traffic.operands.clear();
                match operands {
                    [] | [_] => traffic.operands.extend(operands),
                    _ => traffic
                        .operands
                        .extend(bucket.positions.iter().map(|&at| operands[start + at as usize])),
                }
                // SAFETY: the indices have been checked. On a failure the guard flushes.
                unsafe { traffic.issue(raw, action, bucket, fetched) }?;
                traffic.finish(raw, ahead, fetched)
            };
            for (first, indices) in (0..).step_by(STEP).zip(indices.chunks(STEP)) {
                if let Some(index) = array.placement.first_outside(indices) {
                    return array.out_of_range(index, 1);
                }
                buckets.add(indices, has_positions.then_some(first));
                while let Some(number) = buckets.full.pop() {
                    issue(buckets.take(number).expect("it is full"), FETCHES_AHEAD)?;
                    raw.serve_peers();
                }
            }
            for number in buckets.numbers(raw.rank()) {
                buckets.take(number).map_or(Ok(()), |bucket| issue(bucket, usize::MAX))?;
            }
            traffic.finish(raw, 0, fetched)?;
        }
        ScopeGuard::into_inner(on_failure);
        Ok(())
    }
}

impl<T: Pod> Traffic<T> {
    /// Issues one operation for a bucket, whose operands are in `self.operands`.
    ///
    /// # Safety
    /// The bucket must be in range, and `self` must live until the operation is locally complete.
    unsafe fn issue(
        &mut self,
        raw: &raw::Window,
        action: Action,
        bucket: Bucket<'_>,
        fetched: &mut [T],
    ) -> Result<()> {
        let (Bucket { rank, first, offsets, positions }, size) = (bucket, size_of::<T>());
        let (offsets, operands) = (cast_slice(offsets), cast_slice(&self.operands));
        let operation = IndexedOperation { action, size, first: first * size, offsets, operands };
        if !action.fetches() {
            // SAFETY: the caller's promise.
            return unsafe { raw.indexed(rank, operation, std::ptr::null_mut()) };
        }
        // The buffer stays in `spare` until the operation has a request, so that an early return
        // cannot free it.
        if self.spare.is_empty() {
            self.spare.push(Fetch { values: Vec::new(), positions: Vec::new() });
        }
        let fetch = self.spare.last_mut().expect("just made");
        fetch.values.resize(positions.len(), T::zeroed());
        // SAFETY: the caller's promise, and there is a place for each offset.
        unsafe { raw.indexed(rank, operation, fetch.values.as_mut_ptr().cast()) }?;
        match raw.request(rank) {
            None => unsort(&fetch.values, positions, fetched),
            Some(request) => {
                positions.clone_into(&mut fetch.positions);
                self.under_way.extend(self.spare.pop().map(|fetch| (request, fetch)));
            }
        }
        Ok(())
    }

    /// Waits for all but the latest `ahead` fetches, and puts them in their places.
    fn finish(&mut self, raw: &raw::Window, ahead: usize, fetched: &mut [T]) -> Result<()> {
        while self.under_way.len() > ahead {
            let (request, fetch) = &self.under_way[0];
            raw.wait(*request)?;
            unsort(&fetch.values, &fetch.positions, fetched);
            self.spare.extend(self.under_way.pop_front().map(|(_, fetch)| fetch));
        }
        Ok(())
    }
}

/// Puts fetched `values` where their indices stood in the list.
fn unsort<T: Pod>(values: &[T], positions: &[u32], fetched: &mut [T]) {
    for (&value, &position) in values.iter().zip(positions) {
        fetched[position as usize] = value;
    }
}
