//! Communicators and the few collectives that start-up and window creation need.
//!
//! All calls use the `PMPI_` names, so profilers do not take Farside's traffic for the program's.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

use bytemuck::Pod;
use mpi::ffi::{self, MPI_Comm, MPI_Group};

use crate::error::{Error, Result};

/// Calls an MPI function and checks its return code. The caller supplies the `unsafe`.
macro_rules! checked {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match mpi::ffi::$function($($argument),*) {
            0 => Ok(()),
            code => Err($crate::transport::mpi::comm::failure(stringify!($function), code)),
        }
    };
}
pub(super) use checked;

#[cold]
pub(super) fn failure(function: &'static str, code: c_int) -> Error {
    let mut text = [0u8; ffi::MPI_MAX_ERROR_STRING as usize];
    let mut len = 0;
    // SAFETY: the buffer has the length that MPI asks for. On failure the message stays empty.
    unsafe { ffi::PMPI_Error_string(code, text.as_mut_ptr().cast(), &mut len) };
    let message = String::from_utf8_lossy(&text[..len as usize]).into_owned();
    Error::Mpi { call: function.trim_start_matches('P'), code, message }
}

/// Runs a call that writes one value.
///
/// # Safety
/// `call` must write the value whenever it succeeds.
pub(super) unsafe fn output<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr())?;
    // SAFETY: the caller's promise.
    Ok(unsafe { value.assume_init() })
}

/// Whether several threads may be in the host at once.
pub(super) fn is_multithreaded() -> bool {
    // SAFETY: a place for the result, and a constant.
    unsafe { output(|level| checked!(PMPI_Query_thread(level))) == Ok(ffi::RSMPI_THREAD_MULTIPLE) }
}

/// One of a communicator's groups. Only an intercommunicator has a remote one.
#[derive(Clone, Copy)]
enum Side {
    Local,
    Remote,
}

/// A valid communicator, not owned.
#[derive(Clone, Copy)]
pub struct Comm(pub(super) MPI_Comm);

// SAFETY: the runtime's contract lets any thread call MPI, and so use a handle.
unsafe impl Send for Comm {}
// SAFETY: as for `Send`.
unsafe impl Sync for Comm {}

impl Comm {
    /// # Safety
    /// The communicator must stay valid while this is used.
    pub unsafe fn new(comm: MPI_Comm) -> Self {
        Self(comm)
    }

    pub fn rank(self) -> Result<u32> {
        // SAFETY: a valid communicator and a place for the result.
        unsafe { output(|rank| checked!(PMPI_Comm_rank(self.0, rank))).map(|rank| rank as u32) }
    }

    pub fn size(self) -> Result<usize> {
        // SAFETY: as in `rank`.
        unsafe { output(|size| checked!(PMPI_Comm_size(self.0, size))).map(|size| size as usize) }
    }

    pub fn is_inter(self) -> Result<bool> {
        // SAFETY: as in `rank`.
        unsafe { output(|flag| checked!(PMPI_Comm_test_inter(self.0, flag))).map(|flag| flag != 0) }
    }

    fn with_group<R>(self, side: Side, using: impl FnOnce(MPI_Group) -> Result<R>) -> Result<R> {
        // SAFETY: the group is made here, and freed once.
        unsafe {
            let mut group = output(|group| match side {
                Side::Local => checked!(PMPI_Comm_group(self.0, group)),
                Side::Remote => checked!(PMPI_Comm_remote_group(self.0, group)),
            })?;
            let result = using(group);
            checked!(PMPI_Group_free(&mut group)).and(result)
        }
    }

    /// Collective: a communicator of the same ranks that returns its errors. Unlike a duplicate
    /// it runs none of the program's attribute callbacks.
    pub fn private_copy(self) -> Result<Self> {
        // SAFETY: valid handles and a place for the result.
        self.with_group(Side::Local, |group| unsafe {
            let copy = output(|copy| checked!(PMPI_Comm_create(self.0, group, copy)))?;
            checked!(PMPI_Comm_set_errhandler(copy, ffi::RSMPI_ERRORS_RETURN))?;
            Ok(Self(copy))
        })
    }

