//! Makes up legal programs: jobs, windows and epochs. `accesses` fills the epochs.
//!
//! Nothing separates two epochs that MPI does not demand, so fast ranks run ahead of slow ones.

use std::mem;

use fastrand::Rng;

use super::accesses::Accesses;
use super::job::Job;
use super::model::REGIONS;
use super::program::{Program, Script, Step, WindowProgram};
use crate::protocol::Limits;
use crate::protocol::wire::Extent;
use crate::raw::{FenceHints, Flavor, LockKind};
use crate::testing::Blueprint;

/// However large the window, about so many ranks issue operations in an epoch.
const BUSY_RANKS: usize = 5;

pub fn program(seed: u64) -> Program {
    let random = &mut Rng::with_seed(seed);
    let processes = match random.u8(..100) {
        0..2 => random.u32(17..=64),
        2..12 => random.u32(7..=16),
        _ => random.u32(2..=6),
    };
    let frame = random.usize(80..=200);
    let credit = frame * [1, 2, 4, 32][random.usize(..4)];
    let limits = Limits {
        frame,
        burst: frame.min(128).max(frame / 2),
        credit,
        most_credit: credit * random.usize(1..=8),
        long_from: frame + random.usize(1..32),
        long_piece: 2 * frame,
        long_pieces: random.u32(1..=3),
    };
    let per_node = [1, 1, 2, 3, processes][random.usize(..5)];
    let (budget, tags) = (1 << random.u8(10..=22), random.u16(1..=4));
    let job = Job { per_node, limits, budget, tags, ..Job::new(random.u64(..), processes) };
    let windows = [1, 1, 1, 2, 2, 3][random.usize(..6)];
    let windows = (0..windows).map(|serial| window(random, job, serial)).collect();
    Program { job, windows, thread_per_window: random.bool() }
}

fn blueprint(random: &mut Rng, job: Job, serial: u64) -> Blueprint {
    let mut addresses: Vec<_> = (0..job.processes).collect();
    if serial > 0 || random.u8(..4) == 0 {
        random.shuffle(&mut addresses);
        addresses.truncate(random.usize(1..=addresses.len()).max(random.usize(..=addresses.len())));
    }
    let per_host = if random.u8(..4) == 0 { 1 } else { job.per_node };
    let flavor = match random.u8(..10) {
        0 | 1 => Flavor::Dynamic,
        2..5 if per_host == job.processes => Flavor::Shared,
        2..8 => Flavor::Allocated,
        _ => Flavor::Existing,
    };
    let usual = Extent { bytes: 6 * job.limits.frame, unit: 1 };
    let differ = flavor != Flavor::Dynamic && random.bool();
    let extent = |_| match random.u8(..10) {
        _ if !differ => usual,
        0 => Extent { bytes: 0, ..usual },
        _ => Extent { bytes: random.usize(..=usual.bytes), unit: 1 << random.u8(..4) },
    };
    Blueprint {
        serial,
        flavor,
        per_host,
        is_mapped: flavor != Flavor::Existing,
        extents: addresses.iter().map(extent).collect(),
        addresses,
    }
}

fn window(random: &mut Rng, job: Job, serial: u64) -> WindowProgram {
    let (blueprint, is_dropped) = (blueprint(random, job, serial), random.bool());
    let ranks = blueprint.addresses.len();
    let mut author = Author {
        accesses: Accesses::new(random, &blueprint, job.limits),
        ranks,
        steps: (0..ranks).map(|_| Vec::new()).collect(),
        is_level: false,
    };
    let mut phases: Vec<Vec<_>> = (0..ranks).map(|_| Vec::new()).collect();
    for phase in 0..author.accesses.random.u8(1..=3) {
        if phase == 0 || author.accesses.one_in(3) {
            author.prelude();
        }
        match author.accesses.random.u8(..4) {
            0 => author.fences(),
            1 => author.exposures(),
            _ => author.locks(),
        }
        phases.iter_mut().zip(&mut author.steps).for_each(|(all, new)| all.push(mem::take(new)));
    }
    let scripts = phases.into_iter().zip(author.accesses.memories);
    let scripts = scripts.map(|(phases, memory)| Script { phases, final_memory: memory.bytes });
    WindowProgram { scripts: scripts.collect(), blueprint, is_dropped }
}

/// Writes the scripts of one window, a phase at a time.
struct Author<'a> {
    accesses: Accesses<'a>,
    ranks: usize,
    /// The current phase, by rank. At its end, every access to a rank is complete there.
    steps: Vec<Vec<Step>>,
    /// Whether the last phase has ended with all ranks in step, so locks need no barrier.
    is_level: bool,
}

