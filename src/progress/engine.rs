//! The engine of one network: an endpoint and its transport behind one lock.
//!
//! Any thread may poll it. A poll only tries the lock, so a call that comes back in through the
//! host's hook returns at once and the engine never recurses.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::{iter, mem};

use tracing::Level;
use tracing::level_filters::LevelFilter;

use super::queue::Queue;
use crate::error::{Error, Result};
use crate::protocol::wire::Message;
use crate::protocol::{
    Address, Dispatch, Endpoint, LaneBudget, Link, Output, Routing, Tags, WindowId,
};
use crate::sync::thread::Tally;
use crate::sync::{AtomicBool, OnceLock, SpinLock, Thread};
use crate::trace::event;
use crate::transport::{CallBox, Completion, InboxProbe, PollScope, Slot, Transport};

/// The polls between two *sweeps*, which send the operations that nobody flushes.
const SWEEP_POLLS: u64 = 1024;
/// The links that one sweep looks at. With many in use, each thus has time to fill its frames.
const SWEPT_LINKS: usize = 32;

/// What the engine has sent and received.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub frames_sent: u64,
    pub frames_received: u64,
    pub long_sent: u64,
    pub requests: u64,
    pub is_idle: bool,
}

/// A frame to trace once the lock is released, since a subscriber is user code.
struct Note {
    direction: &'static str,
    peer: Address,
    window: WindowId,
    kind: &'static str,
    bytes: usize,
}

struct State {
    endpoint: Endpoint,
    transport: Box<dyn Transport>,
    calls: Option<&'static CallBox>,
    completions: Queue<Completion>,
    /// Links that may have operations, each with its last request when it was last swept.
    listed: VecDeque<(Arc<Link>, Option<u64>)>,
    traffic: Traffic,
    notes: Vec<Note>,
    /// Once set, the endpoint is never used again.
    failure: Option<Error>,
    halted: bool,
}

pub struct Engine {
    state: SpinLock<State>,
    /// Links in whose lanes threads have left operations since the last sweep.
    newly_listed: Queue<Arc<Link>>,
    inbox_probe: Option<InboxProbe>,
    pub routing: Arc<Routing>,
    pub lane_budget: Arc<LaneBudget>,
    /// Whether polling can achieve anything. This and the next two are written under the lock.
    active: AtomicBool,
    /// Whether a window has a peer that is reached through the host MPI.
    uses_mpi: AtomicBool,
    /// Whether there is work that no new frame announces: a transfer or a queue for a lock. Polls
    /// trust the inbox probe only while this is false.
    urgent: AtomicBool,
    /// How often the engine has been polled. Threads that poll at the same time may undo each
    /// other's counts, so this is used only to guess whether others are polling.
    pub(super) polls: Tally,
    /// The requests that have come through the host MPI.
    pub(super) mpi_requests: Tally,
    /// The next engine in the list of the process.
    pub(super) next: OnceLock<Arc<Self>>,
}

/// Whether a poll also sends the operations that nobody has flushed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sweep {
    Never,
    Sometimes,
    Now,
}

/// What came of a poll.
pub enum Polled {
    Worked,
    Idle,
    /// Another thread holds the engine, or this one does further up its stack.
    Taken,
    Failed,
}

impl Engine {
    pub fn new(transport: Box<dyn Transport>, routing: Arc<Routing>, tags: Tags) -> Self {
        let lane_budget = Arc::new(LaneBudget::new(&routing));
        let endpoint = Endpoint::new(routing.clone(), lane_budget.clone(), tags);
        let inbox_probe = transport.inbox_probe();
        let state = State {
            endpoint,
            calls: transport.call_box(),
            transport,
            completions: Queue::default(),
            listed: VecDeque::new(),
            traffic: Traffic::default(),
            notes: Vec::new(),
            failure: None,
            halted: false,
        };
        Self {
            state: SpinLock::new(state),
            newly_listed: Queue::default(),
            inbox_probe,
            routing,
            lane_budget,
            active: AtomicBool::new(false),
            uses_mpi: AtomicBool::new(false),
            mpi_requests: Tally::default(),
            urgent: AtomicBool::new(false),
            polls: Tally::default(),
            next: OnceLock::new(),
        }
    }

    /// Shows whether the inbox holds a frame. `None` if there is no inbox.
    pub fn inbox_probe(&self) -> Option<InboxProbe> {
        self.inbox_probe
    }

    #[inline]
    pub(super) fn has_inbox_frames(&self) -> bool {
        self.inbox_probe.is_some_and(|probe| !probe.shows_nothing())
    }

    #[inline]
    pub(super) fn uses_mpi(&self) -> bool {
        self.uses_mpi.load(Relaxed)
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.active.load(SeqCst)
    }

