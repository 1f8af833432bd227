//! The target's side: it serves each origin's requests in order, once they may run.
//!
//! A request waits, with all behind it, for its lock, for the target's post, for the target to
//! finish a fence that the origin has finished, or for an earlier long transfer. So none of these
//! costs a message of its own. The origin's credit bounds what waits.
//!
//! Each window has a [`TargetState`], with an `OriginState` for each origin that has sent a
//! request. Only the engine touches them.

mod bulk;
mod call;
mod origin;
mod serve;

use std::collections::VecDeque;

pub use self::call::CallRequest;
use self::origin::{Lock, OriginState};
use super::budget::{LaneBudget, Lender};
use super::output::{Outputs, Transfer};
use super::wire::{Body, Envelope};
use super::{Address, Claim, LocalWindow, Routing, admission};
use crate::error::Result;
use crate::recent_map::RecentMap;
use crate::sync::{Ticket, TicketState};

/// What all origins of a window share.
#[derive(Default)]
struct Common {
    /// Exchange fences finished here.
    fences: u32,
    /// Origins with a `Lock::Queued`, in the order of their tickets.
    lock_queue: VecDeque<Address>,
}

/// The surroundings of a step of the state machine.
pub struct Context<'a> {
    pub local: &'a LocalWindow,
    pub routing: &'a Routing,
    pub lanes: &'a LaneBudget,
    pub lender: &'a mut Lender,
    pub out: &'a mut Outputs,
}

impl Context<'_> {
    fn handle_shortage(&mut self, origin: Address) {
        self.lender.handle_shortage(origin, self.routing, self.lanes, self.out);
    }
}

#[derive(Default)]
pub struct TargetState {
    origins: RecentMap<Address, OriginState>,
    common: Common,
}

impl TargetState {
    #[inline]
    fn origin(&mut self, address: Address) -> (&mut OriginState, &mut Common) {
        (self.origins.get_or_insert_with(address, || OriginState::new(address)), &mut self.common)
    }

    pub fn fences(&self) -> u32 {
        self.common.fences
    }

    /// `frame` is the whole message, and `request` its decoded parts.
    #[inline(always)]
    pub fn handle_request(
        &mut self,
        from: Address,
        request: (Envelope, Body<'_>),
        frame: &[u8],
        context: &mut Context<'_>,
    ) -> Result<()> {
        let (origin, common) = self.origin(from);
        origin.handle_request(request, frame, common, context)
    }

    pub fn handle_transferred(
        &mut self,
        transfer: Transfer,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let (origin, common) = self.origin(transfer.peer);
        origin.handle_transferred(transfer.tag, common, context)
    }

    /// Takes an origin out of the queue for the lock, and returns its ticket if it was there.
    pub fn handle_withdrawal(
        &mut self,
        from: Address,
        context: &mut Context<'_>,
    ) -> Result<Option<Ticket>> {
        let (origin, common) = self.origin(from);
        let Lock::Queued(ticket) = origin.lock else { return Ok(None) };
        common.lock_queue.retain(|&queued| queued != from);
        origin.lock = Lock::Withdrawn;
        origin.resume(common, context).map(|()| Some(ticket))
    }

    pub fn has_lock_queue(&self) -> bool {
        !self.common.lock_queue.is_empty()
    }

    /// Runs the requests whose turn at the lock has come. Returns whether there were any.
    pub fn grant_locks(&mut self, context: &mut Context<'_>) -> Result<bool> {
        let mut granted = false;
        while let Some(&first) = self.common.lock_queue.front() {
            let (origin, common) = self.origin(first);
            let Lock::Queued(ticket) = &mut origin.lock else { unreachable!("it is in the queue") };
            match context.local.own.control.header.lock.poll(ticket) {
                TicketState::Granted => common.lock_queue.pop_front(),
                TicketState::Waiting => break,
                TicketState::Deferred => {
                    common.lock_queue.rotate_left(1);
                    continue;
                }
            };
            origin.lock = Lock::Granted(*ticket);
            origin.resume(common, context)?;
            granted = true;
        }
        Ok(granted)
    }

    pub fn post(&mut self, origin: Address, context: &mut Context<'_>) -> Result<()> {
        context.local.tallies.exposed_to.add(1);
        let (origin, common) = self.origin(origin);
        (origin.may_start, origin.exposed) = (true, true);
        origin.show_admission(context.local);
        origin.resume(common, context)
    }

    /// Ends an exchange fence, which lets in the requests of the next epoch.
    pub fn finish_fence(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.common.fences = self.common.fences.wrapping_add(1);
        admission::show_fences(context.local, self.common.fences);
        self.origins.values_mut().try_for_each(|origin| {
            origin.fenced = false;
            origin.resume(&mut self.common, context)
        })
    }

    /// For shutdown: drops the requests that wait for a lock or an epoch that will never come.
    pub fn abandon_waiting(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.origins.values_mut().try_for_each(|origin| origin.abandon(context))
    }

    pub fn has_fenced(&self, origin: Address) -> bool {
        self.origins.get(origin).is_some_and(|origin| origin.fenced)
    }

    /// Whether an origin has reached a fence, or sent requests, ahead of this rank's fence or post.
    pub fn has_unmet_origin(&self) -> bool {
        self.origins.values().any(|origin| origin.fenced || origin.is_ahead())
    }

    pub fn is_exposed_to(&self, origin: Address) -> bool {
        self.origins.get(origin).is_some_and(|origin| origin.exposed)
    }

    /// Every claim on this rank's lock, remote or mapped.
    pub fn claims(&self, local: &LocalWindow) -> Vec<Claim> {
        let remote = self.origins.values().filter_map(|origin| {
            let state = match origin.lock {
                Lock::None | Lock::Withdrawn => return None,
                Lock::Queued(ticket) => Claim::state(ticket.kind, true, None),
                Lock::Granted(ticket) | Lock::Held(ticket) => {
                    Claim::state(ticket.kind, false, None)
                }
            };
            Some(Claim { rank: local.ranks.rank_of(origin.address())?, state })
        });
        remote.chain(local.claims_on(local.place)).chain(local.visitor_claims()).collect()
    }
}
