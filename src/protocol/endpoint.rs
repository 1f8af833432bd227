//! One process's end of the protocol: routes each input to the state machines of its window.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::barrier::Barrier;
use super::origin::Channel;
use super::output::{Output, Outputs, Pool, Transfer};
use super::target::{Context, Target};
use super::wire::{HEADER, Message, damaged};
use super::{
    Address, BarrierKind, Claim, Dispatch, Limits, Link, LongTransfer, Receipt, Site, Tags,
    WindowId,
};
use crate::error::Result;
use crate::recent_map::RecentMap;
use crate::sync::Thread;

/// More would only bury a report.
const REPORTED_CLAIMS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Open,
    /// Closed here, with replies still to come.
    Draining,
    /// In the closing barrier; once that ends, nothing more is on its way.
    Leaving,
}

struct WindowState {
    site: Arc<Site>,
    channels: RecentMap<Address, Channel>,
    target: Target,
    barriers: [Barrier; BarrierKind::COUNT],
    life: Life,
}

impl WindowState {
    #[inline(always)]
    fn channel_to(&mut self, address: Address) -> Result<&mut Channel> {
        self.channels.get_mut(address).map_or_else(|| damaged("it answers nothing"), Ok)
    }
}

pub struct Endpoint {
    /// The most that any link may use.
    limits: Limits,
    tags: Arc<Tags>,
    windows: RecentMap<WindowId, Box<WindowState>>,
    /// Frames from peers that finished creating a window before this rank did.
    early: FxHashMap<WindowId, Vec<(Address, Vec<u8>)>>,
    /// Windows at which a remote origin waits for the lock. A neighbour's unlock is only a store,
    /// so these have to be polled.
    contended: Vec<WindowId>,
    /// The channels of all windows.
    channels: usize,
    out: Outputs,
}

impl Endpoint {
    pub fn new(limits: Limits, tags: Arc<Tags>) -> Self {
        let (windows, early, contended, out) = Default::default();
        Self { limits, tags, windows, early, contended, channels: 0, out }
    }

    /// The next thing for the transport to do.
    #[inline]
    pub fn poll_output(&mut self) -> Option<Output> {
        self.out.queue.pop_front()
    }

    pub fn pool(&mut self) -> &mut Pool {
        &mut self.out.pool
    }

    pub fn requests(&self) -> u64 {
        self.out.requests
    }

    pub fn channels(&self) -> usize {
        self.channels
    }

    /// For when the transport has halted.
    pub fn forget_all(&mut self) {
        (self.windows, self.early, self.contended) = Default::default();
        self.out = Outputs { requests: self.out.requests, ..Outputs::default() };
    }

    pub fn has_windows(&self) -> bool {
        !self.windows.is_empty()
    }

    pub fn has_lock_queues(&self) -> bool {
        !self.contended.is_empty()
    }

    pub fn register(&mut self, site: Arc<Site>) -> Result<()> {
        let id = site.id;
        let (channels, target, barriers) = Default::default();
        self.windows.insert(
            id,
            Box::new(WindowState { site, channels, target, barriers, life: Life::Open }),
        );
        let early = self.early.remove(&id).unwrap_or_default();
        early.iter().try_for_each(|(from, frame)| self.handle_frame(*from, frame))
    }

    /// Runs `step` on a window, then whatever that has made possible. `None` if it is not known.
    #[inline(always)]
    fn step<R>(
        &mut self,
        id: WindowId,
        step: impl FnOnce(&mut WindowState, &Tags, &Limits, &mut Outputs) -> Result<R>,
    ) -> Result<Option<R>> {
        let Some(window) = self.windows.get_mut(id) else { return Ok(None) };
        let (limits, out) = (&self.limits, &mut self.out);
        let result = step(window, &self.tags, limits, out)?;
        if window.target.has_lock_queue() || window.life != Life::Open {
            self.follow_up(id)?;
        }
        Ok(Some(result))
    }

