//! A window: what it is made of, what can be asked of it, and how it ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::{mem, ptr};

use super::Runtime;
use super::fence::Fencing;
use super::peer::{Extents, Peer, Wiring};
use super::port::{Port, Shared};
use crate::error::{Error, Result};
use crate::progress::{Closed, Engine, Progress};
use crate::protocol::{BarrierKind, Epochs, Hold, Mode, Neighbour, Site};
use crate::sync::{AtomicBool, AtomicU32, Biased, Mutex, Table, Thread, thread};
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

/// What a window is assembled from, by collective creation or by the simulator.
pub(crate) struct Parts {
    /// `None` in the simulator.
    pub runtime: Option<Runtime>,
    pub shared: Arc<Shared>,
    pub engine: Arc<Engine>,
    pub site: Arc<Site>,
    pub flavor: Flavor,
    pub extents: Extents,
    pub wiring: Arc<dyn Wiring>,
    /// Whether any two ranks map each other.
    pub any_mapped: bool,
}

/// The kind of access epoch, for checks that take no lock.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Closed,
    Active,
    Passive,
}

/// An untyped window. Any number of threads may use it at once.
///
/// Dropping it never blocks: the rank goes on serving its peers, and its memory is freed once all
/// have dropped or freed the window. Close every epoch first.
pub struct Window {
    pub(super) peers: Table<Peer>,
    pub(super) port: Arc<Port>,
    /// These four repeat what the port knows, to save the hot paths some loads.
    progress: Arc<Progress>,
    rank: u32,
    pub(crate) has_remote_peers: bool,
    has_mapped_peers: bool,
    pub(super) epochs: Biased<Epochs>,
    /// Set by `scope_epochs`.
    pub(super) is_scoped: bool,
    /// A [`Phase`], written under `epochs`.
    phase: AtomicU32,
    /// Whether the program can reach mapped peers without an operation, by loads and stores.
    pub(super) opens_eagerly: AtomicBool,
    pub(super) flavor: Flavor,
    pub(super) fencing: Fencing,
    pub(super) extents: Extents,
    pub(super) wiring: Arc<dyn Wiring>,
    runtime: Option<Runtime>,
    /// `None` once the window is closed.
    owners: Option<Vec<Box<dyn Send + Sync>>>,
}

impl Window {
    pub(crate) fn assemble(parts: Parts) -> Result<Self> {
        let Parts { runtime, shared, engine, site, flavor, extents, wiring, any_mapped } = parts;
        let progress = shared.progress.clone();
        if site.has_remote_peers() {
            progress.run(&engine, thread::current(), |endpoint| endpoint.register(site.clone()))?;
            progress.background.wake_if_parked();
        }
        Ok(Self {
            peers: Table::new(site.ranks.len() as usize),
            progress,
            rank: site.own.rank,
            has_remote_peers: site.has_remote_peers(),
            has_mapped_peers: site.neighbours.len() > 1,
            epochs: Biased::default(),
            is_scoped: false,
            phase: AtomicU32::new(Phase::Closed as u32),
            opens_eagerly: AtomicBool::new(flavor == Flavor::Shared),
            flavor,
            fencing: Fencing::of(&site, any_mapped),
            extents,
            wiring,
            runtime,
            owners: Some(Vec::new()),
            port: Arc::new(Port { shared, engine, site, name: Mutex::default() }),
        })
    }

    #[inline(always)]
    pub(super) fn site(&self) -> &Site {
        &self.port.site
    }

    #[inline(always)]
    pub(super) fn progress(&self) -> &Progress {
        &self.progress
    }

    #[inline(always)]
    pub(super) fn is_in(&self, phase: Phase) -> bool {
        self.phase.load(Relaxed) == phase as u32
    }

    /// Runs a step that may open or close an epoch.
    #[inline(always)]
    pub(super) fn change_epochs<R>(
        &self,
        thread: &'static Thread,
        step: impl FnOnce(&mut Epochs) -> R,
    ) -> R {
        self.epochs.with(
            thread,
            #[inline(always)]
            |epochs| {
                let result = step(epochs);
                let phase = match epochs.mode() {
                    Mode::Idle | Mode::Ending => Phase::Closed,
                    Mode::Fenced | Mode::Started => Phase::Active,
                    Mode::LockedAll { .. } | Mode::Locks => Phase::Passive,
                };
                self.phase.store(phase as u32, Relaxed);
                result
            },
        )
    }

    #[inline(always)]
    pub(super) fn trace_epoch(&self, call: &'static str, target: Option<(i32, Hold)>) {
        #[cold]
        #[inline(never)]
        fn emit(window: &Window, call: &str, target: Option<(i32, Hold)>) {
            let (rank, hold) = (
                target.map(|target| target.0),
                target.map(|target| tracing::field::debug(target.1)),
            );
            event!(DEBUG, window = window.name(), rank, hold, "{call}");
        }
        if tracing::Level::DEBUG <= tracing::level_filters::LevelFilter::current() {
            emit(self, call, target);
        }
    }

