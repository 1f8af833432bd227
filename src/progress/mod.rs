//! Progress: the engines of a process, the ways of driving them, and their first failure.
//!
//! | Type | One for each | Who touches it |
//! |---|---|---|
//! | [`Progress`] | Process | Any thread |
//! | [`Engine`] | Network | Any thread; its endpoint and transport one at a time, under its lock |
//! | [`Pipeline`] | Window | One thread fills it, and any may drain it |
//! | [`Background`] | Process | Any thread may start or wake it |
//!
//! Engines are polled by threads that `wait`, by calls that a program may be polling with
//! (`pacing`), from the host's progress loop, and by the `background` thread.

mod background;
mod closed;
mod contention;
mod engine;
mod lifecycle;
mod pacing;
mod pipeline;
pub mod queue;
mod wait;

use std::iter;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

pub use background::{Background, HostAccess};
pub use closed::Closed;
pub use contention::Contention;
pub use engine::Engine;
pub use pipeline::{DeferredWord, Pipeline};

use self::closed::ClosedWindows;
use self::engine::{Polled, Sweep};
use crate::error::{Error, Result};
use crate::memory::Doorbell;
use crate::protocol::{Endpoint, Link};
use crate::sync::thread::Tally;
use crate::sync::{AtomicBool, Mutex, OnceLock, Thread, thread};
use crate::trace::event;
use crate::transport::{PollScope, Transport};

pub struct Progress {
    /// The head of a list that only grows, and keeps retired engines. Most programs have one.
    engines: OnceLock<Arc<Engine>>,
    /// The first failure, or that Farside has shut down.
    failure: OnceLock<Error>,
    /// Shutdown has begun: the engines still serve peers, but take no new work.
    closing: AtomicBool,
    pub background: Background,
    closed: ClosedWindows,
    /// The pipelines that may be on, which the background thread drains if they stand still.
    pipelines: Mutex<Vec<Arc<Pipeline>>>,
    /// How this process calls itself in what it prints.
    pub name: String,
    pub stall_after: Option<Duration>,
    /// Says whether another thread of the program might release a lock that the caller holds.
    pub other_threads: std::sync::OnceLock<fn() -> bool>,
    /// The open epochs that belong to no thread.
    pub owned_epochs: std::sync::atomic::AtomicIsize,
    started: Instant,
    /// What a simulator runs in place of spinning, yielding and reading the clock.
    pause: Option<fn()>,
    simulated_spins: Tally,
}

impl Progress {
    pub fn new(
        name: String,
        doorbell: &'static Doorbell,
        stall_after: Option<Duration>,
        pause: Option<fn()>,
    ) -> Self {
        let (engines, failure, closing, closed, pipelines) = Default::default();
        Self {
            engines,
            failure,
            closing,
            background: Background::new(doorbell),
            closed,
            pipelines,
            name,
            stall_after,
            other_threads: Default::default(),
            owned_epochs: Default::default(),
            started: Instant::now(),
            pause,
            simulated_spins: Tally::default(),
        }
    }

    pub fn add(&self, mut engine: Arc<Engine>) {
        let mut end = &self.engines;
        while let Err(refused) = end.set(engine) {
            (engine, end) = (refused, &end.get().expect("it was taken").next);
        }
    }

    #[inline]
    pub fn engines(&self) -> impl Iterator<Item = &Arc<Engine>> {
        let mut next = &self.engines;
        iter::from_fn(move || next.get().inspect(|engine| next = &engine.next))
    }

