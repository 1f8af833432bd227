//! The arenas of this process, and its mappings of its neighbours' arenas.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::{io, mem};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{self, FallocateFlags};

use super::backing::{Backing, Name, Supply};
use super::mapping::{Mapping, pointer};
use super::ranges::FreeRanges;
use super::{fork, pages};

const MIB: usize = 1 << 20;
/// Arenas start and end at multiples of this, in every process, so they can have huge pages.
const ARENA_ALIGN: usize = 2 * MIB;
/// The size of the first arenas. A block that would not fit one gets an arena to itself.
const SMALLEST_ARENA: usize = 16 * MIB;
/// Arenas grow with the heap to stay few, but one small block must not keep much memory alive.
const LARGEST_ARENA: usize = 64 * MIB;
/// The most bytes of empty arenas that are kept, as in glibc's `malloc`. To make a page anew takes
/// many times as long as to clear it.
const SPARE_BYTES: usize = 64 * MIB;

/// Where a neighbour finds a block. The default is nowhere.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Location {
    arena: Name,
    offset: u64,
}

impl Location {
    pub fn exists(&self) -> bool {
        self.arena.bytes() != 0
    }

    /// The location `bytes` further into the same block.
    pub fn moved(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, ..self }
    }
}

/// It lives for as long as it has a block, or is spare.
pub(super) struct Arena {
    pub backing: Backing,
    pub mapping: Arc<Mapping>,
    /// `None` if the arena is for one block.
    free: Option<FreeRanges>,
    blocks: usize,
    /// No block has reached beyond this address, so the rest is zero.
    pub used_end: usize,
    /// The start and end of each block that a forked child goes on sharing.
    pub inherited: BTreeMap<usize, usize>,
}

impl Drop for Arena {
    fn drop(&mut self) {
        if let Some((file, start)) = self.backing.file {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // If this fails, the pages go with the process.
            _ = rustix::io::retry_on_intr(|| {
                fs::fallocate(file, punch, start, self.backing.name.bytes() as u64)
            });
        }
    }
}

pub(super) struct Heap {
    supply: Supply,
    /// By address.
    pub arenas: BTreeMap<usize, Arena>,
    /// Empty arenas that wait to be used again, the oldest first.
    spare: VecDeque<Arena>,
    /// The arenas that have been mapped here, this process's own included.
    mapped: BTreeMap<Name, Weak<Mapping>>,
}

impl Heap {
    pub const EMPTY: Self = Self {
        supply: Supply::NEW,
        arenas: BTreeMap::new(),
        spare: VecDeque::new(),
        mapped: BTreeMap::new(),
    };

    pub fn lock() -> MutexGuard<'static, Self> {
        static HEAP: Mutex<Heap> = Mutex::new(Heap::EMPTY);
        HEAP.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Finds room for a block, in a new arena if need be.
    pub fn take(&mut self, bytes: usize, align: usize) -> io::Result<usize> {
        if bytes > SMALLEST_ARENA || align > ARENA_ALIGN {
            let arena = self.add(bytes.next_multiple_of(ARENA_ALIGN), align.max(ARENA_ALIGN))?;
            return Ok(arena.mapping.range().start);
        }
        // The kernel maps downwards, so this tries old arenas first and lets new ones empty.
        let mut pools = self.arenas.values_mut().rev().filter_map(|arena| arena.free.as_mut());
        if let Some(address) = pools.find_map(|free| free.take(bytes, align)) {
            return Ok(address);
        }
        let pools = self.arenas.values().filter(|arena| arena.free.is_some()).count();
        let len = (pools * SMALLEST_ARENA).clamp(SMALLEST_ARENA, LARGEST_ARENA);
        let arena = self.add(len, ARENA_ALIGN)?;
        let free = arena.free.insert(FreeRanges::default());
        free.give(arena.mapping.range());
        Ok(free.take(bytes, align).expect("an empty arena has room"))
    }

    /// Adds an empty arena of at least `len` bytes.
    fn add(&mut self, len: usize, align: usize) -> io::Result<&mut Arena> {
        let fits = |spare: &Arena| {
            let name = spare.backing.name;
            (len..=len + len / 4).contains(&name.bytes()) && name.align() >= align
        };
        let arena = match self.spare.iter().rposition(fits) {
            Some(index) => self.spare.remove(index).expect("it was found"),
            None => self.make(len, align).or_else(|_| {
                self.spare.clear();
                self.make(len, align)
            })?,
        };
        Ok(self.arenas.entry(arena.mapping.range().start).or_insert(arena))
    }

    fn make(&mut self, len: usize, align: usize) -> io::Result<Arena> {
        let (backing, mapping) = self.supply.make(len, align)?;
        let mapping = self.remember(backing.name, mapping);
        let (used_end, inherited) = (mapping.range().start, BTreeMap::new());
        Ok(Arena { backing, mapping, free: None, blocks: 0, used_end, inherited })
    }

