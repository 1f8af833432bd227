//! A simulated job: its processes, and the network between them.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;

use super::network::{Network, SimulatedTransport};
use super::scheduler::{self, pause};
use crate::protocol::{Address, Limits};
use crate::raw::Window;
use crate::sync::Mutex;
use crate::testing::{Blueprint, Part, Process, TINY, routings};

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub seed: u64,
    pub processes: u32,
    /// So many consecutive addresses are a node.
    pub per_node: u32,
    pub limits: Limits,
    pub budget: usize,
    pub tags: u16,
    /// Whether the last process gets half of all turns, and has its memory measured.
    pub favours_last: bool,
}

/// One simulated process, and the network that it is on.
#[derive(Clone)]
pub struct Host {
    pub address: Address,
    pub process: Process,
    pub network: Arc<Mutex<Network>>,
}

impl Host {
    /// Computes until `done`, while the background thread has its turns.
    pub fn idle_until(&self, mut done: impl FnMut() -> bool) {
        while !done() {
            pause();
            self.process.progress().stand_in_for_thread();
        }
    }

    /// Computes for so many turns.
    pub fn idle_for(&self, turns: u32) {
        let mut turns = 0..turns;
        self.idle_until(|| turns.next().is_none());
    }

    /// Runs each of `bodies` on a thread of its own, and joins them.
    pub fn in_threads(&self, bodies: impl IntoIterator<Item = impl FnOnce() + 'static>) {
        let alive = Rc::new(());
        for body in bodies {
            let alive = alive.clone();
            scheduler::spawn(move || {
                body();
                drop(alive);
            });
        }
        self.idle_until(|| Rc::strong_count(&alive) == 1);
    }
}

impl Job {
    pub fn new(seed: u64, processes: u32) -> Self {
        Self {
            seed,
            processes,
            per_node: 1,
            limits: TINY,
            budget: 64 << 20,
            tags: 3,
            favours_last: false,
        }
    }

    /// Runs one of `mains` on each process, and returns the network as they leave it.
    pub fn run(
        self,
        mains: impl IntoIterator<Item = impl FnOnce(&Host) + 'static>,
    ) -> Arc<Mutex<Network>> {
        let mut random = Rng::with_seed(self.seed);
        let network = Network::new(random.fork(), self.processes, self.limits.frame);
        let network = Arc::new(Mutex::new(network));
        let routings = routings(self.processes, self.per_node, self.limits, self.budget);
        for ((address, routing), main) in (0..).zip(routings).zip(mains) {
            let transport = SimulatedTransport::new(address, network.clone());
            let process = Process::new(transport, routing, self.tags, pause);
            let host = Host { address, process, network: network.clone() };
            scheduler::spawn(move || main(&host));
        }
        scheduler::run(&mut random, self.favours_last);
        network
    }

    /// Runs `program` on each rank of a window over all processes. Returns how many messages each
    /// had sent when all had finished.
    pub fn run_on(
        self,
        blueprint: &Blueprint,
        program: impl Fn(&Host, &Rc<Window>) + Copy + 'static,
    ) -> Vec<u64> {
        let (running, sent) = (Rc::new(Cell::new(self.processes)), Rc::new(Cell::new(Vec::new())));
        let main = |part: Part| {
            let (running, sent) = (running.clone(), sent.clone());
            move |host: &Host| {
                let window = Rc::new(host.process.open(part));
                program(host, &window);
                if running.replace(running.get() - 1) == 1 {
                    sent.set(host.network.lock().sent.clone());
                }
                host.idle_until(|| running.get() == 0);
                if host.network.lock().breakage.is_none() {
                    Rc::into_inner(window).expect("the threads have ended").free().unwrap();
                }
            }
        };
        Self { per_node: blueprint.per_host, ..self }.run(blueprint.parts().into_iter().map(main));
        sent.take()
    }
}
