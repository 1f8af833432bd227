//! Asks the host how a datatype was made: with large counts, if it has those.

use std::ffi::c_int;

use mpi::ffi::{self, MPI_Aint, MPI_Count, MPI_Datatype};

use super::{check, next};
use crate::failure::Outcome;

/// The header may be of a later release than the host.
#[cfg(large_counts)]
static HAS_LARGE_COUNTS: std::sync::LazyLock<bool> =
    std::sync::LazyLock::new(|| !super::loading::look_up("PMPI_Type_get_envelope_c\0").is_null());

/// A live type's combiner, and how many integers, addresses, large counts and types it was given.
#[inline]
pub fn envelope(handle: MPI_Datatype) -> Outcome<(c_int, [usize; 4])> {
    let mut combiner = 0;
    #[cfg(large_counts)]
    if *HAS_LARGE_COUNTS {
        let mut lengths = [0; 4];
        let [i, a, l, t] = &mut lengths;
        // SAFETY: places for the results.
        check(unsafe { ffi::PMPI_Type_get_envelope_c(handle, i, a, l, t, &mut combiner) })?;
        return Ok((combiner, lengths.map(|length| length as usize)));
    }
    let mut lengths = [0; 4];
    let [i, a, _, t] = &mut lengths;
    // SAFETY: places for the results.
    check(unsafe { ffi::PMPI_Type_get_envelope(handle, i, a, t, &mut combiner) })?;
    Ok((combiner, lengths.map(|length| length as usize)))
}

/// Fills lists of the lengths that [`envelope`] gave.
#[inline]
pub fn contents(
    handle: MPI_Datatype,
    integers: &mut [c_int],
    addresses: &mut [MPI_Aint],
    _large: &mut [MPI_Count],
    types: &mut [MPI_Datatype],
) -> Outcome {
    let [ni, na, nt] = [integers.len(), addresses.len(), types.len()];
    let (i, a, t) = (integers.as_mut_ptr(), addresses.as_mut_ptr(), types.as_mut_ptr());
    #[cfg(large_counts)]
    if *HAS_LARGE_COUNTS {
        let ([ni, na, nl, nt], l) =
            ([ni, na, _large.len(), nt].map(|n| n as _), _large.as_mut_ptr());
        // SAFETY: each array has the length given.
        return check(unsafe {
            next::PMPI_Type_get_contents_c(handle, ni, na, nl, nt, i, a, l, t)
        });
    }
    // SAFETY: each array has the length given.
    check(unsafe { next::PMPI_Type_get_contents(handle, ni as _, na as _, nt as _, i, a, t) })
}
