//! What works on the bare MPI library works with the drop-in in front of it.

mod support;

use std::fs;
use std::path::PathBuf;

use support::{Job, Workshop, after_script, passes, preloaded, python, source};

/// Compiles `name.c` into the shared library `file`.
fn library(workshop: &Workshop, name: &str, file: &str) -> PathBuf {
    let path = workshop.folder.join(file);
    fs::rename(workshop.c_with(name, ["-shared", "-fPIC"]), &path).unwrap();
    path
}

#[test]
fn one_rank_can_leave_a_window_to_the_host() {
    let workshop = Workshop::new();
    let program = workshop.c("host_windows");
    passes(2, &program, &[]);
    let outcome = preloaded(2, program).env("FARSIDE_STATS", "1").succeeds();
    outcome.says("farside rank 0: windows left to the host: 4 for the info farside=off");
}

/// MPICH refuses such a window itself.
#[cfg(open_mpi)]
#[test]
fn a_window_at_mpi_bottom_goes_to_the_host() {
    let workshop = Workshop::new();
    let job = preloaded(2, workshop.c("host_windows")).args(["bottom"]);
    job.env("FARSIDE_STATS", "1").succeeds().says("passed").says("1 for MPI_BOTTOM as a base");
}

#[test]
fn a_shared_window_that_farside_cannot_map_goes_to_the_host() {
    let workshop = Workshop::new();
    let job = preloaded(2, workshop.c_with("host_windows", ["-rdynamic"])).args(["unshareable"]);
    job.env("FARSIDE_STATS", "1")
        .succeeds()
        .says("passed")
        .says("1 for memory that Farside cannot share");
}

#[test]
fn a_variable_leaves_all_windows_to_the_host() {
    let workshop = Workshop::new();
    let job = preloaded(2, workshop.fortran("MPIF_H", &[])).env("FARSIDE_WINDOWS", "host");
    job.env("FARSIDE_STATS", "1").succeeds().says("passed").says("for FARSIDE_WINDOWS=host");
    let Some(python) = python() else { return };
    let job = preloaded(2, python).args([source("windows.py")]);
    job.env("FARSIDE_WINDOWS", "host").succeeds().says("passed");
}

#[test]
fn operations_take_buffers_on_a_gpu() {
    let workshop = Workshop::new();
    let driver = library(&workshop, "cuda", "libcuda.so.stand-in");
    passes(2, workshop.c_with("gpu", ["-ldl"]), &[driver.to_str().unwrap()]);
}

#[test]
fn a_process_with_another_gpu_runtime_is_left_to_the_host() {
    let workshop = Workshop::new();
    for runtime in ["libamdhip64.so.stand-in", "libze_loader.so.stand-in"] {
        library(&workshop, "cuda", runtime);
        let link = format!("-Wl,--no-as-needed,-l:{runtime},-rpath,$ORIGIN");
        let job = preloaded(2, workshop.c_with("host_windows", ["-L.", &link])).args(["plain"]);
        job.env("FARSIDE_STATS", "1").succeeds().says("1 for a process with HIP or Level Zero");
    }
}

