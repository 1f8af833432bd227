//! What issuing threads ask of the endpoint. Each call finds the channel of a link, and runs there.

use std::sync::Arc;

use super::Endpoint;
use super::window::Life;
use crate::memory::Sink;
use crate::protocol::origin::{Channel, Sending};
use crate::protocol::wire::{Bulk, Message};
use crate::protocol::{Address, Admission, Dispatch, Link, LongTransfer, Receipt, WindowId};
use crate::sync::Thread;

impl Endpoint {
    /// Runs `send` on the link's channel, unless the window is closed.
    #[inline(always)]
    fn on_channel<R>(
        &mut self,
        link: &Arc<Link>,
        send: impl FnOnce(&mut Channel, &mut Sending<'_>) -> R,
    ) -> Option<R> {
        let (channel, target) = self.windows.get_mut(link.window)?.open_channel(link)?;
        let sending = &mut self.process.sending(link.address, target);
        let result = send(channel, sending);
        if sending.account.is_tied_up() {
            self.ask_for_replies(link.address);
        }
        Some(result)
    }

    /// Wins back the credit that the idle channels to `peer` have used.
    #[cold]
    fn ask_for_replies(&mut self, peer: Address) {
        for window in self.windows.values_mut().filter(|window| window.life == Life::Open) {
            if let Some(channel) = window.channels.get_mut(peer) {
                channel.ask_for_reply(&mut self.process.sending(peer, &window.target));
            }
        }
    }

    /// See [`Channel::last_sent`]. The outer `None` means that the window is closed.
    pub fn last_sent(&mut self, link: &Arc<Link>) -> Option<Option<u64>> {
        self.on_channel(link, |channel, _| channel.last_sent())
    }

    pub fn send(
        &mut self,
        link: &Arc<Link>,
        dispatch: Dispatch,
        thread: &'static Thread,
    ) -> Receipt {
        self.on_channel(link, |channel, sending| channel.send(dispatch, thread, sending))
            .unwrap_or_default()
    }

    /// See [`Channel::settle`].
    #[inline]
    pub fn settle(&mut self, link: &Link) -> bool {
        let window = self.windows.get_mut(link.window).filter(|window| window.life == Life::Open);
        window.is_some_and(|window| {
            let channel = window.channels.get_mut(link.address);
            channel.is_some_and(|channel| channel.settle(window.target.fences()))
        })
    }

    /// See [`Channel::admission`].
    pub fn admission(&mut self, link: &Arc<Link>) -> Option<Admission> {
        let (channel, target) = self.windows.get_mut(link.window)?.open_channel(link)?;
        channel.admission(target.fences())
    }

    /// See [`Channel::try_push`].
    pub fn try_push(&mut self, link: &Arc<Link>, thread: &'static Thread) {
        self.on_channel(link, |channel, sending| channel.try_push(thread, sending));
    }

    /// See [`Channel::flush_since`].
    pub fn flush_since(
        &mut self,
        link: &Arc<Link>,
        since: u64,
        thread: &'static Thread,
    ) -> Receipt {
        self.on_channel(link, |channel, sending| channel.flush_since(since, thread, sending))
            .unwrap_or_default()
    }

    /// See [`Channel::send_bulk`].
    pub fn send_bulk(
        &mut self,
        link: &Arc<Link>,
        record: Bulk<'_>,
        old: Option<Sink<'static>>,
        thread: &'static Thread,
    ) -> Receipt {
        self.on_channel(link, |channel, sending| channel.send_bulk(record, old, thread, sending))
            .unwrap_or_default()
    }

    pub fn send_long(
        &mut self,
        link: &Arc<Link>,
        transfer: LongTransfer,
        thread: &'static Thread,
    ) -> Receipt {
        self.on_channel(link, |channel, sending| channel.send_long(transfer, thread, sending))
            .unwrap_or_default()
    }

    /// See [`Channel::withdraw`].
    pub fn withdraw(&mut self, link: &Arc<Link>, deadlock: String) {
        self.on_channel(link, |channel, sending| channel.withdraw(deadlock, sending.out));
    }

    /// The link to `peer` of a window, with whether it [wants the lock](Channel::wants_lock).
    pub fn link(&self, id: WindowId, peer: Address) -> Option<(&Link, bool)> {
        let channel = self.windows.get(id)?.channels.get(peer)?;
        Some((channel.link(), channel.wants_lock()))
    }

    pub fn ask_extent(&mut self, link: &Arc<Link>) {
        self.on_channel(link, |_, sending| {
            sending.out.send(link.address, link.window, Message::AskExtent);
        });
    }
}
