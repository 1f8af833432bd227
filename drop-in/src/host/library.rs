//! The libraries in this process, and which ABI of MPI each has.
//!
//! The chooser compiles this file too, so it uses nothing else of the drop-in.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt;
use std::mem::{MaybeUninit, transmute};
use std::ptr::NonNull;

/// The most that any ABI allows `MPI_Get_library_version` to write.
const VERSION_BYTES: usize = 8192;

/// The binary interfaces of MPI. Their handles and constants differ, so a build serves one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    OpenMpi,
    Mpich,
    Standard,
}

impl fmt::Display for Abi {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::OpenMpi => "the Open MPI ABI",
            Self::Mpich => "the MPICH ABI",
            Self::Standard => "the standard ABI of MPI 5",
        })
    }
}

/// A reference to a library, which keeps it loaded.
pub struct Library(pub NonNull<c_void>);

impl Library {
    /// The library at `path`, if the process has it already. `flags` are those of `dlopen`.
    pub fn loaded(path: &CStr, flags: c_int) -> Option<Self> {
        let flags = flags | libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: `path` is a C string, and RTLD_NOLOAD runs no code.
        NonNull::new(unsafe { libc::dlopen(path.as_ptr(), flags) }).map(Self)
    }

    /// The definition of `name` in this library or in those that it needs.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: a live handle and a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    /// May be asked before MPI starts.
    pub fn abi(&self) -> Option<Abi> {
        type GetVersion = unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int;
        let mut major = -1;
        if let Some(get) = self.symbol(c"PMPI_Abi_get_version") {
            // SAFETY: the standard gives its type. A library with an ABI of its own stores -1.
            unsafe { transmute::<NonNull<c_void>, GetVersion>(get)(&mut major, &mut 0) };
        }
        match major {
            1 => Some(Abi::Standard),
            2.. => None,
            _ if self.symbol(c"ompi_mpi_comm_world").is_some() => Some(Abi::OpenMpi),
            _ => self.symbol(c"MPIR_Dup_fn").map(|_| Abi::Mpich),
        }
    }

    /// The first line of what an MPI library says of itself, with single spaces; else nothing.
    pub fn version(&self) -> String {
        type GetVersion = unsafe extern "C" fn(*mut c_char, &mut c_int) -> c_int;
        let mut text = vec![0u8; VERSION_BYTES + 1];
        if let Some(get) = self.symbol(c"PMPI_Get_library_version") {
            // SAFETY: the standard gives its type, and allows the call at any time.
            unsafe {
                transmute::<NonNull<c_void>, GetVersion>(get)(text.as_mut_ptr().cast(), &mut 0)
            };
        }
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        let line = text.split(['\n', ',']).next().unwrap_or_default();
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The major and minor number of a release of Open MPI or of MPICH itself.
    pub fn release(&self) -> Option<[u32; 2]> {
        let version = self.version();
        let number = version.strip_prefix("Open MPI v").or(version.strip_prefix("MPICH Version: "));
        let mut parts = number?.split(|letter: char| !letter.is_ascii_digit());
        Some([parts.next()?.parse().ok()?, parts.next()?.parse().ok()?])
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: this reference is ours.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

/// What `describe` gives for each library in this process. It must not call the loader.
pub fn each_library<T>(mut describe: impl FnMut(&CStr, &libc::dl_phdr_info) -> T) -> Vec<T> {
    type Visit<'a> = &'a mut dyn FnMut(&CStr, &libc::dl_phdr_info);
    unsafe extern "C" fn call(info: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `data` as it was given below.
        unsafe { (*data.cast::<Visit>())(CStr::from_ptr((*info).dlpi_name), &*info) };
        0
    }
    let mut all = Vec::new();
    let mut visit: Visit = &mut |path, info| all.push(describe(path, info));
    // SAFETY: `call` takes the closure, which outlives the loop.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
    all
}

/// The paths of all the libraries in this process. The program's is the first, and empty.
pub fn loaded_libraries() -> Vec<CString> {
    each_library(|path, _| path.into())
}

/// The path by which the library that holds `address` was loaded.
pub fn path_of(address: *const c_void) -> Option<CString> {
    let mut library = MaybeUninit::uninit();
    // SAFETY: any address is allowed, and the record is filled if the call succeeds.
    unsafe {
        let is_found = libc::dladdr(address, library.as_mut_ptr()) != 0;
        is_found.then(|| CStr::from_ptr(library.assume_init().dli_fname).into())
    }
}
