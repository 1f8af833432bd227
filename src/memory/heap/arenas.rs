//! The memory of this process that its neighbours on the host can map.
//!
//! It is one anonymous file (`memfd`), which has no name to leave behind, does not count against
//! `/dev/shm`, and opens through `/proc` only for the same user. The file grows by arenas, each of
//! which a process maps once and keeps, so a window costs no descriptor and no mapping. Pages
//! exist only under live blocks, and free memory is always zero.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;
use std::{io, ptr};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{self, Resource};

use super::ranges::FreeRanges;
use crate::sync::Mutex;

const MIB: usize = 1 << 20;
const FIRST_ARENA: usize = 16 * MIB;
/// Freed blocks of this size go back to the system; smaller ones are kept for reuse.
const RETURNED_BYTES: usize = 64 << 10;

/// Names an arena to the other processes of the host.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct ArenaName {
    /// Tells the file from whatever the same numbers mean in another PID namespace.
    inode: u64,
    device: u64,
    pid: i32,
    descriptor: i32,
    start_mib: u32,
    len_mib: u32,
}

/// Where a neighbour finds a block. The default is nowhere.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Location {
    arena: ArenaName,
    offset: u64,
}

impl Location {
    pub fn exists(&self) -> bool {
        self.arena.len_mib != 0
    }

    /// The location `bytes` further into the same block.
    pub fn moved(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, ..self }
    }
}

struct Arena {
    name: ArenaName,
    address: usize,
    free: FreeRanges,
}

impl Arena {
    fn holds(&self, address: usize, bytes: usize) -> bool {
        let end = self.address + self.name.len_mib as usize * MIB;
        (self.address..end).contains(&address) && bytes <= end - address
    }

    fn file_offset(&self, address: usize) -> u64 {
        (self.name.start_mib as usize * MIB + (address - self.address)) as u64
    }
}

struct Heap {
    file: Option<&'static OwnedFd>,
    arenas: Vec<Arena>,
    /// The address of every arena mapped here, this process's own included.
    mapped: BTreeMap<ArenaName, usize>,
}

static HEAP: Mutex<Heap> =
    Mutex::new(Heap { file: None, arenas: Vec::new(), mapped: BTreeMap::new() });

fn map_arena(file: &OwnedFd, name: ArenaName) -> io::Result<usize> {
    let (start, len) = (name.start_mib as usize * MIB, name.len_mib as usize * MIB);
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks an unused address.
    let mapping =
        unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, start as u64)? };
    Ok(mapping.expose_provenance())
}

impl Heap {
    fn file(&mut self) -> io::Result<&'static OwnedFd> {
        if let Some(file) = self.file {
            return Ok(file);
        }
        let file = fs::memfd_create("farside", MemfdFlags::CLOEXEC)?;
        Ok(self.file.insert(Box::leak(Box::new(file))))
    }

    /// Adds an arena of at least `bytes`, and at least doubles the heap, so arenas stay few.
    fn grow(&mut self, bytes: usize) -> io::Result<&mut Arena> {
        let file = self.file()?;
        let start = self.arenas.iter().map(|arena| arena.name.len_mib as usize * MIB).sum();
        let len = bytes.max(start).next_multiple_of(FIRST_ARENA);
        let end = (start + len) as u64;
        // Passing this limit raises a signal instead of an error.
        if process::getrlimit(Resource::Fsize).current.is_some_and(|limit| end > limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        fs::ftruncate(file, end)?;
        let status = fs::fstat(file)?;
        let name = ArenaName {
            inode: status.st_ino,
            device: status.st_dev,
            pid: process::getpid().as_raw_pid(),
            descriptor: file.as_raw_fd(),
            start_mib: (start / MIB) as u32,
            len_mib: (len / MIB) as u32,
        };
        let address = map_arena(file, name)?;
        self.mapped.insert(name, address);
        let mut free = FreeRanges::default();
        free.give(address..address + len);
        self.arenas.push(Arena { name, address, free });
        Ok(self.arenas.last_mut().expect("just pushed"))
    }

    fn arena_of(&mut self, address: usize, bytes: usize) -> Option<&mut Arena> {
        self.arenas.iter_mut().find(|arena| arena.holds(address, bytes))
    }
}

