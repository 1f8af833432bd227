//! A place in the host's own progress loop, so that a rank serves its peers in any MPI call.
//!
//! No standard interface gives that, so each host has its own way in.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError};

use super::{mpich, open_mpi};

/// What the hook calls.
pub trait Hooked: Send + Sync {
    /// Serves peers from within the host's progress loop. Returns whether there was work.
    fn poll_from_host(&self) -> bool;

    /// Stops the calls to MPI that are not made on the program's own threads.
    fn stop_background(&self);
}

unsafe extern "C" {
    safe fn farside_call_before_finalize(callback: extern "C" fn());
}

/// Never freed, as the host may be calling it at any time.
static HOOKED: AtomicPtr<Arc<dyn Hooked>> = AtomicPtr::new(ptr::null_mut());
static FIRST_TO_GO: Mutex<Option<Box<dyn Send>>> = Mutex::new(None);

fn hooked() -> Option<&'static Arc<dyn Hooked>> {
    // SAFETY: the pointer is null or leaked.
    unsafe { HOOKED.load(Acquire).as_ref() }
}

/// Whether there was work; `None` once the hook is removed.
pub(super) fn poll() -> Option<bool> {
    hooked().map(|hooked| hooked.poll_from_host())
}

/// Whether the host has the symbols that [`install`] needs. It makes no call to MPI.
pub fn is_available() -> bool {
    open_mpi::hook_entry().is_some() || mpich::hook_entry().is_some()
}

/// Returns whether the host has a hook.
pub fn install(hooked: Arc<dyn Hooked>) -> bool {
    HOOKED.store(Box::leak(Box::new(hooked)), Release);
    farside_call_before_finalize(withdraw);
    open_mpi::install_hook() || mpich::install_hook()
}

/// Leaves progress to Farside's own calls. This must precede MPICH's `MPI_Finalize`, which waits
/// for every hook to end and then stops locking, both before it runs any callback.
pub extern "C" fn withdraw() {
    let first = FIRST_TO_GO.lock().unwrap_or_else(PoisonError::into_inner).take();
    drop(first);
    hooked().inspect(|hooked| hooked.stop_background());
    remove();
}

/// Has [`withdraw`] drop `value` first, while other threads may still call MPI.
pub fn drop_before_finalize(value: impl Send + 'static) {
    *FIRST_TO_GO.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(value));
}

/// Makes the hook do nothing. MPICH then drops it; Open MPI keeps it until it finalises.
pub fn remove() {
    /// Keeps what is never freed in sight of leak checkers.
    static RETIRED: Mutex<Vec<&Arc<dyn Hooked>>> = Mutex::new(Vec::new());
    RETIRED.lock().unwrap_or_else(PoisonError::into_inner).extend(hooked());
    HOOKED.store(ptr::null_mut(), Release);
}