    /// Whether some window has peers that this process serves by messages.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.engines().any(|engine| engine.is_active())
    }

    /// Whether every peer of every window is on this host, so that polls and answers take only
    /// nanoseconds.
    #[inline]
    pub fn has_only_neighbours(&self) -> bool {
        !self.engines().any(|engine| engine.uses_mpi())
    }

    /// Runs `step` on an engine's endpoint and sends what it puts out.
    #[inline]
    pub fn run<R>(
        &self,
        engine: &Engine,
        thread: &Thread,
        step: impl FnOnce(&mut Endpoint) -> Result<R>,
    ) -> Result<R> {
        // Asked under the engine's lock, so that no request follows those that shutdown counts.
        let unless_closing = |endpoint: &mut Endpoint| match self.closing.load(Acquire) {
            true => Ok(None),
            false => step(endpoint).map(Some),
        };
        match engine.run(thread, unless_closing) {
            Some(Some(result)) => Ok(result),
            Some(None) => Err(self.wait_for_shutdown()),
            None => Err(self.fail(engine.failure())),
        }
    }

    /// Lets `step` ask an engine's endpoint, and use its transport directly. It must put out nothing.
    #[inline(always)]
    pub fn bypass<R>(
        &self,
        engine: &Engine,
        step: impl FnOnce(&mut Endpoint, &mut dyn Transport) -> R,
    ) -> Result<R> {
        engine.bypass(step).ok_or_else(|| self.fail(engine.failure()))
    }

    /// Lets `step` use an engine's transport if the link is [settled](Endpoint::settle), so that
    /// it overtakes nothing. Otherwise this gives the default.
    #[inline(always)]
    pub fn if_settled<R: Default>(
        &self,
        engine: &Engine,
        link: &Link,
        step: impl FnOnce(&mut dyn Transport) -> R,
    ) -> Result<R> {
        self.bypass(
            engine,
            |endpoint, transport| {
                if endpoint.settle(link) { step(transport) } else { R::default() }
            },
        )
    }

    /// Failing any sooner would let the caller free buffers that an engine may still fill.
    #[cold]
    fn wait_for_shutdown(&self) -> Error {
        self.wait_quietly(|| false).expect_err("only a failure ends this wait")
    }

    /// Whether `test` holds of the endpoint of a running engine. It works during shutdown too.
    pub fn any_endpoint(&self, test: impl Fn(&Endpoint) -> bool) -> bool {
        let ask = |endpoint: &mut Endpoint| Ok(test(endpoint));
        self.engines().any(|engine| engine.run(thread::current(), ask) == Some(true))
    }

    /// One poll of each engine that is free. Returns whether there was work.
    #[inline]
    pub fn poll(&self, thread: &'static Thread, scope: PollScope) -> bool {
        self.poll_all(thread, scope, Sweep::Sometimes).unwrap_or(false)
    }

    /// `None` if no engine had work and one was taken.
    #[inline(always)]
    fn poll_all(&self, thread: &'static Thread, scope: PollScope, sweep: Sweep) -> Option<bool> {
        let closing = self.closing.load(Acquire);
        let sweep = if closing { Sweep::Never } else { sweep };
        let (mut worked, mut taken) = (false, false);
        for engine in self.engines() {
            if !(engine.is_active() || scope == PollScope::Thorough || closing) {
                continue;
            }
            match engine.poll(thread, scope, sweep) {
                Polled::Worked => worked = true,
                Polled::Idle => {}
                Polled::Taken => taken = true,
                Polled::Failed => self.record_failure_of(engine),
            }
        }
        (worked || !taken).then_some(worked)
    }

    /// The others go on when an engine has only been retired.
    #[cold]
    fn record_failure_of(&self, engine: &Engine) {
        let error = engine.failure();
        if error != Error::ShutDown {
            self.record(error);
        }
    }

    /// Halts one engine, which has no window and no frame on its way.
    pub fn retire(&self, engine: &Engine) -> Result<()> {
        // A halted engine keeps its flags, so it must first let go of its links and turn inactive.
        self.wait_quietly(|| {
            engine.poll(thread::current(), PollScope::Thorough, Sweep::Now);
            !engine.is_active()
        })?;
        engine.halt(&Error::ShutDown);
        Ok(())
    }

    #[cold]
    fn record(&self, error: Error) {
        if self.failure.set(error.clone()).is_ok() && error != Error::ShutDown {
            event!(ERROR, %error, "the engine has failed");
        }
    }

    /// Halts every engine, and returns the first failure.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        self.record(error);
        let first = self.failure.get().expect("just recorded");
        self.engines().for_each(|engine| engine.halt(first));
        self.sweep_pipelines(thread::current(), true);
        first.clone()
    }

    /// The first failure, if there was one. No buffer is touched once this has returned it.
    #[inline]
    pub fn check(&self) -> Result<()> {
        #[cold]
        #[inline(never)]
        fn failed(progress: &Progress, error: &Error) -> Result<()> {
            Err(progress.fail(error.clone()))
        }
        self.failure.get().map_or(Ok(()), |error| failed(self, error))
    }

    /// See [`Endpoint::abandon_waiting`].
    pub fn abandon_waiting(&self, engine: &Engine, thread: &Thread) -> Result<()> {
        engine.run(thread, Endpoint::abandon_waiting).ok_or_else(|| self.fail(engine.failure()))
    }

    /// Stops taking new work. [`fail`](Self::fail) with [`Error::ShutDown`] ends the rest.
    pub fn begin_closing(&self) {
        self.closing.store(true, Release);
    }
}
