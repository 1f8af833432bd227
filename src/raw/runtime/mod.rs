//! Start-up, the networks that windows share, and shutdown.
//!
//! A process has one [`Runtime`], which any thread may use. It owns a [`Carrier`], which is a
//! network and its engine, for the world. A communicator whose processes no carrier covers, as
//! after a spawn, gets a new one. Those are retired when their processes disconnect.

mod carrier;
mod shutdown;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use mpi::ffi::MPI_Comm;

use self::carrier::{Carrier, Lease};
use super::create::{Team, WindowSpec};
use super::window::{Process, Window};
use crate::error::{Error, Result};
use crate::memory::ProcessPage;
use crate::progress::{HostAccess, Progress};
use crate::protocol::{Ranks, Route};
use crate::settings::Settings;
use crate::stats::Stats;
use crate::sync::thread::Volume;
use crate::sync::{AtomicBool, Mutex, asymmetric, thread};
use crate::trace::event;
use crate::transport::{self, Comm, CommCache, PollScope, hook};

struct Inner {
    process: Process,
    settings: Settings,
    /// The world's carrier, and then the others by rising id, so that all ranks try them alike.
    carriers: Mutex<Vec<Arc<Carrier>>>,
    teams: CommCache<(Arc<Team>, Arc<Carrier>)>,
    /// Whether the host's progress loop calls Farside.
    hooked: bool,
    stopped: AtomicBool,
}

/// The progress engine and its thread. Clones share them.
///
/// Dropping a runtime does nothing; see [`shut_down`](Self::shut_down). A process has one at a
/// time.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

impl Runtime {
    /// Starts Farside. Collective over `world`, whose subgroups then share one private
    /// communicator; local without one, as with MPI sessions.
    ///
    /// # Safety
    /// `world` must be a valid intracommunicator. MPI must run with `MPI_THREAD_MULTIPLE`, or else
    /// [`restrict_thread`](Self::restrict_thread) must keep its calls apart.
    pub unsafe fn start(settings: Settings, world: Option<MPI_Comm>) -> Result<Self> {
        // Registers this thread first. It then has the lane that all atomics use, so its operations
        // never have to be merged from two lanes.
        thread::current();
        asymmetric::is_available();
        // SAFETY: the caller's promise.
        let world = world.map(|world| unsafe { Comm::new(world) });
        let name = match world {
            Some(world) => format!("farside rank {}", world.rank()?),
            None => format!("farside process {}", std::process::id()),
        };
        // Connecting tells the other ranks if this one has a bad setting.
        let settings = settings.resolve();
        let connect =
            |world| Carrier::connect(world, settings.as_ref().map_err(Error::clone), true);
        let (connected, settings) = (world.map(connect).transpose()?, settings?);
        let doorbell = &ProcessPage::own().0.doorbell;
        let progress = Arc::new(Progress::new(name, doorbell, settings.stall_after, None));
        progress.allow_thread();
        connected.iter().for_each(|world| progress.add(world.engine.clone()));
        Ok(Self(Arc::new(Inner {
            hooked: hook::install(progress.clone()),
            process: Process::new(progress),
            settings,
            carriers: Mutex::new(connected.into_iter().collect()),
            teams: CommCache::new()?,
            stopped: AtomicBool::new(false),
        })))
    }

    fn progress(&self) -> &Progress {
        &self.0.process.progress
    }

    /// Fails if the engine has, or if Farside has shut down.
    pub(crate) fn check(&self) -> Result<()> {
        self.progress().check()
    }

    /// Creates a window. Collective: if it fails on one rank it fails on all, and an `Err` as
    /// `spec` lets a rank with a bad argument take part in that.
    ///
    /// # Safety
    /// `comm` must be a valid communicator. [`Memory::Existing`](super::Memory::Existing) must stay
    /// valid and writable until [`Window::free`] returns, or what is given to
    /// [`Window::keep_until_closed`] is dropped.
    pub unsafe fn create_window(&self, comm: MPI_Comm, spec: Result<WindowSpec>) -> Result<Window> {
        self.check()?;
        let progress = self.progress();
        progress.release_closed(false);
        let _hook = hook::stay();
        // SAFETY: the caller's promise.
        let team = self.team(unsafe { Comm::new(comm) });
        let window = team
            .and_then(|(team, lease)| {
                // SAFETY: the caller's promise.
                let parts = unsafe { team.agree_on_window(progress, spec) }?;
                let mut window =
                    Window::assemble(parts, self.0.process.clone(), Some(self.clone()))?;
                lease.into_iter().for_each(|lease| window.keep_until_closed(Box::new(lease)));
                Ok(window)
            })
            .inspect_err(|error| event!(ERROR, %error, "cannot create a window"))?;
        let (flavor, bytes, mapped) =
            (window.flavor(), window.local().bytes, window.has_mapped_peers());
        event!(DEBUG, window = window.name(), ?flavor, bytes, mapped, "created");
        Ok(window)
    }

