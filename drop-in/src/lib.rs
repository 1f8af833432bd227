//! `libfarside_mpi.so`: MPI's one-sided interface, translated onto [`farside::raw`].
//!
//! The library defines every MPI function that takes a window, under its `MPI_` and its `PMPI_`
//! name, so the host never sees one of its handles. It also serves the few other calls that
//! windows depend on: start-up, memory allocation, error handlers, the freeing of groups and
//! datatypes, and the completion of requests. `wrappers` passes on all the rest.
//!
//! From the bottom up: `failure`, `arguments`, `settings`, `gate`, `host`, `threads` and `gpu` know
//! nothing of windows; `datatype` and `groups` translate the host's objects; `host_windows`, `polling`,
//! `runtime`, `reporting` and `job` look after the process; `window`, `requests`, `operations`,
//! `creation` and `fortran` are the one-sided interface; `lifecycle` starts and ends them all.
//! `check` uses that interface as a program does, for `farside --check`.
//!
//! A build serves one ABI. A distribution has one for each, and the chooser in front of them.
//!
//! # Safety
//!
//! Callers are trusted to keep MPI's rules for what cannot be checked: pointers that are not null
//! are valid, and a handle is not freed while another call uses it.
#![allow(non_snake_case, reason = "functions have MPI's names")]
#![allow(clippy::too_many_arguments, reason = "functions have MPI's signatures")]
#![allow(clippy::unnecessary_cast, reason = "the hosts give MPI's integers different types")]

#[macro_use]
mod export;

mod allocation;
mod arguments;
mod check;
mod creation;
mod datatype;
mod failure;
mod fortran;
mod gate;
mod gpu;
mod groups;
mod handle_map;
mod host;
mod host_windows;
mod job;
mod lifecycle;
mod log;
mod operations;
mod polling;
mod reporting;
mod requests;
mod runtime;
mod settings;
mod threads;
mod window;
mod wrappers;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`. A panic has been reported as an MPI error already, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
