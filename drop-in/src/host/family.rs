//! Open MPI and the MPICH family have different handles, so a build serves only one of them.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use mpi::ffi;

/// Each family, with a symbol that only its libraries define.
const OPEN_MPI: (&str, &CStr) = ("Open MPI", c"ompi_mpi_comm_world");
const MPICH: (&str, &CStr) = ("the MPICH family (MPICH, Intel MPI)", c"MPIR_Dup_fn");

/// Ends the process if it has loaded a library of the other family.
pub fn require_match() {
    let ((ours, _), (other, marker)) =
        if cfg!(open_mpi) { (OPEN_MPI, MPICH) } else { (MPICH, OPEN_MPI) };
    // An interpreter loads its MPI privately, where a plain symbol look-up does not reach.
    let is_other = |library: &&CString| {
        library.to_string_lossy().contains("libmpi") && defines(library, marker)
    };
    if let Some(library) = loaded_libraries().iter().find(is_other) {
        super::give_up(&format!(
            "libfarside_mpi.so was built for {ours}, but this program uses {other} \
             through {}. Build it again with MPICC set to that library's mpicc.",
            library.to_string_lossy()
        ));
    }
}

/// Whether the host is the release whose header this library was built with.
pub fn is_version_of_build() -> bool {
    unsafe extern "C" {
        static FARSIDE_RELEASE: c_char;
    }
    let mut text = [0u8; ffi::MPI_MAX_LIBRARY_VERSION_STRING as usize + 1];
    // SAFETY: the buffer has the length that MPI asks for, and the constant is a C string.
    let release = unsafe {
        ffi::PMPI_Get_library_version(text.as_mut_ptr().cast(), &mut 0);
        CStr::from_ptr(&raw const FARSIDE_RELEASE).to_string_lossy()
    };
    super::until_zero(&text).contains(&*release)
}

/// The paths of all the libraries in this process.
pub fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `paths` as it was given below.
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: `add` takes the vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

fn defines(library: &CStr, symbol: &CStr) -> bool {
    // SAFETY: both are C strings, and RTLD_NOLOAD runs no code.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return false;
        }
        let found = !libc::dlsym(handle, symbol.as_ptr()).is_null();
        libc::dlclose(handle);
        found
    }
}