    /// Collective: runs `using` on a communicator of the ranks on this host, in the same order.
    pub fn on_host<R>(self, using: impl FnOnce(Self) -> Result<R>) -> Result<R> {
        // SAFETY: valid handles and a place for the result, which nothing uses once it is freed.
        unsafe {
            let (shared, info) = (ffi::RSMPI_COMM_TYPE_SHARED, ffi::RSMPI_INFO_NULL);
            let host =
                Self(output(|host| checked!(PMPI_Comm_split_type(self.0, shared, 0, info, host)))?);
            let result = using(host);
            host.free().and(result)
        }
    }

    /// # Safety
    /// Farside must have made the communicator, and no copy of it may be used afterwards.
    pub(in crate::transport) unsafe fn free(mut self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { checked!(PMPI_Comm_free(&mut self.0)) }
    }

    /// The rank in `other` of each rank here, if `other` has them all.
    pub fn ranks_in(self, other: Self) -> Result<Option<Vec<u32>>> {
        Ok(self.translate(other, Side::Local)?.into_iter().collect())
    }

    /// Whether every process of the intracommunicator `part` is in one of this one's groups.
    pub fn includes(self, part: Self) -> Result<bool> {
        let local = part.translate(self, Side::Local)?;
        let remote = if self.is_inter()? { part.translate(self, Side::Remote)? } else { vec![] };
        Ok(local.iter().chain(&remote).flatten().count() == local.len())
    }

    /// For each rank here, its rank in a group of `other`.
    fn translate(self, other: Self, side: Side) -> Result<Vec<Option<u32>>> {
        let ranks: Vec<c_int> = (0..self.size()? as c_int).collect();
        let mut found = vec![0; ranks.len()];
        self.with_group(Side::Local, |ours| {
            // SAFETY: valid groups, and two arrays of the stated length.
            other.with_group(side, |theirs| unsafe {
                let count = ranks.len() as c_int;
                checked!(PMPI_Group_translate_ranks(
                    ours,
                    count,
                    ranks.as_ptr(),
                    theirs,
                    found.as_mut_ptr()
                ))
            })
        })?;
        // SAFETY: a constant.
        let undefined = unsafe { ffi::RSMPI_UNDEFINED };
        Ok(found.into_iter().map(|rank| (rank != undefined).then_some(rank as u32)).collect())
    }

    /// Collective: every rank's value, by rank.
    pub fn all_gather<T: Pod>(self, value: T) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); self.size()?];
        let (from, to) = (ptr::from_ref(&value).cast(), all.as_mut_ptr().cast());
        let len = size_of::<T>() as c_int;
        // SAFETY: the buffers have the stated lengths, and any bytes are a `T`.
        unsafe {
            checked!(PMPI_Allgather(
                from,
                len,
                ffi::RSMPI_UINT8_T,
                to,
                len,
                ffi::RSMPI_UINT8_T,
                self.0
            ))?
        };
        Ok(all)
    }

    /// Collective: the bits that are set in any rank's values.
    pub fn bitwise_or<const N: usize>(self, values: [u64; N]) -> Result<[u64; N]> {
        let mut all = [0; N];
        let (from, to) = (values.as_ptr().cast(), all.as_mut_ptr().cast());
        // SAFETY: the buffers have the stated length.
        unsafe {
            checked!(PMPI_Allreduce(
                from,
                to,
                N as c_int,
                ffi::RSMPI_UINT64_T,
                ffi::RSMPI_BOR,
                self.0
            ))?;
        }
        Ok(all)
    }

    /// Collective: the sums of every rank's values. `wait` calls its argument until that is true.
    pub fn sum<const N: usize>(
        self,
        values: [u64; N],
        wait: impl FnOnce(&mut dyn FnMut() -> bool) -> Result<()>,
    ) -> Result<[u64; N]> {
        // On the heap, to be leaked if the wait fails while MPI still has them.
        let buffers = Box::into_raw(Box::new([values, [0; N]]));
        let from = buffers.cast::<u64>();
        // SAFETY: both buffers live until the request has completed.
        unsafe {
            let (to, kind, sum) = (from.add(N).cast(), ffi::RSMPI_UINT64_T, ffi::RSMPI_SUM);
            let mut request = output(|request| {
                checked!(PMPI_Iallreduce(from.cast(), to, N as c_int, kind, sum, self.0, request))
            })?;
            let mut tested = Ok(0);
            wait(&mut || {
                tested = output(|done| {
                    checked!(PMPI_Test(&mut request, done, ffi::RSMPI_STATUS_IGNORE))
                });
                tested != Ok(0)
            })?;
            tested.map(|_| Box::from_raw(buffers)[1])
        }
    }
}
