//! Runs the shipped windows, protocol and engine without MPI, in an order that a seed decides.
//!
//! Each rank is a coroutine that gives way wherever Farside would spin, and the transport delays
//! and reorders whatever MPI may.

mod scenarios;
mod wire;

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use self::wire::{SimulatedTransport, Wire};
use crate::memory::{Block, Control, Exposed, Party, Presence};
use crate::progress::{Engine, Progress};
use crate::protocol::wire::Extent;
use crate::protocol::{Address, Limits, Neighbour, Ranks, Site, Tags, WindowId};
use crate::raw::{Extents, Flavor, Parts, Shared, Window, Wiring};
use crate::sync::{Mutex, Thread, thread};

const STACK_BYTES: usize = 256 << 10;
/// A run in which each rank has had so many turns is taken for a deadlock.
const TURNS_PER_RANK: usize = 200_000;

impl Wiring for Limits {
    fn limits(&self, _: Address) -> Limits {
        *self
    }
}

thread_local! {
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(ptr::null()) };
}

/// Lets the other ranks run.
pub fn pause() {
    let (yielder, record) = (YIELDER.get(), thread::impersonate(None));
    // SAFETY: the running coroutine stored its yielder, which lives as long as it does.
    unsafe { &*yielder }.suspend(());
    YIELDER.set(yielder);
    thread::impersonate(record);
}

/// A job with one window of `bytes` at each rank.
#[derive(Clone, Copy)]
pub struct Job {
    pub seed: u64,
    pub ranks: u32,
    /// So many consecutive ranks map each other.
    pub ranks_per_host: u32,
    pub bytes: usize,
    pub limits: Limits,
    pub tags: u16,
}

impl Job {
    pub fn new(seed: u64, ranks: u32) -> Self {
        let limits = Limits {
            frame: 256,
            credit: 2048,
            long_from: 512,
            long_piece: 1024,
            long_transfers: 2,
        };
        Self { seed, ranks, ranks_per_host: 1, bytes: 4096, limits, tags: 3 }
    }

    fn sites(&self) -> Vec<Site> {
        let extent = Extent { bytes: self.bytes, unit: 1 };
        let make = |rank| {
            let memory = Block::private(self.bytes, 8).unwrap();
            // SAFETY: the block goes into the site with the control.
            let (control, block) =
                unsafe { Control::allocate(self.ranks_per_host as usize, false) }.unwrap();
            (
                Neighbour { rank, base: memory.as_ptr().expose_provenance(), extent, control },
                [Some(memory), Some(block)],
            )
        };
        let (all, blocks): (Vec<_>, Vec<_>) = (0..self.ranks).map(make).unzip();
        let site = |(own, blocks): (&Neighbour, _)| Site {
            id: WindowId::new(0, 0),
            ranks: Ranks::Spaced { first: 0, step: 1, len: self.ranks },
            // SAFETY: the site owns the memory.
            exposed: unsafe {
                Exposed::fixed(ptr::with_exposed_provenance_mut(own.base), self.bytes)
            },
            party: Party { own: Presence::own().0, neighbours: Vec::new(), may_relax: false },
            neighbours: all
                .chunks(self.ranks_per_host as usize)
                .nth((own.rank / self.ranks_per_host) as usize)
                .unwrap()
                .to_vec(),
            place: (own.rank % self.ranks_per_host) as usize,
            own: *own,
            tallies: Default::default(),
            _blocks: blocks,
        };
        all.iter().zip(blocks).map(site).collect()
    }

    /// Runs `program` on every rank. Returns how many messages each had sent when all had finished.
    pub fn run(self, program: impl Fn(&Window) + Copy + 'static) -> Vec<u64> {
        let wire = Arc::new(Mutex::new(Wire::new(self.seed, self.ranks)));
        let finished = std::rc::Rc::new(Cell::new(0));
        let sent = std::rc::Rc::new(Cell::new(Vec::new()));
        let rank = |site: Site| {
            let transport = Box::new(SimulatedTransport::new(site.own.rank, wire.clone()));
            let (wire, finished, sent) = (wire.clone(), finished.clone(), sent.clone());
            Coroutine::with_stack(
                DefaultStack::new(STACK_BYTES).unwrap(),
                move |yielder: &Yielder<(), ()>, ()| {
                    YIELDER.set(yielder);
                    thread::impersonate(Some(Box::leak(Box::<Thread>::default())));
                    let engine =
                        Arc::new(Engine::new(transport, self.limits, Tags::new(self.tags)));
                    let progress = Arc::new(Progress::new(
                        String::new(),
                        &Presence::own().0.doorbell,
                        None,
                        Some(pause),
                    ));
                    progress.add(engine.clone());
                    let window = Window::assemble(Parts {
                        runtime: None,
                        shared: Arc::new(Shared {
                            progress: progress.clone(),
                            deferred: Default::default(),
                        }),
                        engine,
                        site: Arc::new(site),
                        flavor: Flavor::Allocated,
                        extents: Extents::Equal(Extent { bytes: self.bytes, unit: 1 }),
                        wiring: Arc::new(self.limits),
                        any_mapped: self.ranks_per_host > 1,
                    })
                    .unwrap();
                    program(&window);
                    finished.set(finished.get() + 1);
                    if finished.get() == self.ranks {
                        sent.set(wire.lock().sent.clone());
                    }
                    progress.wait_quietly(|| finished.get() == self.ranks).unwrap();
                    window.free().unwrap();
                    thread::impersonate(None);
                },
            )
        };
        let mut running: Vec<_> = self.sites().into_iter().map(rank).collect();
        let mut random = fastrand::Rng::with_seed(self.seed);
        for _ in 0..TURNS_PER_RANK * running.len() {
            let next = random.usize(..running.len());
            if let CoroutineResult::Return(()) = running[next].resume(()) {
                running.swap_remove(next);
            }
            if running.is_empty() {
                return sent.take();
            }
        }
        panic!("seed {} deadlocks", self.seed);
    }
}
