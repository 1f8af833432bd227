//! Processes and windows without MPI: what start-up and collective creation would have made.

use std::sync::Arc;
use std::{ptr, slice};

use crate::error::Result;
use crate::memory::{Block, Control, Exposed, Party, Presence};
use crate::progress::{Engine, Progress};
use crate::protocol::wire::Extent;
use crate::protocol::{Address, Limits, Neighbour, Ranks, Site, Tags, WindowId};
use crate::raw::{Extents, Flavor, Input, Output, Parts, Shape, Shared, Target, Window, Wiring};
use crate::transport::Transport;

/// Small enough for a short test to meet each one.
pub const TINY: Limits = Limits {
    frame: 256,
    burst: 256,
    credit: 2048,
    long_from: 512,
    long_piece: 1024,
    long_transfers: 2,
};

const GUARD: [u8; 64] = [0xA5; 64];

impl Wiring for Limits {
    fn limits(&self, _: Address) -> Limits {
        *self
    }
}

/// What a window's memory holds at first: zeros and then a pattern.
pub fn initial_memory(len: usize) -> Vec<u8> {
    (0..len).map(|index| if index < 16 { 0 } else { (index ^ index >> 8) as u8 }).collect()
}

/// Window memory between two guards.
pub struct Guarded {
    block: Block,
    len: usize,
}

impl Guarded {
    fn new(len: usize) -> Self {
        let image = [&GUARD[..], &initial_memory(len), &GUARD].concat();
        let block = Block::private(image.len(), 1).unwrap();
        // SAFETY: the block has that length.
        unsafe { block.as_ptr().copy_from(image.as_ptr(), image.len()) };
        Self { block, len }
    }

    pub fn base(&self) -> *mut u8 {
        self.block.as_ptr().wrapping_add(GUARD.len())
    }

    /// Panics if a guard has been written.
    pub fn contents(&self) -> Vec<u8> {
        // SAFETY: the block has that length, and no test reads it while an operation runs.
        let all = unsafe { slice::from_raw_parts(self.block.as_ptr(), self.len + 2 * GUARD.len()) };
        let inner = all.strip_prefix(&GUARD).and_then(|rest| rest.strip_suffix(&GUARD));
        inner.expect("a write outside the window").to_vec()
    }
}

/// A window as all its ranks would ask for it.
#[derive(Debug)]
pub struct Blueprint {
    pub serial: u64,
    pub flavor: Flavor,
    /// By rank.
    pub addresses: Vec<Address>,
    /// By rank. In a dynamic window, the memory that there is to attach.
    pub extents: Vec<Extent>,
    /// So many consecutive addresses map each other.
    pub per_host: u32,
}

/// One rank's part of a window that it has yet to open.
pub struct Part {
    pub site: Arc<Site>,
    pub memory: Arc<Guarded>,
    flavor: Flavor,
    extents: Arc<[Extent]>,
    any_mapped: bool,
}

impl Part {
    /// Attaches the memory to a dynamic window, and returns its address.
    pub fn attach_all(&self) -> isize {
        let start = self.memory.base().expose_provenance();
        // SAFETY: the part keeps the memory.
        unsafe { self.site.exposed.attach(start..start + self.memory.len) }.unwrap();
        start as isize
    }
}

impl Blueprint {
    /// A window of 4 KiB at each rank.
    pub fn new(ranks: u32, per_host: u32) -> Self {
        let extents = vec![Extent { bytes: 4096, unit: 1 }; ranks as usize];
        let addresses = (0..ranks).collect();
        Self { serial: 0, flavor: Flavor::Allocated, addresses, extents, per_host }
    }