impl Author<'_> {
    fn on_all(&mut self, step: impl Fn() -> Step) {
        self.steps.iter_mut().for_each(|steps| steps.push(step()));
    }

    fn is_busy(&mut self) -> bool {
        self.accesses.random.usize(..self.ranks) < BUSY_RANKS
    }

    /// Local work outside any epoch, which the next one's accesses must wait for.
    fn prelude(&mut self) {
        self.accesses.end_epoch();
        for (rank, steps) in self.steps.iter_mut().enumerate() {
            steps.push(Step::Compute(self.accesses.random.u32(..10)));
            steps.extend((0..REGIONS).filter_map(|index| self.accesses.change_region(rank, index)));
            steps.extend(self.accesses.local(rank));
        }
        self.is_level = false;
    }

    /// Adds what `thread` makes, given its number and how many there are, for one thread or
    /// several.
    fn threads(&mut self, rank: usize, thread: impl Fn(&mut Self, usize, usize) -> Vec<Step>) {
        let count = [1, 1, 1, 2, 3][self.accesses.random.usize(..5)];
        let mut threads: Vec<_> = (0..count).map(|index| thread(self, index, count)).collect();
        match count {
            1 => self.steps[rank].append(&mut threads[0]),
            _ => self.steps[rank].push(Step::Threads(threads)),
        }
    }

    /// The operations of a rank whose threads share an epoch.
    fn shared_epoch(&mut self, rank: usize, targets: &[usize]) {
        self.accesses.may_flush_all = true;
        if !targets.is_empty() && self.is_busy() {
            self.threads(rank, |Self { accesses, .. }, _, _| {
                let actor = accesses.new_actor();
                let mut steps = accesses.burst(rank, actor, targets);
                steps.extend(accesses.one_in(2).then(|| accesses.guarded(false)).flatten());
                steps
            });
        }
    }

    fn receive_signals(&mut self) {
        for (rank, steps) in self.steps.iter_mut().enumerate() {
            steps.extend(self.accesses.receive_signals(rank));
        }
    }

    fn fences(&mut self) {
        let (no_precede, all): (_, Vec<_>) = (self.accesses.one_in(2), (0..self.ranks).collect());
        self.on_all(|| Step::Fence(FenceHints { no_precede, no_succeed: false }));
        for left in (0..self.accesses.random.u8(1..=3)).rev() {
            self.accesses.begin_epoch(false);
            (0..self.ranks).for_each(|rank| self.shared_epoch(rank, &all));
            self.receive_signals();
            let no_succeed = left == 0 && self.accesses.one_in(2);
            self.on_all(|| Step::Fence(FenceHints { no_precede: false, no_succeed }));
        }
        self.is_level = true;
    }

    /// Rounds of post, start, complete and wait.
    fn exposures(&mut self) {
        for _ in 0..self.accesses.random.u8(1..=3) {
            self.accesses.begin_epoch(false);
            let (ranks, random) = (self.ranks, &mut self.accesses.random);
            let group = |_| (0..ranks).filter(|_| random.usize(..ranks + 2) < 2).collect();
            let targets: Vec<Vec<_>> = (0..ranks).map(group).collect();
            for rank in 0..ranks {
                let origins = (0..ranks).filter(|&origin| targets[origin].contains(&rank));
                self.steps[rank].extend([
                    Step::Post(origins.map(|origin| origin as i32).collect()),
                    Step::Start(targets[rank].iter().map(|&target| target as i32).collect()),
                ]);
                self.shared_epoch(rank, &targets[rank]);
                self.steps[rank].push(Step::Complete);
            }
            self.receive_signals();
            for steps in &mut self.steps {
                steps.push(Step::EndExposure(self.accesses.waiting()));
            }
        }
        self.is_level = false;
    }

    fn locks(&mut self) {
        if !self.is_level {
            self.on_all(|| Step::Barrier);
        }
        self.accesses.begin_epoch(true);
        let all: Vec<_> = (0..self.ranks).collect();
        let has_writers = !self.accesses.one_in(4);
        // `lock_all` takes its locks in no fixed order, so a writer may hold only one beside it.
        let nests = self.accesses.one_in(3);
        for rank in 0..self.ranks {
            while self.is_busy() {
                let unchecked = !has_writers && self.accesses.one_in(3);
                if !(nests && has_writers) && self.accesses.one_in(3) {
                    self.steps[rank].push(Step::LockAll { unchecked });
                    self.shared_epoch(rank, &all);
                    self.steps[rank].push(Step::UnlockAll);
                } else {
                    self.threads(rank, |author, index, count| {
                        // A process can lock a rank only once at a time.
                        let mine = (index..author.ranks).step_by(count);
                        // Flushing all would wait for other threads' operations, which may wait
                        // for locks out of order.
                        author.accesses.may_flush_all = count == 1 || !has_writers;
                        author.lock_epochs(rank, mine.collect(), nests, has_writers, unchecked)
                    });
                }
                if self.accesses.random.u8(..3) > 0 {
                    break;
                }
            }
        }
        self.receive_signals();
        if self.accesses.one_in(4) {
            self.on_all(|| Step::Fence(FenceHints { no_precede: false, no_succeed: true }));
        } else {
            self.on_all(|| Step::Barrier);
        }
        self.is_level = true;
    }

    /// Locks some of `targets` in rising order, and unlocks them in any.
    fn lock_epochs(
        &mut self,
        rank: usize,
        mut targets: Vec<usize>,
        nests: bool,
        has_writers: bool,
        unchecked: bool,
    ) -> Vec<Step> {
        let accesses = &mut self.accesses;
        let (actor, hot, mut steps) = (accesses.new_actor(), accesses.hot.rank, Vec::new());
        accesses.random.shuffle(&mut targets);
        if accesses.random.bool() {
            targets.sort_by_key(|&target| target != hot);
        }
        targets.truncate(if nests { accesses.random.usize(1..=3) } else { 1 });
        targets.sort_unstable();
        for (index, &target) in targets.iter().enumerate() {
            let is_exclusive = has_writers && accesses.random.bool();
            let kind = if is_exclusive { LockKind::Exclusive } else { LockKind::Shared };
            steps.push(Step::Lock { kind, rank: target as i32, unchecked });
            steps.extend(accesses.burst(rank, actor, &targets[..=index]));
            steps.extend((target == hot).then(|| accesses.guarded(is_exclusive)).flatten());
        }
        accesses.random.shuffle(&mut targets);
        steps.extend(targets.iter().map(|&target| Step::Unlock(target as i32)));
        steps
    }
}
