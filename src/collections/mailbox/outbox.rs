//! Gathers one thread's values into a batch for each rank.

use std::{fmt, mem};

use bytemuck::Pod;
use mpi::Rank;

use super::rings::Rings;
use crate::Result;

/// Sends a batch to a rank. It may keep the vector, and leave an empty one in its place.
type Post<'a, T> = dyn FnMut(Rank, &mut Vec<T>) -> Result<()> + 'a;

/// Batches in the making.
pub(super) struct Batches<T> {
    /// The batch for each rank. It has no capacity unless the rank is in `begun`.
    by_rank: Vec<Vec<T>>,
    begun: Vec<Rank>,
    /// Empty vectors with room for a batch.
    spare: Vec<Vec<T>>,
}

impl<T: Pod> Batches<T> {
    pub fn new(rings: &Rings) -> Self {
        Self {
            by_rank: vec![Vec::new(); rings.raw().size() as usize],
            begun: Vec::new(),
            spare: Vec::new(),
        }
    }

    /// Lends `body` an outbox that gives each full batch to `post`.
    pub fn outbox<R>(
        &mut self,
        rings: &Rings,
        post: &mut Post<'_, T>,
        body: impl FnOnce(&mut Outbox<'_, T>) -> R,
    ) -> R {
        let Self { by_rank, begun, spare } = self;
        body(&mut Outbox { by_rank, begun, spare, rings, post })
    }

    /// Gives every batch to `post`, however short, and returns whether there was one.
    pub fn flush(&mut self, post: &mut Post<'_, T>) -> Result<bool> {
        let any = !self.begun.is_empty();
        while let Some(rank) = self.begun.pop() {
            let mut batch = mem::take(&mut self.by_rank[rank as usize]);
            post(rank, &mut batch)?;
            batch.clear();
            self.spare.extend(Some(batch).filter(|batch| batch.capacity() > 0));
        }
        Ok(any)
    }
}

/// One thread's way to send values during an [exchange](crate::Mailbox::exchange).
pub struct Outbox<'a, T> {
    by_rank: &'a mut [Vec<T>],
    begun: &'a mut Vec<Rank>,
    spare: &'a mut Vec<Vec<T>>,
    rings: &'a Rings,
    post: &'a mut Post<'a, T>,
}

impl<T: Pod> Outbox<'_, T> {
    /// Sends `value` to `rank`, which may be this one. It leaves when its batch is full, or when
    /// this thread has nothing more to do. Not collective.
    #[inline]
    pub fn send(&mut self, rank: Rank, value: T) -> Result<()> {
        match self.by_rank.get_mut(rank as usize) {
            Some(batch) if batch.len() < batch.capacity() => batch.push(value),
            _ => self.make_room(rank)?.push(value),
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn make_room(&mut self, rank: Rank) -> Result<&mut Vec<T>> {
        let batch = &mut self.by_rank[self.rings.raw().check_rank(rank)? as usize];
        if batch.capacity() == 0 {
            self.begun.push(rank);
        } else {
            (self.post)(rank, batch)?;
            batch.clear();
        }
        if batch.capacity() == 0 {
            *batch =
                self.spare.pop().unwrap_or_else(|| Vec::with_capacity(self.rings.geometry.batch));
        }
        Ok(batch)
    }
}

impl<T> fmt::Debug for Outbox<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("window", &self.rings.raw().name()).finish_non_exhaustive()
    }
}
