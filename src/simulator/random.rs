//! The test of random programs: it gives each process its windows, and closes them at the end.

use std::rc::Rc;
use std::sync::Arc;
use std::vec;

use super::generator;
use super::interpreter::{Addressing, Rank};
use super::job::Host;
use super::program::{Program, Script, Step, WindowProgram};
use super::scheduler::pause;
use crate::protocol::wire::Extent;
use crate::raw::Flavor;
use crate::testing::{Guarded, Part, for_each_seed, is_replay};

#[test]
fn random_programs_agree_with_the_model() {
    for_each_seed(2_000, |seed| run(generator::program(seed)));
}

fn run(Program { job, windows, thread_per_window }: Program) {
    let alive = Arc::new(());
    let mut by_process: Vec<Vec<_>> = (0..job.processes).map(|_| Vec::new()).collect();
    for WindowProgram { blueprint, scripts, is_dropped } in windows {
        if is_replay() {
            println!("{job:?} {blueprint:?}");
        }
        let (parts, is_dynamic) = (blueprint.parts(), blueprint.flavor == Flavor::Dynamic);
        let addressing = |(part, extent): (&Part, &Extent)| Addressing {
            first: if is_dynamic { part.memory.base().addr() as isize } else { 0 },
            unit: extent.unit as isize,
        };
        let addressing: Rc<[_]> = parts.iter().zip(&blueprint.extents).map(addressing).collect();
        for ((part, script), address) in parts.into_iter().zip(scripts).zip(blueprint.addresses) {
            let (addressing, alive) = (addressing.clone(), alive.clone());
            by_process[address as usize].push(Role { part, script, addressing, is_dropped, alive });
        }
    }
    let roles_alive = Arc::downgrade(&alive);
    drop(alive);
    let main = |roles: Vec<Role>| {
        let roles_alive = roles_alive.clone();
        move |host: &Host| {
            if thread_per_window {
                host.in_threads(roles.into_iter().map(|role| {
                    let host = host.clone();
                    move || play(&host, vec![role])
                }));
            } else {
                play(host, roles);
            }
            host.idle_until(|| roles_alive.strong_count() == 0);
            host.process.progress().check().unwrap();
        }
    };
    let network = job.run(by_process.into_iter().map(main));
    assert!(network.lock().is_empty(), "a message outlived its window");
}

/// A process's part in one window.
struct Role {
    part: Part,
    script: Script,
    addressing: Rc<[Addressing]>,
    is_dropped: bool,
    /// Held until the memory is given up. Every process serves its peers while any is.
    alive: Arc<()>,
}

/// A role whose window is open.
struct Opened {
    rank: Rc<Rank>,
    phases: vec::IntoIter<Vec<Step>>,
    is_dropped: bool,
}

impl Role {
    fn open(self, host: &Host) -> Opened {
        let Self { part, script, addressing, is_dropped, alive } = self;
        pause();
        let (memory, expected) = (part.memory.clone(), script.final_memory);
        let (base, mut window) = (memory.base(), host.process.open(part));
        window.keep_until_closed(Box::new(FinalCheck { memory, expected, _alive: alive }));
        let rank = Rank::new(host.clone(), window, base, addressing);
        Opened { rank, phases: script.phases.into_iter(), is_dropped }
    }
}

/// Checks a rank's memory at the moment that Farside gives it up.
struct FinalCheck {
    memory: Arc<Guarded>,
    expected: Vec<u8>,
    _alive: Arc<()>,
}

impl Drop for FinalCheck {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.memory.contents(), self.expected, "the final memory");
        }
    }
}

/// Goes round the windows a phase at a time, and closes them.
fn play(host: &Host, roles: Vec<Role>) {
    let mut windows: Vec<_> = roles.into_iter().map(|role| role.open(host)).collect();
    while windows.iter().any(|window| window.phases.len() > 0) {
        for Opened { rank, phases, .. } in &mut windows {
            rank.run_phase(phases.next().unwrap_or_default());
        }
    }
    // Dropping never waits, so each process starts with another window. Freeing keeps its order.
    let (mut dropped, freed): (Vec<_>, Vec<_>) =
        windows.into_iter().partition(|window| window.is_dropped);
    let first = (host.address as usize).checked_rem(dropped.len()).unwrap_or(0);
    dropped.rotate_left(first);
    for Opened { rank, is_dropped, .. } in dropped.into_iter().chain(freed) {
        pause();
        let window = rank.into_window();
        window.check_idle().unwrap();
        if !is_dropped {
            window.free().unwrap();
        }
    }
}