    /// What collective creation would have given each rank.
    pub fn parts(&self) -> Vec<Part> {
        let is_dynamic = self.flavor == Flavor::Dynamic;
        let extents: Arc<[_]> = match is_dynamic {
            true => vec![Extent { bytes: 0, unit: 1 }; self.extents.len()].into(),
            false => self.extents.as_slice().into(),
        };
        let host_of = |rank: u32| (self.addresses[rank as usize] / self.per_host) as usize;
        let mut hosts = Vec::<Vec<Neighbour>>::new();
        let allocate = |(rank, extent): (u32, &Extent)| {
            let memory = Guarded::new(extent.bytes);
            let control = Control::allocate(self.per_host as usize, false).unwrap();
            let base = if is_dynamic { 0 } else { memory.base().expose_provenance() };
            hosts.resize(hosts.len().max(host_of(rank) + 1), Vec::new());
            let host = &mut hosts[host_of(rank)];
            host.push(Neighbour {
                rank,
                base,
                extent: extents[rank as usize],
                control,
                _memory: None,
            });
            (host_of(rank), host.len() - 1, memory)
        };
        let allocated: Vec<_> = (0..).zip(&self.extents).map(allocate).collect();
        let (ranks, any_mapped) = (Ranks::new(&self.addresses), hosts.iter().any(|h| h.len() > 1));
        let part = |(host, place, memory): (usize, usize, Guarded)| {
            let own = hosts[host][place].clone();
            let exposed = match is_dynamic {
                true => Exposed::dynamic(),
                // SAFETY: the window keeps the memory until it is closed.
                false => unsafe { Exposed::fixed(memory.base(), memory.len) },
            };
            let site = Arc::new(Site {
                id: WindowId::new(self.addresses[0], self.serial),
                ranks: ranks.clone(),
                exposed,
                party: Party { own: presence(), neighbours: Vec::new(), may_relax: false },
                neighbours: hosts[host].clone(),
                place,
                own,
                tallies: Default::default(),
            });
            let (memory, flavor, extents) = (Arc::new(memory), self.flavor, extents.clone());
            Part { site, memory, flavor, extents, any_mapped }
        };
        allocated.into_iter().map(part).collect()
    }
}

/// One for each test, as simulated threads of different tests have the same indices.
fn presence() -> &'static Presence {
    thread_local!(static PRESENCE: &'static Presence = Presence::leaked());
    // loom's atomics last for one run of a model.
    if cfg!(loom) { Presence::leaked() } else { PRESENCE.with(|presence| *presence) }
}

/// What start-up would have made: an engine on some transport, without a thread.
#[derive(Clone)]
pub struct Process {
    shared: Arc<Shared>,
    pub engine: Arc<Engine>,
    limits: Arc<Limits>,
}

impl Process {
    /// `pause` runs wherever a wait would spin.
    pub fn new(
        transport: impl Transport + 'static,
        limits: Limits,
        tags: u16,
        pause: fn(),
    ) -> Self {
        let engine = Arc::new(Engine::new(Box::new(transport), limits, Tags::new(tags)));
        let progress = Progress::new(String::new(), &presence().doorbell, None, Some(pause));
        progress.add(engine.clone());
        let (progress, deferred) = (Arc::new(progress), Default::default());
        let shared = Arc::new(Shared { progress, deferred });
        Self { shared, engine, limits: Arc::new(limits) }
    }

    pub fn progress(&self) -> &Progress {
        &self.shared.progress
    }

    pub fn open(&self, Part { site, memory, flavor, extents, any_mapped }: Part) -> Window {
        let mut window = Window::assemble(Parts {
            runtime: None,
            shared: self.shared.clone(),
            engine: self.engine.clone(),
            site,
            flavor,
            extents: Extents::new(extents.iter().copied()),
            wiring: self.limits.clone(),
            any_mapped,
        })
        .unwrap();
        window.keep_until_closed(Box::new(memory));
        window
    }
}

pub fn put(window: &Window, bytes: &'static [u8], rank: i32, displacement: isize) -> Result<()> {
    let shape = Shape::Bytes(bytes.len());
    // SAFETY: the bytes last for ever.
    unsafe {
        window.put(Input { base: bytes.as_ptr(), shape }, Target { rank, displacement, shape })
    }
}

/// A get and a local flush.
pub fn get(window: &Window, len: usize, rank: i32, displacement: isize) -> Result<Vec<u8>> {
    let (mut bytes, shape) = (vec![0; len], Shape::Bytes(len));
    let into = Output { base: ptr::from_mut(&mut bytes[..]).cast(), shape };
    // SAFETY: the flush completes the get, or else the engine has halted.
    unsafe { window.get(into, Target { rank, displacement, shape }) }?;
    window.flush_local(rank).map(|()| bytes)
}
