//! Which windows the host serves itself, and why. The ranks of a window decide that together.

use std::ffi::c_int;
use std::fmt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use farside::Error;
use farside::raw::Memory;
use mpi::ffi::{self, MPI_Comm, MPI_Info, MPI_Win};

use crate::failure::{Failure, Outcome, class};
use crate::host::errhandlers::errors_return;
use crate::host::{self, check, info, next, output};
use crate::{gpu, settings};

#[derive(Clone, Copy)]
pub enum Reason {
    Variable,
    Hint,
    GpuMemory,
    GpuRuntime,
    Bottom,
    NotShareable,
}

const REASONS: [(Reason, &str); 6] = [
    (Reason::Variable, "FARSIDE_WINDOWS=host"),
    (Reason::Hint, "the info farside=off"),
    (Reason::GpuMemory, "memory that is or may be on a GPU"),
    (Reason::GpuRuntime, "a process with HIP or Level Zero"),
    (Reason::Bottom, "MPI_BOTTOM as a base"),
    (Reason::NotShareable, "memory that Farside cannot share"),
];

/// How many windows have gone to the host for each reason.
static COUNTS: [AtomicUsize; REASONS.len()] = [const { AtomicUsize::new(0) }; REASONS.len()];

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(REASONS[*self as usize].1)
    }
}

impl Reason {
    /// This rank's reason, if it has one, for a window over `memory` with a caller's `info`.
    pub fn of(memory: &Memory, info: MPI_Info) -> Outcome<Option<Self>> {
        let is_off = info::get(info, c"farside")?.map_or(Ok(false), |value| {
            let cause = format!("the info \"farside\" is {value:?}, but must be on or off");
            settings::switch(&value)
                .map(|is_on| !is_on)
                .ok_or(Failure::new(class::INFO_VALUE, cause))
        })?;
        let has_other_runtime = gpu::look_for_runtimes();
        Ok(Some(match *memory {
            _ if settings::wants_host_windows()? => Self::Variable,
            _ if is_off => Self::Hint,
            _ if has_other_runtime => Self::GpuRuntime,
            Memory::Existing { base, bytes: 1.. } if base.is_null() => Self::Bottom,
            Memory::Existing { base, bytes: 1.. } if gpu::Device::of(base).is_some() => {
                Self::GpuMemory
            }
            Memory::Dynamic if gpu::has_cuda() => Self::GpuMemory,
            _ => return Ok(None),
        }))
    }
}

/// What a rank says of a window that Farside has not made.
pub enum Vote {
    Abstain,
    Host(Reason),
    Fail,
}

impl Vote {
    /// The vote of a rank with good arguments. Collective if `error` is the same on all ranks.
    pub fn of(reason: Option<Reason>, error: &Error, comm: MPI_Comm) -> Outcome<Self> {
        Ok(match (reason, error) {
            (Some(reason), _) => Self::Host(reason),
            (_, Error::PeerFailed { .. }) => Self::Abstain,
            (_, Error::NotShareable(_)) if is_one_host(comm)? => Self::Host(Reason::NotShareable),
            _ => Self::Fail,
        })
    }
}

/// Collective.
fn is_one_host(comm: MPI_Comm) -> Outcome<bool> {
    let mut near = host::COMM_NULL;
    // SAFETY: `comm` is the caller's, and `near` is made and freed here.
    unsafe {
        let shared = host::COMM_TYPE_SHARED;
        check(ffi::PMPI_Comm_split_type(comm, shared, 0, host::INFO_NULL, &mut near))?;
        let [all, here] = [comm, near].map(|comm| output(|size| ffi::PMPI_Comm_size(comm, size)));
        check(ffi::PMPI_Comm_free(&mut near))?;
        Ok(all? == here?)
    }
}

/// Collective: the reason why the host makes the window, unless no rank has one or any has failed.
pub fn agree(comm: MPI_Comm, vote: Vote) -> Outcome<Option<Reason>> {
    const FAIL: u8 = 1 << REASONS.len();
    let own = match vote {
        Vote::Abstain => 0,
        Vote::Host(reason) => 1 << reason as u8,
        Vote::Fail => FAIL,
    };
    let all = host::union_over_ranks(own, comm)?;
    let first = REASONS.get(all.trailing_zeros() as usize).filter(|_| all & FAIL == 0);
    Ok(first.map(|&(reason, _)| reason))
}

/// Counts a new window of the host's and makes it return its errors. Returns its memory model.
pub fn adopt(win: MPI_Win, reason: Reason) -> Outcome<c_int> {
    COUNTS[reason as usize].fetch_add(1, Relaxed);
    tracing::debug!(%reason, "left a window to the host");
    let mut model = null_mut();
    // SAFETY: the host's own window, whose attribute is null or points to an integer.
    unsafe {
        check(next::PMPI_Win_set_errhandler(win, errors_return()))?;
        // MPICH's windows are always unified, and its call would come back to this library.
        if cfg!(open_mpi) {
            check(next::PMPI_Win_get_attr(win, host::WIN_MODEL, &mut model, &mut 0))?;
        }
        Ok(model.as_ref().map_or(host::WIN_UNIFIED, |model| *model))
    }
}

/// What `FARSIDE_STATS` says of the windows since the last summary, if there were any.
pub fn take_summary() -> Option<String> {
    let counts = REASONS.map(|(reason, _)| (COUNTS[reason as usize].swap(0, Relaxed), reason));
    let used = counts.into_iter().filter(|&(count, _)| count > 0);
    let parts: Vec<_> = used.map(|(count, reason)| format!("{count} for {reason}")).collect();
    (!parts.is_empty()).then(|| format!("windows left to the host: {}", parts.join(", ")))
}
