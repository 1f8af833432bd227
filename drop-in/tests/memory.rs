//! What becomes of the memory of windows and of `MPI_Alloc_mem`, and where it can be mapped.

mod support;

use std::process::Command;

use support::{Job, LIBRARY, Workshop, output_of, preloaded, tool};

const ALL_CHECKS: [&str; 4] = ["pinned_pages", "forked_child", "alignment", "address_space"];

#[track_caller]
fn passes(job: Job) {
    // The host's own kernel copies and descriptors need access that some of these tests take away.
    let job = job.env("OMPI_MCA_btl_vader_single_copy_mechanism", "none");
    job.env("UCX_TLS", "self,sysv").succeeds().says("passed");
}

fn job(workshop: &Workshop) -> Job {
    // The hosts' hooks would replace the program's.
    let job = preloaded(2, workshop.c_with("memory", ["-rdynamic"]));
    job.env("UCX_MEM_EVENTS", "no").env("OMPI_MCA_memory", "^patcher")
}

#[test]
fn a_registration_cache_never_keeps_a_page_that_has_gone() {
    passes(job(&Workshop::new()).args(["pinned_pages"]));
}

#[test]
fn a_forked_child_has_its_own_copy_of_all_but_shared_windows() {
    passes(job(&Workshop::new()).args(["forked_child"]));
}

#[test]
fn alignment_holds_in_every_process() {
    passes(job(&Workshop::new()).args(["alignment"]));
}

#[test]
fn freed_memory_is_unmapped_and_not_touched() {
    passes(job(&Workshop::new()).args(["address_space"]));
}

#[test]
fn large_blocks_are_reused_in_one_order() {
    passes(job(&Workshop::new()).args(["reuse"]));
}

#[test]
fn ranks_map_each_other_under_a_file_size_limit() {
    passes(job(&Workshop::new()).args(["small_files"]).args(ALL_CHECKS));
}

#[test]
fn undumpable_ranks_map_each_other() {
    passes(job(&Workshop::new()).args(["undumpable", "alignment"]));
}

#[test]
fn ranks_map_each_other_from_a_user_namespace_each() {
    if !Command::new("unshare").args(["-Ur", "true"]).status().is_ok_and(|end| end.success()) {
        return eprintln!("skipped: this system gives no user namespaces");
    }
    let workshop = Workshop::new();
    let job = preloaded(2, "unshare").args(["-Ur"]).args([workshop.c("memory")]);
    passes(job.args(["alignment"]));
}

#[test]
fn address_sanitizer_sees_misuse_of_allocated_memory_and_nothing_else() {
    let workshop = Workshop::new();
    let program = workshop.c_with("memory", ["-fsanitize=address"]);
    let runtime =
        output_of(Command::new(tool("MPICC", "mpicc")).arg("-print-file-name=libasan.so"));
    let preload =
        format!("LD_PRELOAD={}:{}", runtime.trim(), LIBRARY.file_name().unwrap().display());
    let job = || {
        let job = preloaded(2, "env").args([&preload]).args([&program]);
        // The hosts leak, and MPICH 5 copies from beyond the end of a buffer when it starts.
        job.env("ASAN_OPTIONS", "detect_leaks=0:replace_intrin=0")
    };
    passes(job().args(["forked_child", "alignment"]));
    for how in ["overrun", "underrun", "freed"] {
        let outcome = job().args(["misuse", how]).run();
        assert!(outcome.to_string().contains("use-after-poison"), "{how} went unseen\n{outcome}");
    }
}
