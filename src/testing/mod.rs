//! What the unit tests, the simulator and the loom models share.
//!
//! `forms` makes random shapes and buffers, `seeds` runs a test on many seeds, and `windows` makes
//! processes and windows without MPI. Each test owns what it gets from them.

#![cfg_attr(loom, allow(dead_code, unused_imports, reason = "the models need only a part"))]

mod forms;
mod seeds;
mod windows;

pub use forms::{Buffer, Form};
pub use seeds::{for_each_seed, is_replay, random_bytes};
pub use windows::{Blueprint, Guarded, Part, Process, TINY, get, initial_memory, put, routings};
