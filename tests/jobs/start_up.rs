//! Starting Farside: without a launcher, with bad settings, and without shared memory.

use std::env;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use farside::mpi::traits::Communicator;
use farside::{Error, Farside, Result, Settings, mpi};
use libtest_mimic::Trial;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::context::{Peers, assert_fails};
use crate::launch::Job;
use crate::{Program, job, named, trial};

pub const PROGRAMS: &[Program] = named![too_low_a_level, bad_then_good_settings, no_shared_memory];

fn too_low_a_level() -> Result<()> {
    let universe = mpi::initialize().unwrap();
    let message =
        assert_fails!(Farside::on(&universe, Settings::default()), Error::ThreadLevel { .. });
    assert!(message.contains("initialize_with_threading(Threading::Multiple)"));
    assert!(assert_fails!(farside::initialize(), Error::Argument(_)).contains("Farside::on"));
    Ok(())
}

fn bad_then_good_settings() -> Result<()> {
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
    let rank = universe.world().rank();
    let refused = Farside::on(&universe, Settings::default().posted_receives(rank as usize));
    if rank == 0 {
        assert_fails!(refused, Error::Setting { name: "FARSIDE_POSTED_RECEIVES", .. });
    } else {
        refused.unwrap_err();
    }
    let farside = Farside::on(&universe, Settings::default())?;
    assert_fails!(Farside::on(&universe, Settings::default()), Error::Argument(_));
    farside.allocate::<u8>(&universe.world(), 1)?.free()
}

static REFUSES_SEGMENTS: AtomicBool = AtomicBool::new(false);

/// Stands in for libc's, so that a test can run out of System V segments.
#[unsafe(no_mangle)]
extern "C" fn shmget(key: libc::key_t, bytes: usize, flags: libc::c_int) -> libc::c_int {
    let bytes = if REFUSES_SEGMENTS.load(Relaxed) { usize::MAX } else { bytes };
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_shmget, key, bytes, flags) as libc::c_int }
}

/// Rank 0 has a limit on file sizes, and gets no System V segment either.
fn no_shared_memory() -> Result<()> {
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
    let (world, rank) = (universe.world(), universe.world().rank());
    let limit = env::var("SHARED_MIB").unwrap().parse::<u64>().unwrap() << 20;
    if rank == 0 {
        REFUSES_SEGMENTS.store(true, Relaxed);
        setrlimit(Resource::Fsize, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
    }
    let farside = Farside::on(&universe, Settings::default())?;
    let window = farside.allocate::<i32>(&world, 10 << 20)?;
    assert!(!window.is_mapped(1 - rank));
    window.fence(|epoch| epoch.write_value(rank + 1, 1 - rank, window.len() - 1))?;
    assert_eq!(window.with_local(|mine| mine[mine.len() - 1])?, 2 - rank);
    assert_fails!(farside.allocate_shared::<i32>(&world, 10 << 20), Error::NotShareable(_));
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let alone = |program| Job::singleton(env::current_exe().unwrap()).args(["--as-rank", program]);
    vec![
        trial("start_up::needs_no_launcher", move || {
            alone("first::main").succeeds().says("rank 0 heard from rank 0");
        }),
        trial("start_up::too_low_a_thread_level_names_the_fix", move || {
            alone("too_low_a_level").succeeds();
        }),
        trial("start_up::a_bad_setting_on_one_rank_fails_on_all", || {
            job(2, Peers::Mapped, "bad_then_good_settings").succeeds();
        }),
        trial("start_up::a_garbled_variable_is_refused_by_name", || {
            let job = job(2, Peers::Mapped, "first::main").env("FARSIDE_POSTED_RECEIVES", "-3");
            job.fails().says("FARSIDE_POSTED_RECEIVES").says("-3");
        }),
        trial("start_up::too_little_shared_memory_costs_only_speed", || {
            for mib in ["8", "32"] {
                job(2, Peers::Mapped, "no_shared_memory").env("SHARED_MIB", mib).succeeds();
            }
        }),
    ]
}
