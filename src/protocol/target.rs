//! The target's state machine: it serves each origin's requests in order, once they may run.
//!
//! A request waits, with all behind it, for its lock, for the target's post, or for the target to
//! finish a fence that the origin has finished. So none of the three costs a message of its own.
//! The origin's credit bounds what waits.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::Release;

use super::output::{Output, Outputs, Transfer};
use super::serve::{Response, serve};
use super::wire::{Body, Closing, Envelope, Long, Message, Opening, damaged};
use super::{Address, Claim, Limits, Site};
use crate::error::Result;
use crate::memory::{Run, Source};
use crate::recent_map::RecentMap;
use crate::sync::{LockKind, Ticket, Turn};

/// An offset that no window exposes.
const NOWHERE: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
enum Lock {
    #[default]
    None,
    Queued(Ticket),
    /// Held for a request that has not run yet.
    Granted(LockKind),
    Held(LockKind),
}

/// A request that has run, but whose reply and closing wait for a long transfer: its own or that
/// of an earlier request.
struct Unfinished {
    envelope: Envelope,
    response: Response,
    /// The tag of its transfer, and the addresses that it touches.
    transfer: Option<(u16, Range<usize>)>,
}

/// What the target knows about one origin.
#[derive(Default)]
struct Visitor {
    address: Address,
    waiting: VecDeque<Vec<u8>>,
    unfinished: VecDeque<Unfinished>,
    lock: Lock,
    /// The target has posted, and the origin has not started.
    may_start: bool,
    /// The target has posted, and the origin has not completed.
    exposed: bool,
    /// The origin's part of the current exchange fence is complete.
    fenced: bool,
}

/// What all visitors of a window share.
#[derive(Default)]
struct Common {
    /// Exchange fences finished here.
    fences: u32,
    /// Visitors with a `Lock::Queued`, in the order of their tickets.
    lock_queue: VecDeque<Address>,
}

/// The surroundings of a step of the state machine.
pub struct Context<'a> {
    pub site: &'a Site,
    /// The most that any origin may ask for.
    pub limits: &'a Limits,
    pub out: &'a mut Outputs,
}

#[derive(Default)]
pub struct Target {
    visitors: RecentMap<Address, Visitor>,
    common: Common,
}

impl Target {
    #[inline(always)]
    fn visitor(&mut self, address: Address) -> (&mut Visitor, &mut Common) {
        let new = || Visitor { address, ..Visitor::default() };
        (self.visitors.get_or_insert_with(address, new), &mut self.common)
    }

    pub fn fences(&self) -> u32 {
        self.common.fences
    }

