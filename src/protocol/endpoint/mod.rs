//! One process's end of the protocol: routes each input to the state machines of its window.
//!
//! An engine owns its [`Endpoint`], and uses it under its lock. The endpoint has a `WindowState`
//! for each window with remote peers, and a `Process` with what those share.

mod links;
mod window;

use std::ptr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::window::{Life, WindowState};
use super::budget::{LaneBudget, Lender};
use super::locks::{Locks, Wait};
use super::origin::{Account, Channel, Sending};
use super::output::{Output, Outputs, Pool, Transfer};
use super::target::{CallRequest, Context, TargetState};
use super::wire::{self, HEADER, Message};
use super::{Address, BarrierKind, LocalWindow, Route, Routing, Tags, WindowId};
use crate::error::Result;
use crate::recent_map::RecentMap;

/// What all windows of an endpoint share.
struct Process {
    routing: Arc<Routing>,
    lanes: Arc<LaneBudget>,
    tags: Tags,
    accounts: RecentMap<Address, Account>,
    lender: Lender,
    locks: Locks,
    out: Outputs,
}

impl Process {
    #[inline]
    fn account(&mut self, peer: Address) -> &mut Account {
        self.accounts.get_or_insert_with(peer, || Account::new(&self.routing, peer))
    }

    #[inline]
    fn sending(&mut self, peer: Address, target: &TargetState) -> Sending<'_> {
        let account = self.accounts.get_or_insert_with(peer, || Account::new(&self.routing, peer));
        let (routing, tags, out) = (&*self.routing, &self.tags, &mut self.out);
        Sending { account, routing, tags, out, stamp: target.fences() }
    }

    #[inline]
    fn context<'a>(&'a mut self, local: &'a LocalWindow) -> Context<'a> {
        let Self { routing, lanes, lender, out, .. } = self;
        Context { local, routing, lanes, lender, out }
    }
}

pub struct Endpoint {
    process: Process,
    windows: RecentMap<WindowId, Box<WindowState>>,
    /// Frames from peers that finished creating a window before this rank did.
    early: FxHashMap<WindowId, Vec<(Address, Vec<u8>)>>,
    /// Windows at which a remote origin waits for the lock. A neighbour's unlock is only a store,
    /// so these have to be polled.
    contended: Vec<WindowId>,
    /// The notes of window creation that no thread has taken yet, by team and sender.
    notes: FxHashMap<(WindowId, Address), Vec<u8>>,
    /// The windows and creations that expect messages, by their slowest route.
    users: [usize; 2],
}

impl Endpoint {
    pub fn new(routing: Arc<Routing>, lanes: Arc<LaneBudget>, tags: Tags) -> Self {
        let (windows, early, contended, notes, accounts, lender, locks) = Default::default();
        let out = Outputs::new(routing.spare_bytes());
        let process = Process { routing, lanes, tags, accounts, lender, locks, out };
        Self { process, windows, early, contended, notes, users: [0; 2] }
    }

    /// The next thing for the transport to do.
    #[inline]
    pub fn poll_output(&mut self) -> Option<Output> {
        self.process.out.queue.pop_front()
    }

    pub fn pool(&mut self) -> &mut Pool {
        &mut self.process.out.pool
    }

    pub fn locks(&mut self) -> &mut Locks {
        &mut self.process.locks
    }

    pub fn requests(&self) -> u64 {
        self.process.out.requests
    }

    /// For when the transport has halted.
    pub fn forget_all(&mut self) {
        let Process { accounts, lender, locks, out, .. } = &mut self.process;
        (self.windows, self.early, self.contended, *accounts, *lender, *locks) = Default::default();
        self.notes.clear();
        self.users = [0; 2];
        *out = Outputs { requests: out.requests, ..Outputs::default() };
    }

    /// Whether messages are to be expected at all.
    pub fn is_in_use(&self) -> bool {
        self.users != [0; 2]
    }

    /// Whether messages are to be expected through the host MPI.
    pub fn uses_mpi(&self) -> bool {
        self.users[Route::Mpi as usize] > 0
    }

    /// Counts in a window or a creation whose slowest route this is, or counts it out.
    pub fn change_users(&mut self, route: Route, change: isize) {
        self.users[route as usize] = self.users[route as usize].wrapping_add_signed(change);
    }

