//! Sending frames and long transfers to the inboxes of the processes on this host.

use std::collections::VecDeque;
use std::mem;

use super::calls::CallBox;
use super::inbox::Inbox;
use super::kernel::ProcessName;
use super::stores::StoresTrial;
use crate::memory::{Doorbell, Lease, Source};
use crate::protocol::wire::Message;
use crate::protocol::{Address, LongBuffer, Pool, Tags, Transfer};
use crate::recent_map::RecentMap;
use crate::transport::Completion;

/// Long transfers are written in parts, which the neighbour reads while the next are written.
const PART_BYTES: usize = 16 << 10;

/// A neighbour that has long served without being woken is polling. If it stops, it has probably
/// just been interrupted, and waking its thread would prolong that. So it is given another nudge's
/// time for each so many requests, up to a most.
const REQUESTS_PER_NUDGE: u64 = 512;
const MOST_NUDGES: u64 = 6;

pub enum Parcel {
    Frame(Vec<u8>),
    /// With the number of bytes that have been written.
    Transfer(Transfer, Lease<Source<'static>>, usize),
}

/// What this process has mapped of a neighbour, and its name to the kernel.
#[derive(Clone, Copy)]
pub struct Neighbour {
    pub address: Address,
    pub inbox: &'static Inbox,
    pub calls: &'static CallBox,
    pub doorbell: &'static Doorbell,
    pub process: ProcessName,
}

struct Outbox {
    inbox: &'static Inbox,
    calls: &'static CallBox,
    doorbell: &'static Doorbell,
    process: ProcessName,
    /// Whether the kernel copies to and from it, once that has been tried.
    is_reachable: Option<bool>,
    stores: StoresTrial,
    /// What found the inbox full. The credits of links bound it.
    backlog: VecDeque<Parcel>,
    /// Whether it is among the `watched`.
    is_watched: bool,
    /// The slots used with the last frame that must not wait, until the neighbour is known to have
    /// read it.
    unread: Option<u32>,
    /// How far the neighbour had read when a nudge last found it away from its inbox.
    stood_at: Option<u32>,
    /// How many further nudges find it there before it is woken; `None` once it has been.
    nudges_left: Option<u64>,
    /// The messages and calls that it has been sent since it was last woken.
    requests: u64,
}

impl Outbox {
    #[inline(always)]
    fn write(&mut self, from: Address, tag: u16, bytes: Source<'_>, can_wait: bool) -> bool {
        let written = self.stores.run(
            bytes.bytes(),
            #[inline(always)]
            |stores| self.inbox.write(from, tag, bytes, stores),
        );
        self.unread = written.filter(|_| !can_wait).or(self.unread);
        self.requests += u64::from(written.is_some());
        written.is_some()
    }

    /// Writes as much as fits, and gives back the rest.
    #[inline(always)]
    fn deliver(
        &mut self,
        from: Address,
        parcel: Parcel,
        pool: &mut Pool,
        sent: &mut Vec<Transfer>,
    ) -> Option<Parcel> {
        match parcel {
            Parcel::Frame(frame) => {
                let can_wait = Message::can_wait_for_target(&frame);
                if !self.write(from, Tags::FRAMES, Source::of(&frame), can_wait) {
                    return Some(Parcel::Frame(frame));
                }
                pool.sent(frame);
            }
            Parcel::Transfer(transfer, lease, mut written) => loop {
                let mut rest = lease.span();
                rest.split_off(written);
                if !self.write(from, transfer.tag, rest.split_off(PART_BYTES), false) {
                    return Some(Parcel::Transfer(transfer, lease, written));
                }
                written += PART_BYTES;
                if rest.bytes() == 0 {
                    break sent.push(transfer);
                }
            },
        }
        None
    }

    #[inline]
    fn watch(&mut self, address: Address, watched: &mut Vec<Address>) {
        if !mem::replace(&mut self.is_watched, true) {
            watched.push(address);
        }
    }

