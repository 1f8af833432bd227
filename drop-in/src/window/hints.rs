//! The info of a window (MPI 4.1, section 12.2.7).
//!
//! Most hints are promises that would let a library do less. Farside keeps them for
//! `MPI_Win_get_info`, and gives the full guarantees anyway.

use std::ffi::CStr;

use farside::raw::Segment;
use mpi::ffi::{MPI_Info, MPI_Win};

use crate::arguments::Out;
use crate::failure::Outcome;
use crate::host::{self, info};
use crate::lock;

const NONCONTIGUOUS: &CStr = c"alloc_shared_noncontig";

/// The standard's hints and their defaults.
const DEFAULTS: [(&CStr, &str); 9] = [
    (c"no_locks", "false"),
    (c"accumulate_ordering", "rar,raw,war,waw"),
    (c"accumulate_ops", "same_op_no_op"),
    (c"mpi_accumulate_granularity", "0"),
    (c"same_size", "false"),
    (c"same_disp_unit", "false"),
    (c"mpi_memory_alloc_kinds", "mpi,system"),
    (NONCONTIGUOUS, "false"),
    (info::ALIGNMENT, "0"),
];

/// Tells a program that Farside serves the window.
const VERSION: (&CStr, &str) = (c"farside_version", env!("CARGO_PKG_VERSION"));

/// The hints that the program has given.
#[derive(Clone, Default)]
pub struct Hints(Vec<(&'static CStr, String)>);

impl Hints {
    pub fn read(info: MPI_Info) -> Outcome<Self> {
        let mut given = Vec::new();
        for (key, _) in DEFAULTS {
            let value = info::get(info, key)?.filter(|value| !value.is_empty());
            given.extend(value.map(|value| (key, value)));
        }
        Ok(Self(given))
    }

    fn get(&self, key: &CStr) -> Option<&str> {
        self.0.iter().find(|(given, _)| *given == key).map(|(_, value)| value.as_str())
    }

    /// Whether the segments of a shared window must follow each other without gaps.
    pub fn is_contiguous(&self) -> bool {
        !self.get(NONCONTIGUOUS).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The address that the program is told. An empty segment has one only as a place in a row.
    pub fn base_of(&self, segment: Segment) -> *mut u8 {
        if segment.bytes > 0 || self.is_contiguous() { segment.base } else { std::ptr::null_mut() }
    }
}

export! {
    fn MPI_Win_set_info(win: MPI_Win, info: MPI_Info) on win {
        let newer = Hints::read(info)?;
        let Hints(given) = &mut lock(&win.state).hints;
        given.retain(|(key, _)| newer.get(key).is_none());
        given.extend(newer.0);
        Ok(())
    }

    fn MPI_Win_get_info(win: MPI_Win, used: Out<MPI_Info>) on win {
        used.checked()?;
        let hints = lock(&win.state).hints.clone();
        let entries = DEFAULTS.map(|(key, default)| (key, hints.get(key).unwrap_or(default)));
        used.set(info::extended(host::INFO_NULL, entries.into_iter().chain([VERSION]))?)
    }
}
