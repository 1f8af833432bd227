//! Sending frames, and both ends of long transfers, as point-to-point messages of the host MPI.

use std::ffi::c_int;
use std::mem;
use std::sync::Arc;

use mpi::ffi::{self, MPI_Request};

use super::comm::{Comm, checked, output};
use super::hook::{self, IsComplete};
use super::{Completion, Effort, request};
use crate::error::Result;
use crate::memory::{Run, Sink, Source};
use crate::protocol::{Address, Output, Pool, Tags, Transfer};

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
    pub comm: Comm,
    frame_bytes: usize,
    requests: Vec<MPI_Request>,
    /// In step with `requests`.
    purposes: Vec<Purpose>,
    indices: Vec<c_int>,
    /// Outputs of a thread that could not call the host, oldest first.
    postponed: Vec<Output>,
    /// Set where the host forbids driving its progress from within its hook.
    is_complete: Option<IsComplete>,
}

// SAFETY: MPI runs with `MPI_THREAD_MULTIPLE`, so any thread may use a request.
unsafe impl Send for Messages {}

impl Messages {
    pub fn new(comm: Comm, frame_bytes: usize) -> Self {
        let (requests, purposes, indices, postponed) = Default::default();
        let is_complete = hook::is_complete();
        Self { comm, frame_bytes, requests, purposes, indices, postponed, is_complete }
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.postponed.is_empty()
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

    /// Keeps `output` for the next thread that transmits or polls.
    pub fn postpone(&mut self, output: Output) {
        self.postponed.push(output);
    }

    fn start_postponed(&mut self, pool: &mut Pool) -> Result<()> {
        mem::take(&mut self.postponed).into_iter().try_for_each(|output| self.start(output, pool))
    }

    pub fn transmit(&mut self, output: Output, pool: &mut Pool) -> Result<()> {
        self.start_postponed(pool)?;
        self.start(output, pool)
    }

    fn start(&mut self, output: Output, pool: &mut Pool) -> Result<()> {
        match output {
            Output::Frame { to, frame } => {
                let mut request = self.send(Source::of(&frame), to, Tags::FRAMES)?;
                // Most frames have left by now, and the next poll is the shorter for knowing it.
                // SAFETY: a valid request.
                match unsafe { request::test(&mut request, self.is_complete) }? {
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

    pub fn poll(
        &mut self,
        effort: Effort,
        pool: &mut Pool,
        report: &mut dyn FnMut(Completion),
    ) -> Result<()> {
        self.start_postponed(pool)?;
        if effort == Effort::Nested && self.is_complete.is_some() {
            for request in &mut self.requests {
                // SAFETY: a valid request.
                unsafe { request::test(request, self.is_complete) }?;
            }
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

    /// Ends every request.
    pub fn halt(&mut self) -> Result<()> {
        self.postponed.clear();
        let mut active = Vec::new();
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
        // SAFETY: valid requests.
        unsafe { request::see_out(active) }
    }
}