#[test]
fn a_profiler_sees_each_call_once_in_either_order() {
    let workshop = Workshop::new();
    library(&workshop, "profiler", "libprofiler.so");
    let flags = ["-L.", "-Wl,--no-as-needed,-lprofiler,-rpath,$ORIGIN"];
    let program = workshop.c_with("progress", flags);
    for script in [":", r#"export LD_PRELOAD="./libprofiler.so:$LD_PRELOAD""#] {
        let job = after_script(2, &format!(r#"cd "$WORKSHOP"; {script}"#), &program);
        let outcome = job.env("WORKSHOP", &workshop.folder).succeeds();
        outcome.says("1 init, 8 locks, 8 adds, 0 waits, 3 sends, 0 tests");
        outcome.says("1 init, 0 locks, 0 adds, 1 waits, 0 sends, 0 tests");
    }
}

/// The program `spawn.c`, unless the bare MPI library cannot spawn.
fn spawner(workshop: &Workshop) -> Option<PathBuf> {
    let program = workshop.c("spawn");
    let can_spawn = Job::new(1, &program).args(["bare"]).run().status.success();
    if !can_spawn {
        eprintln!("skipped: this MPI library cannot spawn here");
    }
    can_spawn.then_some(program)
}

#[test]
fn spawned_processes_get_farside() {
    let workshop = Workshop::new();
    let Some(program) = spawner(&workshop) else { return };
    passes(1, &program, &[]);
    passes(1, &program, &["multiple"]);
}

#[test]
fn disconnected_processes_finalise_on_their_own() {
    let workshop = Workshop::new();
    let Some(_) = spawner(&workshop) else { return };
    let file = workshop.folder.join("finalised");
    passes(2, workshop.c("disconnect"), &[file.to_str().unwrap()]);
}

#[test]
fn a_job_in_which_one_rank_lacks_farside_says_so() {
    let workshop = Workshop::new();
    let job = after_script(2, r#"[ "$rank" = 0 ] || unset LD_PRELOAD"#, &workshop.c("progress"));
    let outcome = job.env("FARSIDE_START_SECONDS", "0.5").fails();
    outcome.says("only some processes of this job have Farside");
}

#[test]
fn each_of_the_hosts_variables_for_the_thread_level_counts() {
    let workshop = Workshop::new();
    let program = workshop.c("thread_level");
    let of_mpich =
        ["MPIR_CVAR", "MPIR_PARAM", "MPICH"].map(|it| format!("{it}_DEFAULT_THREAD_LEVEL"));
    let variables = of_mpich.iter().map(|name| (name.as_str(), "MPI_THREAD_MULTIPLE"));
    let others = [("I_MPI_THREAD_LEVEL_DEFAULT", "MULTIPLE"), ("OMPI_MPI_THREAD_LEVEL", "3")];
    let mut known = 0;
    for (name, value) in variables.chain(others) {
        if Job::new(1, &program).env(name, value).run().stdout.contains("multiple") {
            preloaded(1, &program).env(name, value).succeeds().says("multiple");
            known += 1;
        }
    }
    assert!(known > 0);
}

/// Debian's MPICH runs on UCX in every test.
#[cfg(open_mpi)]
#[test]
fn windows_work_on_open_mpis_ucx_and_libfabric_layers() {
    let ucx: &[_] = &[
        ("OMPI_MCA_pml", "ucx"),
        ("OMPI_MCA_opal_common_ucx_tls", "any"),
        ("OMPI_MCA_opal_common_ucx_devices", "any"),
        ("UCX_TLS", "self,sm"),
    ];
    let libfabric: &[_] = &[
        ("OMPI_MCA_pml", "cm"),
        ("OMPI_MCA_mtl", "ofi"),
        ("OMPI_MCA_mtl_ofi_provider_include", "tcp;ofi_rxm"),
        ("FI_TCP_IFACE", "lo"),
    ];
    let workshop = Workshop::new();
    let [plain, programs @ ..] =
        ["thread_level", "operations", "progress", "threads"].map(|name| workshop.c(name));
    for layer in [ucx, libfabric] {
        let on_layer = |job: Job| layer.iter().fold(job, |job, (name, value)| job.env(name, value));
        if !on_layer(Job::new(2, &plain)).run().status.success() {
            eprintln!("skipped: this Open MPI does not run with {layer:?}");
            continue;
        }
        for program in &programs {
            let job = on_layer(preloaded(2, program)).env("FARSIDE_SHARED_MEMORY", "off");
            job.succeeds().says("passed");
        }
    }
}

#[test]
fn a_rank_has_no_background_thread_until_a_window_needs_it() {
    let workshop = Workshop::new();
    let program = workshop.c("background");
    preloaded(2, &program).succeeds().says("passed");
    preloaded(2, &program).args(["refused"]).fails().says("refused");
}

#[test]
fn a_fault_in_window_memory_reaches_the_programs_handler() {
    passes(2, Workshop::new().c("lazy_pages"), &[]);
}

#[test]
fn a_program_with_address_sanitizer_starts() {
    let workshop = Workshop::new();
    let program = workshop.c_with("progress", ["-fsanitize=address"]);
    // The hosts leak, and MPICH 5 copies from beyond the end of a buffer when it starts on UCX.
    preloaded(2, program)
        .env("ASAN_OPTIONS", "detect_leaks=0:replace_intrin=0")
        .succeeds()
        .says("passed");
}
