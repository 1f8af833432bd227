//! The program's level of thread support, and the host's.

use std::env;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

use farside::raw::Runtime;

use crate::gate::{self, Access};
use crate::host::{self, SUCCESS, family, next};

/// What the program was told by `MPI_Init_thread`.
static PROVIDED: AtomicI32 = AtomicI32::new(c_int::MAX);
static HAS_MULTIPLE: AtomicBool = AtomicBool::new(false);
/// Whether the host runs below `MPI_THREAD_MULTIPLE`.
static IS_SERIALIZED: AtomicBool = AtomicBool::new(false);

/// Whether the world model or any session lets several threads of the program call MPI at once.
#[inline]
pub fn program_has_multiple() -> bool {
    HAS_MULTIPLE.load(Relaxed)
}

/// The level that the host's own `MPI_Init` would ask for.
pub fn of_plain_init() -> c_int {
    let variables: &[_] = if cfg!(open_mpi) {
        &["OMPI_MPI_THREAD_LEVEL"]
    } else {
        &[
            "MPIR_CVAR_DEFAULT_THREAD_LEVEL",
            "MPIR_PARAM_DEFAULT_THREAD_LEVEL",
            "MPICH_DEFAULT_THREAD_LEVEL",
            "I_MPI_THREAD_LEVEL_DEFAULT",
            "I_MPI_THREAD_LEVEL",
        ]
    };
    let value = variables.iter().find_map(|name| env::var(name).ok());
    let value = value.unwrap_or_default().to_ascii_uppercase();
    let levels = [
        ("FUNNELED", host::THREAD_FUNNELED),
        ("SERIALIZED", host::THREAD_SERIALIZED),
        ("MULTIPLE", host::THREAD_MULTIPLE),
    ];
    let is_meant =
        |&(name, level): &(_, c_int)| value.ends_with(name) || value.parse() == Ok(level);
    levels.into_iter().find(is_meant).map_or(host::THREAD_SINGLE, |(_, level)| level)
}

/// The lowest level at which the host can run a program that needs `required`.
///
/// Without a hook, only the background thread can serve peers while the program is in the host.
/// A later release of the host may have functions that have no wrapper, and so miss the gate.
///
/// Open MPI takes all its locks at any level above `MPI_THREAD_SINGLE`, and at that level is tied
/// to no thread. So it runs as it would without Farside, and the gate alone orders the calls.
pub fn for_host(required: c_int) -> c_int {
    if !Runtime::host_has_hook() || !family::is_wrapped_whole() {
        return host::THREAD_MULTIPLE;
    }
    let least = if cfg!(open_mpi) { host::THREAD_SINGLE } else { host::THREAD_SERIALIZED };
    required.clamp(least, host::THREAD_MULTIPLE)
}

fn note_program(has_multiple: bool) {
    if has_multiple { HAS_MULTIPLE.store(true, Relaxed) } else { gate::turn_on() }
}

/// Notes that the host has started at `of_host`, and returns the level to tell the program.
pub fn settle(required: c_int, of_host: c_int) -> c_int {
    let provided = required.clamp(host::THREAD_SINGLE, of_host);
    PROVIDED.store(provided, Relaxed);
    IS_SERIALIZED.store(of_host < host::THREAD_MULTIPLE, Relaxed);
    note_program(provided == host::THREAD_MULTIPLE);
    provided
}

/// A new info with which to start the session that a caller's `info` describes.
///
/// Windows may be made in any session, so the host gets `MPI_THREAD_MULTIPLE`, unless the world
/// model has started it at a lower level already.
#[cfg(sessions)]
pub fn for_session(info: mpi::ffi::MPI_Info) -> crate::failure::Outcome<mpi::ffi::MPI_Info> {
    const MULTIPLE: &str = "MPI_THREAD_MULTIPLE";
    // The standard's key, and the one that Open MPI and MPICH 4.0 took from a draft.
    let keys = [c"thread_level", c"mpi_thread_support_level"];
    let asked = [host::info::get(info, keys[0])?, host::info::get(info, keys[1])?];
    note_program(asked.iter().flatten().any(|level| level == MULTIPLE));
    let gets_multiple = !IS_SERIALIZED.load(Relaxed);
    // `MPI_Session_get_info` tells the program, which may then rely on it.
    HAS_MULTIPLE.fetch_or(gets_multiple, Relaxed);
    let keys = keys.into_iter().filter(|_| gets_multiple);
    host::info::extended(info, keys.map(|key| (key, MULTIPLE)))
}

/// Has the background thread of a new runtime use the gate, if the program does.
pub fn apply_to(runtime: &Runtime) {
    if gate::is_on() {
        let access =
            Access { is_concurrent: !IS_SERIALIZED.load(Relaxed), is_hooked: runtime.is_hooked() };
        runtime.restrict_thread(Box::leak(Box::new(access)));
    }
}

export! {
    fn MPI_Query_thread(provided: *mut c_int) -> c_int {
        // SAFETY: the caller's own argument, which is valid if the host accepts it.
        unsafe {
            let code = next::PMPI_Query_thread(provided);
            if code == SUCCESS {
                *provided = PROVIDED.load(Relaxed).min(*provided);
            }
            code
        }
    }
}
