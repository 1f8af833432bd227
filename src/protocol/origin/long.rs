//! Long transfers, as the origin describes them and cuts them into pieces.

use super::lane::{Batch, Lane};
use crate::memory::{Run, Sink, Source};
use crate::protocol::output::Pool;
use crate::protocol::wire::{Action, Guard, Place, item_bytes};

/// A contiguous put or get whose bytes go from or to the program's buffer, without a copy.
#[derive(Clone, Copy)]
pub struct LongTransfer {
    pub buffer: LongBuffer,
    /// Where it starts at the target.
    pub offset: isize,
    pub guard: Guard,
}

#[derive(Clone, Copy)]
pub enum LongBuffer {
    Put(Source<'static>),
    Get(Sink<'static>),
}

impl LongBuffer {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Put(source) => source.bytes(),
            Self::Get(sink) => sink.bytes(),
        }
    }

    #[inline]
    pub fn is_get(&self) -> bool {
        matches!(self, Self::Get(_))
    }
}

impl LongTransfer {
    pub(super) fn len(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn is_get(&self) -> bool {
        self.buffer.is_get()
    }

    pub(super) fn split_off(&mut self, len: usize) -> Self {
        let buffer = match &mut self.buffer {
            LongBuffer::Put(source) => LongBuffer::Put(source.split_off(len)),
            LongBuffer::Get(sink) => LongBuffer::Get(sink.split_off(len)),
        };
        let piece = Self { buffer, ..*self };
        self.offset = self.offset.wrapping_add_unsigned(piece.len());
        piece
    }

    /// The same operation as a record.
    pub(super) fn into_batch(self, pool: &mut Pool) -> Batch {
        let (action, run) = (
            if self.is_get() { Action::Get } else { Action::Put },
            Run::block(self.offset, self.len()),
        );
        let (mut lane, place) = (Lane::default(), Place { guard: self.guard, ..run.into() });
        lane.batch.frame = pool.take();
        lane.batch.frame.reserve(item_bytes(action, run));
        lane.open_record(action.key(place), place);
        lane.batch.add_item(action, run, |item| match self.buffer {
            LongBuffer::Put(source) => item.carry(source),
            LongBuffer::Get(sink) => item.expect(sink),
        });
        lane.close_record();
        lane.batch
    }
}
