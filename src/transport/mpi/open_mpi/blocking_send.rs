//! Lets the hook run during a blocking send on Open MPI's `cm` layer, which drives libfabric and
//! PSM2.
//!
//! That send polls the network alone until its receiver is ready, in collectives too. The receiver
//! may be waiting for this rank to serve an operation first. A nonblocking send and a wait do the
//! same job through the progress loop, so they take its place in Open MPI's table of functions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::transport::mpi::{hook, look_up};

/// Sends up to this length wait for no receiver, and the layer has a quicker way for them.
const EAGER_BYTES: usize = 1024;
/// `MCA_PML_BASE_SEND_SYNCHRONOUS`.
const SYNCHRONOUS: c_int = 0;

type Object = *mut c_void;
type Send = unsafe extern "C" fn(Object, usize, Object, c_int, c_int, c_int, Object) -> c_int;
type Isend =
    unsafe extern "C" fn(Object, usize, Object, c_int, c_int, c_int, Object, *mut Object) -> c_int;

/// The start of `mca_base_component_t`. Versions are major, minor and release.
#[repr(C)]
struct Component {
    architecture: [c_int; 3],
    project: [c_char; 16],
    project_version: [c_int; 3],
    framework: [c_char; 32],
    framework_version: [c_int; 3],
    name: [c_char; 64],
}

struct Host {
    send: Send,
    isend: Isend,
    wait: unsafe extern "C" fn(*mut Object, Object) -> c_int,
    type_size: unsafe extern "C" fn(Object, *mut i64) -> c_int,
}

/// Leaked, and set before the table leads to [`send`].
static HOST: AtomicPtr<Host> = AtomicPtr::new(ptr::null_mut());

/// Does nothing on any other layer or library, or if the table has an unknown form.
pub fn replace() -> Option<()> {
    // SAFETY: the types and the places in the table are those of Open MPI's headers. Other threads
    // may be reading the table, and either function serves them.
    unsafe {
        let layer: &Component = look_up(c"mca_pml_base_selected_component")?;
        let is_cm = CStr::from_ptr(layer.name.as_ptr()) == c"cm";
        let index = match layer.framework_version {
            [2, 0, _] if is_cm => 11,
            [2, 1, _] if is_cm => 12,
            _ => return None,
        };
        let place = look_up::<NonNull<Send>>(c"mca_pml")?.add(index);
        if ptr::fn_addr_eq(place.read(), send as Send) {
            return None;
        }
        let host = Host {
            send: place.read(),
            isend: place.sub(1).cast::<Isend>().read(),
            wait: look_up(c"ompi_request_default_wait")?,
            type_size: look_up(c"PMPI_Type_size_x")?,
        };
        HOST.store(Box::leak(Box::new(host)), Release);
        AtomicPtr::from_ptr(place.as_ptr().cast()).store(send as Object, Release);
    }
    Some(())
}

unsafe extern "C" fn send(
    buffer: Object,
    count: usize,
    datatype: Object,
    to: c_int,
    tag: c_int,
    mode: c_int,
    comm: Object,
) -> c_int {
    // SAFETY: Open MPI's own arguments. The request is waited for, and its status ignored.
    unsafe {
        let host = &*HOST.load(Acquire);
        let is_long = || {
            let mut size = 0;
            (host.type_size)(datatype, &mut size) != 0
                || count.saturating_mul(size as usize) > EAGER_BYTES
        };
        if !(hook::has_peers_to_serve() && (mode == SYNCHRONOUS || is_long())) {
            return (host.send)(buffer, count, datatype, to, tag, mode, comm);
        }
        let mut request = ptr::null_mut();
        match (host.isend)(buffer, count, datatype, to, tag, mode, comm, &mut request) {
            0 => (host.wait)(&mut request, ptr::null_mut()),
            code => code,
        }
    }
}
