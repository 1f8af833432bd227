//! The one runtime that serves the world model and all sessions.

use std::io::Write;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, Ordering};

use farside::Settings;
use farside::raw::Runtime;
use mpi::ffi::{self, MPI_Comm};

use crate::failure::{Failure, Outcome, class};
use crate::host::{self, output};
use crate::threads::{level, others};
use crate::{host_windows, lock, log, polling, settings};

/// Null or leaked, so that any thread can use it without a lock.
static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(null_mut());
/// The open sessions, and one more for the world model. Held while the runtime starts or stops.
pub static USERS: Mutex<usize> = Mutex::new(0);
/// From `MPI_Init` until the attributes of `MPI_COMM_SELF` are deleted.
pub static HAS_WORLD: AtomicBool = AtomicBool::new(false);

/// The rank in the communicator with which the runtime was started.
static RANK: AtomicI32 = AtomicI32::new(0);

/// Whether `MPI_COMM_WORLD` and `MPI_COMM_SELF` can be used.
pub fn has_world() -> bool {
    HAS_WORLD.load(Ordering::Relaxed)
}

pub fn running() -> Option<&'static Runtime> {
    // SAFETY: a runtime is never freed.
    unsafe { RUNTIME.load(Ordering::Acquire).as_ref() }
}

/// The runtime for a window on `comm`. With sessions alone, the first window starts it.
pub fn runtime_for(comm: MPI_Comm) -> Outcome<&'static Runtime> {
    if let Some(runtime) = running() {
        return Ok(runtime);
    }
    let users = lock(&USERS);
    if *users == 0 {
        let cause =
            "MPI is not initialised, or was initialised before libfarside_mpi.so was loaded";
        return Err(Failure::new(class::OTHER, cause));
    }
    running().map_or_else(|| start(comm, false), Ok)
}

/// Starts the runtime: with all ranks of `comm` if `together`, else alone.
pub fn start(comm: MPI_Comm, together: bool) -> Outcome<&'static Runtime> {
    // SAFETY: `comm` is valid.
    let rank = output(|rank| unsafe { ffi::PMPI_Comm_rank(comm, rank) })?;
    log::start(|| format!("rank {rank}"))?;
    RANK.store(rank, Ordering::Relaxed);
    settings::wants_host_windows()?;
    // SAFETY: the host is thread-safe or behind the gate, and the caller holds USERS.
    let runtime = others::while_starting(|| unsafe {
        Runtime::start(Settings::default(), together.then_some(comm))
    })?;
    let runtime = Box::leak(Box::new(runtime));
    level::apply_to(runtime);
    runtime.set_other_threads_check(others::might_call_mpi);
    RUNTIME.store(runtime, Ordering::Release);
    if !runtime.is_hooked() {
        polling::begin(runtime);
    }
    Ok(runtime)
}

/// Stops the runtime. The caller holds [`USERS`].
pub fn stop(runtime: &Runtime) -> Outcome {
    polling::end();
    runtime.shut_down()?;
    if let Some(summary) = host_windows::take_summary().filter(|_| settings::prints_stats()) {
        let line = format!("farside rank {}: {summary}\n", RANK.load(Ordering::Relaxed));
        // One write, so that the lines of several ranks do not mix. It may fail unnoticed.
        _ = std::io::stderr().write_all(line.as_bytes());
    }
    RUNTIME.store(null_mut(), Ordering::Release);
    Ok(())
}

impl Failure {
    /// Ends the job, as `MPI_ERRORS_ARE_FATAL` does.
    pub fn abort(self, call: &str) -> ! {
        let class = class::name(self.code()).unwrap_or("MPI error");
        let message = format!("{class} in {call}: {}", self.cause());
        if let Some(runtime) = running() {
            runtime.abort(&message);
        }
        // SAFETY: MPI is initialised if there is a world.
        unsafe { farside::raw::abort(has_world().then_some(host::COMM_WORLD), &message) }
    }
}