    /// Makes the empty arena at `start` a spare one. Returns those that there is no room for.
    pub fn retire(&mut self, start: usize) -> Vec<Arena> {
        let mut arena = self.arenas.remove(&start).expect("it is there");
        if arena.backing.name.bytes() > SPARE_BYTES {
            return vec![arena];
        }
        arena.free = None;
        self.spare.push_back(arena);
        let mut surplus = Vec::new();
        while self.spare.iter().map(|spare| spare.backing.name.bytes()).sum::<usize>() > SPARE_BYTES
        {
            surplus.extend(self.spare.pop_front());
        }
        surplus
    }

    fn remember(&mut self, name: Name, mapping: Mapping) -> Arc<Mapping> {
        let mapping = Arc::new(mapping);
        self.mapped.retain(|_, known| known.strong_count() > 0);
        self.mapped.insert(name, Arc::downgrade(&mapping));
        mapping
    }

    fn arena_of(&mut self, address: usize, bytes: usize) -> Option<&mut Arena> {
        let (_, arena) = self.arenas.range_mut(..=address).next_back()?;
        let end = arena.mapping.range().end;
        (address < end && bytes <= end - address).then_some(arena)
    }
}

/// Whether the kernel may refuse a page of the file when it is first touched, which raises SIGBUS.
/// It accounts for a segment when that is made.
pub(super) static STRICT_ACCOUNTING: LazyLock<bool> = LazyLock::new(|| {
    let mode = std::fs::read_to_string("/proc/sys/vm/overcommit_memory");
    !mode.is_ok_and(|mode| matches!(mode.trim(), "0" | "1"))
});

/// The address of `bytes` zeroed bytes. As with `malloc`, a page is made when it is first touched,
/// near the thread that does so, unless that could raise SIGBUS.
pub(super) fn allocate(bytes: usize, align: usize) -> io::Result<usize> {
    // The kernel would try to provide any amount, and kill some process to do so.
    if bytes > SMALLEST_ARENA {
        let system = rustix::system::sysinfo();
        if bytes as u64 > (system.totalram + system.totalswap) * u64::from(system.mem_unit) {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
    }
    fork::watch();
    let mut heap = Heap::lock();
    let address = heap.take(bytes, align)?;
    let arena = heap.arena_of(address, bytes).expect("a block's arena");
    let used = address..arena.used_end.clamp(address, address + bytes);
    arena.used_end = arena.used_end.max(address + bytes);
    arena.blocks += 1;
    let (file, offset) = (arena.backing.file, (address - arena.mapping.range().start) as u64);
    drop(heap);
    // SAFETY: the bytes are those of the new block.
    unsafe { pages::clear(used) };
    if let Some((file, start)) = file.filter(|_| *STRICT_ACCOUNTING) {
        let make = || fs::fallocate(file, FallocateFlags::KEEP_SIZE, start + offset, bytes as u64);
        // SAFETY: nobody has seen the block.
        rustix::io::retry_on_intr(make).inspect_err(|_| unsafe { free(address, bytes) })?;
    }
    Ok(address)
}

/// Has a forked child share these whole pages, which are a block, instead of getting a copy.
pub(super) fn share_with_children(block: Range<usize>) {
    if let Some(arena) = Heap::lock().arena_of(block.start, block.len()) {
        arena.inherited.insert(block.start, block.end);
    }
}

/// # Safety
/// The block must come from [`allocate`], and no process may use it any more.
pub(super) unsafe fn free(address: usize, bytes: usize) {
    let mut heap = Heap::lock();
    // A forked child has blocks of arenas that are not its own.
    let Some(arena) = heap.arena_of(address, bytes) else { return };
    arena.blocks -= 1;
    arena.inherited.remove(&address);
    if let Some(free) = &mut arena.free {
        free.give(address..address + bytes);
    }
    if arena.blocks == 0 {
        let start = arena.mapping.range().start;
        let surplus = heap.retire(start);
        // Returning the pages takes long, so other threads get the heap first.
        drop(heap);
        drop(surplus);
    }
}

/// Where neighbours find these bytes; nowhere if they are not in the heap.
pub fn locate(start: *const u8, bytes: usize) -> Location {
    Heap::lock().arena_of(start.addr(), bytes).map_or_else(Location::default, |arena| Location {
        arena: arena.backing.name,
        offset: (start.addr() - arena.mapping.range().start) as u64,
    })
}

/// The local address of memory that a process of this host has located, and what keeps it mapped.
pub(super) fn view(Location { arena, offset }: Location) -> io::Result<(usize, Arc<Mapping>)> {
    let mut heap = Heap::lock();
    let mapping = match heap.mapped.get(&arena).and_then(Weak::upgrade) {
        Some(mapping) => mapping,
        None => heap.remember(arena, arena.open()?),
    };
    Ok((mapping.range().start + offset as usize, mapping))
}

/// The local address of memory that a process of this host has located. Its whole arena stays
/// mapped for ever, so this is for the few blocks that are made at start-up.
pub fn map(location: Location) -> io::Result<*mut u8> {
    let (address, mapping) = view(location)?;
    mem::forget(mapping);
    Ok(pointer(address).cast())
}