    /// Adds to the stream of bytes that goes to another rank of a team while it creates a window.
    pub fn send_note(&mut self, to: Address, team: WindowId, bytes: &[u8]) {
        let Process { routing, out, .. } = &mut self.process;
        for piece in bytes.chunks(routing.limits(routing.route(to)).frame - HEADER) {
            out.send(to, team, Message::Note(piece));
        }
    }

    /// Fills `bytes` from the stream of another rank, if so many have come.
    pub fn take_note(&mut self, from: Address, team: WindowId, bytes: &mut [u8]) -> bool {
        let stream = self.notes.get_mut(&(team, from));
        let Some(stream) = stream.filter(|stream| stream.len() >= bytes.len()) else {
            return false;
        };
        bytes.copy_from_slice(stream.drain(..bytes.len()).as_slice());
        if stream.is_empty() {
            self.notes.remove(&(team, from));
        }
        true
    }

    pub fn has_lock_queues(&self) -> bool {
        !self.contended.is_empty() || self.process.locks.has_withdrawn_tickets()
    }

    pub fn register(&mut self, local: Arc<LocalWindow>) -> Result<()> {
        let id = local.id;
        self.change_users(local.slowest_route(), 1);
        let (channels, target, barriers) = Default::default();
        self.windows.insert(
            id,
            Box::new(WindowState { local, channels, target, barriers, life: Life::Open }),
        );
        let early = self.early.remove(&id).unwrap_or_default();
        early.iter().try_for_each(|(from, frame)| self.handle_frame(*from, frame))
    }

    /// Runs `step` on a window, then whatever that has made possible. `None` if it is not known.
    #[inline(always)]
    fn step<R>(
        &mut self,
        id: WindowId,
        step: impl FnOnce(&mut WindowState, &mut Process) -> Result<R>,
    ) -> Result<Option<R>> {
        let Some(window) = self.windows.get_mut(id) else { return Ok(None) };
        let result = step(window, &mut self.process)?;
        if window.target.has_lock_queue() || window.life != Life::Open {
            self.follow_up(id)?;
        }
        Ok(Some(result))
    }

    #[inline(never)]
    fn follow_up(&mut self, id: WindowId) -> Result<()> {
        let window = self.windows.get_mut(id).expect("it has just made a step");
        let (local, process) = (&*window.local, &mut self.process);
        if window.target.has_lock_queue() {
            window.target.grant_locks(&mut process.context(local))?;
            if !self.contended.contains(&id) {
                self.contended.push(id);
            }
        }
        if window.life == Life::Draining {
            for channel in window.channels.values_mut() {
                let sending = &mut process.sending(channel.link().address, &window.target);
                channel.ask_for_waived_reply(sending);
            }
        }
        if window.life == Life::Draining && window.channels.values().all(Channel::is_idle) {
            window.life = Life::Leaving;
            let barrier = &mut window.barriers[BarrierKind::Close as usize];
            barrier.enter(BarrierKind::Close, local, &mut process.out);
        }
        if window.life == Life::Leaving && local.barriers(BarrierKind::Close) > 0 {
            for channel in window.channels.values() {
                channel.close(process.account(channel.link().address));
            }
            let route = local.slowest_route();
            self.change_users(route, -1);
            self.windows.remove(id);
        }
        Ok(())
    }

