//! Profilers that are loaded after this library, such as those that the program is linked with.

use std::ffi::c_void;

use super::library::path_of;
use super::loading::look_up;

/// A profiler's version of a function, given its usual and its profiling name. Both end with a zero.
pub fn find(usual: &str, profiling: &str) -> Option<*mut c_void> {
    let [usual, profiling] = [usual, profiling].map(look_up);
    // The host defines both names, and a profiler only the usual one.
    (!usual.is_null() && path_of(usual) != path_of(profiling)).then_some(usual)
}
