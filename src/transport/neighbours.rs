//! Sending frames to the inboxes of the processes on this host.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::inbox::{Inbox, Position};
use crate::memory::Doorbell;
use crate::protocol::{Address, Pool};

struct Outbox {
    inbox: &'static Inbox,
    doorbell: &'static Doorbell,
    consumed: Position,
    /// Frames that found the inbox full. The credits of links bound them.
    backlog: VecDeque<Vec<u8>>,
    /// The slots used with the last frame written, until the neighbour is known to have read it.
    unread: Option<u32>,
    /// How far the neighbour had read at the last nudge, and whether it was woken there.
    stood_at: Option<(u32, bool)>,
}

impl Outbox {
    fn write(&mut self, from: Address, frame: &[u8]) -> bool {
        let written = self.inbox.write(from, frame, &mut self.consumed);
        self.unread = written.or(self.unread).or(Some(self.consumed.slots.wrapping_add(1)));
        written.is_some()
    }

    /// Wakes the neighbour if it has read nothing since the last call. Returns whether it still
    /// has frames to read.
    fn nudge(&mut self) -> bool {
        self.consumed = self.inbox.consumed();
        let read = self.consumed.slots;
        if self.backlog.is_empty()
            && self.unread.is_none_or(|last| read.wrapping_sub(last) as i32 >= 0)
        {
            (self.unread, self.stood_at) = (None, None);
            return false;
        }
        if self.stood_at == Some((read, false)) {
            self.doorbell.ring();
        }
        self.stood_at = Some((read, self.stood_at.is_some_and(|(before, _)| before == read)));
        true
    }
}

pub struct Neighbours {
    own: Address,
    outboxes: FxHashMap<Address, Outbox>,
    /// Outboxes with a backlog, and those with `unread` frames.
    blocked: Vec<Address>,
    watched: Vec<Address>,
}

impl Neighbours {
    pub fn new(
        own: Address,
        neighbours: impl IntoIterator<Item = (Address, &'static Inbox, &'static Doorbell)>,
    ) -> Self {
        let outbox = |(address, inbox, doorbell)| {
            let (consumed, backlog) = Default::default();
            (address, Outbox { inbox, doorbell, consumed, backlog, unread: None, stood_at: None })
        };
        Self {
            own,
            outboxes: neighbours.into_iter().map(outbox).collect(),
            blocked: Vec::new(),
            watched: Vec::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.blocked.is_empty()
    }

    /// Gives the frame back if `to` is no neighbour.
    pub fn send(&mut self, to: Address, frame: Vec<u8>, pool: &mut Pool) -> Option<Vec<u8>> {
        let Some(outbox) = self.outboxes.get_mut(&to) else { return Some(frame) };
        if outbox.unread.is_none() {
            self.watched.push(to);
        }
        if !outbox.backlog.is_empty() {
            outbox.backlog.push_back(frame);
        } else if outbox.write(self.own, &frame) {
            pool.give(frame);
        } else {
            outbox.backlog.push_back(frame);
            self.blocked.push(to);
        }
        None
    }

    #[inline]
    pub fn send_backlog(&mut self, pool: &mut Pool) {
        self.blocked.retain(|address| {
            let outbox = self.outboxes.get_mut(address).expect("a neighbour");
            while let Some(frame) = outbox.backlog.pop_front() {
                if !outbox.write(self.own, &frame) {
                    outbox.backlog.push_front(frame);
                    return true;
                }
                pool.give(frame);
            }
            false
        });
    }

    /// Wakes the background threads of neighbours that leave frames unread. Ringing for every
    /// frame would cost a system call even when the neighbour is polling.
    pub fn nudge(&mut self) {
        self.watched.retain(|address| self.outboxes.get_mut(address).expect("a neighbour").nudge());
    }
}
