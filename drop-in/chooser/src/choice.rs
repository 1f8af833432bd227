//! Finding the host, and loading the drop-in for its ABI.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::mem::transmute;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, null_mut};
use std::sync::{LazyLock, OnceLock};
use std::{env, fs};

use crate::library::{Abi, Library, loaded_libraries, path_of};
use crate::{Address, rebinding, say};

/// Every MPI library defines this, and neither a profiler nor Farside does.
const MARKER: &CStr = c"PMPI_Initialized";
/// Where launchers put a process's rank. Slurm's variable comes last: under an `mpirun` within a
/// Slurm job, it is not the rank.
const RANK_VARIABLES: [&str; 3] = ["PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

/// The process's MPI library, and the drop-in that has been loaded for it.
pub struct Choice {
    host: Option<Library>,
    /// `None` if the program runs without Farside.
    drop_in: Option<Library>,
}

// SAFETY: the loader's handles work on any thread.
unsafe impl Send for Choice {}
// SAFETY: as for `Send`.
unsafe impl Sync for Choice {}

impl Choice {
    pub fn get() -> &'static Self {
        static CHOICE: OnceLock<Choice> = OnceLock::new();
        CHOICE.get_or_init(|| {
            let path = anywhere(MARKER).and_then(|marker| path_of(marker.as_ptr()));
            let host = path.as_ref().and_then(|path| Library::loaded(path, 0));
            let drop_in = match (&path, host.as_ref().and_then(file_for)) {
                (Some(path), Some(file)) => load(file, path)
                    .map_err(|cause| say(&format!("running without Farside: {cause}")))
                    .ok(),
                _ => {
                    say_unknown(path.as_deref());
                    None
                }
            };
            let choice = Self { host, drop_in };
            rebinding::rebind(|name| choice.function(name));
            choice
        })
    }

    pub fn in_drop_in(&self, name: &CStr) -> Option<Address> {
        self.drop_in.as_ref()?.symbol(name)
    }

    /// The definition that the program would get without Farside.
    fn next(&self, name: &CStr) -> Option<Address> {
        // SAFETY: `name` is a C string.
        let in_order = NonNull::new(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) });
        in_order.or_else(|| self.host.as_ref()?.symbol(name))
    }

    /// What `name` should mean: the drop-in's function, or else the host's.
    ///
    /// A drop-in also has the C functions of later releases than the host's. Programs that ask
    /// whether those exist must hear that they do not, so they mean nothing. A Fortran name means
    /// the drop-in's function even so, because the host's bindings may be loaded later.
    fn function(&self, name: &CStr) -> Option<Address> {
        let (text, next) = (name.to_string_lossy(), self.next(name));
        let is_c = ["MPI_", "MPIX_"].iter().any(|it| text.trim_start_matches('P').starts_with(it))
            && text.contains(char::is_lowercase);
        self.in_drop_in(name).filter(|_| next.is_some() || !is_c).or(next)
    }

    /// [`function`](Self::function), or that of a library which is loaded privately.
    pub fn function_anywhere(&self, name: &CStr) -> Option<Address> {
        self.function(name).or_else(|| anywhere(name))
    }
}

/// The first definition of `name` outside this library, even in one that is loaded privately.
fn anywhere(name: &CStr) -> Option<Address> {
    let in_library = |path: &CString| Library::loaded(path, 0)?.symbol(name);
    let is_foreign = |address: &Address| path_of(address.as_ptr()).as_deref() != Some(own_name());
    loaded_libraries().iter().filter_map(in_library).find(is_foreign)
}

/// The path by which this library was loaded.
pub fn own_name() -> &'static CStr {
    static NAME: LazyLock<CString> =
        LazyLock::new(|| path_of(own_name as _).expect("a function is in a library"));
    &NAME
}

/// The drop-in that fits `host`, if there is one.
fn file_for(host: &Library) -> Option<&'static str> {
    match host.abi()? {
        // Open MPI promises its ABI within a major release only.
        Abi::OpenMpi => matches!(host.release()?, [4 | 5, _]).then_some("libfarside_openmpi.so"),
        Abi::Mpich => Some("libfarside_mpich.so"),
        Abi::Standard => Some("libfarside_abi.so"),
    }
}

fn say_unknown(host: Option<&CStr>) {
    let rank = RANK_VARIABLES.iter().find_map(env::var_os);
    if rank.is_none_or(|rank| rank == "0") {
        let host = host.map_or("of this program".into(), CStr::to_string_lossy);
        say(&format!("running without Farside, which does not know the MPI library {host}"));
    }
}

/// This library's real path, even if it was loaded by a link or the working folder has changed.
fn own_path() -> std::io::Result<PathBuf> {
    let own = Library::loaded(own_name(), 0).expect("this library is loaded");
    let mut folder = [0u8; libc::PATH_MAX as usize + 1];
    // SAFETY: a live handle, and room for any path.
    unsafe { libc::dlinfo(own.0.as_ptr(), libc::RTLD_DI_ORIGIN, folder.as_mut_ptr().cast()) };
    let folder = CStr::from_bytes_until_nul(&folder).unwrap_or_default();
    let [folder, name] = [folder, own_name()].map(|it| Path::new(OsStr::from_bytes(it.to_bytes())));
    fs::canonicalize(folder.join(name.file_name().unwrap_or_default()))
}

/// Loads a drop-in for the MPI library at `host`.
fn load(file: &str, host: &CStr) -> Result<Library, String> {
    type LookUp = unsafe extern "C" fn(*const c_char) -> *mut c_void;
    unsafe extern "C" fn look_up(name: *const c_char) -> *mut c_void {
        // SAFETY: the drop-in passes a C string.
        let name = unsafe { CStr::from_ptr(name) };
        Choice::get().next(name).map_or(null_mut(), NonNull::as_ptr)
    }

    let own = own_path().map_err(|error| format!("cannot find {:?}: {error}", own_name()))?;
    let path = own.with_file_name("farside").join(file).into_os_string().into_vec();
    let path = CString::new(path).expect("a path has no zero");
    // The drop-in names no MPI library, so it finds the host's symbols only if they are global.
    Library::loaded(host, libc::RTLD_GLOBAL);
    // SAFETY: `path` is a C string, and so is the loader's message. The drop-in defines the
    // function with this type.
    unsafe {
        let handle = NonNull::new(libc::dlopen(path.as_ptr(), libc::RTLD_NOW));
        let drop_in =
            Library(handle.ok_or_else(|| CStr::from_ptr(libc::dlerror()).to_string_lossy())?);
        let chosen = drop_in.symbol(c"farside_chosen").ok_or(format!("{path:?} is no drop-in"))?;
        transmute::<Address, extern "C" fn(LookUp)>(chosen)(look_up);
        Ok(drop_in)
    }
}
