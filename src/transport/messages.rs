//! Frames and long transfers as point-to-point messages of the host MPI.
//!
//! A ring of persistent wildcard receives stays posted. MPI matches them in the order they were
//! started, so testing only the oldest yields each peer's frames in the order sent.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, ptr, slice};

use mpi::ffi::{self, MPI_Request, MPI_Status};

use super::comm::{Comm, checked, output};
use super::hook::{self, IsComplete};
use super::{Completion, Effort, Slot, abort};
use crate::error::Result;
use crate::memory::{Block, Run, Sink, Source};
use crate::protocol::{Address, Output, Pool, Tags, Transfer};

/// How long halting waits for transfers that cannot be cancelled.
const HALT_PATIENCE: Duration = Duration::from_secs(5);

struct Receive {
    request: MPI_Request,
    /// The length of the frame, from completion until the restart.
    received: Option<usize>,
}

/// A long transfer, shared by the requests of its parts.
struct Whole {
    transfer: Transfer,
    is_receive: bool,
    /// Where a refused put goes.
    _scratch: Vec<u8>,
}

/// What a request in flight is for, and the buffer that it keeps alive.
enum Purpose {
    Frame(Vec<u8>),
    Part(Arc<Whole>),
}

pub struct Messages {
    comm: Comm,
    frame_bytes: usize,
    buffers: Block,
    receives: Vec<Receive>,
    oldest: usize,
    /// A recycled receive. The next poll restarts it, so that the caller need not wait for that.
    recycled: Option<usize>,
    requests: Vec<MPI_Request>,
    /// In step with `requests`.
    purposes: Vec<Purpose>,
    indices: Vec<c_int>,
    /// Set where the host forbids driving its progress from within its hook.
    is_complete: Option<IsComplete>,
    /// A persistent receive from nobody, which is started and therefore complete.
    decoy: MPI_Request,
}

// SAFETY: MPI runs with `MPI_THREAD_MULTIPLE`, so any thread may use a request.
unsafe impl Send for Messages {}

