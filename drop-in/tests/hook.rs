//! The hook in the host's progress loop serves peers, and programs also run without it.

mod support;

use std::path::Path;

use support::{Job, Workshop, after_script};

#[cfg(any(open_mpi, async_hook))]
#[test]
fn a_rank_that_waits_in_the_host_serves_through_the_hook() {
    let workshop = Workshop::new();
    let job = support::preloaded(2, workshop.c("hook")).env("FARSIDE_SHARED_MEMORY", "off");
    job.succeeds().says("passed").says("served by the main thread");
}

#[test]
fn programs_run_when_the_hooks_symbol_is_missing() {
    let workshop = Workshop::new();
    workshop.c_with("no_hook", ["-O2", "-shared", "-fPIC", "-ldl"]);
    let unhooked = |program: &Path, shared_memory| -> Job {
        let script = r#"cd "$WORKSHOP"; export LD_PRELOAD="./no_hook-c:$LD_PRELOAD""#;
        let job = after_script(2, script, program).env("WORKSHOP", &workshop.folder);
        job.env("FARSIDE_SHARED_MEMORY", shared_memory)
    };
    unhooked(&workshop.c("hook"), "off").succeeds().says("served by the background thread");
    for program in ["progress", "requests", "operations"].map(|name| workshop.c(name)) {
        for shared_memory in ["on", "off"] {
            unhooked(&program, shared_memory).succeeds().says("passed");
        }
    }
}
