//! Window handles: each names a slot of one table, so finding a window is one load.

use std::ffi::c_int;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex};

use farside::raw;
use mpi::ffi::MPI_Win;

use super::Window;
use crate::failure::{Failure, Outcome, class};
use crate::host::Handle;
use crate::{gpu, lock};

/// The most windows that a process can have at once. Unused slots cost no memory.
const LIMIT: usize = 1 << 20;

/// Null, or a reference from `Arc::into_raw`.
static SLOTS: [AtomicPtr<Window>; LIMIT] = [const { AtomicPtr::new(null_mut()) }; LIMIT];
/// The engine's window in each slot, or null if its operations must not take a shortcut.
static ENGINES: [AtomicPtr<raw::Window>; LIMIT] = [const { AtomicPtr::new(null_mut()) }; LIMIT];
static VACANT: Mutex<Vacant> = Mutex::new(Vacant { freed: Vec::new(), first_unused: 0 });

struct Vacant {
    freed: Vec<usize>,
    first_unused: usize,
}

/// The handle of slot 0, and the logarithm of the step to the next. Where handles are pointers,
/// ours are the slots' addresses. In MPICH they are what its own windows would have.
#[inline]
fn numbering() -> (usize, u32) {
    if cfg!(mpich) { (0xa000_0000, 0) } else { (SLOTS.as_ptr().addr(), size_of::<usize>().ilog2()) }
}

fn handle_of(slot: usize) -> MPI_Win {
    let (first, shift) = numbering();
    MPI_Win::from_bits(first + (slot << shift))
}

/// At least `LIMIT` if the handle is not one of ours.
#[inline]
fn slot_of(handle: MPI_Win) -> usize {
    let (first, shift) = numbering();
    handle.bits().wrapping_sub(first).rotate_right(shift)
}

/// The window behind a caller's handle; valid until the caller frees it.
#[inline(always)]
pub fn get(handle: MPI_Win) -> Option<&'static Window> {
    // SAFETY: the slot holds a reference.
    unsafe { SLOTS.get(slot_of(handle))?.load(Ordering::Acquire).as_ref() }
}

/// The engine's window behind a caller's handle, if its operations may take shortcuts.
#[inline]
pub fn engine_of(handle: MPI_Win) -> Option<&'static raw::Window> {
    // SAFETY: it lies in the window to which the slot holds a reference.
    unsafe { ENGINES.get(slot_of(handle))?.load(Ordering::Acquire).as_ref() }
}

/// Another reference to the window behind a live handle.
pub fn share(handle: MPI_Win) -> Arc<Window> {
    let window = SLOTS[slot_of(handle)].load(Ordering::Acquire);
    assert!(!window.is_null(), "the window was freed during a call on it");
    // SAFETY: the slot holds a reference.
    unsafe {
        Arc::increment_strong_count(window);
        Arc::from_raw(window)
    }
}

/// A handle for a window that is about to be made.
pub fn reserve() -> Outcome<MPI_Win> {
    let vacant = &mut *lock(&VACANT);
    if let Some(slot) = vacant.freed.pop() {
        return Ok(handle_of(slot));
    }
    if vacant.first_unused == LIMIT {
        return Err(Failure::new(
            class::NO_MEM,
            format!("a process can have only {LIMIT} windows"),
        ));
    }
    vacant.first_unused += 1;
    Ok(handle_of(vacant.first_unused - 1))
}

pub fn publish(window: Window) {
    let (slot, window) = (slot_of(window.handle), Arc::new(window));
    if window.of_host().is_none() && !gpu::has_cuda() {
        ENGINES[slot].store(from_ref(window.engine()).cast_mut(), Ordering::Release);
    }
    SLOTS[slot].store(Arc::into_raw(window).cast_mut(), Ordering::Release);
}

/// Frees a reserved handle, and returns the table's reference if a window was published under it.
pub fn release(handle: MPI_Win) -> Option<Arc<Window>> {
    ENGINES[slot_of(handle)].store(null_mut(), Ordering::Release);
    let window = SLOTS[slot_of(handle)].swap(null_mut(), Ordering::AcqRel);
    lock(&VACANT).freed.push(slot_of(handle));
    // SAFETY: the slot held this reference.
    (!window.is_null()).then(|| unsafe { Arc::from_raw(window) })
}

/// The integers for `MPI_WIN_NULL` and for slot 0, where handles are pointers. The standard ABI
/// keeps those below 4,096 for predefined handles.
const NULL_INTEGER: usize = if cfg!(standard_abi) { 0x110 } else { 0 };
const FIRST_INTEGER: usize = if cfg!(standard_abi) { 4096 } else { 1 };

/// The Fortran handle. MPICH's are those of C.
pub fn to_fortran(handle: MPI_Win) -> c_int {
    match slot_of(handle) {
        _ if cfg!(mpich) => handle.bits() as c_int,
        slot @ ..LIMIT => (FIRST_INTEGER + slot) as c_int,
        _ if handle == crate::host::WIN_NULL => NULL_INTEGER as c_int,
        _ => -1,
    }
}

pub fn from_fortran(handle: c_int) -> MPI_Win {
    match handle as u32 as usize {
        bits if cfg!(mpich) => MPI_Win::from_bits(bits),
        NULL_INTEGER => crate::host::WIN_NULL,
        number => handle_of(LIMIT.min(number.wrapping_sub(FIRST_INTEGER))),
    }
}

export! {
    #[cfg(not(standard_abi))]
    fn MPI_Win_c2f(win: MPI_Win) -> c_int {
        to_fortran(win)
    }

    #[cfg(not(standard_abi))]
    fn MPI_Win_f2c(win: c_int) -> MPI_Win {
        from_fortran(win)
    }

    #[cfg(integer_handles)]
    fn MPI_Win_toint(win: MPI_Win) -> c_int {
        to_fortran(win)
    }

    #[cfg(integer_handles)]
    fn MPI_Win_fromint(win: c_int) -> MPI_Win {
        from_fortran(win)
    }
}