    #[inline]
    pub fn is_urgent(&self) -> bool {
        self.urgent.load(Relaxed)
    }

    /// Has the engine send the link's operations if no flush comes.
    pub fn list(&self, link: &Arc<Link>) {
        self.newly_listed.push(link.clone());
    }

    /// Runs `step` on the endpoint and sends what it puts out.
    /// `None` if the engine has failed.
    #[inline(always)]
    pub(super) fn run<R>(
        &self,
        thread: &Thread,
        step: impl FnOnce(&mut Endpoint) -> Result<R>,
    ) -> Option<R> {
        let result = self.state.with(|state| {
            self.guarded(state, thread, PollScope::Quick, |state| step(&mut state.endpoint))
        });
        self.trace();
        result
    }

    /// See [`Progress::bypass`](super::Progress::bypass). `None` if the engine has failed.
    #[inline(always)]
    pub(super) fn bypass<R>(
        &self,
        step: impl FnOnce(&mut Endpoint, &mut dyn Transport) -> R,
    ) -> Option<R> {
        self.state.with(|State { endpoint, transport, failure, .. }| {
            failure.is_none().then(|| step(endpoint, &mut **transport))
        })
    }

    /// Polls and drains the queue, unless the engine is taken.
    #[inline(always)]
    pub(super) fn poll(&self, thread: &'static Thread, scope: PollScope, sweep: Sweep) -> Polled {
        let polls = self.polls.get() + 1;
        let sweeps =
            sweep == Sweep::Now || (sweep == Sweep::Sometimes && polls.is_multiple_of(SWEEP_POLLS));
        let polls_mpi = scope == PollScope::Thorough || (scope.includes_mpi() && self.uses_mpi());
        let has_no_inbox = || self.routing.neighbours.len() == 1;
        if !(sweeps || polls_mpi || self.is_urgent())
            && self.inbox_probe.map_or_else(has_no_inbox, InboxProbe::shows_nothing)
        {
            self.polls.set(polls);
            return Polled::Idle;
        }
        self.poll_locked(thread, scope, sweeps)
    }

    #[inline(never)]
    fn poll_locked(&self, thread: &'static Thread, scope: PollScope, sweeps: bool) -> Polled {
        let poll = |state: &mut State| {
            let mut worked = state.answer_call()?;
            self.polls.add(1);
            let report = &mut |completion| state.completions.push_mut(completion);
            state.transport.poll(scope, state.endpoint.pool(), report)?;
            while let Some(completion) = state.completions.pop_mut() {
                state.handle(completion, scope, &self.mpi_requests)?;
                worked = true;
            }
            if sweeps {
                state.sweep(&self.newly_listed, thread);
            }
            Ok(worked | (state.endpoint.has_lock_queues() && state.endpoint.poll_locks()?))
        };
        let Some(worked) = self.state.try_with(|state| self.guarded(state, thread, scope, poll))
        else {
            return Polled::Taken;
        };
        self.trace();
        worked.map_or(Polled::Failed, |worked| if worked { Polled::Worked } else { Polled::Idle })
    }

    /// Runs `step` unless the engine has failed, and makes its error or panic the engine's failure.
    /// An error is large, and passing one up on every poll would be a tenth of a round trip.
    #[inline(always)]
    fn guarded<R>(
        &self,
        state: &mut State,
        thread: &Thread,
        scope: PollScope,
        step: impl FnOnce(&mut State) -> Result<R>,
    ) -> Option<R> {
        if state.failure.is_some() {
            return None;
        }
        thread.in_engine.set(1);
        let whole = AssertUnwindSafe(|| {
            let outcome = match step(state) {
                Ok(result) => state.transmit(scope).map(|()| result),
                Err(error) => Err(error),
            };
            outcome.map_err(|error| state.failure = Some(error)).ok()
        });
        let result = panic::catch_unwind(whole).unwrap_or_else(|payload| {
            state.failure = Some(panicked(&*payload));
            None
        });
        thread.in_engine.set(0);
        let urgent = state.endpoint.has_lock_queues() || !state.transport.is_idle();
        let has_links = || !state.listed.is_empty() || !self.newly_listed.is_empty();
        let active = urgent || state.endpoint.is_in_use() || has_links();
        self.urgent.store(urgent, Relaxed);
        if active != self.active.load(Relaxed) {
            self.active.store(active, SeqCst);
        }
        let uses_mpi = state.endpoint.uses_mpi();
        if uses_mpi != self.uses_mpi() {
            self.uses_mpi.store(uses_mpi, Relaxed);
            state.transport.expect_mpi(uses_mpi);
        }
        result
    }

