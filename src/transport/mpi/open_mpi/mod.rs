//! What Farside uses of Open MPI beyond the standard.

mod blocking_send;

use std::ffi::{c_int, c_void};
use std::mem;
use std::ptr::NonNull;
use std::sync::LazyLock;

use super::comm::is_multithreaded;
use super::{hook, look_up};

type Register = unsafe extern "C" fn(extern "C" fn() -> c_int) -> c_int;

/// The function that adds a hook, if the host has it.
pub fn hook_entry() -> Option<Register> {
    // SAFETY: the type is that of Open MPI's header.
    unsafe { look_up(c"opal_progress_register") }
}

/// It returns the number of events.
extern "C" fn poll() -> c_int {
    hook::poll(0, 1, 0)
}

/// Returns whether Open MPI will call the hook.
pub fn install_hook() -> bool {
    blocking_send::replace();
    // SAFETY: the callback may be called at any time, by any thread.
    hook_entry().is_some_and(|add| unsafe { add(poll) } == 0)
}

/// Open MPI lets a callback remove itself, as its own do.
pub fn remove_hook() {
    // SAFETY: the type is that of Open MPI's header.
    unsafe { look_up::<Register>(c"opal_progress_unregister").map(|remove| remove(poll)) };
}

/// Whether a persistent receive may never complete. `MPI_Start` on UCX loses a message that another
/// thread's progress delivers during the call.
pub fn has_racy_start() -> bool {
    // SAFETY: the address is only compared with null.
    is_multithreaded() && unsafe { look_up::<NonNull<c_void>>(c"mca_pml_ucx_component") }.is_some()
}

/// `opal_progress_set_event_flag`, which only swaps a variable.
type SetFlags = extern "C" fn(c_int) -> c_int;

/// libevent's `EVLOOP_ONCE | EVLOOP_NONBLOCK`.
const ONE_PASS: c_int = 0x01 | 0x02;
/// Several round trips.
const POLLS: u32 = 64;

/// The function, and the flags that Open MPI has chosen.
static HOST: LazyLock<Option<(SetFlags, c_int)>> = LazyLock::new(|| {
    // SAFETY: the type is that of Open MPI's header.
    let set = unsafe { look_up::<SetFlags>(c"opal_progress_set_event_flag") }?;
    let usual = set(ONE_PASS);
    set(usual);
    Some((set, usual))
});

/// Has Open MPI hand over a frame as soon as it has read it from a socket.
///
/// Its progress loop reads until a poll of all sockets finds nothing, so every message waits for
/// one more system call: a tenth of a round trip in all. While frames come and go, the loop is set
/// to return after one pass, as it does during `MPI_Init`. At other times it is left as it was,
/// for programs that move long messages with few calls of `MPI_Test`.
pub struct OnePassLoop {
    host: Option<(SetFlags, c_int)>,
    polls_left: u32,
}

impl OnePassLoop {
    pub fn new() -> Self {
        Self { host: *HOST, polls_left: 0 }
    }

    /// A frame has come or gone, so another is likely.
    #[inline]
    pub fn renew(&mut self) {
        if self.polls_left == 0 {
            self.host.inspect(|(set, _)| _ = set(ONE_PASS));
        }
        self.polls_left = POLLS;
    }

    /// A poll has found no frame.
    #[inline]
    pub fn wane(&mut self) {
        match self.polls_left {
            0 | 1 => self.end(),
            _ => self.polls_left -= 1,
        }
    }

    #[inline]
    pub fn end(&mut self) {
        if mem::take(&mut self.polls_left) > 0 {
            self.host.inspect(|&(set, usual)| _ = set(usual));
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

    use super::*;

    #[test]
    fn the_hosts_flags_come_back_once_frames_stop() {
        const USUAL: c_int = 0x02;
        static FLAGS: AtomicI32 = AtomicI32::new(USUAL);
        extern "C" fn set(flags: c_int) -> c_int {
            FLAGS.swap(flags, Relaxed)
        }
        let mut one_pass = OnePassLoop { host: Some((set, USUAL)), polls_left: 0 };
        for _ in 0..2 {
            one_pass.renew();
            (1..POLLS).for_each(|_| one_pass.wane());
            assert_eq!(FLAGS.load(Relaxed), ONE_PASS);
        }
        one_pass.wane();
        assert_eq!(FLAGS.load(Relaxed), USUAL);
        one_pass.renew();
        one_pass.end();
        assert_eq!(FLAGS.load(Relaxed), USUAL);
    }
}
