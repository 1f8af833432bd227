//! The ABI that this library was built for, and how the host compares with the build's header.

use std::ffi::CString;

use mpi::ffi;

use super::library::{Abi, Library, loaded_libraries, path_of};

pub const ABI: Abi = if cfg!(open_mpi) {
    Abi::OpenMpi
} else if cfg!(mpich) {
    Abi::Mpich
} else {
    Abi::Standard
};

/// Ends the process if it has loaded a library of another ABI.
pub fn require_match() {
    // An interpreter loads its MPI privately, where a plain symbol look-up does not reach.
    for path in loaded_libraries().iter().filter(|path| path.to_string_lossy().contains("libmpi")) {
        let abi = Library::loaded(path, 0).and_then(|library| library.abi());
        if let Some(other) = abi.filter(|&abi| abi != ABI) {
            super::give_up(&format!(
                "libfarside_mpi.so was built for {ABI}, but this program uses {other} through {}. \
                 Install the wheel or the tarball of scripts/dist, which serve both.",
                path.to_string_lossy()
            ));
        }
    }
}

/// The host and its path.
pub fn host() -> Option<(Library, CString)> {
    let path = path_of(ffi::PMPI_Initialized as _)?;
    Some((Library::loaded(&path, 0)?, path))
}

/// Whether every function of the host has a wrapper: it is no later release than the header.
/// The standard ABI's header says nothing of a host's extensions.
pub fn is_wrapped_whole() -> bool {
    let release = host().and_then(|(host, _)| host.release());
    release.is_some_and(|release| release <= super::RELEASE)
}
