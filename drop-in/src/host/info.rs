//! Reading and writing the host's info objects.

use std::ffi::{CStr, CString};

use mpi::ffi::{self, MPI_Info};

use super::{INFO_NULL, check, output, until_zero};
use crate::failure::{Failure, Outcome, class};

pub const ALIGNMENT: &CStr = c"mpi_minimum_memory_alignment";

/// The value of `key` in a caller's info, without surrounding spaces.
pub fn get(info: MPI_Info, key: &CStr) -> Outcome<Option<String>> {
    if info == INFO_NULL {
        return Ok(None);
    }
    let mut value = [0u8; ffi::MPI_MAX_INFO_VAL as usize + 1];
    let (buffer, len) = (value.as_mut_ptr().cast(), ffi::MPI_MAX_INFO_VAL as i32);
    // SAFETY: the buffer holds `len` bytes and a final zero.
    let found =
        output(|flag| unsafe { ffi::PMPI_Info_get(info, key.as_ptr(), len, buffer, flag) })?;
    Ok((found != 0).then(|| until_zero(&value).trim().to_owned()))
}

/// A new info with the entries of `base`, which may be null, and then `entries`.
pub fn extended<'a>(
    base: MPI_Info,
    entries: impl IntoIterator<Item = (&'a CStr, &'a str)>,
) -> Outcome<MPI_Info> {
    // SAFETY: `base` is a caller's info.
    let info = output(|info| unsafe {
        if base == INFO_NULL { ffi::PMPI_Info_create(info) } else { ffi::PMPI_Info_dup(base, info) }
    })?;
    for (key, value) in entries {
        let value = CString::new(value).expect("values come from C strings");
        // SAFETY: a live info and two C strings.
        check(unsafe { ffi::PMPI_Info_set(info, key.as_ptr(), value.as_ptr()) })?;
    }
    Ok(info)
}

/// The alignment that `info` asks of new memory, and at least that of `malloc`.
pub fn alignment(info: MPI_Info) -> Outcome<usize> {
    let least = align_of::<libc::max_align_t>();
    let Some(value) = get(info, ALIGNMENT)? else { return Ok(least) };
    match value.parse::<usize>() {
        Ok(bytes) if bytes == 0 || bytes.is_power_of_two() => Ok(bytes.max(least)),
        _ => Err(Failure::new(
            class::INFO_VALUE,
            format!("{ALIGNMENT:?} is {value:?}, but must be a power of two"),
        )),
    }
}