    /// `frame` is the whole message, of which the two others are the decoded parts.
    #[inline(always)]
    pub fn handle_request(
        &mut self,
        from: Address,
        (envelope, body): (Envelope, Body<'_>),
        frame: &[u8],
        context: &mut Context<'_>,
    ) -> Result<()> {
        let (visitor, common) = self.visitor(from);
        if visitor.waiting.is_empty() && visitor.admit(envelope, common, context.site)? {
            return visitor.run(envelope, body, context);
        }
        let mut copy = context.out.pool.take();
        frame.clone_into(&mut copy);
        visitor.waiting.push_back(copy);
        Ok(())
    }

    pub fn handle_transferred(
        &mut self,
        transfer: Transfer,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let (visitor, _) = self.visitor(transfer.peer);
        let mut transfers = visitor.unfinished.iter_mut().map(|request| &mut request.transfer);
        let ours =
            transfers.find(|ours| ours.as_ref().is_some_and(|(tag, _)| *tag == transfer.tag));
        *ours.expect("the transfer was started here") = None;
        while visitor.unfinished.front().is_some_and(|request| request.transfer.is_none()) {
            let request = visitor.unfinished.pop_front().expect("just seen");
            visitor.finish(request, context)?;
        }
        Ok(())
    }

    pub fn has_lock_queue(&self) -> bool {
        !self.common.lock_queue.is_empty()
    }

    /// Runs the requests whose turn at the lock has come. Returns whether there were any.
    pub fn grant_locks(&mut self, context: &mut Context<'_>) -> Result<bool> {
        let mut granted = false;
        while let Some(&first) = self.common.lock_queue.front() {
            let (visitor, common) = self.visitor(first);
            let Lock::Queued(ticket) = &mut visitor.lock else {
                unreachable!("it is in the queue")
            };
            match context.site.own.control.header.lock.poll(ticket) {
                Turn::Granted => common.lock_queue.pop_front(),
                Turn::Waiting => break,
                Turn::Deferred => {
                    common.lock_queue.rotate_left(1);
                    continue;
                }
            };
            visitor.lock = Lock::Granted(ticket.kind);
            visitor.resume(common, context)?;
            granted = true;
        }
        Ok(granted)
    }

    pub fn post(&mut self, origin: Address, context: &mut Context<'_>) -> Result<()> {
        context.site.tallies.exposed_to.add(1);
        let (visitor, common) = self.visitor(origin);
        (visitor.may_start, visitor.exposed) = (true, true);
        visitor.resume(common, context)
    }

    /// Ends an exchange fence, which lets in the requests of the next epoch.
    pub fn finish_fence(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.common.fences = self.common.fences.wrapping_add(1);
        context.site.tallies.fenced.clear();
        self.visitors.values_mut().try_for_each(|visitor| {
            visitor.fenced = false;
            visitor.resume(&mut self.common, context)
        })
    }

    /// Drops the requests that wait for a lock or an epoch that will never come. Their long
    /// transfers are refused, as MPI cannot take back what the origin has begun to send.
    pub fn abandon_waiting(&mut self, context: &mut Context<'_>) -> Result<()> {
        for visitor in self.visitors.values_mut() {
            for frame in mem::take(&mut visitor.waiting) {
                if let (_, Message::Request(_, Body::Long(long))) = Message::decode(&frame)? {
                    let nowhere = Body::Long(Long { offset: NOWHERE, ..long });
                    visitor.run(Envelope::default(), nowhere, context)?;
                }
            }
        }
        Ok(())
    }

    /// Whether a long transfer touches any of these addresses.
    pub fn is_transferring(&self, region: &Range<usize>) -> bool {
        let requests = self.visitors.values().flat_map(|visitor| &visitor.unfinished);
        requests
            .filter_map(|request| request.transfer.as_ref())
            .any(|(_, range)| range.start < region.end && region.start < range.end)
    }

    pub fn has_fenced(&self, origin: Address) -> bool {
        self.visitors.get(origin).is_some_and(|visitor| visitor.fenced)
    }

    /// Whether an origin has reached a fence, or sent requests, ahead of this rank's fence or post.
    pub fn has_unmet_origin(&self) -> bool {
        self.visitors.values().any(|visitor| {
            visitor.fenced
                || !(visitor.waiting.is_empty() || matches!(visitor.lock, Lock::Queued(_)))
        })
    }

    pub fn is_exposed_to(&self, origin: Address) -> bool {
        self.visitors.get(origin).is_some_and(|visitor| visitor.exposed)
    }

    /// Every claim on this rank's lock, remote or mapped.
    pub fn claims(&self, site: &Site) -> Vec<Claim> {
        let remote = self.visitors.values().filter_map(|visitor| {
            let state = match visitor.lock {
                Lock::None => return None,
                Lock::Queued(ticket) => Claim::state(ticket.kind, true),
                Lock::Granted(kind) | Lock::Held(kind) => Claim::state(kind, false),
            };
            Some(Claim { rank: site.ranks.rank_of(visitor.address)?, state })
        });
        remote.chain(site.claims_on(site.place)).collect()
    }
}

impl Visitor {
    /// Whether the visitor's next request may run now.
    #[inline(always)]
    fn admit(&mut self, envelope: Envelope, common: &mut Common, site: &Site) -> Result<bool> {
        if envelope.stamp.wrapping_sub(common.fences) as i32 > 0 {
            return Ok(false);
        }
        let kind = match envelope.opening {
            None => return Ok(true),
            Some(Opening::Start) => return Ok(mem::take(&mut self.may_start)),
            Some(Opening::Lock(kind)) => kind,
        };
        let lock = &site.own.control.header.lock;
        self.lock = match self.lock {
            Lock::None => match lock.request(kind) {
                ticket if lock.is_granted(ticket) => Lock::Held(kind),
                ticket => {
                    common.lock_queue.push_back(self.address);
                    Lock::Queued(ticket)
                }
            },
            queued @ Lock::Queued(_) => queued,
            Lock::Granted(kind) => Lock::Held(kind),
            Lock::Held(_) => return damaged("it asks for a lock that its origin holds"),
        };
        Ok(matches!(self.lock, Lock::Held(_)))
    }

