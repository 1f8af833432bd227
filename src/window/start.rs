//! Starting Farside, with MPI or on a universe that the program has.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use mpi::Threading;
use mpi::environment::{Universe, threading_support};
use mpi::topology::SimpleCommunicator;
use mpi::traits::AsRaw;

use super::exit::finalize_at_exit;
use crate::raw::Runtime;
use crate::trace::print_line;
use crate::{Error, Result, Settings, Stats};

static STARTED: AtomicBool = AtomicBool::new(false);

/// A running Farside, which creates windows. A process has one, and its threads may share it.
///
/// Farside stops when MPI is finalised, which is collective over the world. Windows may outlive
/// that; their calls then fail with [`Error::ShutDown`].
pub struct Farside {
    pub(super) runtime: Runtime,
    /// Set if Farside has initialised MPI.
    universe: Option<Universe>,
}

/// Runs `program` between the start and the end of MPI and Farside. Collective over the world,
/// which without `mpirun` is this process alone.
///
/// If `program` fails on any rank, its error is printed and the whole job ends.
///
/// ```
/// farside::run(|farside| {
///     let window = farside.allocate::<u8>(&farside.world(), "64".parse()?)?;
///     println!("rank {} has {} bytes", window.rank(), window.len());
///     Ok(())
/// });
/// ```
pub fn run<R>(program: impl FnOnce(&Farside) -> Result<R, Box<dyn std::error::Error>>) -> R {
    let fail = |error: Error, universe: Option<Universe>| -> ! {
        // Before any rank can exit and have the launcher end the others.
        print_line(&format!("farside: {error}"));
        drop(universe);
        std::process::exit(1)
    };
    let universe = initialize_mpi().unwrap_or_else(|error| fail(error, None));
    match Farside::on(&universe, Settings::default()) {
        Ok(farside) => program(&farside).unwrap_or_else(|error| farside.abort(error)),
        Err(error) => fail(error, Some(universe)),
    }
}

/// Initialises MPI and starts Farside with the default settings. Collective over the world.
///
/// Once the main thread has dropped the result, MPI is finalised when the process exits. A rank
/// that exits with a failure, as by `?` in `main`, ends the job unless the others finish within
/// three seconds. Dropping the result on another thread finalises at once, and waits for all ranks.
///
/// ```
/// use farside::mpi::traits::Communicator;
///
/// let farside = farside::initialize()?;
/// println!("rank {} of {}", farside.world().rank(), farside.world().size());
/// # Ok::<(), farside::Error>(())
/// ```
pub fn initialize() -> Result<Farside> {
    initialize_with(Settings::default())
}

/// Like [`initialize`], with settings; a `FARSIDE_*` variable overrides them. Collective over the
/// world.
///
/// ```
/// let settings = farside::Settings::default().posted_receives(16);
/// let farside = farside::initialize_with(settings)?;
/// # Ok::<(), farside::Error>(())
/// ```
pub fn initialize_with(settings: Settings) -> Result<Farside> {
    let universe = initialize_mpi()?;
    let mut farside = Farside::on(&universe, settings)?;
    farside.universe = Some(universe);
    Ok(farside)
}

fn initialize_mpi() -> Result<Universe> {
    let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).ok_or_else(|| {
        Error::Argument("MPI is already initialised: start Farside with `Farside::on`".into())
    })?;
    Ok(universe)
}

impl Farside {
    /// Starts Farside in a program that has initialised MPI at [`Threading::Multiple`]; a lower
    /// level is [`Error::ThreadLevel`]. Collective over the world.
    ///
    /// Dropping the universe waits for all ranks, so a rank that fails alone should pass its error
    /// to [`abort`](Self::abort). If it returns instead, and others wait for it in a fence or
    /// barrier of a window, the job ends without that error.
    ///
    /// ```
    /// use farside::{Farside, Settings, mpi};
    ///
    /// let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
    /// let farside = Farside::on(&universe, Settings::default())?;
    /// let window = farside.allocate::<u8>(&universe.world(), 1024)?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn on(universe: &Universe, settings: Settings) -> Result<Self> {
        let level = threading_support();
        if level != Threading::Multiple {
            return Err(Error::ThreadLevel { provided: format!("{level:?}") });
        }
        if STARTED.swap(true, Relaxed) {
            return Err(Error::Argument("Farside has already been started in this process".into()));
        }
        // SAFETY: the universe shows that MPI is running, and its thread level is checked above.
        let runtime = unsafe { Runtime::start(settings, Some(universe.world().as_raw())) }
            .inspect_err(|_| STARTED.store(false, Relaxed))?;
        runtime.shut_down_at_finalize()?;
        Ok(Self { runtime, universe: None })
    }

    /// The communicator of all ranks. Not collective.
    pub fn world(&self) -> SimpleCommunicator {
        SimpleCommunicator::world()
    }

    /// This process's counters since start-up. Not collective.
    pub fn stats(&self) -> Stats {
        self.runtime.stats()
    }

    /// Prints `message` and ends every rank of the job. Not collective: this is the way out for a
    /// rank that fails while its peers expect it to go on.
    pub fn abort(&self, message: impl fmt::Display) -> ! {
        self.runtime.abort(&message.to_string())
    }
}

impl Drop for Farside {
    fn drop(&mut self) {
        if let Some(universe) = self.universe.take() {
            finalize_at_exit(&self.runtime, universe);
        }
    }
}

impl fmt::Debug for Farside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Farside").finish_non_exhaustive()
    }
}
