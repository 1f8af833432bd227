//! Put and get, in full.

use std::ffi::c_int;

use farside::raw;
use mpi::ffi::MPI_PROC_NULL;

use super::sides::{Items, Local, Remote};
use crate::failure::Outcome;

#[inline(never)]
pub fn put(engine: &raw::Window, origin: Local, target: Remote) -> Outcome {
    let Some(to) = target.items()? else { return Ok(()) };
    let from = origin.items_like(target, to)?;
    // SAFETY: the caller lends its buffer.
    Ok(unsafe { engine.put(origin.input(from.shape(None)), target.at(to.shape(None))) }?)
}

#[inline(never)]
pub fn get(engine: &raw::Window, origin: Local, target: Remote) -> Outcome {
    let Some(from) = target.items()? else { return Ok(()) };
    let into = origin.items_like(target, from)?;
    // SAFETY: the caller lends its buffer.
    Ok(unsafe { engine.get(origin.output(into.shape(None)), target.at(from.shape(None))) }?)
}

/// What the request of a put from `origin` waits for, when that put has just been issued.
#[inline(always)]
pub fn completion_of_put(engine: &raw::Window, rank: c_int, origin: Local) -> Option<raw::Request> {
    if engine.is_all_mapped() || rank == MPI_PROC_NULL {
        return None;
    }
    engine.request_for_put(rank, origin.items().map_or(usize::MAX, Items::bytes))
}
