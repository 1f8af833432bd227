//! A window: what it is made of, what can be asked of it, and how it ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::{mem, ptr};

use super::Runtime;
use super::context::WindowContext;
use super::diagnose::{Left, TestedWaits, Watchdog};
use super::epoch::{DeferredLocks, EpochState};
use super::operation::Pipelining;
use super::peer::{Extents, Peers};
use crate::error::{Error, Result};
use crate::progress::{Closed, Engine, Progress};
use crate::protocol::{BarrierKind, LocalWindow, Neighbour, Route};
use crate::sync::thread;
use crate::trace::event;

/// How a window got its memory (MPI 4.1, section 12.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// `MPI_Win_create`.
    Existing,
    /// `MPI_Win_allocate`.
    Allocated,
    /// `MPI_Win_allocate_shared`.
    Shared,
    /// `MPI_Win_create_dynamic`.
    Dynamic,
}

/// The memory of a rank that this process can load from and store to.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// Its start in this process.
    pub base: *mut u8,
    /// Its size.
    pub bytes: usize,
    /// Its displacement unit.
    pub unit: usize,
}

impl From<&Neighbour> for Segment {
    fn from(neighbour: &Neighbour) -> Self {
        let base = ptr::with_exposed_provenance_mut(neighbour.base);
        Self { base, bytes: neighbour.extent.bytes, unit: neighbour.extent.unit }
    }
}

/// What all windows of a process share.
#[derive(Clone)]
pub(crate) struct Process {
    pub progress: Arc<Progress>,
    deferred: Arc<DeferredLocks>,
}

impl Process {
    pub fn new(progress: Arc<Progress>) -> Self {
        Self { progress, deferred: Arc::default() }
    }
}

/// What the ranks have agreed on, from which each assembles its window.
pub(crate) struct Parts {
    pub local: Arc<LocalWindow>,
    pub flavor: Flavor,
    pub extents: Extents,
    pub engine: Arc<Engine>,
}

/// An untyped window. Any number of threads may use it at once.
///
/// Dropping it never blocks: the rank goes on serving its peers, and its memory is freed once all
/// have dropped or freed the window. Close every epoch first.
pub struct Window {
    pub(super) peers: Peers,
    pub(super) epochs: EpochState,
    pub(super) pipelining: Pipelining,
    pub(super) tested_waits: TestedWaits,
    pub(super) context: Arc<WindowContext>,
    /// These two repeat what the context knows, to save the hot paths some loads.
    pub(super) progress: Arc<Progress>,
    rank: u32,
    flavor: Flavor,
    /// `None` in the simulator.
    runtime: Option<Runtime>,
    /// `None` once the window is closed.
    owners: Option<Vec<Box<dyn Send + Sync>>>,
}

impl Window {
    pub(crate) fn assemble(
        Parts { local, flavor, extents, engine }: Parts,
        Process { progress, deferred }: Process,
        runtime: Option<Runtime>,
    ) -> Result<Self> {
        if local.has_remote_peers() {
            progress
                .run(&engine, thread::current(), |endpoint| endpoint.register(local.clone()))?;
            progress.wake_thread_if_parked();
            progress.check()?;
        }
        let context = Arc::new(WindowContext::new(progress.clone(), engine, local));
        Ok(Self {
            peers: Peers::new(context.clone(), extents),
            epochs: EpochState::new(&context.local, flavor == Flavor::Shared, deferred),
            pipelining: Pipelining::default(),
            tested_waits: TestedWaits::default(),
            progress,
            rank: context.local.own.rank,
            flavor,
            runtime,
            owners: Some(Vec::new()),
            context,
        })
    }

    #[inline]
    pub(super) fn local_window(&self) -> &LocalWindow {
        &self.context.local
    }

    /// This process's rank in the window. Local.
    #[inline]
    pub fn rank(&self) -> i32 {
        self.rank as i32
    }

    /// The number of ranks. Local.
    #[inline]
    pub fn size(&self) -> i32 {
        self.local_window().ranks.len() as i32
    }

    /// How the window got its memory. Local.
    #[inline]
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The name in errors, traces and stall reports; like "window 0.3" until it is set. Local.
    pub fn name(&self) -> String {
        self.context.name()
    }

    /// Sets the [`name`](Self::name). Local.
    pub fn set_name(&self, name: &str) {
        self.context.set_name(name);
    }

