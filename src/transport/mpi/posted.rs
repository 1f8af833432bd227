//! The receives that stay posted for frames from the host MPI.
//!
//! They form a ring of persistent wildcard receives. MPI matches them in the order they were
//! started, so testing only the oldest yields each peer's frames in the order sent.

use std::ffi::c_int;
use std::{mem, ptr, slice};

use mpi::ffi::{self, MPI_Request, MPI_Status};

use super::comm::{Comm, checked, output};
use super::mpich::{self, IsComplete};
use super::open_mpi::{self, OnePassLoop};
use super::request;
use crate::error::Result;
use crate::memory::Block;
use crate::protocol::{Address, Tags};
use crate::transport::{Completion, PollScope, Slot};

struct Receive {
    request: MPI_Request,
    /// The length of the frame, from completion until the restart.
    received: Option<usize>,
}

pub struct Posted {
    comm: Comm,
    /// Otherwise each receive is made anew, as the host cannot restart one safely.
    is_persistent: bool,
    frame_bytes: usize,
    /// `None` once the receives are freed.
    buffers: Option<Block>,
    receives: Vec<Receive>,
    oldest: usize,
    /// The next poll restarts this one, so that whoever waits for its frame need not wait for that.
    recycled: Option<usize>,
    /// Set where the host forbids driving its progress from within its hook.
    is_complete: Option<IsComplete>,
    /// A persistent receive from `MPI_PROC_NULL`, which is complete whenever it is started. Testing
    /// it with the real one keeps Open MPI from running its progress loop; see `test_oldest`.
    decoy: MPI_Request,
    pub one_pass: OnePassLoop,
}

// SAFETY: the runtime's contract lets any thread call MPI, and so use a request.
unsafe impl Send for Posted {}

/// Starts a receive of a frame.
///
/// # Safety
/// The buffer must be the receive's alone until that is freed.
unsafe fn post(
    comm: Comm,
    buffer: *mut u8,
    len: usize,
    from: c_int,
    is_persistent: bool,
) -> Result<MPI_Request> {
    let (buffer, len, tag) = (buffer.cast(), len as c_int, Tags::FRAMES.into());
    // SAFETY: the caller's promise.
    unsafe {
        let bytes = ffi::RSMPI_UINT8_T;
        if !is_persistent {
            return output(|r| checked!(PMPI_Irecv(buffer, len, bytes, from, tag, comm.0, r)));
        }
        let mut request =
            output(|r| checked!(PMPI_Recv_init(buffer, len, bytes, from, tag, comm.0, r)))?;
        checked!(PMPI_Start(&mut request)).map(|()| request)
    }
}

impl Posted {
    pub fn new(comm: Comm, count: usize, frame_bytes: usize) -> Result<Self> {
        let mut posted = Self {
            comm,
            is_persistent: !open_mpi::has_racy_start(),
            frame_bytes,
            receives: Vec::new(),
            buffers: Some(Block::private(count * frame_bytes, 1)?),
            oldest: 0,
            recycled: None,
            is_complete: mpich::is_complete(),
            // SAFETY: a receive of nothing needs no buffer.
            decoy: unsafe { post(comm, ptr::null_mut(), 0, ffi::RSMPI_PROC_NULL, true) }?,
            one_pass: OnePassLoop::new(),
        };
        for index in 0..count {
            posted.receives.push(Receive { request: posted.post(index)?, received: None });
        }
        Ok(posted)
    }

    fn buffer(&self, index: usize) -> *mut u8 {
        self.buffers
            .as_ref()
            .expect("there are receives")
            .as_ptr()
            .wrapping_add(index * self.frame_bytes)
    }

    fn post(&self, index: usize) -> Result<MPI_Request> {
        // SAFETY: the buffers are apart, each has one receive at a time, and `halt` ends those.
        unsafe {
            post(
                self.comm,
                self.buffer(index),
                self.frame_bytes,
                ffi::RSMPI_ANY_SOURCE,
                self.is_persistent,
            )
        }
    }

    /// Reports at most one frame: looking for a second would delay the answer to the first.
    pub fn poll(&mut self, scope: PollScope, report: &mut dyn FnMut(Completion)) -> Result<()> {
        self.restart()?;
        let Some(status) = self.test_oldest(scope)? else {
            self.one_pass.wane();
            return Ok(());
        };
        self.one_pass.renew();
        // SAFETY: a status, and a place for the result.
        let len =
            unsafe { output(|len| checked!(PMPI_Get_count(&status, ffi::RSMPI_UINT8_T, len))) };
        self.receives[self.oldest].received = Some((len? as usize).min(self.frame_bytes));
        let slot = Slot::Posted(self.oldest as u32);
        report(Completion::Frame { from: status.MPI_SOURCE as Address, slot });
        self.oldest = if self.oldest + 1 == self.receives.len() { 0 } else { self.oldest + 1 };
        Ok(())
    }

    fn test_oldest(&mut self, scope: PollScope) -> Result<Option<MPI_Status>> {
        let oldest = &mut self.receives[self.oldest].request;
        if scope != PollScope::Nested || self.is_complete.is_some() {
            let probe = self.is_complete.filter(|_| scope == PollScope::Nested);
            // SAFETY: a valid request.
            return unsafe { request::test(oldest, probe) };
        }
        // From within Open MPI's hook, a second pass of its progress would add a system call to
        // each of the program's own messages. It makes none while a request tested is complete.
        // SAFETY: valid requests, of which the decoy is restarted when it completes.
        unsafe {
            let (mut requests, mut status) = ([*oldest, self.decoy], mem::zeroed());
            let index = output(|index| {
                checked!(PMPI_Testany(2, requests.as_mut_ptr(), index, &mut 0, &mut status))
            })?;
            *oldest = requests[0];
            if index == 1 {
                checked!(PMPI_Start(&mut self.decoy))?;
            }
            Ok((index == 0).then_some(status))
        }
    }

    pub fn frame(&self, index: usize) -> &[u8] {
        let len = self.receives[index].received.expect("the receive has completed");
        // SAFETY: the receive is inactive until `restart`, which borrows `self` mutably.
        unsafe { slice::from_raw_parts(self.buffer(index), len) }
    }

    pub fn recycle(&mut self, index: usize) {
        assert!(self.recycled.replace(index).is_none(), "a poll reports one frame");
    }

    fn restart(&mut self) -> Result<()> {
        let Some(index) = self.recycled.take() else { return Ok(()) };
        self.receives[index].received.take().expect("only an inactive receive is restarted");
        if !self.is_persistent {
            return self.post(index).map(|request| self.receives[index].request = request);
        }
        // SAFETY: a valid, inactive, persistent request.
        unsafe { checked!(PMPI_Start(&mut self.receives[index].request)) }
    }

    /// Ends and frees every request. No poll may follow.
    pub fn halt(&mut self) -> Result<()> {
        self.one_pass.end();
        let mut active = vec![self.decoy];
        // SAFETY: valid requests, which are inactive by the time that they are freed.
        unsafe {
            for receive in self.receives.iter_mut().filter(|receive| receive.received.is_none()) {
                checked!(PMPI_Cancel(&mut receive.request))?;
                active.push(receive.request);
            }
            request::see_out(active)?;
            let persistent = self.receives.drain(..).filter(|_| self.is_persistent);
            let mut all = persistent.map(|receive| receive.request).chain([self.decoy]);
            all.try_for_each(|mut request| checked!(PMPI_Request_free(&mut request)))?;
        }
        self.buffers = None;
        Ok(())
    }
}
