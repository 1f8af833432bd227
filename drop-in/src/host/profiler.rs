//! Profilers that are loaded after this library, such as those that the program is linked with.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::{dangling_mut, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// A profiler's version of one function: null if there is none, and dangling until looked up.
pub struct Profiler(AtomicPtr<c_void>);

impl Profiler {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(dangling_mut()))
    }

    #[inline]
    pub fn may_exist(&self) -> bool {
        !self.0.load(Relaxed).is_null()
    }

    /// The function or null, given its usual name and its profiling name. Both end with a zero.
    pub fn find(&self, usual: &str, profiling: &str) -> *mut c_void {
        if self.0.load(Relaxed) == dangling_mut() {
            let [usual, profiling] = [usual, profiling].map(look_up);
            // The host defines both names, and a profiler only the usual one.
            let is_profiler = library_of(usual).map(|it| it.dli_fbase)
                != library_of(profiling).map(|it| it.dli_fbase);
            self.0.store(if is_profiler { usual } else { null_mut() }, Relaxed);
        }
        self.0.load(Relaxed)
    }
}

/// The definition after this library's of `name`, which ends with a zero; or null.
pub fn look_up(name: &str) -> *mut c_void {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).expect("the name ends with a zero");
    // SAFETY: `name` is a C string.
    unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }
}

/// What the loader knows of the library in which `address` lies.
pub fn library_of(address: *const c_void) -> Option<libc::Dl_info> {
    let mut library = MaybeUninit::uninit();
    // SAFETY: any address is allowed, and the record is filled if the call succeeds.
    unsafe { (libc::dladdr(address, library.as_mut_ptr()) != 0).then(|| library.assume_init()) }
}