    /// Wakes the neighbour if it has left its inbox alone for long enough. Returns whether it still
    /// has frames to read.
    fn nudge(&mut self) -> bool {
        let consumed = self.inbox.consumed();
        let read = consumed.slots;
        if self.backlog.is_empty()
            && !self.calls.is_asked()
            && self.unread.is_none_or(|last| read.wrapping_sub(last) as i32 >= 0)
        {
            (self.is_watched, self.unread, self.stood_at) = (false, None, None);
            return false;
        }
        if self.inbox.is_being_read(consumed) {
            self.stood_at = None;
            return true;
        }
        if self.stood_at.replace(read) != Some(read) {
            self.nudges_left = Some(MOST_NUDGES.min(self.requests / REQUESTS_PER_NUDGE));
        } else if let Some(left) = self.nudges_left {
            self.nudges_left = left.checked_sub(1);
            if left == 0 {
                self.requests = 0;
                self.doorbell.ring();
            }
        }
        true
    }
}

pub struct Neighbours {
    own: Address,
    outboxes: RecentMap<Address, Outbox>,
    /// Outboxes with a backlog, and those that may have a frame or call to read.
    blocked: Vec<Address>,
    watched: Vec<Address>,
    /// Transfers that are written and not yet reported.
    sent: Vec<Transfer>,
}

impl Neighbours {
    pub fn new(own: Address, neighbours: impl IntoIterator<Item = Neighbour>) -> Self {
        let mut outboxes = RecentMap::default();
        for Neighbour { address, inbox, calls, doorbell, process } in neighbours {
            let outbox = Outbox {
                inbox,
                calls,
                doorbell,
                process,
                is_reachable: None,
                stores: StoresTrial::default(),
                backlog: VecDeque::new(),
                is_watched: false,
                unread: None,
                stood_at: None,
                nudges_left: None,
                requests: 0,
            };
            outboxes.insert(address, outbox);
        }
        Self { own, outboxes, blocked: Vec::new(), watched: Vec::new(), sent: Vec::new() }
    }

    pub fn drop_backlogs(&mut self) {
        self.blocked.clear();
        self.outboxes.values_mut().for_each(|outbox| outbox.backlog.clear());
    }

    pub fn is_idle(&self) -> bool {
        self.blocked.is_empty() && self.sent.is_empty()
    }

    #[inline]
    pub fn has(&mut self, address: Address) -> bool {
        self.outboxes.get_mut(address).is_some()
    }

    #[inline(always)]
    pub fn send(&mut self, to: Address, parcel: Parcel, pool: &mut Pool) {
        let outbox = self.outboxes.get_mut(to).expect("a neighbour");
        if !outbox.backlog.is_empty() {
            outbox.backlog.push_back(parcel);
        } else if let Some(rest) = outbox.deliver(self.own, parcel, pool, &mut self.sent) {
            outbox.backlog.push_back(rest);
            self.blocked.push(to);
        }
        if outbox.unread.is_some() || !outbox.backlog.is_empty() {
            outbox.watch(to, &mut self.watched);
        }
    }

    pub fn call_box_of(&mut self, peer: Address) -> &'static CallBox {
        self.outboxes.get_mut(peer).expect("a neighbour").calls
    }

    pub fn watch_call(&mut self, peer: Address, prompt_calls: u64) {
        let outbox = self.outboxes.get_mut(peer).expect("a neighbour");
        outbox.requests += prompt_calls;
        outbox.stood_at = None;
        outbox.watch(peer, &mut self.watched);
    }

    /// See [`Transport::copy_directly`](crate::transport::Transport::copy_directly).
    pub fn copy_directly(&mut self, peer: Address, buffer: LongBuffer, address: usize) -> bool {
        let Outbox { inbox, process, is_reachable, .. } =
            self.outboxes.get_mut(peer).expect("a neighbour");
        *is_reachable.get_or_insert_with(|| process.is_reachable())
            && inbox.unless_halted(|| process.copy(buffer, address))
    }

    /// Writes what has room by now, and reports the transfers that are written.
    #[inline]
    pub fn poll(&mut self, pool: &mut Pool, report: &mut dyn FnMut(Completion)) {
        self.blocked.retain(|&address| {
            let outbox = self.outboxes.get_mut(address).expect("a neighbour");
            while let Some(parcel) = outbox.backlog.pop_front() {
                if let Some(rest) = outbox.deliver(self.own, parcel, pool, &mut self.sent) {
                    outbox.backlog.push_front(rest);
                    return true;
                }
            }
            false
        });
        while let Some(transfer) = self.sent.pop() {
            report(Completion::Transferred(transfer));
        }
    }

    /// Wakes the background threads of neighbours that leave frames unread. Ringing for every
    /// frame would cost a system call even when the neighbour is polling.
    pub fn nudge(&mut self) {
        self.watched
            .retain(|&address| self.outboxes.get_mut(address).expect("a neighbour").nudge());
    }
}
