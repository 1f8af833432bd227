//! C, Fortran and Python programs run through the drop-in. Each checks its own results, and that
//! Farside served its windows. The interpreter is `$PYTHON`, or else `python3`, and needs mpi4py.

mod support;

use support::{
    Workshop, is_soaking, passes, passes_with_both_kinds_of_peer, preloaded, python, source,
};

#[test]
fn every_operation_works_on_every_flavour_in_every_epoch() {
    let workshop = Workshop::new();
    let program = workshop.c("operations");
    passes(1, &program, &[]);
    passes(3, &program, &[]);
}

#[test]
fn every_reduction_works_on_every_type() {
    passes(2, Workshop::new().c("reductions"), &[]);
}

#[test]
fn long_series_of_operations_on_one_item_lose_nothing() {
    passes(2, Workshop::new().c("words"), &[]);
}

#[test]
fn datatypes_move_what_the_host_packs() {
    let seeds = if is_soaking() { "100000" } else { "1500" };
    let workshop = Workshop::new();
    let program = workshop.c("datatypes");
    passes(2, &program, &["0", seeds]);
    passes_with_both_kinds_of_peer(&program, &[seeds, "90"]);
    // There MPICH tells of freed types in another way.
    let threaded = preloaded(2, &program).env("MPIR_CVAR_DEFAULT_THREAD_LEVEL", "MULTIPLE");
    threaded.args(["0", "300"]).succeeds().says("passed");
}

#[test]
fn a_type_that_is_handed_out_again_is_like_a_new_one() {
    let workshop = Workshop::new();
    let program = workshop.c("spare_types");
    passes(2, &program, &[]);
    preloaded(2, &program)
        .env("MPIR_CVAR_DEFAULT_THREAD_LEVEL", "MULTIPLE")
        .succeeds()
        .says("passed");
}

#[test]
fn requests_complete_in_every_call() {
    passes(2, Workshop::new().c("requests"), &[]);
}

#[test]
fn windows_keep_attributes_names_groups_and_hints() {
    passes(3, Workshop::new().c("windows"), &[]);
}

#[test]
fn errors_have_a_class_and_a_cause() {
    passes(2, Workshop::new().c("errors"), &[]);
}

#[test]
fn a_fatal_error_names_its_cause() {
    let workshop = Workshop::new();
    let outcome = preloaded(2, workshop.c("errors")).args(["fatal"]).fails();
    outcome.says("MPI_ERR_RANK in MPI_Win_lock: grid: there is no rank 99");
}

#[test]
fn a_long_wait_says_who_holds_the_lock() {
    let workshop = Workshop::new();
    let [said, _] = workshop.stderr_by_rank(&workshop.c("stall"), "FARSIDE_STALL_SECONDS", "0.1");
    let report = "MPI_Waitany on held waits for rank 1: its lock is held by rank 1 (exclusive)";
    assert!(said.contains(&format!("{report}; queued: rank 0 (shared)")), "{said}");
}

#[test]
fn a_deadlock_is_an_error_unless_a_thread_might_end_it() {
    let workshop = Workshop::new();
    let program = workshop.c("deadlock");
    for threads in ["alone", "sleeper", "rescuer"] {
        passes(2, &program, &[threads]);
    }
}

#[test]
fn a_target_answers_wherever_it_is() {
    passes(2, Workshop::new().c("progress"), &[]);
}

#[test]
fn a_loop_that_polls_a_window_moves_the_programs_own_message() {
    passes(2, Workshop::new().c("polling"), &[]);
}

#[test]
fn callbacks_stay_on_the_programs_thread() {
    let workshop = Workshop::new();
    let program = workshop.c_with("callbacks", ["-pthread", "-fPIC", "-ldl"]);
    for level in ["0", "1", "2"] {
        passes(2, &program, &[level]);
    }
}

#[test]
fn threads_share_windows_and_datatypes() {
    passes(2, Workshop::new().c("threads"), &[]);
}

#[cfg(sessions)]
#[test]
fn sessions_have_windows() {
    let workshop = Workshop::new();
    let program = workshop.c("sessions");
    for steps in ["SSss", "WSsw"] {
        passes(2, &program, &[steps]);
    }
    // Intel MPI itself refuses these two. MPICH 4.0, and Open MPI with UCX, crash in the second.
    if cfg!(not(intel_mpi)) {
        passes(2, &program, &["SWws"]);
    }
    if cfg!(all(status_arrays, not(intel_mpi))) {
        passes(2, &program, &["SsSs"]);
    }
}

#[test]
fn fortran_works_through_each_binding() {
    let workshop = Workshop::new();
    for binding in ["MPIF_H", "USE_MPI", "USE_MPI_F08"] {
        passes(2, workshop.fortran(binding, &[]), &[]);
    }
}

#[test]
fn python_works_through_mpi4py() {
    let _workshop = Workshop::new();
    let Some(python) = python() else { return };
    passes(2, python, &[source("windows.py").to_str().unwrap()]);
}
