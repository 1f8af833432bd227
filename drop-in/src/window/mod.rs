//! Windows as the C interface sees them: the engine's window, and what MPI hangs on it.
//!
//! The table in [`handles`] owns each [`Window`] until `MPI_Win_free`, and its requests share it
//! beyond that. Any thread may use it: what the program can change is in its `State`, under a lock.

pub mod attributes;
pub mod errhandlers;
pub mod handles;
pub mod hints;
mod properties;
mod shortcut;
mod synchronization;

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

use farside::raw;
use mpi::ffi::{MPI_Group, MPI_Win};

use self::attributes::{Attributes, Predefined};
use self::errhandlers::Errhandler;
use self::hints::Hints;
pub use self::shortcut::Shortcut;
use crate::failure::{Failure, Outcome, class, contain};
use crate::host::{self, SUCCESS};
use crate::threads::level;

/// Who does a window's operations and synchronisation.
///
/// The handle, attributes, name and error handler are this library's in both cases, so the
/// program never sees a handle of the host's. A window of the host's returns its errors to us.
#[allow(clippy::large_enum_variant, reason = "a box would add a load to every call")]
pub enum Server {
    /// Taken by `close`, after which only `while_open` may be used.
    Farside(ManuallyDrop<raw::Window>),
    Host(MPI_Win),
}

#[repr(C)]
pub struct Window {
    server: UnsafeCell<Server>,
    /// Requests outlive their window, and look here before they use the engine's.
    is_open: AtomicBool,
    /// Held to close it, and shared by those requests if another thread might do so meanwhile.
    closing: RwLock<()>,
    pub handle: MPI_Win,
    pub group: MPI_Group,
    predefined: Predefined,
    state: Mutex<State>,
    /// The handles of requests that the program has finished with, kept for later operations.
    pub spare_requests: raw::Pool<usize>,
}

/// What the program can change. Callbacks run without its lock.
#[derive(Default)]
struct State {
    name: Vec<u8>,
    hints: Hints,
    attributes: Attributes,
    /// `None` is `MPI_ERRORS_ARE_FATAL`, which every window starts with.
    errhandler: Option<Arc<Errhandler>>,
}

// SAFETY: the host's handles work on any thread, and `server` changes only in `close`.
unsafe impl Send for Window {}
// SAFETY: as for `Send`.
unsafe impl Sync for Window {}

impl Window {
    pub fn new(
        server: Server,
        handle: MPI_Win,
        group: MPI_Group,
        predefined: Predefined,
        hints: Hints,
    ) -> Self {
        Self {
            server: UnsafeCell::new(server),
            is_open: AtomicBool::new(true),
            closing: RwLock::new(()),
            handle,
            group,
            predefined,
            state: Mutex::new(State { hints, ..State::default() }),
            spare_requests: Default::default(),
        }
    }

    /// For a call that was given this window's handle.
    #[inline]
    fn server(&self) -> &Server {
        // SAFETY: MPI forbids such a call during and after MPI_Win_free.
        unsafe { &*self.server.get() }
    }

    /// The host's handle, if the host serves the window.
    #[inline]
    pub fn of_host(&self) -> Option<MPI_Win> {
        if let Server::Host(handle) = self.server() { Some(*handle) } else { None }
    }

    /// The engine's window, which the caller knows to exist.
    #[inline]
    pub fn engine(&self) -> &raw::Window {
        let Server::Farside(engine) = self.server() else { unreachable!("the host serves it") };
        engine
    }

    /// What messages call the window.
    fn name(&self) -> String {
        if self.of_host().is_none() { self.engine().name() } else { "a window of the host".into() }
    }

    /// Runs `body` on the engine's window, unless that has been freed.
    #[inline]
    pub fn while_open<T>(&self, body: impl FnOnce(&raw::Window) -> T) -> Option<T> {
        let _stays = level::program_has_multiple().then(|| self.closing.read());
        self.is_open.load(Relaxed).then(|| body(self.engine()))
    }

    /// Another reference, for a request.
    pub fn share(&self) -> Arc<Self> {
        handles::share(self.handle)
    }

    /// Takes the engine's window out, once no request is using it.
    pub fn close(&self) -> raw::Window {
        let _closing = self.closing.write();
        assert!(self.is_open.swap(false, Relaxed), "two threads freed one window");
        // SAFETY: it was there, and `is_open` now keeps everyone away.
        unsafe {
            let Server::Farside(engine) = &mut *self.server.get() else {
                unreachable!("the host serves it")
            };
            ManuallyDrop::take(engine)
        }
    }
}

/// Runs the body of a call on the window behind `handle`, and returns its error code.
#[inline(always)]
pub fn serve(handle: MPI_Win, call: &'static str, body: impl FnOnce(&Window) -> Outcome) -> c_int {
    let Some(window) = handles::get(handle) else { return unknown(handle, call) };
    match contain(
        #[inline(always)]
        || body(window),
    ) {
        Ok(()) => SUCCESS,
        Err(failure) => window.raise(failure, call),
    }
}

#[cold]
#[inline(never)]
fn unknown(handle: MPI_Win, call: &str) -> c_int {
    let is_null = handle == host::WIN_NULL;
    let cause =
        if is_null { "the window is MPI_WIN_NULL" } else { "the window is freed or invalid" };
    Failure::new(class::WIN, cause).raise(call)
}