/// Has the kernel make or drop the pages under a block, without holding the heap meanwhile.
fn change_pages(address: usize, bytes: usize, how: FallocateFlags) -> io::Result<()> {
    let (file, offset) = {
        let mut heap = HEAP.lock();
        (heap.file()?, heap.arena_of(address, bytes).expect("a block's arena").file_offset(address))
    };
    Ok(rustix::io::retry_on_intr(|| fs::fallocate(file, how, offset, bytes as u64))?)
}

/// Whether the kernel may refuse a page of the file when it is first touched, which raises SIGBUS.
static STRICT_ACCOUNTING: LazyLock<bool> = LazyLock::new(|| {
    let mode = std::fs::read_to_string("/proc/sys/vm/overcommit_memory");
    !mode.is_ok_and(|mode| matches!(mode.trim(), "0" | "1"))
});

/// The address of `bytes` zeroed bytes. As with `malloc`, a page is made when it is first touched,
/// near the thread that does so, unless that could raise SIGBUS.
pub fn allocate(bytes: usize, align: usize) -> io::Result<usize> {
    // The kernel would try to provide any amount, and kill some process to do so.
    if bytes >= MIB {
        let system = rustix::system::sysinfo();
        if bytes as u64 > (system.totalram + system.totalswap) * u64::from(system.mem_unit) {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
    }
    let address = {
        let mut heap = HEAP.lock();
        match heap.arenas.iter_mut().find_map(|arena| arena.free.take(bytes, align)) {
            Some(address) => address,
            None => heap.grow(bytes + align)?.free.take(bytes, align).expect("room was made"),
        }
    };
    if *STRICT_ACCOUNTING {
        change_pages(address, bytes, FallocateFlags::KEEP_SIZE)
            .inspect_err(|_| give_back(address, bytes))?;
    }
    Ok(address)
}

/// # Safety
/// The block must come from [`allocate`], and no process may use it any more.
pub unsafe fn free(address: usize, bytes: usize) {
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    if bytes < RETURNED_BYTES || change_pages(address, bytes, punch).is_err() {
        // SAFETY: the block is the caller's.
        unsafe { ptr::with_exposed_provenance_mut::<u8>(address).write_bytes(0, bytes) }
    }
    give_back(address, bytes);
}

fn give_back(address: usize, bytes: usize) {
    let mut heap = HEAP.lock();
    heap.arena_of(address, bytes).expect("a block's arena").free.give(address..address + bytes);
}

/// Where neighbours find these bytes; nowhere if they are not in the heap.
pub fn locate(start: *const u8, bytes: usize) -> Location {
    HEAP.lock().arena_of(start.addr(), bytes).map_or_else(Location::default, |arena| Location {
        arena: arena.name,
        offset: (start.addr() - arena.address) as u64,
    })
}

/// The local address of memory that a process of this host has located. It stays mapped for ever.
pub fn map(Location { arena, offset }: Location) -> io::Result<*mut u8> {
    let mut heap = HEAP.lock();
    let address = match heap.mapped.get(&arena) {
        Some(&address) => address,
        None => {
            let path = format!("/proc/{}/fd/{}", arena.pid, arena.descriptor);
            let status = fs::stat(&path)?;
            if (status.st_ino, status.st_dev) != (arena.inode, arena.device) {
                return Err(io::ErrorKind::NotFound.into());
            }
            let file = fs::open(&path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
            let address = map_arena(&file, arena)?;
            *heap.mapped.entry(arena).or_insert(address)
        }
    };
    Ok(ptr::with_exposed_provenance_mut(address + offset as usize))
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn untouched_memory_has_no_pages_unless_accounting_is_strict() {
        let (bytes, page) = (64 * MIB, rustix::param::page_size());
        let address = allocate(bytes, page).unwrap();
        let mut resident = vec![0u8; bytes / page];
        // SAFETY: the block is ours, and the vector has an entry for each of its pages.
        unsafe {
            let start = ptr::with_exposed_provenance_mut(address);
            assert_eq!(libc::mincore(start, bytes, resident.as_mut_ptr()), 0);
            free(address, bytes);
        }
        let made = resident.iter().filter(|&&entry| entry & 1 != 0).count();
        assert!(*STRICT_ACCOUNTING || made < resident.len() / 8, "{made} pages exist");
    }
}
