//! The library that the program has loaded: this one, or the chooser, which has loaded this one.
//!
//! Only that library has a place in the loader's search order, and so knows what comes next.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::OnceLock;

use super::library::path_of;

type LookUp = unsafe extern "C" fn(*const c_char) -> *mut c_void;

static OF_CHOOSER: OnceLock<LookUp> = OnceLock::new();

// The chooser calls this first, with its function that finds next definitions.
export_as! {
    ["farside_chosen"] fn(look_up: LookUp) -> () {
        OF_CHOOSER.get_or_init(|| look_up);
    }
}

/// The definition after the loaded library's of `name`, which ends with a zero; or null.
pub fn look_up(name: &str) -> *mut c_void {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).expect("the name ends with a zero");
    // SAFETY: `name` is a C string.
    let found = unsafe {
        match OF_CHOOSER.get() {
            Some(look_up) => look_up(name.as_ptr()),
            None => libc::dlsym(libc::RTLD_NEXT, name.as_ptr()),
        }
    };
    // `dlsym` goes by the address of its caller, so the compiler must not jump to it.
    std::hint::black_box(found)
}

/// The path of the loaded library.
pub fn path() -> CString {
    let function = OF_CHOOSER.get().map_or(path as *const c_void, |&look_up| look_up as _);
    path_of(function).expect("a function is in a library")
}
