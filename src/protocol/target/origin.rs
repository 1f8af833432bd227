//! What the target of a window knows about one origin, and how it runs that origin's requests.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::Release;

use super::serve::{Refusals, Response, serve};
use super::{Common, Context};
use crate::error::Result;
use crate::memory::{Lease, Run, Source};
use crate::protocol::output::{Output, Transfer};
use crate::protocol::wire::{Body, Closing, Envelope, Long, Message, Opening, damaged};
use crate::protocol::{Address, Exchange, LocalWindow, Tags, admission};
use crate::sync::{LockKind, Ticket};

#[derive(Clone, Copy, Default)]
pub enum Lock {
    #[default]
    None,
    Queued(Ticket),
    /// Held for a request that has not run yet.
    Granted(Ticket),
    Held(Ticket),
    /// Asked for and given up. The origin's operations are refused until it unlocks.
    Withdrawn,
}

/// A long request whose reply waits for its transfer, or for that of an earlier one.
struct Unfinished {
    envelope: Envelope,
    response: Response,
    long: Long,
    is_done: bool,
}

#[derive(Default)]
pub struct OriginState {
    address: Address,
    /// Its position among the ranks of this node, once an active epoch has asked for that.
    place: OnceCell<Option<u32>>,
    waiting: VecDeque<Vec<u8>>,
    unfinished: VecDeque<Unfinished>,
    refusals: Refusals,
    pub lock: Lock,
    /// The target has posted, and the origin has not started.
    pub may_start: bool,
    /// The target has posted, and the origin has not completed.
    pub exposed: bool,
    /// The origin's part of the current exchange fence is complete.
    pub fenced: bool,
    /// How many requests have closed an active epoch.
    closings: u32,
    /// Farside is shutting down, and a request was waiting for what will never come.
    is_abandoned: bool,
}

/// What a waiting request holds at the target, its long put included.
fn bytes_held(frame: &[u8], body: Body<'_>) -> usize {
    match body {
        Body::Long(long) if long.is_get == 0 => frame.len() + long.len as usize,
        _ => frame.len(),
    }
}

fn conflict(one: Long, other: Long) -> bool {
    let end = |long: Long| long.offset.saturating_add(long.len.into());
    (one.is_get == 0 || other.is_get == 0) && one.offset < end(other) && other.offset < end(one)
}

impl OriginState {
    pub fn new(address: Address) -> Self {
        Self { address, ..Self::default() }
    }

    pub fn address(&self) -> Address {
        self.address
    }

    pub fn show_admission(&self, local: &LocalWindow) {
        let find = || Some(local.node_place(local.ranks.rank_of(self.address)?)? as u32);
        if let Some(place) = *self.place.get_or_init(find) {
            admission::show_to(local, place as usize, self.closings, self.may_start);
        }
    }

    fn count_closing(&mut self, local: &LocalWindow) {
        self.closings = self.closings.wrapping_add(1);
        self.show_admission(local);
    }

    /// Whether a request waits for this rank's post or fence.
    pub fn is_ahead(&self) -> bool {
        !self.waiting.is_empty()
            && self.unfinished.is_empty()
            && !matches!(self.lock, Lock::Queued(_))
    }

