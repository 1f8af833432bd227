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

/// A hint of the standard's, its default, and which other values Farside takes.
type Hint = (&'static CStr, &'static str, fn(&str) -> bool);

const HINTS: [Hint; 9] = [
    (c"no_locks", "false", is_boolean),
    (c"accumulate_ordering", "rar,raw,war,waw", is_ordering),
    (c"accumulate_ops", "same_op_no_op", |value| matches!(value, "same_op" | "same_op_no_op")),
    (c"mpi_accumulate_granularity", "0", |value| value.parse::<usize>().is_ok()),
    (c"same_size", "false", is_boolean),
    (c"same_disp_unit", "false", is_boolean),
    (c"mpi_memory_alloc_kinds", "mpi,system", |_| false),
    (NONCONTIGUOUS, "false", is_boolean),
    // Only `Hints::read_alignment` sets this one.
    (info::ALIGNMENT, "0", |_| false),
];

fn is_boolean(value: &str) -> bool {
    matches!(value, "true" | "false")
}

fn is_ordering(value: &str) -> bool {
    value == "none" || value.split(',').all(|it| matches!(it.trim(), "rar" | "raw" | "war" | "waw"))
}

/// Tells a program that Farside serves the window.
const VERSION: (&CStr, &str) = (c"farside_version", env!("CARGO_PKG_VERSION"));

/// The hints that the program has given and Farside has taken.
#[derive(Clone, Default)]
pub struct Hints {
    given: Vec<(&'static CStr, String)>,
    /// Whether the segments of a shared window follow each other without gaps. Fixed at creation.
    pub is_contiguous: bool,
}

impl Hints {
    pub fn read(info: MPI_Info) -> Outcome<Self> {
        let mut hints = Self { given: Vec::new(), is_contiguous: true };
        if info == host::INFO_NULL {
            return Ok(hints);
        }
        for (key, _, is_valid) in HINTS {
            let value = info::get(info, key)?.map(|value| value.to_ascii_lowercase());
            hints.given.extend(value.filter(|value| is_valid(value)).map(|value| (key, value)));
        }
        hints.is_contiguous = hints.get(NONCONTIGUOUS) != Some("true");
        Ok(hints)
    }

    /// Reads the alignment for a window that allocates its memory, and keeps it if it was given.
    pub fn read_alignment(&mut self, info: MPI_Info) -> Outcome<usize> {
        self.given.extend(info::get(info, info::ALIGNMENT)?.map(|value| (info::ALIGNMENT, value)));
        info::alignment(info)
    }

    fn get(&self, key: &CStr) -> Option<&str> {
        self.given.iter().find(|(given, _)| *given == key).map(|(_, value)| value.as_str())
    }

    /// The address that the program is told. An empty segment has one only if the segments are
    /// contiguous.
    pub fn base_of(&self, segment: Segment) -> *mut u8 {
        if segment.bytes > 0 || self.is_contiguous { segment.base } else { std::ptr::null_mut() }
    }
}

export! {
    fn MPI_Win_set_info(win: MPI_Win, info: MPI_Info) on win {
        let mut newer = Hints::read(info)?;
        // The layout is fixed at creation.
        newer.given.retain(|(key, _)| *key != NONCONTIGUOUS);
        let given = &mut lock(&win.state).hints.given;
        given.retain(|(key, _)| newer.get(key).is_none());
        given.extend(newer.given);
        Ok(())
    }

    fn MPI_Win_get_info(win: MPI_Win, used: Out<MPI_Info>) on win {
        used.checked()?;
        let hints = lock(&win.state).hints.clone();
        let entries = HINTS.map(|(key, default, _)| (key, hints.get(key).unwrap_or(default)));
        used.set(info::extended(host::INFO_NULL, entries.into_iter().chain([VERSION]))?)
    }
}
