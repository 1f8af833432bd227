//! The GPU runtimes in this process, and copies to and from the memory of a CUDA device.
//!
//! A host that takes pointers to a device loads the driver by the end of `MPI_Init`, so it is
//! enough to look for one when a window is made. Farside never loads a driver itself.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use farside::raw::Run;

use crate::failure::{Failure, Outcome, class};
use crate::host::library::loaded_libraries;

/// The runtimes whose memory Farside cannot recognise.
const OTHER_RUNTIMES: [&str; 2] = ["/libamdhip64.so", "/libze_loader.so"];

const CU_POINTER_ATTRIBUTE_CONTEXT: c_int = 1;
const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;
const CU_MEMORYTYPE_DEVICE: c_int = 2;
const CU_MEMORYTYPE_UNIFIED: c_int = 4;

type Context = *mut c_void;
type Stream = *mut c_void;

/// `CUDA_MEMCPY2D`.
#[repr(C)]
struct Rows {
    from: Side,
    to: Side,
    len: usize,
    count: usize,
}

#[derive(Default)]
#[repr(C)]
struct Side {
    corner: [usize; 2],
    memory_type: c_int,
    host: usize,
    address: usize,
    array: usize,
    pitch: usize,
}

/// The functions of CUDA's driver that Farside uses.
struct Cuda {
    pointer_attribute: unsafe extern "C" fn(*mut c_void, c_int, *const u8) -> c_int,
    push_context: unsafe extern "C" fn(Context) -> c_int,
    pop_context: unsafe extern "C" fn(*mut Context) -> c_int,
    copy: unsafe extern "C" fn(*mut u8, *const u8, usize, Stream) -> c_int,
    copy_rows: unsafe extern "C" fn(&Rows, Stream) -> c_int,
    synchronize: unsafe extern "C" fn(Stream) -> c_int,
}

static CUDA: OnceLock<Cuda> = OnceLock::new();

impl Cuda {
    /// Finds the functions of a driver that is loaded already, and keeps it loaded.
    fn open(path: &CStr) -> Option<Self> {
        /// # Safety
        /// `F` is the type of the function.
        unsafe fn function<F: Copy>(library: *mut c_void, name: &CStr) -> Option<F> {
            // SAFETY: the caller's promise. An `Option` of a function is `None` for null.
            unsafe { std::mem::transmute_copy(&libc::dlsym(library, name.as_ptr())) }
        }
        // SAFETY: RTLD_NOLOAD runs no code, and the types are those of cuda.h.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            Some(Self {
                pointer_attribute: function(library, c"cuPointerGetAttribute")?,
                push_context: function(library, c"cuCtxPushCurrent_v2")?,
                pop_context: function(library, c"cuCtxPopCurrent_v2")?,
                copy: function(library, c"cuMemcpyAsync")?,
                copy_rows: function(library, c"cuMemcpy2DAsync_v2")?,
                synchronize: function(library, c"cuStreamSynchronize")?,
            })
        }
    }

    /// Starts to copy a run, in one call if the driver takes it. It refuses blocks that overlap,
    /// fall, lie far apart or belong to several allocations.
    ///
    /// # Safety
    /// As for [`Device::copy`].
    unsafe fn copy_run(&self, to: *mut u8, from: *const u8, run: Run) -> Outcome {
        let Run { offset, len, count, stride } = run;
        let (to, from) = (to.wrapping_offset(offset), from.wrapping_offset(offset));
        let side = |start: *const u8| Side {
            memory_type: CU_MEMORYTYPE_UNIFIED,
            address: start.expose_provenance(),
            pitch: stride.cast_unsigned(),
            ..Side::default()
        };
        let rows = Rows { from: side(from), to: side(to), len, count };
        // SAFETY: the caller's promise.
        unsafe {
            if count > 1 && stride >= len as isize && (self.copy_rows)(&rows, null_mut()) == 0 {
                return Ok(());
            }
            (0..count as isize).map(|index| index * stride).try_for_each(|at| {
                check((self.copy)(
                    to.wrapping_offset(at),
                    from.wrapping_offset(at),
                    len,
                    null_mut(),
                ))
            })
        }
    }
}

/// How many libraries the process has ever loaded.
fn libraries_so_far() -> u64 {
    unsafe extern "C" fn read(
        info: *mut libc::dl_phdr_info,
        _: usize,
        count: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and `count` as it was given below.
        unsafe { *count.cast::<u64>() = (*info).dlpi_adds };
        1
    }
    let mut count = 0u64;
    // SAFETY: `read` takes the number, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(read), (&raw mut count).cast()) };
    count
}

/// Notes CUDA's driver if it is loaded, and returns whether another GPU runtime is.
pub fn look_for_runtimes() -> bool {
    /// [`libraries_so_far`] at the last look that found no other runtime.
    static LOOKED_AT: AtomicU64 = AtomicU64::new(0);
    let count = libraries_so_far();
    if count == LOOKED_AT.load(Relaxed) {
        return false;
    }
    let libraries = loaded_libraries();
    let find = |name| libraries.iter().find(|path| path.to_string_lossy().contains(name));
    if let Some(cuda) = find("/libcuda.so").and_then(|path| Cuda::open(path)) {
        CUDA.get_or_init(|| cuda);
    }
    let has_other = OTHER_RUNTIMES.into_iter().any(|name| find(name).is_some());
    if !has_other {
        LOOKED_AT.store(count, Relaxed);
    }
    has_other
}

#[inline]
pub fn has_cuda() -> bool {
    CUDA.get().is_some()
}

/// The CUDA device that some memory is on.
#[derive(Clone, Copy)]
pub struct Device {
    cuda: &'static Cuda,
    /// Null for memory that belongs to no context, such as that of a pool.
    context: Context,
}

impl Device {
    /// `None` if `address` is in the CPU's memory.
    pub fn of(address: *const u8) -> Option<Self> {
        let (cuda, mut kind, mut context) = (CUDA.get()?, 0, null_mut::<c_void>());
        // SAFETY: the driver takes any address. If it knows that, it stores one value of each type.
        unsafe {
            let ask = |attribute, into| (cuda.pointer_attribute)(into, attribute, address);
            ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut kind).cast());
            if kind != CU_MEMORYTYPE_DEVICE {
                return None;
            }
            ask(CU_POINTER_ATTRIBUTE_CONTEXT, (&raw mut context).cast());
        }
        Some(Self { cuda, context })
    }

    /// Copies each run from `from` to `to`, and waits for that.
    ///
    /// # Safety
    /// The blocks lie in the CPU's memory at one base, and in this device's at the other.
    pub unsafe fn copy(
        self,
        to: *mut u8,
        from: *const u8,
        runs: impl IntoIterator<Item = Run>,
    ) -> Outcome {
        let Self { cuda, context } = self;
        // SAFETY: the caller's promise. The thread gets its own context back.
        unsafe {
            if !context.is_null() {
                check((cuda.push_context)(context))?;
            }
            let copied = runs.into_iter().try_for_each(|run| cuda.copy_run(to, from, run));
            let copied = copied.and(check((cuda.synchronize)(null_mut())));
            if !context.is_null() {
                check((cuda.pop_context)(&mut null_mut()))?;
            }
            copied
        }
    }
}

fn check(code: c_int) -> Outcome {
    if code == 0 {
        return Ok(());
    }
    Err(Failure::new(class::BUFFER, format!("CUDA cannot copy a buffer: its error is {code}")))
}