    /// `frame` is the whole message, of which the two others are the decoded parts.
    #[inline(always)]
    pub fn handle_request(
        &mut self,
        (envelope, body): (Envelope, Body<'_>),
        frame: &[u8],
        common: &mut Common,
        context: &mut Context<'_>,
    ) -> Result<()> {
        if self.is_abandoned {
            return self.discard(body, context);
        }
        if self.waiting.is_empty() && self.admit(envelope, body, common, context.local)? {
            return self.run(envelope, body, context);
        }
        context.lender.waiting += bytes_held(frame, body);
        self.waiting.push_back(context.out.pool.copy(frame));
        Ok(())
    }

    pub fn handle_transferred(
        &mut self,
        tag: u16,
        common: &mut Common,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let is_ours = |request: &&mut Unfinished| !request.is_done && { request.long.tag } == tag;
        self.unfinished.iter_mut().find(is_ours).expect("it was started here").is_done = true;
        while let Some(request) = self.unfinished.pop_front_if(|request| request.is_done) {
            self.finish(request.envelope, request.response, context)?;
        }
        self.resume(common, context)
    }

    /// Whether the next request may run now.
    #[inline(always)]
    fn admit(
        &mut self,
        envelope: Envelope,
        body: Body<'_>,
        common: &mut Common,
        local: &LocalWindow,
    ) -> Result<bool> {
        if envelope.stamp.wrapping_sub(common.fences) as i32 > 0
            || (!self.unfinished.is_empty() && self.would_overtake(body))
        {
            return Ok(false);
        }
        let kind = match envelope.opening {
            None => return Ok(true),
            Some(Opening::Start) => return Ok(mem::take(&mut self.may_start)),
            Some(Opening::Lock(kind)) => kind,
        };
        self.lock = match self.lock {
            Lock::None => self.request_lock(kind, common, local),
            Lock::Granted(ticket) => Lock::Held(ticket),
            Lock::Held(_) => return damaged("it asks for a lock that its origin holds"),
            unchanged @ (Lock::Queued(_) | Lock::Withdrawn) => unchanged,
        };
        Ok(!matches!(self.lock, Lock::Queued(_)))
    }

    /// Only long transfers that cannot affect each other run side by side.
    fn would_overtake(&self, body: Body<'_>) -> bool {
        let Body::Long(long) = body else { return true };
        self.unfinished.iter().any(|earlier| !earlier.is_done && conflict(earlier.long, long))
    }

    fn request_lock(&self, kind: LockKind, common: &mut Common, local: &LocalWindow) -> Lock {
        let lock = &local.own.control.header.lock;
        let ticket = lock.request(kind);
        if lock.is_granted(ticket) {
            return Lock::Held(ticket);
        }
        common.lock_queue.push_back(self.address);
        Lock::Queued(ticket)
    }

    /// Runs the waiting requests, as far as they may run.
    pub fn resume(&mut self, common: &mut Common, context: &mut Context<'_>) -> Result<()> {
        while let Some(frame) = self.waiting.pop_front() {
            let (envelope, body) = request_in(&frame);
            if !self.admit(envelope, body, common, context.local)? {
                self.waiting.push_front(frame);
                break;
            }
            context.lender.waiting -= bytes_held(&frame, body);
            self.run(envelope, body, context)?;
            context.out.pool.give_copy(frame);
        }
        Ok(())
    }

    /// Drops the waiting requests. Those that follow them depend on them, so they go too.
    pub fn abandon(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.is_abandoned |= !self.waiting.is_empty() && self.unfinished.is_empty();
        while let Some(frame) = self.is_abandoned.then(|| self.waiting.pop_front()).flatten() {
            let (_, body) = request_in(&frame);
            context.lender.waiting -= bytes_held(&frame, body);
            self.discard(body, context)?;
        }
        Ok(())
    }

    /// Drops a request without a reply. MPI cannot take back a long transfer that the origin has
    /// begun, so that is refused.
    fn discard(&mut self, body: Body<'_>, context: &mut Context<'_>) -> Result<()> {
        self.refusals.all = true;
        if let Body::Long(_) = body { self.run(Envelope::default(), body, context) } else { Ok(()) }
    }

    #[inline(always)]
    fn run(&mut self, envelope: Envelope, body: Body<'_>, context: &mut Context<'_>) -> Result<()> {
        let mut response = Response { reply: context.out.pool.take(), faults: Vec::new() };
        if let Lock::Withdrawn = self.lock {
            self.refusals.all = true;
            let is_bare = body == Body::Records(&[]) && envelope.signal.is_none();
            if envelope.opening.is_some() || !is_bare {
                context.out.send(self.address, context.local.id, Message::Withdrawn);
            }
        }
        if envelope.wants_credit {
            context.handle_shortage(self.address);
        }
        match body {
            Body::Records(records) => {
                let longest = context.routing.mpi.frame;
                serve(context.local, records, longest, &mut self.refusals, &mut response)?;
                self.finish(envelope, response, context)
            }
            Body::Long(long) => {
                self.start_transfer(long, &mut response, context)?;
                self.unfinished.push_back(Unfinished { envelope, response, long, is_done: false });
                Ok(())
            }
        }
    }

    fn start_transfer(
        &self,
        Long { offset, len, guard, tag, is_get }: Long,
        response: &mut Response,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let run = Run::block(offset as isize, len as usize);
        if !(1..=context.routing.mpi.long_piece).contains(&run.len) || tag == Tags::FRAMES {
            return damaged("no such long transfer");
        }
        let transfer =
            Transfer { window: context.local.id, peer: self.address, tag, len, at_origin: false };
        let mut memory = None;
        if !self.refusals.include(guard) {
            memory = context.local.exposed.view().lease(run.offset, run.len);
            if memory.is_none() {
                response.refuse(Some(run), 0);
            }
        }
        // The origin's end of a refused transfer must complete all the same.
        context.out.queue.push_back(match (memory, is_get != 0) {
            (Some(memory), true) => Output::Send(transfer, memory.read_only()),
            (Some(memory), false) => Output::Receive(transfer, memory),
            (None, true) => Output::Send(transfer, Lease::of(Source::of(&[]))),
            (None, false) => Output::Discard(transfer),
        });
        Ok(())
    }

    #[inline(always)]
    fn finish(
        &mut self,
        envelope: Envelope,
        Response { reply, faults }: Response,
        Context { local, out, .. }: &mut Context<'_>,
    ) -> Result<()> {
        if let Some(signal) = envelope.signal.filter(|_| !self.refusals.all) {
            local.own.control.header.signals[usize::from(signal)].fetch_add(1, Release);
        }
        match (envelope.closing, self.lock) {
            (None, _) => {}
            (Some(Closing::Unlock), Lock::Held(ticket)) => {
                local.own.control.header.lock.report_hold(ticket.passed_at);
                local.own.control.header.lock.release(ticket.kind);
                self.lock = Lock::None;
            }
            (Some(Closing::Unlock), Lock::Withdrawn) => {
                (self.lock, self.refusals.all) = (Lock::None, false);
            }
            (Some(Closing::Complete), _) if self.exposed => {
                self.exposed = false;
                self.count_closing(local);
                local.tallies.exposed_to.add(-1);
            }
            (Some(Closing::Fence(announced)), _) if !self.fenced => {
                self.fenced = true;
                self.count_closing(local);
                local.fence_balance().fetch_add(Exchange::weight(announced), Release);
            }
            _ => return damaged("it closes an epoch that is not open"),
        }
        for fault in faults {
            out.send(self.address, local.id, Message::Fault(fault));
        }
        if envelope.wants_reply {
            out.send_in(reply, self.address, local.id, Message::Reply(&[]));
        } else {
            out.pool.give(reply);
        }
        Ok(())
    }
}

/// The parts of a frame that has been put aside.
fn request_in(frame: &[u8]) -> (Envelope, Body<'_>) {
    match Message::decode(frame) {
        Ok((_, Message::Request(envelope, body))) => (envelope, body),
        _ => unreachable!("only requests wait"),
    }
}
