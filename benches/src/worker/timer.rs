//! How the rounds of a case are timed.

use super::role::Role;
use crate::backend::{Element, Window};
use crate::case::{Case, Target};
use crate::cli::Job;
use crate::event::{Event, HEARTBEAT};
use crate::median::median;
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

const TRIALS: usize = 5;
/// How long a computing or sleeping rank stays out of MPI.
const ABSENCE: Duration = Duration::from_millis(10);

pub struct Timer<'a> {
    pub case: &'a Case,
    pub role: Role,
    job: &'a Job,
    heartbeat: Cell<Instant>,
}

#[derive(Default)]
pub struct Timing {
    /// Of one round, in the median trial, at the slowest rank.
    pub nanoseconds: f64,
    /// All rounds run, timed or not.
    pub rounds: usize,
}

impl<'a> Timer<'a> {
    pub fn new(case: &'a Case, job: &'a Job) -> Self {
        let timer =
            Self { case, role: Role::in_case(case), job, heartbeat: Cell::new(Instant::now()) };
        timer.show_life();
        timer
    }

    /// Tells the driver that the case is not hung. It also restarts the alarm that ends a hung rank
    /// whose driver is gone.
    pub fn show_life(&self) {
        // SAFETY: takes no pointer.
        unsafe { libc::alarm(self.job.timeout.as_secs() as u32) };
        if self.role.rank == 0 && self.heartbeat.get().elapsed() > HEARTBEAT {
            self.heartbeat.set(Instant::now());
            Event::Alive.send().expect("the driver listens");
        }
    }

    /// Has every rank run `work` on consecutive ranges of rounds, which double until `TRIALS` in a
    /// row last long enough. Collective.
    pub fn time<T: Element>(
        &self,
        window: &impl Window<T>,
        work: impl FnMut(Range<usize>),
    ) -> Timing {
        self.time_between(|| window.barrier(), work)
    }

    /// [`time`](Self::time) with any `barrier`.
    pub fn time_between(&self, barrier: impl Fn(), mut work: impl FnMut(Range<usize>)) -> Timing {
        self.trial(&barrier, || work(0..1));
        let (mut rounds, mut count, mut samples) = (1, 1, Vec::new());
        while samples.len() < TRIALS {
            let seconds = self.trial(&barrier, || work(rounds..rounds + count));
            rounds += count;
            if seconds < 0.7 * self.job.trial.as_secs_f64() {
                count *= 2;
                samples.clear();
            } else {
                samples.push(seconds * 1e9 / count as f64);
            }
        }
        Timing { nanoseconds: median(&mut samples), rounds }
    }

    /// The seconds that the slowest origin takes over `work`.
    fn trial(&self, barrier: impl Fn(), work: impl FnOnce()) -> f64 {
        let target = self.case.target;
        let is_absent = matches!(target, Target::Computing | Target::Sleeping);
        self.show_life();
        barrier();
        if is_absent && self.role.issues {
            // Lets the target leave the barrier, where it would answer at once.
            std::thread::sleep(Duration::from_millis(1));
        }
        let start = Instant::now();
        work();
        let seconds = if self.role.issues { start.elapsed().as_secs_f64() } else { 0.0 };
        self.rejoin_idle_ranks();

        match target {
            Target::Waiting => barrier(),
            Target::Reducing => {}
            _ if self.role.issues => _ = SimpleCommunicator::world().immediate_barrier().wait(),
            Target::Sleeping => absent_until_barrier(|| std::thread::sleep(ABSENCE)),
            Target::Computing => absent_until_barrier(|| {
                let start = Instant::now();
                while start.elapsed() < ABSENCE {}
            }),
        }
        slowest(seconds)
    }

    /// Ranks that take no part sleep here, off the cores, until the origins say that they are done.
    fn rejoin_idle_ranks(&self) {
        let Role { rank, ranks, issues, peer: Some(peer), .. } = self.role else { return };
        let world = SimpleCommunicator::world();
        if issues {
            let idle = (1..ranks).filter(|&other| other != peer);
            idle.for_each(|other| world.process_at_rank(other).send(&0_u8));
        } else if rank != peer {
            for &origin in &[0, peer][..self.case.origins(ranks as usize)] {
                let origin = world.process_at_rank(origin);
                while origin.immediate_probe().is_none() {
                    std::thread::sleep(ABSENCE);
                }
                origin.receive::<u8>();
            }
        }
    }
}

/// Enters MPI only between calls of `absence`, to see whether all ranks are done.
fn absent_until_barrier(absence: impl Fn()) {
    let mut barrier = Some(SimpleCommunicator::world().immediate_barrier());
    while let Some(pending) = barrier {
        absence();
        // A few tests, because one may only receive what the next completes.
        barrier = (0..4).try_fold(pending, |pending, _| pending.test().err());
    }
}

fn slowest(seconds: f64) -> f64 {
    let mut slowest = 0.0;
    SimpleCommunicator::world().all_reduce_into(&seconds, &mut slowest, SystemOperation::max());
    slowest
}
