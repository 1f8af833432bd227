//! What the endpoint asks of the transport, and the buffers that go back and forth between them.

use std::collections::VecDeque;

use super::wire::{HEADER, Message};
use super::{Address, WindowId};
use crate::memory::{Sink, Source};

/// One end of a long transfer. The transport hands it back when that end is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub window: WindowId,
    pub peer: Address,
    pub tag: u16,
    pub len: u32,
    pub at_origin: bool,
}

#[derive(Debug)]
pub enum Output {
    /// Frames to one address must arrive in order.
    Frame {
        to: Address,
        frame: Vec<u8>,
    },
    Send(Transfer, Source<'static>),
    /// The message may be empty instead, if the target refused the get.
    Receive(Transfer, Sink<'static>),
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

/// Frame buffers for reuse.
#[derive(Default)]
pub struct Pool(Vec<Vec<u8>>);

impl Pool {
    /// Enough for the frames that one link's credit allows.
    pub(super) const KEPT: usize = 64;

    /// A frame with room for its header and nothing else.
    #[inline(always)]
    pub fn take(&mut self) -> Vec<u8> {
        let mut frame = self.0.pop().unwrap_or_default();
        frame.clear();
        frame.extend_from_slice(&[0; HEADER]);
        frame
    }

    #[inline(always)]
    pub fn give(&mut self, frame: Vec<u8>) {
        if self.0.len() < Self::KEPT {
            self.0.push(frame);
        }
    }
}

#[derive(Default)]
pub struct Outputs {
    pub queue: VecDeque<Output>,
    pub pool: Pool,
    /// Emptied lists of sinks, for reuse.
    pub spare_sinks: Vec<Vec<Sink<'static>>>,
    /// The request frames made so far.
    pub requests: u64,
}

impl Outputs {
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
        self.queue.push_back(Output::Frame { to, frame });
    }
}
