//! Profilers that are loaded after this library, such as those that the program is linked with.

use std::ffi::c_void;
use std::ptr::{dangling_mut, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::library::path_of;
use super::loading::look_up;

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
            let is_profiler = path_of(usual) != path_of(profiling);
            self.0.store(if is_profiler { usual } else { null_mut() }, Relaxed);
        }
        self.0.load(Relaxed)
    }
}
