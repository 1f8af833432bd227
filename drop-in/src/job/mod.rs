//! Every process that may share a window needs this library. [`spawn`] gives it to new processes,
//! and [`meeting`] ends a job in which some lack it. [`disconnect`] lets them part again.
//!
//! They keep no state, and run on the thread that makes the MPI call.

mod disconnect;
pub mod meeting;
mod spawn;

// AddressSanitizer stops a program in which any library comes before its own, unless this option
// is off. That order matters only for the functions that it replaces, and this library has none.
export_as! {
    ["__asan_default_options"]
    fn() -> *const std::ffi::c_char {
        c"verify_asan_link_order=0".as_ptr()
    }
}
