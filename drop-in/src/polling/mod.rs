//! Progress inside the program's own blocking calls, on hosts whose progress loop has no hook.
//!
//! MPICH before 4.3 and Intel MPI are such hosts, and so is any whose hook is not found at run
//! time. While a window has peers that are served by messages, barrier, receive, probe and wait
//! become loops that test the host and drive the engine in turn. Any thread of the program may do
//! that.

mod calls;
pub mod marks;

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use farside::raw::Runtime;

use crate::host::SUCCESS;

/// The runtime while it runs without a hook, else null.
static UNHOOKED: AtomicPtr<Runtime> = AtomicPtr::new(null_mut());

pub fn begin(runtime: &'static Runtime) {
    UNHOOKED.store(std::ptr::from_ref(runtime).cast_mut(), Ordering::Release);
}

pub fn end() {
    UNHOOKED.store(null_mut(), Ordering::Release);
}

#[inline]
fn unhooked() -> Option<&'static Runtime> {
    // SAFETY: `begin` stored a static reference.
    unsafe { UNHOOKED.load(Ordering::Acquire).as_ref() }
}

/// The runtime, if the program's calls should drive it.
#[inline]
pub fn needed() -> Option<&'static Runtime> {
    // One that had a hook has given it up to finalise.
    unhooked().filter(|runtime| runtime.needs_polling() || runtime.is_hooked())
}

/// Drives the engine until the host's `test` sets its flag or fails, and returns its code.
pub fn until(
    runtime: &Runtime,
    stall: Option<&dyn Fn() -> String>,
    mut test: impl FnMut(&mut c_int) -> c_int,
) -> c_int {
    let mut code = SUCCESS;
    let mut is_done = || {
        let mut flag = 0;
        code = test(&mut flag);
        code != SUCCESS || flag != 0
    };
    // A failed engine is reported by the calls on windows; the program's own call goes on.
    if runtime.wait_until(&mut is_done, stall).is_err() {
        while !is_done() {}
    }
    code
}