impl Messages {
    pub fn new(comm: Comm, posted_receives: usize, frame_bytes: usize) -> Result<Self> {
        let buffers = Block::private(posted_receives * frame_bytes, 1)?;
        let post = |index: usize| {
            let (buffer, len) =
                (buffers.as_ptr().wrapping_add(index * frame_bytes).cast(), frame_bytes as c_int);
            // SAFETY: the buffer is this receive's alone, and `halt` ends the request before it is
            // freed.
            unsafe {
                let (bytes, anyone, tag) =
                    (ffi::RSMPI_UINT8_T, ffi::RSMPI_ANY_SOURCE, Tags::FRAMES.into());
                let mut request = output(|r| {
                    checked!(PMPI_Recv_init(buffer, len, bytes, anyone, tag, comm.0, r))
                })?;
                checked!(PMPI_Start(&mut request))?;
                Ok(Receive { request, received: None })
            }
        };
        let receives = (0..posted_receives).map(post).collect::<Result<_>>()?;
        let (requests, purposes, indices) = Default::default();
        let is_complete = hook::is_complete();
        // SAFETY: a receive of nothing needs no buffer.
        let decoy = unsafe {
            let (bytes, nobody) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_PROC_NULL);
            let mut decoy = output(|r| {
                checked!(PMPI_Recv_init(ptr::null_mut(), 0, bytes, nobody, 0, comm.0, r))
            })?;
            checked!(PMPI_Start(&mut decoy))?;
            decoy
        };
        Ok(Self {
            comm,
            frame_bytes,
            buffers,
            receives,
            oldest: 0,
            recycled: None,
            requests,
            purposes,
            indices,
            is_complete,
            decoy,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    /// The status of `request`, if it has completed.
    fn test(request: &mut MPI_Request, probe: Option<IsComplete>) -> Result<Option<MPI_Status>> {
        // SAFETY: a valid request, and places for the results. All zeros is a status.
        unsafe {
            if probe.is_some_and(|is_complete| is_complete(*request) == 0) {
                return Ok(None);
            }
            let mut status = mem::zeroed();
            let done = output(|done| checked!(PMPI_Test(request, done, &mut status)))?;
            Ok((done != 0).then_some(status))
        }
    }

    /// [`test`](Self::test) for a persistent request, without driving the host's progress: it has
    /// no need to while one of the requests tested is complete. From within Open MPI's hook a
    /// second pass would add a system call to each of the program's own messages.
    fn peek(request: MPI_Request, mut decoy: MPI_Request) -> Result<Option<MPI_Status>> {
        // SAFETY: valid persistent requests, of which the decoy is restarted when it completes.
        unsafe {
            let (mut requests, mut status) = ([request, decoy], mem::zeroed());
            let index = output(|index| {
                checked!(PMPI_Testany(2, requests.as_mut_ptr(), index, &mut 0, &mut status))
            })?;
            if index == 1 {
                checked!(PMPI_Start(&mut decoy))?;
            }
            Ok((index == 0).then_some(status))
        }
    }

    fn send(&self, source: Source<'_>, to: Address, tag: u16) -> Result<MPI_Request> {
        let (start, len) = source.as_block();
        let (start, len, to) = (start.cast(), len as c_int, to as c_int);
        // SAFETY: the callers keep the memory valid until the request has completed.
        unsafe {
            output(|r| {
                checked!(PMPI_Isend(start, len, ffi::RSMPI_UINT8_T, to, tag.into(), self.comm.0, r))
            })
        }
    }

    fn receive(&self, sink: Sink<'_>, transfer: Transfer) -> Result<MPI_Request> {
        let (start, len) = sink.as_block();
        let (start, len, from, tag) =
            (start.cast(), len as c_int, transfer.peer as c_int, transfer.tag.into());
        // SAFETY: as in `send`.
        unsafe {
            output(|r| {
                checked!(PMPI_Irecv(start, len, ffi::RSMPI_UINT8_T, from, tag, self.comm.0, r))
            })
        }
    }

    pub fn transmit(&mut self, output: Output, pool: &mut Pool) -> Result<()> {
        match output {
            Output::Frame { to, frame } => {
                let mut request = self.send(Source::of(&frame), to, Tags::FRAMES)?;
                // Most frames have left by now, and the next poll is the shorter for knowing it.
                match Self::test(&mut request, self.is_complete)? {
                    Some(_) => pool.give(frame),
                    None => self.track(request, Purpose::Frame(frame)),
                }
                Ok(())
            }
            Output::Send(transfer, mut source) => {
                let whole = Whole { transfer, is_receive: false, _scratch: Vec::new() };
                self.start_parts(whole, |this, len| {
                    this.send(source.split_off(len), transfer.peer, transfer.tag)
                })
            }
            Output::Receive(transfer, sink) => self.start_receives(transfer, sink, Vec::new()),
            Output::Discard(transfer) => {
                let len = transfer.len as usize;
                let mut scratch = vec![0; len];
                // SAFETY: the requests keep the vector alive, and nothing else uses it.
                let sink = unsafe { Sink::new(scratch.as_mut_ptr(), Run::block(0, len)) };
                self.start_receives(transfer, sink, scratch)
            }
        }
    }

    fn track(&mut self, request: MPI_Request, purpose: Purpose) {
        self.requests.push(request);
        self.purposes.push(purpose);
    }

    fn start_receives(
        &mut self,
        transfer: Transfer,
        mut sink: Sink<'_>,
        scratch: Vec<u8>,
    ) -> Result<()> {
        let whole = Whole { transfer, is_receive: true, _scratch: scratch };
        self.start_parts(whole, |this, len| this.receive(sink.split_off(len), transfer))
    }

    /// A long transfer goes as messages of a frame's length, which need no handshake, and which
    /// the receiver reads while the next are written. They share a tag, and MPI keeps their order.
    fn start_parts(
        &mut self,
        whole: Whole,
        mut start: impl FnMut(&Self, usize) -> Result<MPI_Request>,
    ) -> Result<()> {
        let whole = Arc::new(whole);
        for _ in 0..(whole.transfer.len as usize).div_ceil(self.frame_bytes) {
            let request = start(self, self.frame_bytes)?;
            self.track(request, Purpose::Part(whole.clone()));
        }
        Ok(())
    }

    fn probe(&self, effort: Effort) -> Option<IsComplete> {
        self.is_complete.filter(|_| effort == Effort::Nested)
    }

    /// Reports at most one frame: looking for a second would delay the answer to the first.
    pub fn poll_frames(
        &mut self,
        effort: Effort,
        report: &mut dyn FnMut(Completion),
    ) -> Result<()> {
        self.restart()?;
        let probe = self.probe(effort);
        let receive = &mut self.receives[self.oldest];
        let status = match (effort, probe) {
            (Effort::Nested, None) => Self::peek(receive.request, self.decoy)?,
            _ => Self::test(&mut receive.request, probe)?,
        };
        if let Some(status) = status {
            // SAFETY: a status, and a place for the result.
            let len = unsafe {
                output(|len| checked!(PMPI_Get_count(&status, ffi::RSMPI_UINT8_T, len)))?
            };
            receive.received = Some((len as usize).min(self.frame_bytes));
            report(Completion::Frame {
                from: status.MPI_SOURCE as Address,
                slot: Slot::Posted(self.oldest as u32),
            });
            self.oldest = if self.oldest + 1 == self.receives.len() { 0 } else { self.oldest + 1 };
        }
        Ok(())
    }

    pub fn poll_requests(
        &mut self,
        effort: Effort,
        pool: &mut Pool,
        report: &mut dyn FnMut(Completion),
    ) -> Result<()> {
        if let probe @ Some(_) = self.probe(effort) {
            self.requests
                .iter_mut()
                .try_for_each(|request| Self::test(request, probe).map(drop))?;
        } else {
            self.indices.resize(self.requests.len(), 0);
            let (count, requests) = (self.requests.len() as c_int, self.requests.as_mut_ptr());
            let indices = self.indices.as_mut_ptr();
            // SAFETY: two arrays of the stated length.
            unsafe {
                checked!(PMPI_Testsome(
                    count,
                    requests,
                    &mut 0,
                    indices,
                    ffi::RSMPI_STATUSES_IGNORE
                ))?
            };
        }
        for index in (0..self.requests.len()).rev() {
            // SAFETY: a constant.
            if self.requests[index] == unsafe { ffi::RSMPI_REQUEST_NULL } {
                self.requests.swap_remove(index);
                match self.purposes.swap_remove(index) {
                    Purpose::Frame(frame) => pool.give(frame),
                    Purpose::Part(whole) => {
                        if let Some(last) = Arc::into_inner(whole) {
                            report(Completion::Transferred(last.transfer));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    pub fn frame(&self, index: usize) -> &[u8] {
        let len = self.receives[index].received.expect("the receive has completed");
        // SAFETY: the receive is inactive until `restart`, which borrows `self` mutably.
        unsafe { slice::from_raw_parts(self.buffers.as_ptr().add(index * self.frame_bytes), len) }
    }

    pub fn recycle(&mut self, index: usize) {
        assert!(self.recycled.replace(index).is_none(), "a poll reports one frame");
    }

    fn restart(&mut self) -> Result<()> {
        let Some(index) = self.recycled.take() else { return Ok(()) };
        let receive = &mut self.receives[index];
        receive.received.take().expect("only an inactive receive is restarted");
        // SAFETY: a valid, inactive, persistent request.
        unsafe { checked!(PMPI_Start(&mut receive.request)) }
    }

    /// Ends every request. If one will not end, so must the job: it may be using a user's buffer.
    pub fn halt(&mut self) {
        if let Err(reason) = self.try_halt() {
            abort(
                Some(self.comm),
                &format!("farside: cannot stop the transfers in progress: {reason}"),
            );
        }
    }

    fn try_halt(&mut self) -> std::result::Result<(), Box<dyn std::error::Error>> {
        let mut active = vec![self.decoy];
        for (mut request, purpose) in self.requests.drain(..).zip(self.purposes.drain(..)) {
            // SAFETY: valid requests; a frame's buffer is leaked, as MPI may go on reading it.
            unsafe {
                match &purpose {
                    Purpose::Frame(_) => checked!(PMPI_Request_free(&mut request))?,
                    Purpose::Part(whole) if !whole.is_receive => active.push(request),
                    Purpose::Part(_) => {
                        checked!(PMPI_Cancel(&mut request)).map(|()| active.push(request))?
                    }
                }
            }
            mem::forget(purpose);
        }
        for receive in self.receives.iter_mut().filter(|receive| receive.received.is_none()) {
            // SAFETY: a valid, active request.
            unsafe { checked!(PMPI_Cancel(&mut receive.request))? };
            active.push(receive.request);
        }
        let deadline = Instant::now() + HALT_PATIENCE;
        for mut request in active {
            while Self::test(&mut request, None)?.is_none() {
                if Instant::now() > deadline {
                    return Err("a peer does not take part".into());
                }
            }
        }
        for mut request in
            self.receives.drain(..).map(|receive| receive.request).chain([self.decoy])
        {
            // SAFETY: a valid, inactive, persistent request.
            unsafe { checked!(PMPI_Request_free(&mut request))? };
        }
        Ok(())
    }
}
