//! Start-up, and the networks that windows share.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use mpi::ffi::MPI_Comm;

use super::deferred::DeferredLocks;
use super::port::Shared;
use crate::error::{Error, Result};
use crate::memory::Presence;
use crate::progress::{Engine, HostAccess, Progress};
use crate::protocol::{Ranks, Tags};
use crate::settings::Settings;
use crate::stats::Stats;
use crate::sync::{AtomicBool, Mutex, asymmetric, thread};
use crate::transport::{self, Comm, CommCache, Effort, Network, hook};

/// A network and the engine that drives it.
#[derive(Clone)]
pub(super) struct Carrier {
    pub network: Arc<Network>,
    pub engine: Arc<Engine>,
}

/// What the windows of one communicator have in common.
pub(super) struct Team {
    pub carrier: Carrier,
    pub ranks: Ranks,
    pub rank: u32,
    /// How many of the ranks share memory with this one, itself included.
    pub on_island: usize,
}

pub(super) struct Inner {
    pub shared: Arc<Shared>,
    pub settings: Settings,
    /// By rising id.
    pub carriers: Mutex<Vec<Carrier>>,
    pub teams: CommCache<Team>,
    pub hooked: bool,
    pub stopped: AtomicBool,
}

/// The progress engine and its thread. Clones share them.
///
/// Dropping a runtime does nothing; see [`shut_down`](Self::shut_down). A process has one at a
/// time.
#[derive(Clone)]
pub struct Runtime(pub(super) Arc<Inner>);