    /// The team of `comm`, and a lease on its carrier unless that is the world's. Collective the
    /// first time for each communicator, and again once that carrier is retired.
    fn team(&self, comm: Comm) -> Result<(Arc<Team>, Option<Lease>)> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        if let Some((team, carrier)) = self.0.teams.get(comm)?.as_deref() {
            let lease = (!carrier.is_world).then(|| carrier.lease()).flatten();
            if carrier.is_world || lease.is_some() {
                return Ok((team.clone(), lease));
            }
        }
        if comm.is_inter()? {
            return Err(Error::Argument("a window cannot be made on an intercommunicator".into()));
        }
        let carriers = self.0.carriers.lock().clone();
        let covering = |carrier: Arc<Carrier>| {
            let lease = carrier.lease()?;
            let found = comm.ranks_in(carrier.network.comm).transpose()?;
            Some(found.map(|addresses| (carrier, lease, addresses)))
        };
        let known = carriers.into_iter().find_map(covering).transpose()?;
        // Not every rank has every carrier, so a known one serves only if all have found the same.
        // They have if no bit of its id is a one at some rank and a zero at another.
        let (rank, id) =
            (comm.rank()?, known.as_ref().map_or(0, |(carrier, ..)| carrier.network.id));
        let serial = if rank == 0 { SERIAL.fetch_add(1, Relaxed) } else { 0 };
        let [ones, zeros, serial] = comm.bitwise_or([id, !id, serial])?;
        let (carrier, lease, addresses) = match known.filter(|_| ones & zeros == 0) {
            Some(known) => known,
            None => {
                let (carrier, lease) = self.add_carrier(comm)?;
                (carrier, lease, (0..comm.size()? as u32).collect())
            }
        };
        let (engine, host) = (carrier.engine.clone(), carrier.network.host);
        let team = Arc::new(Team::new(engine, Ranks::new(&addresses), rank, host, serial));
        let lease = (!carrier.is_world).then_some(lease);
        self.0.teams.set(comm, Arc::new((team.clone(), carrier)))?;
        Ok((team, lease))
    }

    fn add_carrier(&self, comm: Comm) -> Result<(Arc<Carrier>, Lease)> {
        let carrier = Carrier::connect(comm, Ok(&self.0.settings), false)?;
        let lease = carrier.lease().expect("no other thread knows it yet");
        self.progress().add(carrier.engine.clone());
        let mut carriers = self.0.carriers.lock();
        carriers.push(carrier.clone());
        carriers.sort_by_key(|carrier| (!carrier.is_world, carrier.network.id));
        Ok((carrier, lease))
    }

    /// Has the background thread ask `access` before it calls the host. Call this before the first
    /// window is made; only the first call counts. Local.
    pub fn restrict_thread(&self, access: &'static dyn HostAccess) {
        self.progress().background.host_access.get_or_init(|| access);
    }

    /// The kernel's id of the background thread, which starts when it first has work. Local.
    pub fn thread_id(&self) -> Option<i32> {
        self.progress().thread_id()
    }

    /// Gives the search for deadlocks a way to ask whether the program has another thread that
    /// might release a lock which the caller holds. Only the first call counts. Local.
    pub fn set_other_threads_check(&self, has_other_threads: fn() -> bool) {
        self.progress().other_threads.get_or_init(|| has_other_threads);
    }

    /// Whether the host has a way into its progress loop. May be asked before MPI starts. Local.
    pub fn host_has_hook() -> bool {
        hook::is_available()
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

    /// One poll of the engine. Never blocks, even inside one of Farside's own MPI calls. Local.
    pub fn poll(&self) {
        self.progress().poll(thread::current(), PollScope::Quick);
    }

    /// Drives the engine, yielding when cores are short, until `done` or a failure. Local.
    /// If that takes too long, what `stall` says is printed once.
    pub fn wait_until(
        &self,
        done: impl FnMut() -> bool,
        stall: Option<&dyn Fn() -> String>,
    ) -> Result<()> {
        match stall {
            Some(stall) => self.progress().wait(Route::Mpi, done, stall),
            None => self.progress().wait_quietly(done),
        }
    }

    /// Has the background thread wake `waker` once, soon, after a poll of the engine. Local.
    pub fn wake_later(&self, waker: Waker) {
        self.progress().wake_later(waker);
    }

    /// What this process has done so far. Local.
    pub fn stats(&self) -> Stats {
        let traffic = || self.progress().engines().map(|engine| engine.traffic());
        Stats {
            mapped_operations: thread::total(|thread| {
                thread.mapped.iter().map(Volume::operations).sum()
            }),
            mapped_bytes: thread::total(|thread| thread.mapped.iter().map(Volume::bytes).sum()),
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
