//! What an endpoint keeps for one window, and where each of that window's messages goes.

use std::sync::Arc;

use super::Process;
use crate::error::Result;
use crate::protocol::barrier::Barrier;
use crate::protocol::origin::{Channel, Sending};
use crate::protocol::target::TargetState;
use crate::protocol::wire::{self, HEADER, Message, damaged};
use crate::protocol::{Address, BarrierKind, Claim, Link, LocalWindow};
use crate::recent_map::RecentMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Open,
    /// Closed here, with replies still to come.
    Draining,
    /// In the closing barrier; once that ends, nothing more is on its way.
    Leaving,
}

pub(super) struct WindowState {
    pub local: Arc<LocalWindow>,
    pub channels: RecentMap<Address, Channel>,
    pub target: TargetState,
    pub barriers: [Barrier; BarrierKind::COUNT],
    pub life: Life,
}

impl WindowState {
    /// The link's channel, which is made at its first use, unless the window is closed.
    #[inline(always)]
    pub(super) fn open_channel(
        &mut self,
        link: &Arc<Link>,
    ) -> Option<(&mut Channel, &TargetState)> {
        let make = || Channel::new(link.clone());
        (self.life == Life::Open)
            .then(|| (self.channels.get_or_insert_with(link.address, make), &self.target))
    }

    /// The channel that an answer from `peer` is for, and what it needs to send more.
    #[inline(always)]
    pub(super) fn answered<'a>(
        &'a mut self,
        peer: Address,
        process: &'a mut Process,
    ) -> Result<(&'a mut Channel, Sending<'a>)> {
        let Some(channel) = self.channels.get_mut(peer) else {
            return damaged("it answers nothing");
        };
        Ok((channel, process.sending(peer, &self.target)))
    }

    #[inline(always)]
    pub(super) fn handle(
        &mut self,
        from: Address,
        message: Message<'_>,
        frame: &[u8],
        process: &mut Process,
    ) -> Result<()> {
        let local = &*self.local;
        match message {
            Message::Request(envelope, body) => {
                let context = &mut process.context(local);
                self.target.handle_request(from, (envelope, body), frame, context)
            }
            Message::Reply(bytes) => {
                let (channel, mut sending) = self.answered(from, process)?;
                channel.handle_reply(bytes, &mut sending)
            }
            Message::Barrier { kind, round } => {
                self.barriers[kind as usize].handle_arrival(round, kind, local, &mut process.out);
                Ok(())
            }
            _ => self.handle_rare(from, message, process),
        }
    }

    #[cold]
    fn handle_rare(
        &mut self,
        from: Address,
        message: Message<'_>,
        process: &mut Process,
    ) -> Result<()> {
        let local = &*self.local;
        match message {
            Message::Fault(fault) => self.answered(from, process)?.0.handle_fault(fault),
            Message::AskExtent => {
                process.out.send(from, local.id, Message::Extent(local.own.extent))
            }
            Message::Extent(extent) => {
                _ = self.answered(from, process)?.0.link().extent.set(extent)
            }
            Message::AskClaims(number) => {
                // The asker's own and the holders' matter most, if the frame cannot take all.
                let (mut claims, asker) = (self.target.claims(local), local.ranks.rank_of(from));
                claims.sort_by_key(|claim| (Some(claim.rank) != asker, claim.is_queued()));
                let frame = process.routing.limits(process.routing.route(from)).frame;
                claims.truncate((frame - HEADER) / size_of::<Claim>());
                let claims = Message::Claims(number, bytemuck::cast_slice(&claims));
                process.out.send(from, local.id, claims);
            }
            Message::Claims(number, bytes) => process.locks.answer(number, wire::read_all(bytes)),
            Message::Withdraw => {
                let ticket = self.target.handle_withdrawal(from, &mut process.context(local))?;
                ticket.inspect(|&ticket| process.locks.withdraw(local.own.control.clone(), ticket));
            }
            Message::Withdrawn => self.answered(from, process)?.0.handle_withdrawn(),
            _ => unreachable!("the callers handle the others"),
        }
        Ok(())
    }
}