    fn resume(&mut self, common: &mut Common, context: &mut Context<'_>) -> Result<()> {
        while let Some(frame) = self.waiting.pop_front() {
            let (_, Message::Request(envelope, body)) = Message::decode(&frame)? else {
                unreachable!("only requests wait")
            };
            if !self.admit(envelope, common, context.site)? {
                self.waiting.push_front(frame);
                break;
            }
            self.run(envelope, body, context)?;
            context.out.pool.give(frame);
        }
        Ok(())
    }

    #[inline(always)]
    fn run(&mut self, envelope: Envelope, body: Body<'_>, context: &mut Context<'_>) -> Result<()> {
        let mut response = Response { reply: context.out.pool.take(), faults: Vec::new() };
        let transfer = match body {
            Body::Records(records) => {
                serve(context.site, records, context.limits.frame, &mut response)?;
                None
            }
            Body::Long(long) => {
                Some((long.tag, self.start_transfer(long, &mut response, context)?))
            }
        };
        let request = Unfinished { envelope, response, transfer };
        if request.transfer.is_none() && self.unfinished.is_empty() {
            return self.finish(request, context);
        }
        self.unfinished.push_back(request);
        Ok(())
    }

    /// Returns the addresses that the transfer touches.
    fn start_transfer(
        &self,
        long: Long,
        response: &mut Response,
        context: &mut Context<'_>,
    ) -> Result<Range<usize>> {
        let run = Run::block(long.offset as isize, long.len as usize);
        if !(1..=context.limits.long_piece).contains(&run.len) || long.tag == super::Tags::FRAMES {
            return damaged("no such long transfer");
        }
        let transfer = Transfer {
            window: context.site.id,
            peer: self.address,
            tag: long.tag,
            len: long.len,
            at_origin: false,
        };
        let memory = context.site.exposed.view().resolve(run);
        if memory.is_none() {
            response.refuse(run, 0);
        }
        // The origin's end of a refused transfer must complete all the same.
        context.out.queue.push_back(match (memory, long.is_get != 0) {
            (Some(memory), true) => Output::Send(transfer, memory.as_source()),
            (Some(memory), false) => Output::Receive(transfer, memory),
            (None, true) => Output::Send(transfer, Source::of(&[])),
            (None, false) => Output::Discard(transfer),
        });
        let start = long.offset as usize;
        Ok(if memory.is_some() { start..start + run.len } else { 0..0 })
    }

    #[inline(always)]
    fn finish(&mut self, request: Unfinished, context: &mut Context<'_>) -> Result<()> {
        let Unfinished { envelope, response: Response { reply, faults }, .. } = request;
        let Context { site, out, .. } = context;
        if let Some(signal) = envelope.signal {
            site.own.control.header.signals[usize::from(signal)].fetch_add(1, Release);
        }
        match (envelope.closing, self.lock) {
            (None, _) => {}
            (Some(Closing::Unlock), Lock::Held(kind)) => {
                site.own.control.header.lock.release(kind);
                self.lock = Lock::None;
            }
            (Some(Closing::Complete), _) if self.exposed => {
                self.exposed = false;
                site.tallies.exposed_to.add(-1);
            }
            (Some(Closing::Fence), _) if !self.fenced => {
                self.fenced = true;
                site.tallies.fenced.add(1);
            }
            _ => return damaged("it closes an epoch that is not open"),
        }
        for fault in faults {
            out.send(self.address, site.id, Message::Fault(fault));
        }
        if envelope.wants_reply {
            out.send_in(reply, self.address, site.id, Message::Reply(&[]));
        } else {
            out.pool.give(reply);
        }
        Ok(())
    }
}