    /// Why `run` or `poll` has failed.
    #[cold]
    pub(super) fn failure(&self) -> Error {
        self.state.with(|state| state.failure.clone()).expect("it has failed")
    }

    /// Gives the notes to the subscriber. This may run in the host's progress loop, which the
    /// engine's holder may be waiting to enter, so a taken engine leaves them to that holder.
    #[inline]
    fn trace(&self) {
        #[cold]
        fn emit(engine: &Engine) {
            for Note { direction, peer, window, kind, bytes } in
                engine.state.try_with(|state| mem::take(&mut state.notes)).unwrap_or_default()
            {
                event!(TRACE, %window, peer, kind, bytes, "frame {direction}");
            }
        }
        if is_tracing() {
            emit(self);
        }
    }

    /// Stops the engine for good. Afterwards it touches no window and no buffer.
    pub(super) fn halt(&self, reason: &Error) {
        self.state.with(|state| {
            state.failure.get_or_insert_with(|| reason.clone());
            if !mem::replace(&mut state.halted, true) {
                state.transport.halt();
                state.endpoint.forget_all();
                state.listed.clear();
                while self.newly_listed.pop().is_some() {}
            }
        });
    }

    /// See [`Transport::release`]. The engine itself may be in use for as long as the process runs.
    pub fn release(&self) {
        self.state.with(|state| state.transport.release());
    }

    pub fn traffic(&self) -> Traffic {
        self.state.with(|state| Traffic {
            requests: state.endpoint.requests(),
            is_idle: state.transport.is_idle(),
            ..state.traffic
        })
    }
}

impl State {
    #[inline]
    fn answer_call(&mut self) -> Result<bool> {
        let Some(calls) = self.calls else { return Ok(false) };
        calls.answer(|request, payload, reply| self.endpoint.handle_call(request, payload, reply))
    }

    #[inline(always)]
    fn handle(
        &mut self,
        completion: Completion,
        scope: PollScope,
        mpi_requests: &Tally,
    ) -> Result<()> {
        match completion {
            Completion::Frame { from, slot } => {
                self.traffic.frames_received += 1;
                let frame = self.transport.frame(slot);
                note(&mut self.notes, "received", from, frame);
                if matches!(slot, Slot::Posted(_)) && Message::is_request(frame) {
                    mpi_requests.add(1);
                }
                self.endpoint.handle_frame(from, frame)?;
                // The answer first: recycling can wait.
                self.transmit(scope)?;
                self.transport.recycle(slot)
            }
            Completion::Transferred(transfer) => self.endpoint.handle_transferred(transfer),
        }
    }

    #[inline(always)]
    fn transmit(&mut self, scope: PollScope) -> Result<()> {
        while let Some(output) = self.endpoint.poll_output() {
            match &output {
                Output::Frame { to, frame } => {
                    self.traffic.frames_sent += 1;
                    note(&mut self.notes, "sent", *to, frame);
                }
                Output::Send(..) => self.traffic.long_sent += 1,
                Output::Receive(..) | Output::Discard(..) => {}
            }
            self.transport.transmit(output, scope, self.endpoint.pool())?;
        }
        Ok(())
    }

    /// Sends the lanes of links that have sent nothing since the last sweep, and forgets idle ones.
    fn sweep(&mut self, newly_listed: &Queue<Arc<Link>>, thread: &'static Thread) {
        self.listed.extend(iter::from_fn(|| newly_listed.pop()).map(|link| (link, None)));
        let mut swept = 0;
        for _ in 0..self.listed.len() {
            if swept == SWEPT_LINKS {
                break;
            }
            let (link, seen) = self.listed.pop_front().expect("so many are there");
            // Links of closed windows do not count, or they could come faster than they go.
            let Some(last_sent) = self.endpoint.last_sent(&link) else { continue };
            swept += 1;
            if last_sent.is_some() && last_sent == seen {
                if link.flags.try_unlist() {
                    link.trim(thread);
                    continue;
                }
                self.endpoint.send(&link, Dispatch::PUSH, thread);
            }
            self.listed.push_back((link, last_sent));
        }
    }
}

#[inline]
fn is_tracing() -> bool {
    Level::TRACE <= LevelFilter::current()
}

#[inline(always)]
fn note(notes: &mut Vec<Note>, direction: &'static str, peer: Address, frame: &[u8]) {
    if is_tracing()
        && let Ok((window, message)) = Message::decode(frame)
    {
        notes.push(Note { direction, peer, window, kind: message.name(), bytes: frame.len() });
    }
}

#[cold]
pub(super) fn panicked(payload: &(dyn Any + Send)) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    Error::Panic(text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message").into())
}
