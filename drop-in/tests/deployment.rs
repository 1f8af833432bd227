//! How the drop-in gets into a process, and what it tells its user.
//!
//! A process that ends at once or without finalising runs alone, because a launcher may then drop
//! its output or add its own.

mod support;

use std::fs;
use std::path::Path;
use std::process::Command;

use support::{
    BUILT, Job, LIBRARY, Workshop, assert_replaces_the_host, output_of, preload, preloaded,
};

#[test]
fn an_installation_preloads_and_links_wherever_it_is_moved() {
    let workshop = Workshop::new();
    let (first, prefix) = (workshop.folder.join("first"), workshop.folder.join("moved"));
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/install");
    output_of(Command::new(script).arg(&first).arg(&*BUILT));
    fs::rename(first, &prefix).unwrap();
    let program = workshop.c("progress");
    Job::new(2, prefix.join("bin/farside")).args([&program]).succeeds().says("passed");
    Job::new(2, prefix.join("bin/farside")).args(["--check"]).succeeds().says("passed");

    // Relative, so that the flags hold no space from the checkout's path.
    let mut pkg_config = Command::new("pkg-config");
    pkg_config.current_dir(&workshop.folder).env("PKG_CONFIG_PATH", "moved/lib/pkgconfig");
    let flags = output_of(pkg_config.args(["--libs", "farside-mpi"]));
    let flags = flags.split_whitespace().map(|flag| flag.replace("-rpath,", "-rpath,$ORIGIN/"));
    let flags: Vec<_> = ["-Wl,--as-needed".into()].into_iter().chain(flags).collect();
    let linked = [workshop.c_with("operations", &flags), workshop.fortran("USE_MPI", &flags)];
    for program in linked {
        Job::new(2, program).env("LD_LIBRARY_PATH", "").succeeds().says("passed");
    }

    let spaced = workshop.folder.join("a prefix with spaces");
    fs::rename(prefix, &spaced).unwrap();
    Job::new(2, spaced.join("bin/farside")).args([&program]).succeeds().says("passed");
}

#[test]
fn every_function_of_the_host_that_takes_a_window_or_may_communicate_is_replaced() {
    assert_replaces_the_host(&LIBRARY);
}

#[test]
fn without_the_drop_in_a_test_program_fails() {
    let workshop = Workshop::new();
    Job::singleton(workshop.c("reductions")).fails().says("farside_version");
}

#[test]
fn a_process_without_mpi_is_left_alone() {
    let outcome = preload(Job::singleton("sh")).args(["-c", "echo hello | cat"]).succeeds();
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("hello\n", ""));
}

#[test]
fn a_program_of_the_other_family_is_stopped() {
    let workshop = Workshop::new();
    let marker =
        if cfg!(open_mpi) { "-DMARKER=MPIR_Dup_fn" } else { "-DMARKER=ompi_mpi_comm_world" };
    let other = workshop.folder.join("libmpi_other.so");
    fs::rename(workshop.c_with("other_family", ["-shared", "-fPIC", marker]), other).unwrap();
    let program =
        workshop.c_with("progress", ["-L.", "-Wl,--no-as-needed,-lmpi_other,-rpath,$ORIGIN"]);
    let outcome = preload(Job::singleton(program)).fails();
    outcome.says("libfarside_mpi.so was built for").says("libmpi_other.so");
}

#[test]
fn the_log_has_a_rank_on_each_line() {
    let workshop = Workshop::new();
    let logs = workshop.stderr_by_rank(&workshop.c("progress"), "FARSIDE_LOG", " Debug ");
    assert!(logs[0].contains("lock"), "{}", logs[0]);
    for (rank, log) in logs.iter().enumerate() {
        let prefix = format!("[rank {rank}] ");
        let mut lines = log.lines().filter(|line| line.contains("farside"));
        assert!(log.contains(&prefix) && lines.all(|line| line.starts_with(&prefix)), "{log}");
    }
}

#[test]
fn statistics_are_printed_at_the_end() {
    let workshop = Workshop::new();
    let outcome = preloaded(2, workshop.c("progress")).env("FARSIDE_STATS", "1").succeeds();
    outcome.says("farside rank 0").says("8 sent");
}

#[test]
fn a_garbled_setting_stops_the_job_by_name() {
    let workshop = Workshop::new();
    let program = workshop.c("progress");
    for variable in
        ["FARSIDE_LOG", "FARSIDE_POSTED_RECEIVES", "FARSIDE_WINDOWS", "FARSIDE_START_SECONDS"]
    {
        let outcome = preloaded(2, &program).env(variable, "banana").fails();
        outcome.says(&format!("{variable} is \"banana\""));
    }
}
