//! The `libfarside_mpi.so` of a distribution. It needs no MPI library, and loads the drop-in for
//! whichever the program turns out to have.
//!
//! It exports a stub under every name of the three drop-ins. The first call of any stub
//! makes the choice, and then takes this library out of the way: each name is
//! bound anew to the drop-in's function, or else to the host's. Until then it does
//! nothing, so shells and interpreters can carry it.
//!
//! Any thread may call a stub. One makes the choice while the others wait; it never changes.

mod choice;
mod elf;
#[allow(dead_code, reason = "the drop-in uses the rest")]
#[path = "../../src/host/library.rs"]
mod library;
mod rebinding;
mod stubs;

use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::mem::transmute;
use std::ptr::NonNull;

use choice::Choice;

type Address = NonNull<c_void>;

/// One write, so that the lines of several ranks do not mix. It may fail unnoticed.
fn say(message: &str) {
    _ = std::io::stderr().write_all(format!("farside: {message}\n").as_bytes());
}

/// The drop-in's function of this name, which `farside --check` calls.
#[unsafe(no_mangle)]
extern "C" fn farside_check() -> c_int {
    let Some(check) = Choice::get().in_drop_in(c"farside_check") else {
        say("use Open MPI 4 or 5, or a library with the MPICH ABI or the standard ABI");
        return 1;
    };
    // SAFETY: the drop-in defines it with this type.
    unsafe { transmute::<Address, extern "C" fn() -> c_int>(check)() }
}

/// As the drop-in's. AddressSanitizer calls this before anything can be loaded.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
