//! Processes and windows without MPI: what start-up and collective creation would have made.

use std::sync::Arc;
use std::{ptr, slice};

use crate::error::Result;
use crate::memory::{Block, Control, Exposed, GateUsers, ProcessPage};
use crate::progress::{Engine, Progress};
use crate::protocol::wire::Extent;
use crate::protocol::{
    Address, Groups, Limits, LocalWindow, Neighbour, NodeRank, Ranks, Routing, Tags, WindowId,
};
use crate::raw::{self, Extents, Flavor, Input, Output, Parts, Shape, Target, Window};
use crate::transport::Transport;

/// Small enough for a short test to meet each one.
pub const TINY: Limits = Limits {
    frame: 256,
    burst: 256,
    credit: 2048,
    most_credit: 8192,
    long_from: 512,
    long_piece: 1024,
    long_pieces: 2,
};

const GUARD: [u8; 64] = [0xA5; 64];

/// The routing of each of so many processes, of which `per_node` consecutive ones share memory.
pub fn routings(processes: u32, per_node: u32, limits: Limits, budget: usize) -> Vec<Arc<Routing>> {
    let nodes: Arc<[_]> = (0..processes).map(|address| address / per_node * per_node).collect();
    let routing = |&first: &Address| {
        let neighbours = (first..processes.min(first + per_node)).collect();
        Arc::new(Routing { inbox: limits, mpi: limits, neighbours, nodes: nodes.clone(), budget })
    };
    nodes.iter().map(routing).collect()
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
    /// So many consecutive addresses are a group, which meets in shared memory.
    pub per_host: u32,
    /// Whether a group maps its memory too.
    pub is_mapped: bool,
}

/// One rank's part of a window that it has yet to open.
pub struct Part {
    pub local: Arc<LocalWindow>,
    pub memory: Arc<Guarded>,
    flavor: Flavor,
    extents: Extents,
}

impl Part {
    /// Attaches the memory to a dynamic window, and returns its address.
    pub fn attach_all(&self) -> isize {
        let start = self.memory.base().expose_provenance();
        // SAFETY: the part keeps the memory.
        unsafe { self.local.exposed.attach(start..start + self.memory.len) }.unwrap();
        start as isize
    }
}

impl Blueprint {
    /// A window of 4 KiB at each rank.
    pub fn new(ranks: u32, per_host: u32) -> Self {
        let extents = vec![Extent { bytes: 4096, unit: 1 }; ranks as usize];
        let addresses = (0..ranks).collect();
        Self { serial: 0, flavor: Flavor::Allocated, addresses, extents, per_host, is_mapped: true }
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
        let ranks = Ranks::new(&self.addresses);
        let processes = self.addresses.iter().max().expect("a rank") + 1;
        let routing = routings(processes, self.per_host, TINY, 0).remove(0);
        let known = match *extents {
            _ if is_dynamic => Extents::Dynamic,
            [first, ..] if extents.iter().all(|&other| other == first) => Extents::Equal(first),
            // Half of the small windows have to ask too, or few tests would.
            _ if self.serial % 2 == 1 || extents.len() > 32 => Extents::Unknown,
            _ => Extents::Listed((*extents).into()),
        };
        let node_rank = |&Neighbour { rank, base, ref control, .. }: &Neighbour| NodeRank {
            rank,
            base,
            // One in three is locked by messages alone, as if it could not be mapped.
            control: ((u64::from(rank) + self.serial) % 3 != 2).then(|| control.clone()),
        };
        let part = |(host, place, memory): (usize, usize, Guarded)| {
            let own = hosts[host][place].clone();
            let exposed = match is_dynamic {
                true => Exposed::dynamic(),
                // SAFETY: the window keeps the memory until it is closed.
                false => unsafe { Exposed::fixed(memory.base(), memory.len) },
            };
            let local = Arc::new(LocalWindow {
                id: WindowId::new(self.addresses[0], self.serial),
                ranks: ranks.clone(),
                exposed,
                gate_users: GateUsers {
                    own: process_page(),
                    neighbours: Vec::new(),
                    may_relax: false,
                },
                groups: Arc::new(match self.per_host {
                    1 => Groups::of_ranks(own.rank, ranks.len()),
                    _ => Groups::of_nodes(own.rank, &ranks, &routing),
                }),
                neighbours: hosts[host].clone(),
                is_mapped: self.is_mapped && !is_dynamic,
                node: hosts[host].iter().map(node_rank).collect(),
                has_mpi_peers: hosts[host].len() < self.addresses.len(),
                place,
                own,
                tallies: Default::default(),
            });
            Part { local, memory: Arc::new(memory), flavor: self.flavor, extents: known.clone() }
        };
        allocated.into_iter().map(part).collect()
    }
}

/// One for each test, as simulated threads of different tests have the same indices.
fn process_page() -> &'static ProcessPage {
    thread_local!(static PAGE: &'static ProcessPage = ProcessPage::leaked());
    // loom's atomics last for one run of a model.
    if cfg!(loom) { ProcessPage::leaked() } else { PAGE.with(|process_page| *process_page) }
}

/// What start-up would have made: an engine on some transport, without a thread.
#[derive(Clone)]
pub struct Process {
    shared: raw::Process,
    pub engine: Arc<Engine>,
}

impl Process {
    /// `pause` runs wherever a wait would spin.
    pub fn new(
        transport: impl Transport + 'static,
        routing: Arc<Routing>,
        tags: u16,
        pause: fn(),
    ) -> Self {
        let engine = Arc::new(Engine::new(Box::new(transport), routing, Tags::new(tags)));
        let progress = Progress::new(String::new(), &process_page().doorbell, None, Some(pause));
        progress.add(engine.clone());
        Self { shared: raw::Process::new(Arc::new(progress)), engine }
    }

    pub fn progress(&self) -> &Progress {
        &self.shared.progress
    }

    pub fn assemble(&self, parts: Parts) -> Window {
        Window::assemble(parts, self.shared.clone(), None).unwrap()
    }

    pub fn open(&self, Part { local, memory, flavor, extents }: Part) -> Window {
        let mut window =
            self.assemble(Parts { local, flavor, extents, engine: self.engine.clone() });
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
