//! Start-up and shutdown. One runtime serves the world model and all sessions.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use farside::Settings;
use farside::raw::Runtime;
use mpi::ffi::{self, MPI_Comm};

use crate::failure::{Failure, Outcome, class, contain};
use crate::host::{self, SUCCESS, any_rank, check, family, next, output};
use crate::{datatype, groups, lock, log, polling, requests};

/// Null or leaked, so that any thread can use it without a lock.
static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(null_mut());
/// The open sessions, and one more for the world model. Held while the runtime starts or stops.
static USERS: Mutex<usize> = Mutex::new(0);
/// From `MPI_Init` until the attributes of `MPI_COMM_SELF` are deleted.
static HAS_WORLD: AtomicBool = AtomicBool::new(false);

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
fn start(comm: MPI_Comm, together: bool) -> Outcome<&'static Runtime> {
    // SAFETY: `comm` is valid.
    let rank = output(|rank| unsafe { ffi::PMPI_Comm_rank(comm, rank) })?;
    log::start(|| format!("rank {rank}"))?;
    // SAFETY: MPI runs with MPI_THREAD_MULTIPLE, and the caller holds USERS.
    let runtime = unsafe { Runtime::start(Settings::default(), together.then_some(comm)) }?;
    let runtime = Box::leak(Box::new(runtime));
    RUNTIME.store(runtime, Ordering::Release);
    if !runtime.is_hooked() {
        polling::begin(runtime);
    }
    Ok(runtime)
}

/// Counts the world model or a session out, just before the host finalises it.
fn leave() -> Outcome {
    groups::forget_all();
    let mut users = lock(&USERS);
    *users = users.saturating_sub(1);
    if *users > 0 {
        return Ok(());
    }
    drop(users);
    if !has_world() {
        return stop_if_unused();
    }
    // The program's callbacks on MPI_COMM_SELF may still use windows, so stopping waits for them.
    // MPICH allows neither a hook nor a thread by then.
    #[cfg(not(open_mpi))]
    if let Some(runtime) = running() {
        runtime.prepare_to_finalize();
        polling::begin(runtime);
        polling::marks::mark(host::COMM_WORLD)?;
    }
    Ok(())
}

fn stop_if_unused() -> Outcome {
    let users = lock(&USERS);
    let Some(runtime) = running().filter(|_| *users == 0) else { return Ok(()) };
    polling::end();
    runtime.shut_down()?;
    RUNTIME.store(null_mut(), Ordering::Release);
    #[cfg(not(open_mpi))]
    polling::marks::forget_all()?;
    requests::forget_all();
    datatype::forget_all()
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

fn join_world(provided: c_int) -> Outcome {
    HAS_WORLD.store(true, Ordering::Relaxed);
    if provided < host::THREAD_MULTIPLE {
        let cause =
            "the host MPI library does not provide MPI_THREAD_MULTIPLE, which Farside needs";
        return Err(Failure::new(class::OTHER, cause));
    }
    let mut users = lock(&USERS);
    *users += 1;
    // A session may have started the runtime already, and on some ranks only.
    let together = cfg!(not(sessions)) || !any_rank(running().is_some(), host::COMM_WORLD)?;
    if running().is_none() {
        start(host::COMM_WORLD, together)?;
    }

    // The host deletes the attributes of MPI_COMM_SELF in reverse order, so this one last.
    extern "C" fn finalizing(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        contain(stop_if_unused).unwrap_or_else(|failure| failure.abort("MPI_Finalize"));
        HAS_WORLD.store(false, Ordering::Relaxed);
        SUCCESS
    }
    // SAFETY: MPI is initialised; the attribute keeps its freed key alive.
    unsafe {
        let copy = host::COMM_NULL_COPY_FN;
        let mut key =
            output(|key| ffi::PMPI_Comm_create_keyval(copy, Some(finalizing), key, null_mut()))?;
        check(ffi::PMPI_Comm_set_attr(host::COMM_SELF, key, null_mut()))?;
        check(ffi::PMPI_Comm_free_keyval(&mut key))
    }
}

/// Whatever level the program asks for, the progress thread needs `MPI_THREAD_MULTIPLE`.
///
/// # Safety
/// The arguments are those of `MPI_Init_thread`, and `provided` is not null.
unsafe fn init(argc: *mut c_int, argv: *mut *mut *mut c_char, provided: *mut c_int) -> c_int {
    family::require_match();
    // SAFETY: the caller's own arguments.
    let code = unsafe { next::PMPI_Init_thread(argc, argv, host::THREAD_MULTIPLE, provided) };
    if code == SUCCESS {
        // SAFETY: the host has just stored the level there.
        let provided = unsafe { *provided };
        contain(|| join_world(provided)).unwrap_or_else(|failure| failure.abort("MPI_Init"));
    }
    code
}

export! {
    fn MPI_Init(argc: *mut c_int, argv: *mut *mut *mut c_char) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe { init(argc, argv, &mut 0) }
    }

    fn MPI_Init_thread(
        argc: *mut c_int, argv: *mut *mut *mut c_char, _required: c_int, provided: *mut c_int,
    ) -> c_int {
        let mut ignored = 0;
        // SAFETY: the caller's own arguments.
        unsafe { init(argc, argv, provided.as_mut().unwrap_or(&mut ignored)) }
    }

    fn MPI_Finalize() -> c_int {
        contain(leave).unwrap_or_else(|failure| failure.abort("MPI_Finalize"));
        // SAFETY: the caller's own call.
        unsafe { next::PMPI_Finalize() }
    }

    #[cfg(sessions)]
    fn MPI_Session_init(
        info: ffi::MPI_Info, handler: ffi::MPI_Errhandler, session: *mut ffi::MPI_Session,
    ) -> c_int {
        family::require_match();
        // The standard's key, and the one that Open MPI and MPICH 4.0 took from a draft.
        let keys = [c"thread_level", c"mpi_thread_support_level"];
        let mut info = host::info::extended(info, keys.map(|key| (key, "MPI_THREAD_MULTIPLE")))
            .unwrap_or_else(|failure| failure.abort("MPI_Session_init"));
        // SAFETY: the caller's own arguments, and an info that is ours to free.
        let code = unsafe {
            let code = next::PMPI_Session_init(info, handler, session);
            ffi::PMPI_Info_free(&mut info);
            code
        };
        *lock(&USERS) += usize::from(code == SUCCESS);
        code
    }

    #[cfg(sessions)]
    fn MPI_Session_finalize(session: *mut ffi::MPI_Session) -> c_int {
        // SAFETY: the caller passed a valid pointer or null.
        if unsafe { session.as_ref() }.is_some_and(|session| *session != host::SESSION_NULL) {
            contain(leave).unwrap_or_else(|failure| failure.abort("MPI_Session_finalize"));
        }
        // SAFETY: the caller's own argument.
        unsafe { next::PMPI_Session_finalize(session) }
    }
}
