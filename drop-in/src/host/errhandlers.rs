//! The host's predefined error handlers.

use std::sync::LazyLock;

use mpi::ffi::{self, MPI_Errhandler};

use super::{ERRORS_ABORT, ERRORS_ARE_FATAL, ERRORS_RETURN, Handle, output};

/// The host's `MPI_ERRORS_RETURN`. Intel MPI and MPICH disagree on which number it has in the
/// standard ABI and which `MPI_ERRORS_ABORT` has, so ask for the handler that files start with.
pub fn errors_return() -> MPI_Errhandler {
    static IS_SWAPPED: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: MPI has started, and a predefined handler need not be freed.
        let get = |into| unsafe { ffi::PMPI_File_get_errhandler(ffi::RSMPI_FILE_NULL, into) };
        output(get).is_ok_and(|handler| handler == ERRORS_ABORT)
    });
    if cfg!(standard_abi) && *IS_SWAPPED { ERRORS_ABORT } else { ERRORS_RETURN }
}

/// Whether it is one of those that end the job. A host may lack `MPI_ERRORS_ABORT`.
pub fn is_fatal(handler: MPI_Errhandler) -> bool {
    [ERRORS_ARE_FATAL, ERRORS_ABORT, ERRORS_RETURN].contains(&handler)
        && handler.bits() != 0
        && handler != errors_return()
}
