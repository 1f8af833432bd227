//! Start-up and shutdown of the world model and of sessions.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

use mpi::ffi::{self, MPI_Comm};

use crate::failure::{Failure, Outcome, class, contain};
use crate::host::{self, SUCCESS, check, family, libfabric, next, output};
use crate::job::meeting::meet;
use crate::runtime::{HAS_WORLD, USERS, has_world, running, start, stop};
use crate::threads::{late_frees, level, others};
use crate::{datatype, groups, lock, polling, requests};

/// Takes the world model or a session off the count of the runtime's users, just before the host
/// finalises it.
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
    stop(runtime)?;
    polling::marks::forget_all()?;
    late_frees::forget_all();
    requests::forget_all();
    datatype::forget_all()
}

fn join_world(needed: c_int, of_host: c_int) -> Outcome {
    HAS_WORLD.store(true, Ordering::Relaxed);
    if of_host < needed {
        let cause =
            format!("Farside needs thread level {needed}, but the host MPI library has {of_host}");
        return Err(Failure::new(class::OTHER, cause));
    }
    let mut users = lock(&USERS);
    *users += 1;
    // A session may have started the runtime already, and on some ranks only.
    let together = !meet(host::COMM_WORLD, running().is_some())?;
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

fn start_host(start: impl FnOnce() -> c_int) -> c_int {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    // Any thread may start a later session at any time, so only the first may change the
    // environment.
    others::while_starting(|| match HAS_STARTED.swap(true, Ordering::Relaxed) {
        false => libfabric::without_acknowledgements(start),
        true => start(),
    })
}

/// # Safety
/// The arguments are those of `MPI_Init_thread`.
unsafe fn init(
    argc: *mut c_int,
    argv: *mut *mut *mut c_char,
    required: c_int,
    provided: *mut c_int,
) -> c_int {
    family::require_match();
    // A session has started the host at MPI_THREAD_MULTIPLE, and the runtime may rely on that.
    let has_session = *lock(&USERS) > 0;
    let needed = if has_session { host::THREAD_MULTIPLE } else { level::for_host(required) };
    let mut of_host = 0;
    // SAFETY: the caller's own arguments.
    let init = || unsafe { next::PMPI_Init_thread(argc, argv, needed, &mut of_host) };
    let code = start_host(init);
    if code == SUCCESS {
        let level = level::settle(required, of_host);
        // SAFETY: the caller passed a valid pointer or null.
        if let Some(provided) = unsafe { provided.as_mut() } {
            *provided = level;
        }
        contain(|| join_world(needed, of_host)).unwrap_or_else(|failure| failure.abort("MPI_Init"));
    }
    code
}

export! {
    fn MPI_Init(argc: *mut c_int, argv: *mut *mut *mut c_char) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe { init(argc, argv, level::of_plain_init(), null_mut()) }
    }

    fn MPI_Init_thread(
        argc: *mut c_int, argv: *mut *mut *mut c_char, required: c_int, provided: *mut c_int,
    ) -> c_int {
        // SAFETY: the caller's own arguments.
        unsafe { init(argc, argv, required, provided) }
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
        let mut info = level::for_session(info)
            .unwrap_or_else(|failure| failure.abort("MPI_Session_init"));
        // SAFETY: the caller's own arguments, and an info that is ours to free.
        let code = unsafe {
            let code = start_host(|| next::PMPI_Session_init(info, handler, session));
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