    #[cold]
    pub(super) fn wrong_epoch<T>(
        &self,
        call: &str,
        rank: Option<i32>,
        reason: &'static str,
    ) -> Result<T> {
        let call = rank.map_or_else(|| call.to_owned(), |rank| format!("{call} rank {rank}"));
        let error = |window| Error::WrongEpoch { window, call, reason };
        if self.is_scoped { Err(error(self.name())) } else { self.port.refuse(error) }
    }

    /// This process's rank in the window. Local.
    #[inline]
    pub fn rank(&self) -> i32 {
        self.rank as i32
    }

    /// The number of ranks. Local.
    #[inline]
    pub fn size(&self) -> i32 {
        self.site().ranks.len() as i32
    }

    /// How the window got its memory. Local.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The name in errors, traces and stall reports; like "window 0.3" until it is set. Local.
    pub fn name(&self) -> String {
        self.port.name()
    }

    /// Sets the [`name`](Self::name). Local.
    pub fn set_name(&self, name: &str) {
        *self.port.name.lock() = Some(name.to_owned());
    }

    /// The runtime that made the window. Local.
    pub fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("only the simulator has none")
    }

    /// This rank's memory; null and empty in a dynamic window. Local.
    #[inline]
    pub fn local(&self) -> Segment {
        Segment::from(&self.site().own)
    }

    /// The bytes that `rank` exposes; zero in a dynamic window. Local, but among more than 32
    /// ranks of different sizes the first use of a rank takes a round trip.
    pub fn bytes_at(&self, rank: i32) -> Result<usize> {
        let peer = self.peer(rank)?;
        self.learn_extent(peer)?;
        Ok(if self.flavor == Flavor::Dynamic { 0 } else { peer.bytes.load(Relaxed) })
    }

    /// Whether any other rank is mapped. Local.
    #[inline(always)]
    pub fn has_mapped_peers(&self) -> bool {
        self.has_mapped_peers
    }

    /// Whether operations on `rank` are loads and stores. Local.
    pub fn is_mapped(&self, rank: i32) -> bool {
        self.site().place_of(rank as u32).is_some()
    }

    /// The memory of `rank`, if it is mapped. Local.
    ///
    /// From then on, as always in a shared window, `lock_all` and `start` do not wait for a first
    /// operation before they lock a mapped peer or wait for its post.
    pub fn shared_query(&self, rank: i32) -> Result<Option<Segment>> {
        let place = self.site().place_of(self.check_rank(rank)?);
        if place.is_some_and(|place| place != self.site().place)
            && !self.opens_eagerly.swap(true, Relaxed)
        {
            self.open_neighbours(thread::current())?;
        }
        Ok(place.map(|place| Segment::from(&self.site().neighbours[place])))
    }

    /// Fails if an epoch is open, other than that of a fence with no operations. Local.
    pub fn check_idle(&self) -> Result<()> {
        let idle = self.epochs.with(thread::current(), |epochs| epochs.check_idle());
        idle.or_else(|reason| self.wrong_epoch("free it", None, reason))
    }

    /// Has `owner` dropped, outside any lock, once no peer can touch this rank's memory. Local.
    pub fn keep_until_closed(&mut self, owner: Box<dyn Send + Sync>) {
        self.owners.get_or_insert_default().push(owner);
    }

    /// Tells the peers that this rank has finished with the window.
    fn close(&mut self) -> Option<Closed> {
        let closed = Closed { owners: mem::take(&mut self.owners)?, site: self.port.site.clone() };
        let site = self.site();
        event!(DEBUG, window = self.name(), "closed");
        self.port.shared.deferred.forget_window(&self.port);
        if site.has_remote_peers() {
            // After a failure there is nobody to tell, and whoever waits gets the error.
            let _ = self.port.run(thread::current(), |endpoint| endpoint.close(site.id));
        }
        for neighbour in site.neighbours.iter().filter(|neighbour| neighbour.rank != site.own.rank)
        {
            neighbour.control.header.departed.fetch_add(1, Release);
        }
        Some(closed)
    }

    /// Drops the window and waits for all ranks to do so; afterwards nothing touches this rank's
    /// memory. Collective.
    pub fn free(mut self) -> Result<()> {
        let _closed = self.close();
        let stall = || match self.has_remote_peers {
            true => self.port.stalled_in_barrier("free", BarrierKind::Close),
            false => self.port.stalled("free", "the other ranks to free it too"),
        };
        match self.progress.wait(|| self.site().is_deserted(), stall) {
            Err(Error::ShutDown) => {
                // The engine has halted, but a neighbour in an open epoch can still store.
                let is_lent = self.flavor == Flavor::Existing && self.local().bytes > 0;
                while is_lent && !self.site().neighbours_have_left() {
                    std::thread::yield_now();
                }
                Ok(())
            }
            result => result,
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some(closed) = self.close() {
            self.progress.keep(closed);
        }
    }
}
