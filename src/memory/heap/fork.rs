//! Gives a forked child its own copy of the heap, as it has of all private memory.
//!
//! The kernel does not copy shared memory on write, so the parent copies the pages that exist just
//! before the fork, and the child puts them in place. `system`, `popen` and `posix_spawn` run no
//! fork handlers, and pay nothing.
//!
//! This file makes raw system calls: a hook on libc could need a lock that no thread of the child
//! will release.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::sync::{MutexGuard, Once};
use std::{fs, ptr};

use rustix::mm::{self, MapFlags, MprotectFlags, MremapFlags, ProtFlags};
use rustix::param::page_size;

use super::arenas::{Arena, Heap};
use super::mapping::pointer;
use super::pages;
use crate::memory::racy;

const WRITABLE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// What lasts from just before a fork until just after it.
struct Fork {
    heap: MutexGuard<'static, Heap>,
    /// The address of each arena's copy, unless there was no memory for it.
    copies: Vec<Option<usize>>,
}

thread_local! {
    /// It has no destructor, so a thread can fork while it exits.
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

/// Installs the handlers. The caller must not hold the heap.
pub fn watch() {
    static INSTALL: Once = Once::new();
    // SAFETY: the handlers are functions of this library, and libc removes them if it is unloaded.
    INSTALL.call_once(|| unsafe {
        libc::pthread_atfork(Some(prepare), Some(resume_parent), Some(start_child));
    });
}

/// The parts of an arena that a child does not share.
fn private_parts(arena: &Arena) -> impl Iterator<Item = Range<usize>> {
    let Range { start, end } = arena.mapping.range();
    let starts = [start].into_iter().chain(arena.inherited.values().copied());
    let ends = arena.inherited.keys().copied().chain([end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|part| !part.is_empty())
}

/// The private pages of an arena that may hold data. To read any other would make it.
fn written_pages(arena: &Arena) -> Vec<Range<usize>> {
    let used_end = arena.used_end.next_multiple_of(page_size());
    let parts = private_parts(arena).map(|part| part.start..used_end.clamp(part.start, part.end));
    if let Some((file, offset)) = arena.backing.file {
        let shift = offset.wrapping_sub(arena.mapping.range().start as u64);
        return parts.flat_map(|part| pages::with_data(file, shift, part)).collect();
    }
    // A segment cannot tell a page that is swapped out from one that was never touched.
    let system = rustix::system::sysinfo();
    let may_hold_data = |is_resident| is_resident || system.freeswap != system.totalswap;
    let runs = parts.flat_map(pages::residency);
    runs.filter_map(|(run, is_resident)| may_hold_data(is_resident).then_some(run)).collect()
}

fn available_memory() -> Option<usize> {
    let report = fs::read_to_string("/proc/meminfo").ok()?;
    let kib = report.split_once("MemAvailable:")?.1.split_whitespace().next()?;
    Some(kib.parse::<usize>().ok()? << 10)
}

/// Makes private memory as long as the arena, with `runs` at the same offsets.
fn copy(arena: Range<usize>, runs: Vec<Range<usize>>) -> Option<usize> {
    let (len, flags) = (arena.len(), MapFlags::PRIVATE | MapFlags::NORESERVE);
    // The program may have protected pages, so they are read through a second mapping, which is
    // what an old length of zero asks for.
    // SAFETY: the kernel picks unused addresses for both, and each is as long as the arena.
    unsafe {
        let source = mm::mremap(pointer(arena.start), 0, len, MremapFlags::MAYMOVE).ok()?;
        let copy = mm::mprotect(source, len, MprotectFlags::READ)
            .and_then(|()| mm::mmap_anonymous(ptr::null_mut(), len, WRITABLE, flags));
        if let Ok(copy) = copy {
            for address in runs.into_iter().flat_map(|run| run.step_by(size_of::<u64>())) {
                // Others may be writing the word.
                let word = racy::load::<u64>(source.byte_add(address - arena.start).cast());
                if word != 0 {
                    copy.byte_add(address - arena.start).cast::<u64>().write(word);
                }
            }
        }
        _ = mm::munmap(source, len);
        copy.ok().map(|copy| copy.expose_provenance())
    }
}

extern "C" fn prepare() {
    let heap = Heap::lock();
    // Most children only call `exec`, which is not worth running out of memory for.
    let mut allowance = available_memory().unwrap_or(usize::MAX) / 2;
    let copy_arena = |arena: &Arena| {
        let runs = written_pages(arena);
        allowance = allowance.checked_sub(runs.iter().map(Range::len).sum())?;
        copy(arena.mapping.range(), runs)
    };
    let copies = heap.arenas.values().map(copy_arena).collect();
    FORK.set(Some(ManuallyDrop::new(Fork { heap, copies })));
}

extern "C" fn resume_parent() {
    let Some(Fork { heap, copies }) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    for (arena, copy) in heap.arenas.values().zip(copies) {
        if let Some(copy) = copy {
            // SAFETY: nothing else knows of the copy.
            _ = unsafe { mm::munmap(pointer(copy), arena.mapping.range().len()) };
        }
    }
}

extern "C" fn start_child() {
    let Some(Fork { mut heap, copies }) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    // Dropping an arena would take the parent's pages away.
    let parents = ManuallyDrop::new(mem::replace(&mut *heap, Heap::EMPTY));
    for (arena, copy) in parents.arenas.values().zip(copies) {
        private_parts(arena).for_each(|part| detach(arena, part, copy));
    }
}

/// Keeps the child's writes to a part of an arena from the parent. Without a copy the child sees
/// the parent's later writes, and may not write to a segment at all.
fn detach(arena: &Arena, part: Range<usize>, copy: Option<usize>) {
    let (start, len) = (pointer(part.start), part.len());
    let offset = part.start - arena.mapping.range().start;
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED;
    // SAFETY: the part gets the contents that it had, and the child has no other thread.
    unsafe {
        let move_in = |copy| {
            mm::mremap_fixed(pointer(copy + offset), len, len, MremapFlags::MAYMOVE, start).is_ok()
        };
        let map_privately =
            |(file, at)| mm::mmap(start, len, WRITABLE, flags, file, at + offset as u64).is_ok();
        if !copy.is_some_and(move_in) && !arena.backing.file.is_some_and(map_privately) {
            _ = mm::mprotect(start, len, MprotectFlags::READ);
        }
    }
}
