//! What the unit tests, the simulator and the loom models share.

#![cfg_attr(loom, allow(dead_code, unused_imports, reason = "the models need only a part"))]

mod forms;
mod seeds;
mod windows;

pub use forms::{Buffer, Form};
pub use seeds::{for_each_seed, is_replay, random_bytes};
pub use windows::{Blueprint, Guarded, Part, Process, TINY, get, initial_memory, put, routings};
