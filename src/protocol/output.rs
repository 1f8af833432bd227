//! What the endpoint asks of the transport, and the buffers that go back and forth between them.

use std::collections::VecDeque;

use super::wire::{HEADER, Message};
use super::{Address, WindowId};
use crate::memory::{Lease, Sink, Source};

/// One end of a long transfer. The transport hands it back when that end is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub window: WindowId,
    pub peer: Address,
    pub tag: u16,
    pub len: u32,
    pub at_origin: bool,
}

pub enum Output {
    /// Frames to one address must arrive in order.
    Frame {
        to: Address,
        frame: Vec<u8>,
    },
    Send(Transfer, Lease<Source<'static>>),
    /// The message may be empty instead, if the target refused the get.
    Receive(Transfer, Lease<Sink<'static>>),
    /// Receive the bytes and drop them.
    Discard(Transfer),
}

impl Output {
    #[inline]
    pub fn peer(&self) -> Address {
        match self {
            Self::Frame { to, .. } => *to,
            Self::Send(transfer, _) | Self::Receive(transfer, _) | Self::Discard(transfer) => {
                transfer.peer
            }
        }
    }
}

pub(super) fn memory_of<T>(list: &Vec<T>) -> usize {
    list.capacity() * size_of::<T>()
}

/// Frame buffers for reuse, and the count of those on their way out.
#[derive(Default)]
pub struct Pool {
    spare: Vec<Vec<u8>>,
    /// The buffers of [`copy`](Self::copy). They are kept apart, as lanes would take them and make
    /// them too long.
    spare_copies: Vec<Vec<u8>>,
    spare_sinks: Vec<Vec<Sink<'static>>>,
    /// How many more bytes those three may hold.
    room: usize,
    /// The bytes of the frames that have been put out, and that the transport has not given back.
    unsent: usize,
}

impl Pool {
    /// A frame with room for its header and nothing else.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Vec<u8> {
        let mut frame = self.spare.pop().unwrap_or_default();
        self.room += frame.capacity();
        frame.clear();
        frame.extend_from_slice(&[0; HEADER]);
        frame
    }

    /// A copy of a frame that may be kept for long, and so takes little more than its length.
    pub(super) fn copy(&mut self, frame: &[u8]) -> Vec<u8> {
        let spare = self.spare_copies.pop().unwrap_or_default();
        self.room += spare.capacity();
        let fits = spare.capacity() / 2 <= frame.len().max(HEADER * 4);
        let mut copy = if fits { spare } else { Vec::new() };
        copy.clear();
        copy.reserve_exact(frame.len());
        copy.extend_from_slice(frame);
        copy
    }

    pub(super) fn give_copy(&mut self, copy: Vec<u8>) {
        if self.take_room(copy.capacity()) {
            self.spare_copies.push(copy);
        }
    }

    #[inline]
    pub(super) fn give(&mut self, frame: Vec<u8>) {
        if self.take_room(frame.capacity()) {
            self.spare.push(frame);
        }
    }

    #[inline]
    pub(super) fn take_sinks(&mut self) -> Vec<Sink<'static>> {
        let sinks = self.spare_sinks.pop().unwrap_or_default();
        self.room += memory_of(&sinks);
        sinks
    }

    #[inline]
    pub(super) fn give_sinks(&mut self, mut sinks: Vec<Sink<'static>>) {
        if self.take_room(memory_of(&sinks)) {
            sinks.clear();
            self.spare_sinks.push(sinks);
        }
    }

    /// Whether a buffer of so many bytes is to be kept.
    #[inline]
    fn take_room(&mut self, bytes: usize) -> bool {
        if bytes > self.room {
            self.drop_older_half();
        }
        let is_kept = (1..=self.room).contains(&bytes);
        self.room -= if is_kept { bytes } else { 0 };
        is_kept
    }

    /// Makes room in a full pool. Otherwise what one burst has left could keep out the buffers that
    /// are in use now.
    #[cold]
    fn drop_older_half(&mut self) {
        fn halve<T>(spares: &mut Vec<Vec<T>>) -> usize {
            spares.drain(..spares.len().div_ceil(2)).map(|spare| memory_of(&spare)).sum()
        }
        self.room +=
            halve(&mut self.spare) + halve(&mut self.spare_copies) + halve(&mut self.spare_sinks);
    }

    /// Takes back the frame of an [`Output`], which has left.
    #[inline]
    pub fn sent(&mut self, frame: Vec<u8>) {
        self.unsent -= frame.capacity();
        self.give(frame);
    }
}

#[derive(Default)]
pub struct Outputs {
    pub queue: VecDeque<Output>,
    pub pool: Pool,
    /// The memory of all channels' backlogs, and of the sinks that wait for replies.
    pub backlog_bytes: usize,
    pub sink_bytes: usize,
    /// The request frames made so far.
    pub requests: u64,
}

impl Outputs {
    pub fn new(spare_bytes: usize) -> Self {
        Self { pool: Pool { room: spare_bytes, ..Pool::default() }, ..Self::default() }
    }

    /// The memory of the requests that have left their channels, and of all replies.
    pub fn held_bytes(&self) -> usize {
        self.pool.unsent + self.sink_bytes
    }

    pub fn send(&mut self, to: Address, window: WindowId, message: Message<'_>) {
        let frame = self.pool.take();
        self.send_in(frame, to, window, message);
    }

    /// Sends a frame whose body has been written in place; `message` gives its header.
    #[inline(always)]
    pub fn send_in(
        &mut self,
        mut frame: Vec<u8>,
        to: Address,
        window: WindowId,
        message: Message<'_>,
    ) {
        message.encode(window, &mut frame);
        self.pool.unsent += frame.capacity();
        self.queue.push_back(Output::Frame { to, frame });
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_pool_full_of_old_buffers_keeps_the_one_in_use() {
        let pool = &mut Outputs::new(1000).pool;
        (0..10).for_each(|_| pool.give_copy(Vec::with_capacity(100)));
        pool.give(Vec::with_capacity(300));
        assert_eq!(pool.take().capacity(), 300);
    }
}