    /// The runtime that made the window. Local.
    pub fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("only the simulator has none")
    }

    /// This rank's memory; null and empty in a dynamic window. Local.
    #[inline]
    pub fn local(&self) -> Segment {
        Segment::from(&self.local_window().own)
    }

    /// The bytes that `rank` exposes; zero in a dynamic window. Local, but among more than 32
    /// ranks of different sizes the first use of a rank takes a round trip.
    pub fn bytes_at(&self, rank: i32) -> Result<usize> {
        let bytes = self.peers.learn_extent(self.peers.find(rank)?)?.bytes;
        Ok(if self.flavor == Flavor::Dynamic { 0 } else { bytes })
    }

    /// Whether any other rank is mapped. Local.
    #[inline]
    pub fn has_mapped_peers(&self) -> bool {
        self.peers.has_mapped()
    }

    /// Whether operations on `rank` are loads and stores. Local.
    pub fn is_mapped(&self, rank: i32) -> bool {
        self.local_window().mapped_place(rank as u32).is_some()
    }

    /// The memory of `rank`, if it is mapped. Local.
    ///
    /// From then on, as always in a shared window, `lock_all` and `start` do not wait for a first
    /// operation before they lock a mapped peer or wait for its post.
    pub fn shared_query(&self, rank: i32) -> Result<Option<Segment>> {
        let place = self.local_window().mapped_place(self.peers.check_rank(rank)?);
        if place.is_some_and(|place| place != self.local_window().place) {
            self.open_eagerly()?;
        }
        Ok(place.map(|place| Segment::from(&self.local_window().neighbours[place])))
    }

    /// Has `owner` dropped, outside any lock, once no peer can touch this rank's memory. Local.
    pub fn keep_until_closed(&mut self, owner: Box<dyn Send + Sync>) {
        self.owners.get_or_insert_default().push(owner);
    }

    /// Tells the peers that this rank has finished with the window.
    fn close(&mut self) -> Option<Closed> {
        let owners = mem::take(&mut self.owners)?;
        let local = &self.context.local;
        event!(DEBUG, window = self.name(), "closed");
        self.forget_deferred_locks();
        self.pipelining.pipeline.turn_off(thread::current());
        if local.has_remote_peers() {
            // After a failure there is nobody to tell, and whoever waits gets the error.
            let _ = self.context.run(thread::current(), |endpoint| endpoint.close(local.id));
        }
        for neighbour in local.neighbours.iter().filter(|neighbour| neighbour.rank != self.rank) {
            neighbour.control.header.departed.fetch_add(1, Release);
        }
        Some(Closed { owners, local: local.clone() })
    }

    /// Drops the window and waits for all ranks to do so; afterwards nothing touches this rank's
    /// memory. Collective.
    pub fn free(mut self) -> Result<()> {
        let _closed = self.close();
        let (context, local) = (&self.context, self.local_window());
        let stall = || match local.has_remote_peers() {
            true => context.stalled_in_barrier("free", BarrierKind::Close),
            false => context.stalled("free", "the other ranks to free it too"),
        };
        match self.progress.wait(context.local.slowest_route(), || local.is_deserted(), stall) {
            Err(Error::ShutDown) => {
                // The engine has halted, but a neighbour in an open epoch can still store.
                let is_lent = self.flavor == Flavor::Existing && self.local().bytes > 0;
                while is_lent && local.is_mapped && !local.neighbours_have_left() {
                    std::thread::yield_now();
                }
                Ok(())
            }
            result => result,
        }
    }
}

/// What the safe API needs beyond MPI's calls. Its epochs are scopes, which several threads may
/// try to enter at once.
impl Window {
    /// From now on only a fence ends a fence epoch, and an epoch that is refused leaves no trace
    /// event, because the caller may just wait for another thread.
    pub(crate) fn scope_epochs(&mut self) {
        self.context.is_scoped.store(true, Relaxed);
        self.epochs.keep_fences();
    }

    /// From now on errors count in elements of so many `bytes`.
    pub(crate) fn count_in_elements(&mut self, bytes: usize) {
        self.context.element_bytes.store(bytes, Relaxed);
    }

    /// A [`barrier`](Self::barrier) that only the same `kind` matches on the other ranks.
    pub(crate) fn barrier_of(&self, call: &str, kind: BarrierKind) -> Result<()> {
        self.progress.check()?;
        self.meet(call, kind, thread::current())
    }

    /// Drives the engine until `done`, for which `call` depends on `what`.
    pub(crate) fn wait_until(
        &self,
        call: &str,
        what: &str,
        done: impl FnMut() -> bool,
    ) -> Result<()> {
        let route = self.local_window().slowest_route();
        self.progress.wait(route, done, || self.context.stalled(call, what))
    }

    /// Drives the engine until `done`, which depends on other threads of this process.
    pub(crate) fn wait_for_threads(&self, call: &str, done: impl FnMut() -> bool) -> Result<()> {
        let stall = || self.context.stalled(call, "another thread of this rank to leave its epoch");
        self.progress.wait(Route::Mpi, done, stall)
    }

    /// Counts in or out an epoch that any thread may close, even one that Farside has not met.
    pub(crate) fn count_owned_epochs(&self, change: isize) {
        self.progress.owned_epochs.fetch_add(change, Relaxed);
    }

    /// Makes an error from the window's name, and traces it.
    pub(crate) fn refuse<T>(&self, error: impl FnOnce(String) -> Error) -> Result<T> {
        self.context.refuse(error)
    }

    pub(crate) fn check_rank(&self, rank: i32) -> Result<u32> {
        self.peers.check_rank(rank)
    }

    /// For a rank that `error` has driven out of something, and that is about to wait for its
    /// peers to leave too. If they are seen to wait for it instead, the job ends with that error.
    /// Otherwise a stall report names it.
    #[cold]
    pub(crate) fn start_watchdog(&self, left: Left, error: String) -> Watchdog {
        let runtime = self.runtime().clone();
        Watchdog::start(self.context.clone(), left, error, move |why| runtime.abort(why))
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some(closed) = self.close() {
            self.progress.keep(closed);
        }
    }
}
