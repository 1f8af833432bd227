//! Sending frames, and both ends of long transfers, as point-to-point messages of the host MPI.

use std::ffi::c_int;
use std::mem;
use std::sync::Arc;

use mpi::ffi::{self, MPI_Request};

use super::comm::{Comm, checked, output};
use super::mpich::{self, IsComplete};
use super::request;
use crate::error::Result;
use crate::memory::{Block, Lease, Run, Sink, Source};
use crate::protocol::{Address, Output, Pool, Tags, Transfer};
use crate::transport::{Completion, PollScope};

/// The requests that one poll tests. The host drives all of them anyway.
const TESTED_REQUESTS: usize = 64;

/// A long transfer, shared by the requests of its parts, and the memory that it keeps valid.
struct Whole {
    transfer: Transfer,
    memory: Memory,
}

enum Memory {
    Sent(Lease<Source<'static>>),
    Received(Lease<Sink<'static>>),
    /// Where a refused put goes.
    Scratch(Block),
}

/// What a request in flight is for, and the buffer that it keeps alive.
enum Purpose {
    Frame(Vec<u8>),
    Part(Arc<Whole>),
}

/// How long transfers are cut into messages. It is the same on all processes.
#[derive(Clone, Copy)]
pub struct Parts {
    /// The longest transfer that is one message.
    pub uncut: usize,
    /// The longest message of any other.
    pub part: usize,
}

pub struct Messages {
    pub comm: Comm,
    parts: Parts,
    requests: Vec<MPI_Request>,
    /// In step with `requests`.
    purposes: Vec<Purpose>,
    /// Where the next poll starts.
    next: usize,
    /// Outputs of a thread that could not call the host, oldest first.
    postponed: Vec<Output>,
    /// Set where the host forbids driving its progress from within its hook.
    is_complete: Option<IsComplete>,
}

// SAFETY: the runtime's contract lets any thread call MPI, and so use a request.
unsafe impl Send for Messages {}

impl Messages {
    pub fn new(comm: Comm, parts: Parts) -> Self {
        let (requests, purposes, next, postponed) = Default::default();
        let is_complete = mpich::is_complete();
        Self { comm, parts, requests, purposes, next, postponed, is_complete }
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
                    Some(_) => pool.sent(frame),
                    None => self.track(request, Purpose::Frame(frame)),
                }
                Ok(())
            }
            Output::Send(transfer, lease) => self.start_parts(transfer, Memory::Sent(lease)),
            Output::Receive(transfer, lease) => self.start_parts(transfer, Memory::Received(lease)),
            Output::Discard(transfer) => {
                let scratch = Block::private(transfer.len as usize, 1)?;
                self.start_parts(transfer, Memory::Scratch(scratch))
            }
        }
    }

    fn track(&mut self, request: MPI_Request, purpose: Purpose) {
        self.requests.push(request);
        self.purposes.push(purpose);
    }

    /// A long transfer goes in parts, which the receiver reads while the next are written. They share
    /// a tag, and MPI keeps their order.
    fn start_parts(&mut self, transfer: Transfer, memory: Memory) -> Result<()> {
        let (whole, len) = (Arc::new(Whole { transfer, memory }), transfer.len as usize);
        let (mut source, mut sink) = match &whole.memory {
            Memory::Sent(lease) => (lease.span(), None),
            Memory::Received(lease) => (Source::of(&[]), Some(lease.span())),
            Memory::Scratch(block) => {
                // SAFETY: the requests keep the block alive, and nothing else uses it.
                (Source::of(&[]), Some(unsafe { Sink::new(block.as_ptr(), Run::block(0, len)) }))
            }
        };
        let part_bytes = if len <= self.parts.uncut { len } else { self.parts.part };
        for _ in 0..len.div_ceil(part_bytes) {
            let request = match &mut sink {
                Some(sink) => self.receive(sink.split_off(part_bytes), transfer),
                None => self.send(source.split_off(part_bytes), transfer.peer, transfer.tag),
            }?;
            self.track(request, Purpose::Part(whole.clone()));
        }
        Ok(())
    }

    pub fn poll(
        &mut self,
        scope: PollScope,
        pool: &mut Pool,
        report: &mut dyn FnMut(Completion),
    ) -> Result<()> {
        self.start_postponed(pool)?;
        let first = if self.next < self.requests.len() { self.next } else { 0 };
        self.next = self.requests.len().min(first + TESTED_REQUESTS);
        let tested = &mut self.requests[first..self.next];
        if scope == PollScope::Nested && self.is_complete.is_some() {
            for request in tested {
                // SAFETY: a valid request.
                unsafe { request::test(request, self.is_complete) }?;
            }
        } else {
            let (count, requests) = (tested.len() as c_int, tested.as_mut_ptr());
            let mut indices = [0; TESTED_REQUESTS];
            // SAFETY: two arrays of at least the stated length.
            unsafe {
                let (indices, statuses) = (indices.as_mut_ptr(), ffi::RSMPI_STATUSES_IGNORE);
                checked!(PMPI_Testsome(count, requests, &mut 0, indices, statuses))?
            };
        }
        for index in (first..self.next).rev() {
            // SAFETY: a constant.
            if self.requests[index] == unsafe { ffi::RSMPI_REQUEST_NULL } {
                self.requests.swap_remove(index);
                match self.purposes.swap_remove(index) {
                    Purpose::Frame(frame) => pool.sent(frame),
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
        for (mut request, purpose) in self.requests.drain(..).zip(&mut self.purposes) {
            // SAFETY: valid requests.
            unsafe {
                match purpose {
                    Purpose::Frame(frame) => {
                        // MPI may go on reading it.
                        mem::take(frame).leak();
                        checked!(PMPI_Request_free(&mut request))?;
                    }
                    Purpose::Part(whole) => {
                        if !matches!(whole.memory, Memory::Sent(_)) {
                            checked!(PMPI_Cancel(&mut request))?;
                        }
                        active.push(request);
                    }
                }
            }
        }
        // SAFETY: valid requests.
        unsafe { request::see_out(active) }.map(|()| self.purposes.clear())
    }
}
