//! `farside --check`: a job that says what Farside has found, and then tests it for a second.

use std::env;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use mpi::ffi::{self, MPI_Aint, MPI_Win, RSMPI_INT64_T as WORD};

use crate::failure::{Failure, Outcome, class, contain};
use crate::host::{self, COMM_WORLD, check, family, output, union_over_ranks};
use crate::{runtime, settings};

/// For each of the two windows.
const TEST_TIME: Duration = Duration::from_millis(500);
/// The words of a window after its counter. They are too many for one frame.
const BLOCK: usize = 1 << 16;

const NO_HOOK: &str = "no. MPI runs at MPI_THREAD_MULTIPLE, and a rank in a collective answers \
    later. For more speed use Open MPI, or MPICH 4.3 or later with ch4 and its own ABI.";
const NO_NEIGHBOUR: &str = "not tested, because no two ranks share a host. \
    Run: mpirun -n 2 farside --check";
const MAPPING_IS_OFF: &str = "no. Unset FARSIDE_SHARED_MEMORY on every rank.";
const CANNOT_MAP: &str = "no, so the ranks of a host use slower messages. Run them as one user, \
    and in one container or in containers that share their IPC namespace (--ipc=host).";

struct Job {
    rank: c_int,
    size: c_int,
}

impl Job {
    fn say(&self, topic: &str, answer: &str) {
        if self.rank == 0 {
            println!("{topic:<15} {answer}");
        }
    }

    fn run(&self) -> Outcome {
        let (library, path) = family::host().expect("MPI has started");
        self.say("Farside:", &format!("{} for {}", env!("CARGO_PKG_VERSION"), family::ABI));
        self.say("MPI library:", &format!("{} in {}", library.version(), path.to_string_lossy()));
        self.say("Ranks:", &self.size.to_string());
        let is_many = |name| env::var(name).is_ok_and(|size| size != "1");
        if self.size == 1 && ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"].into_iter().any(is_many) {
            let cause = "the ranks do not see each other: use this MPI library's own mpirun";
            return Err(Failure::new(class::OTHER, cause));
        }
        if settings::wants_host_windows()? {
            let cause = "FARSIDE_WINDOWS=host leaves every window to the MPI library: unset it";
            return Err(Failure::new(class::OTHER, cause));
        }

        let (mut own, bytes) = (vec![0i64; 1 + BLOCK], 8 * (1 + BLOCK) as MPI_Aint);
        let (mut base, info) = (null_mut::<i64>(), host::INFO_NULL);
        // SAFETY: `own` outlives its window, and the other window has a word at `base`.
        let windows = unsafe {
            let (into, own) = ((&raw mut base).cast(), own.as_mut_ptr().cast());
            let allocated =
                output(|win| ffi::PMPI_Win_allocate(bytes, 8, info, COMM_WORLD, into, win))?;
            base.write(0);
            [allocated, output(|win| ffi::PMPI_Win_create(own, bytes, 8, info, COMM_WORLD, win))?]
        };
        self.say("Mapped memory:", self.mapping(windows[0])?);
        let is_hooked = runtime::running().is_some_and(|runtime| runtime.is_hooked());
        self.say("Progress hook:", if anywhere(!is_hooked)? { NO_HOOK } else { "yes" });

        let mut rounds = 0;
        for mut window in windows {
            rounds += self.test(window)?;
            // SAFETY: the window is ours, and has no epoch.
            check(unsafe { ffi::PMPI_Win_free(&mut window) })?;
        }
        self.say("Self-test:", &format!("passed {rounds} rounds of puts, gets and atomics"));
        Ok(())
    }

    /// Collective: whether every rank has mapped all the others of its host, or else what to do.
    fn mapping(&self, window: MPI_Win) -> Outcome<&'static str> {
        let (shared, info) = (host::COMM_TYPE_SHARED, host::INFO_NULL);
        // SAFETY: the communicator is made and freed here.
        let on_host = unsafe {
            let mut near =
                output(|near| ffi::PMPI_Comm_split_type(COMM_WORLD, shared, 0, info, near))?;
            let size = output(|size| ffi::PMPI_Comm_size(near, size))?;
            check(ffi::PMPI_Comm_free(&mut near)).map(|()| size)?
        };
        let mut mapped = 1;
        for rank in (0..self.size).filter(|&rank| rank != self.rank) {
            let mut base = null_mut::<c_void>();
            // SAFETY: places for the results.
            check(unsafe {
                ffi::PMPI_Win_shared_query(window, rank, &mut 0, &mut 0, (&raw mut base).cast())
            })?;
            mapped += c_int::from(!base.is_null());
        }
        let setting = settings::read("FARSIDE_SHARED_MEMORY", "on or off", settings::switch);
        Ok(if !anywhere(on_host > 1)? {
            NO_NEIGHBOUR
        } else if !anywhere(mapped < on_host)? {
            "yes"
        } else if anywhere(matches!(setting, Ok(false)))? {
            MAPPING_IS_OFF
        } else {
            CANNOT_MAP
        })
    }

    /// Collective. In each round a rank writes a block of the next rank and reads it back, and
    /// adds one to the counter of rank 0. Returns the number of rounds.
    fn test(&self, window: MPI_Win) -> Outcome<i64> {
        let (next, count) = ((self.rank + 1) % self.size, BLOCK as c_int);
        let (start, mut rounds) = (Instant::now(), 0);
        let (mut read, mut before) = (vec![0i64; BLOCK], 0i64);
        while !anywhere(rounds > 0 && start.elapsed() > TEST_TIME)? {
            let written: Vec<_> = (rounds + i64::from(self.rank)..).take(BLOCK).collect();
            let (from, into) = (written.as_ptr().cast(), read.as_mut_ptr().cast());
            let (one, old) = (std::ptr::from_ref(&1i64).cast(), (&raw mut before).cast());
            // SAFETY: each buffer has the length given, and outlives the epoch.
            unsafe {
                check(ffi::PMPI_Win_lock_all(0, window))?;
                check(ffi::PMPI_Put(from, count, WORD, next, 1, count, WORD, window))?;
                check(ffi::PMPI_Win_flush(next, window))?;
                check(ffi::PMPI_Get(into, count, WORD, next, 1, count, WORD, window))?;
                check(ffi::PMPI_Fetch_and_op(one, old, WORD, 0, 0, ffi::RSMPI_SUM, window))?;
                check(ffi::PMPI_Win_unlock_all(window))?;
            }
            if read != written || before / i64::from(self.size) != rounds {
                let cause = format!("the self-test read wrong values in round {rounds}");
                return Err(Failure::new(class::INTERN, cause));
            }
            rounds += 1;
        }
        Ok(rounds)
    }
}

/// Collective: whether a condition holds on any rank, given whether it does `here`.
fn anywhere(here: bool) -> Outcome<bool> {
    Ok(union_over_ranks(here.into(), COMM_WORLD)? != 0)
}

// Returns the exit status. A failure ends the job.
export_as! {
    ["farside_check"] fn() -> c_int {
        // SAFETY: the process does nothing else.
        let run = || unsafe {
            check(ffi::PMPI_Init(null_mut(), null_mut()))?;
            let rank = output(|rank| ffi::PMPI_Comm_rank(COMM_WORLD, rank))?;
            Job { rank, size: output(|size| ffi::PMPI_Comm_size(COMM_WORLD, size))? }.run()?;
            check(ffi::PMPI_Finalize())
        };
        contain(run).map_or_else(|failure| failure.abort("farside --check"), |()| 0)
    }
}