    #[inline(never)]
    fn follow_up(&mut self, id: WindowId) -> Result<()> {
        let window = self.windows.get_mut(id).expect("it has just made a step");
        let (site, limits, out) = (&*window.site, &self.limits, &mut self.out);
        if window.target.has_lock_queue() {
            window.target.grant_locks(&mut Context { site, limits, out })?;
            if !self.contended.contains(&id) {
                self.contended.push(id);
            }
        }
        if window.life == Life::Draining && window.channels.values().all(Channel::is_idle) {
            window.life = Life::Leaving;
            window.barriers[BarrierKind::Close as usize].enter(BarrierKind::Close, site, out);
        }
        if window.life == Life::Leaving && site.barriers(BarrierKind::Close) > 0 {
            self.channels -= window.channels.values().len();
            self.windows.remove(id);
        }
        Ok(())
    }

    fn step_target(
        &mut self,
        id: WindowId,
        step: impl FnOnce(&mut Target, &mut Context<'_>) -> Result<()>,
    ) -> Result<()> {
        let step = |window: &mut WindowState, _: &_, limits: &_, out: &mut _| {
            step(&mut window.target, &mut Context { site: &window.site, limits, out })
        };
        self.step(id, step).map(drop)
    }

    pub fn handle_frame(&mut self, from: Address, frame: &[u8]) -> Result<()> {
        let (id, message) = Message::decode(frame)?;
        let handled = self.step(id, |window, tags, limits, out| {
            let site = &*window.site;
            match message {
                Message::Request(envelope, body) => {
                    let context = &mut Context { site, limits, out };
                    window.target.handle_request(from, (envelope, body), frame, context)?;
                }
                Message::Reply(bytes) => window.channel_to(from)?.handle_reply(bytes, tags, out)?,
                Message::Fault(fault) => window.channel_to(from)?.handle_fault(fault),
                Message::Barrier { kind, round } => {
                    window.barriers[kind as usize].handle_arrival(round, kind, site, out);
                }
                Message::AskExtent => out.send(from, id, Message::Extent(site.own.extent)),
                Message::Extent(extent) => drop(window.channel_to(from)?.link().extent.set(extent)),
                Message::AskClaims => {
                    let mut claims = window.target.claims(site);
                    claims.sort_by_key(|claim| claim.is_queued());
                    claims.truncate(
                        REPORTED_CLAIMS.min((limits.frame - HEADER) / size_of::<Claim>()),
                    );
                    out.send(from, id, Message::Claims(bytemuck::cast_slice(&claims)));
                }
                Message::Claims(bytes) => {
                    let claims =
                        bytes.chunks_exact(size_of::<Claim>()).map(bytemuck::pod_read_unaligned);
                    *site.tallies.claims.lock() = Some(claims.collect());
                }
            }
            Ok(())
        })?;
        // An answer for an unknown window comes after its close, not before its creation.
        let is_early =
            matches!(message, Message::Request(..) | Message::Barrier { .. } | Message::AskExtent);
        if handled.is_none() && is_early {
            self.early.entry(id).or_default().push((from, frame.to_vec()));
        }
        Ok(())
    }

    pub fn handle_transferred(&mut self, transfer: Transfer) -> Result<()> {
        if !transfer.at_origin {
            return self.step_target(transfer.window, |target, context| {
                target.handle_transferred(transfer, context)
            });
        }
        let step = |window: &mut WindowState, tags: &_, _: &_, out: &mut _| {
            window.channel_to(transfer.peer)?.handle_transferred(transfer.tag, tags, out);
            Ok(())
        };
        self.step(transfer.window, step).map(drop)
    }

    /// Grants the locks that neighbours have released. Returns whether there were any.
    pub fn poll_locks(&mut self) -> Result<bool> {
        let mut granted = false;
        for index in (0..self.contended.len()).rev() {
            let mut queued = false;
            self.step_target(self.contended[index], |target, context| {
                granted |= target.grant_locks(context)?;
                queued = target.has_lock_queue();
                Ok(())
            })?;
            if !queued {
                self.contended.swap_remove(index);
            }
        }
        Ok(granted)
    }

    /// Runs `send` on the link's channel with the current stamp, unless the window is closed.
    #[inline(always)]
    fn on_channel(
        &mut self,
        link: &Arc<Link>,
        send: impl FnOnce(&mut Channel, u32, &mut Outputs),
    ) -> Option<Receipt> {
        let window =
            self.windows.get_mut(link.window).filter(|window| window.life == Life::Open)?;
        let stamp = window.target.fences();
        let channel = window.channels.get_or_insert_with(link.address, || {
            self.channels += 1;
            Channel::new(link.clone())
        });
        send(channel, stamp, &mut self.out);
        Some(channel.receipt())
    }

    /// The link's positions, or `None` once its window is closed.
    pub fn receipt(&mut self, link: &Arc<Link>) -> Option<Receipt> {
        self.on_channel(link, |_, _, _| {})
    }

    pub fn send(
        &mut self,
        link: &Arc<Link>,
        dispatch: Dispatch,
        thread: &'static Thread,
    ) -> Receipt {
        let send =
            |channel: &mut Channel, stamp, out: &mut _| channel.send(dispatch, stamp, thread, out);
        self.on_channel(link, send).unwrap_or_default()
    }

    /// See [`Channel::flush_since`].
    pub fn flush_since(&mut self, link: &Arc<Link>, since: u64, thread: &'static Thread) -> u64 {
        let mut position = 0;
        self.on_channel(link, |channel, stamp, out| {
            position = channel.flush_since(since, stamp, thread, out)
        });
        position
    }

    pub fn send_long(
        &mut self,
        link: &Arc<Link>,
        local: LongTransfer,
        offset: isize,
        tag: u16,
    ) -> Receipt {
        let send = |channel: &mut Channel, stamp, out: &mut _| {
            channel.send_long(local, offset, tag, stamp, out)
        };
        self.on_channel(link, send).unwrap_or_default()
    }

    pub fn ask_extent(&mut self, link: &Arc<Link>) {
        self.on_channel(link, |_, _, out| out.send(link.address, link.window, Message::AskExtent));
    }

    pub fn ask_claims(&mut self, id: WindowId, target: Address) {
        self.out.send(target, id, Message::AskClaims);
    }

    pub fn post(&mut self, id: WindowId, origins: impl IntoIterator<Item = Address>) -> Result<()> {
        self.step_target(id, |target, context| {
            origins.into_iter().try_for_each(|origin| target.post(origin, context))
        })
    }

    pub fn finish_fence(&mut self, id: WindowId) -> Result<()> {
        self.step_target(id, Target::finish_fence)
    }

    pub fn enter_barrier(&mut self, id: WindowId, kind: BarrierKind) {
        if let Some(window) = self.windows.get_mut(id) {
            window.barriers[kind as usize].enter(kind, &window.site, &mut self.out);
        }
    }

    /// Serves the window until every rank has closed it, and then forgets it.
    pub fn close(&mut self, id: WindowId) -> Result<()> {
        let step = |window: &mut WindowState, _: &_, _: &_, _: &mut _| {
            window.life = Life::Draining;
            Ok(())
        };
        self.step(id, step).map(drop)
    }

    /// For shutdown, once no more requests can come; see [`Target::abandon_waiting`].
    pub fn abandon_waiting(&mut self) -> Result<()> {
        let (limits, out) = (&self.limits, &mut self.out);
        self.windows.values_mut().try_for_each(|window| {
            window.target.abandon_waiting(&mut Context { site: &window.site, limits, out })
        })
    }

    pub fn is_transferring(&self, id: WindowId, region: &Range<usize>) -> bool {
        self.target(id).is_some_and(|target| target.is_transferring(region))
    }

    /// For stall reports.
    pub fn target(&self, id: WindowId) -> Option<&Target> {
        self.windows.get(id).map(|window| &window.target)
    }

    /// Whether a peer is in a barrier of this `kind` that this rank has not entered. Fences count
    /// in all their forms. It takes a site, as windows of different networks can have the same id.
    pub fn has_unmet_peer(&self, site: &Site, kind: BarrierKind) -> bool {
        self.windows.get(site.id).filter(|window| ptr::eq(&*window.site, site)).is_some_and(
            |window| {
                window.barriers[kind as usize].has_unmet_partner()
                    || (kind == BarrierKind::Fence && window.target.has_unmet_origin())
            },
        )
    }

    /// For stall reports: the rank that a barrier is waiting to hear from.
    pub fn awaited(&self, id: WindowId, kind: BarrierKind) -> Option<u32> {
        let window = self.windows.get(id)?;
        window.barriers[kind as usize].awaited(&window.site)
    }
}
