//! `MPI_Alloc_mem`: memory that peers on the host can map once a window exposes it.
//!
//! Programs, and Open MPI itself, take temporary buffers from here as they would from `malloc`.
//! So sizes are rounded up to a few classes, and a freed block waits for the next call of its class.

use std::collections::HashMap;
use std::ffi::{CStr, c_int, c_void};
use std::mem;
use std::sync::{LazyLock, Mutex};

use farside::raw::Block;
use mpi::ffi::{MPI_Aint, MPI_Info};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::arguments::{Out, byte_count};
use crate::failure::{Failure, Outcome, class};
use crate::host::info;
use crate::lock;
use crate::reporting::serve_without_window;

/// The largest freed block that is kept, and the most that is kept in all: as in glibc's `malloc`.
const LARGEST_SPARE: usize = 32 << 20;
const SPARE_BYTES: usize = 64 << 20;
/// Blocks come in multiples of this size, and are aligned to it.
const GRAIN: usize = 64;
/// Spare blocks of this size and more are taken by rising address, as from `malloc`. Each round of
/// a loop then goes through memory in the same order, which a large cache serves best.
const LARGE_BYTES: usize = 256 << 10;

/// The size of the block for `bytes`. There are four classes for each power of two.
fn size_class(bytes: usize) -> usize {
    if bytes > LARGEST_SPARE {
        return bytes;
    }
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 8).max(GRAIN))
}

type Marker = unsafe extern "C" fn(*const u8, usize);

/// AddressSanitizer's calls that forbid and allow access to memory.
struct Sanitizer {
    poison: Marker,
    unpoison: Marker,
}

static SANITIZER: LazyLock<Option<Sanitizer>> = LazyLock::new(|| {
    // SAFETY: both names are those of functions of this type, and null becomes `None`.
    let find = |name: &CStr| unsafe {
        mem::transmute::<*mut c_void, Option<Marker>>(libc::dlsym(
            libc::RTLD_DEFAULT,
            name.as_ptr(),
        ))
    };
    Some(Sanitizer {
        poison: find(c"__asan_poison_memory_region")?,
        unpoison: find(c"__asan_unpoison_memory_region")?,
    })
});

struct Allocation {
    block: Block,
    bytes: usize,
    /// What was asked for. The address may happen to have more, but not in the peers' views.
    align: usize,
    /// How often it has been kept as a spare.
    times_kept: u64,
}

impl Allocation {
    /// Has AddressSanitizer, if it is loaded, allow only `len` bytes from `offset`.
    fn allow_only(&self, offset: usize, len: usize) {
        if let Some(sanitizer) = &*SANITIZER {
            // SAFETY: both ranges lie in the block.
            unsafe {
                (sanitizer.poison)(self.block.as_ptr(), self.bytes);
                (sanitizer.unpoison)(self.block.as_ptr().add(offset), len);
            }
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.allow_only(0, self.bytes);
    }
}

struct Allocations {
    /// By the address that the program has.
    live: FxHashMap<usize, Allocation>,
    /// By size. The last is taken first.
    spare: FxHashMap<usize, Vec<Allocation>>,
    spare_bytes: usize,
    /// Set from when the program frees more than is kept until it next allocates. Nothing is kept
    /// meanwhile, as a few scattered blocks would hold on to all the arenas that it has emptied.
    is_shrinking: bool,
    has_shrunk: bool,
}

static ALLOCATIONS: Mutex<Allocations> = Mutex::new(Allocations {
    live: HashMap::with_hasher(FxBuildHasher),
    spare: HashMap::with_hasher(FxBuildHasher),
    spare_bytes: 0,
    is_shrinking: false,
    has_shrunk: false,
});

impl Allocations {
    fn reuse(&mut self, bytes: usize, align: usize) -> Option<Allocation> {
        self.is_shrinking = false;
        let spare = self.spare.get_mut(&bytes)?.pop_if(|spare| spare.align >= align)?;
        self.spare_bytes -= bytes;
        Some(spare)
    }

    /// Whether a block that is about to be kept should get huge pages. That costs nearly as much as
    /// its page faults did, so once spare blocks have been thrown away it must first be reused.
    fn deserves_huge_pages(&self, allocation: &Allocation) -> bool {
        allocation.bytes >= LARGE_BYTES && allocation.times_kept == u64::from(self.has_shrunk)
    }

    fn keep(&mut self, mut allocation: Allocation) {
        allocation.times_kept += 1;
        self.spare_bytes += allocation.bytes;
        let spare = self.spare.entry(allocation.bytes).or_default();
        let is_higher = |other: &Allocation| other.block.as_ptr() > allocation.block.as_ptr();
        let is_large = allocation.bytes >= LARGE_BYTES;
        let place = if is_large { spare.partition_point(is_higher) } else { spare.len() };
        spare.insert(place, allocation);
    }
}

fn allocate(wanted: usize, align: usize) -> Outcome<*mut u8> {
    let red_zone = if SANITIZER.is_some() { align.max(GRAIN) } else { 0 };
    let bytes = size_class(wanted.saturating_add(red_zone.saturating_mul(2)));
    let mut all = lock(&ALLOCATIONS);
    let allocation = match all.reuse(bytes, align) {
        Some(spare) => spare,
        None => {
            drop(all);
            let block = Block::new(bytes, align)?;
            all = lock(&ALLOCATIONS);
            Allocation { block, bytes, align, times_kept: 0 }
        }
    };
    allocation.allow_only(red_zone, wanted);
    let base = allocation.block.as_ptr().wrapping_add(red_zone);
    all.live.insert(base.addr(), allocation);
    Ok(base)
}

/// Returns whether `base` was allocated.
fn free(base: usize) -> bool {
    let mut all = lock(&ALLOCATIONS);
    let Some(allocation) = all.live.remove(&base) else { return false };
    if allocation.bytes > LARGEST_SPARE || all.is_shrinking {
        drop(all);
    } else if all.spare_bytes + allocation.bytes > SPARE_BYTES {
        (all.spare_bytes, all.is_shrinking, all.has_shrunk) = (0, true, true);
        let _spare = mem::take(&mut all.spare);
        drop(all);
    } else {
        if all.deserves_huge_pages(&allocation) {
            drop(all);
            allocation.block.use_huge_pages();
            all = lock(&ALLOCATIONS);
        }
        allocation.allow_only(0, 0);
        all.keep(allocation);
    }
    true
}

export! {
    fn MPI_Alloc_mem(size: MPI_Aint, hints: MPI_Info, base: Out<*mut u8>) -> c_int {
        serve_without_window("MPI_Alloc_mem", || {
            base.checked()?;
            base.set(allocate(byte_count(size)?, info::alignment(hints)?)?)
        })
    }

    fn MPI_Free_mem(base: *mut c_void) -> c_int {
        serve_without_window("MPI_Free_mem", || {
            if !base.is_null() && !free(base.addr()) {
                let cause = format!("{base:p} did not come from MPI_Alloc_mem, or is freed");
                return Err(Failure::new(class::BASE, cause));
            }
            Ok(())
        })
    }
}