impl Runtime {
    /// Starts Farside. Collective over `world`, whose subgroups then share one private
    /// communicator; local without one, as with MPI sessions.
    ///
    /// # Safety
    /// MPI must run with `MPI_THREAD_MULTIPLE`, and `world` must be a valid intracommunicator.
    pub unsafe fn start(settings: Settings, world: Option<MPI_Comm>) -> Result<Self> {
        // The first thread to ask gets the lane that atomics use, so its frames need no merging.
        thread::current();
        asymmetric::is_available();
        // SAFETY: the caller's promise.
        let world = world.map(|world| unsafe { Comm::new(world) });
        let name = match world {
            Some(world) => format!("farside rank {}", world.rank()?),
            None => format!("farside process {}", std::process::id()),
        };
        // Whatever can fail on one rank alone comes first, so that connecting tells the others.
        let prepared = settings.resolve().and_then(|settings| {
            let progress = Arc::new(Progress::new(
                name,
                &Presence::own().0.doorbell,
                settings.stall_after,
                None,
            ));
            progress
                .start_thread()
                .map_err(|error| Error::Argument(format!("cannot start a thread: {error}")))?;
            Ok((settings, progress))
        });
        let settings = prepared.as_ref().map(|prepared| &prepared.0).map_err(Error::clone);
        let connected = world.map(|world| connect(world, settings)).transpose();
        let (settings, progress) = prepared?;
        let connected = connected.inspect_err(|_| {
            progress.fail(Error::ShutDown);
            progress.join_thread();
        })?;
        connected.iter().for_each(|world| progress.add(world.engine.clone()));
        Ok(Self(Arc::new(Inner {
            hooked: hook::install(progress.clone()),
            shared: Arc::new(Shared { progress, deferred: DeferredLocks::default() }),
            settings,
            carriers: Mutex::new(connected.into_iter().collect()),
            teams: CommCache::new()?,
            stopped: AtomicBool::new(false),
        })))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    pub(super) fn progress(&self) -> &Progress {
        &self.0.shared.progress
    }

    /// Collective the first time for each communicator.
    pub(super) fn team(&self, comm: Comm) -> Result<Arc<Team>> {
        if let Some(team) = self.0.teams.get(comm)? {
            return Ok(team);
        }
        if comm.is_inter()? {
            return Err(Error::Argument("a window cannot be made on an intercommunicator".into()));
        }
        let carriers = self.0.carriers.lock().clone();
        let covering = |carrier: Carrier| {
            comm.ranks_in(carrier.network.comm).map(|found| Some(carrier).zip(found)).transpose()
        };
        let known = carriers.into_iter().find_map(covering).transpose()?;
        // A rank may not have all the networks that another has.
        let ids = comm.all_gather(known.as_ref().map_or(0, |(carrier, _)| carrier.network.id))?;
        let (carrier, addresses) = match known.filter(|_| ids.iter().all(|&id| id == ids[0])) {
            Some(known) => known,
            None => (self.add_carrier(comm)?, (0..ids.len() as u32).collect()),
        };
        let on_island =
            addresses.iter().filter(|&&address| carrier.network.is_on_island(address)).count();
        let team = Arc::new(Team {
            carrier,
            ranks: Ranks::new(&addresses),
            rank: comm.rank()?,
            on_island,
        });
        self.0.teams.set(comm, team.clone())?;
        Ok(team)
    }

    fn add_carrier(&self, comm: Comm) -> Result<Carrier> {
        let carrier = connect(comm, Ok(&self.0.settings))?;
        self.progress().add(carrier.engine.clone());
        let mut carriers = self.0.carriers.lock();
        carriers.push(carrier.clone());
        carriers.sort_by_key(|carrier| carrier.network.id);
        Ok(carrier)
    }

    /// Has the background thread ask `access` before it calls the host. Call this before the first
    /// window is made; only the first call counts. Local.
    pub fn restrict_thread(&self, access: &'static dyn HostAccess) {
        self.progress().background.host_access.get_or_init(|| access);
    }

    /// Whether Farside runs inside the host's progress loop. Fixed from the start. Local.
    pub fn is_hooked(&self) -> bool {
        self.0.hooked
    }

    /// Whether peers depend on this rank to poll while it is in a blocking call of the host. Local.
    #[inline]
    pub fn needs_polling(&self) -> bool {
        !self.0.hooked && self.progress().is_active()
    }

    /// One turn of the engine. Never blocks, even inside one of Farside's own MPI calls. Local.
    pub fn poll(&self) {
        self.progress().poll(thread::current(), Effort::Quick);
    }

    /// Drives the engine, yielding when cores are short, until `done` or a failure. Local.
    /// If that takes too long, what `stall` says is printed once.
    pub fn wait_until(
        &self,
        done: impl FnMut() -> bool,
        stall: Option<&dyn Fn() -> String>,
    ) -> Result<()> {
        match stall {
            Some(stall) => self.progress().wait(done, stall),
            None => self.progress().wait_quietly(done),
        }
    }

    /// Has the background thread wake `waker` once, soon, after a turn of the engine. Local.
    pub fn wake_later(&self, waker: Waker) {
        self.progress().wake_later(waker);
    }

    /// What this process has done so far. Local.
    pub fn stats(&self) -> Stats {
        let traffic = || self.progress().engines().map(|engine| engine.traffic());
        Stats {
            mapped_operations: thread::total(|thread| thread.mapped.operations()),
            mapped_bytes: thread::total(|thread| thread.mapped.bytes()),
            sent_operations: thread::total(|thread| thread.sent.operations()),
            sent_bytes: thread::total(|thread| thread.sent.bytes()),
            requests: traffic().map(|traffic| traffic.requests).sum(),
            messages: traffic().map(|traffic| traffic.frames_sent + traffic.long_sent).sum(),
            waiting: Duration::from_nanos(thread::total(|thread| thread.waiting_nanos.get())),
        }
    }

    /// Prints `message` with this rank, and ends the whole job. Local.
    pub fn abort(&self, message: &str) -> ! {
        let comm = self.0.carriers.lock().first().map(|carrier| carrier.network.comm);
        transport::abort(comm, &format!("{}: {message}", self.progress().name))
    }
}

/// [`Runtime::abort`] for when there is none. Without `world` it ends only this process. Local.
///
/// # Safety
/// `world` must be a valid communicator.
pub unsafe fn abort(world: Option<MPI_Comm>, message: &str) -> ! {
    // SAFETY: the caller's promise.
    transport::abort(world.map(|world| unsafe { Comm::new(world) }), &format!("farside: {message}"))
}

fn connect(comm: Comm, settings: Result<&Settings>) -> Result<Carrier> {
    let (network, transport) = Network::connect(comm, settings)?;
    let engine = Engine::new(Box::new(transport), network.message_limits(), Tags::new(Tags::EACH));
    Ok(Carrier { network: Arc::new(network), engine: Arc::new(engine) })
}