    fn step_target(
        &mut self,
        id: WindowId,
        step: impl FnOnce(&mut TargetState, &mut Context<'_>) -> Result<()>,
    ) -> Result<()> {
        self.step(id, |window, process| {
            step(&mut window.target, &mut process.context(&window.local))
        })
        .map(drop)
    }

    pub fn handle_frame(&mut self, from: Address, frame: &[u8]) -> Result<()> {
        let (id, message) = Message::decode(frame)?;
        match message {
            Message::Credit(bytes) => {
                self.process.account(from).credit =
                    (bytes as usize).min(self.process.routing.budget);
            }
            Message::Waits(chain) => self.process.locks.receive_chain(wire::read_all(chain)),
            Message::Note(bytes) => self.notes.entry((id, from)).or_default().extend(bytes),
            _ => {
                let handled =
                    self.step(id, |window, process| window.handle(from, message, frame, process))?;
                // An answer for an unknown window comes after its close, not before its creation.
                let is_early = matches!(
                    message,
                    Message::Request(..) | Message::Barrier { .. } | Message::AskExtent
                );
                if handled.is_none() && is_early {
                    self.early.entry(id).or_default().push((from, frame.to_vec()));
                }
            }
        }
        Ok(())
    }

    pub fn handle_transferred(&mut self, transfer: Transfer) -> Result<()> {
        if !transfer.at_origin {
            return self.step_target(transfer.window, |target, context| {
                target.handle_transferred(transfer, context)
            });
        }
        let step = |window: &mut WindowState, process: &mut Process| {
            let (channel, mut sending) = window.answered(transfer.peer, process)?;
            channel.handle_transferred(transfer.tag, &mut sending);
            Ok(())
        };
        self.step(transfer.window, step).map(drop)
    }

    /// Grants the locks that neighbours have released. Returns whether there were any.
    pub fn poll_locks(&mut self) -> Result<bool> {
        let mut granted = self.process.locks.pass_on_withdrawn_tickets();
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

    /// Serves a call, whose origin has found its channel settled. Returns false if its memory is
    /// not exposed: a frame will then say so.
    #[inline(always)]
    pub fn handle_call(&mut self, request: CallRequest, payload: &[u8], reply: &mut [u8]) -> bool {
        let window = self.windows.get_mut(request.window);
        window.is_some_and(|window| request.serve(&window.local, payload, reply))
    }

    /// Returns the number with which to take the answer from [`locks`](Self::locks).
    pub fn ask_claims(&mut self, id: WindowId, target: Address) -> u32 {
        let number = self.process.locks.new_question();
        self.process.out.send(target, id, Message::AskClaims(number));
        number
    }

    /// Sends a chain of waits on to a process that holds up its last, if it fits a frame.
    pub fn send_chain(&mut self, to: Address, chain: &[Wait]) {
        let Process { routing, out, .. } = &mut self.process;
        if HEADER + size_of_val(chain) <= routing.limits(routing.route(to)).frame {
            out.send(to, WindowId::NONE, Message::Waits(bytemuck::cast_slice(chain)));
        }
    }

    pub fn post(&mut self, id: WindowId, origins: impl IntoIterator<Item = Address>) -> Result<()> {
        self.step_target(id, |target, context| {
            origins.into_iter().try_for_each(|origin| target.post(origin, context))
        })
    }

    pub fn finish_fence(&mut self, id: WindowId) -> Result<()> {
        self.step_target(id, TargetState::finish_fence)
    }

    pub fn enter_barrier(&mut self, id: WindowId, kind: BarrierKind) {
        if let Some(window) = self.windows.get_mut(id) {
            window.barriers[kind as usize].enter(kind, &window.local, &mut self.process.out);
        }
    }

    /// Serves the window until every rank has closed it, and then forgets it.
    pub fn close(&mut self, id: WindowId) -> Result<()> {
        let step = |window: &mut WindowState, _: &mut _| {
            window.life = Life::Draining;
            Ok(())
        };
        self.step(id, step).map(drop)
    }

    /// See [`TargetState::abandon_waiting`].
    pub fn abandon_waiting(&mut self) -> Result<()> {
        self.windows.values_mut().try_for_each(|window| {
            window.target.abandon_waiting(&mut self.process.context(&window.local))
        })
    }

    /// For stall reports.
    pub fn target(&self, id: WindowId) -> Option<&TargetState> {
        self.windows.get(id).map(|window| &window.target)
    }

    /// Whether a peer is in a barrier of this `kind` that this rank has not entered. Fences count
    /// in all their forms. It takes a local window, as windows of different networks can have the
    /// same id.
    pub fn has_unmet_peer(&self, local: &LocalWindow, kind: BarrierKind) -> bool {
        self.windows.get(local.id).filter(|window| ptr::eq(&*window.local, local)).is_some_and(
            |window| {
                window.barriers[kind as usize].has_unmet_partner()
                    || (kind == BarrierKind::Fence && window.target.has_unmet_origin())
            },
        )
    }

    /// For stall reports: the rank that a barrier is waiting to hear from.
    pub fn awaited(&self, id: WindowId, kind: BarrierKind) -> Option<u32> {
        let window = self.windows.get(id)?;
        window.barriers[kind as usize].awaited(kind, &window.local)
    }
}
