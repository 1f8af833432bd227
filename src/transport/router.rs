//! The transport of a real job.

use super::mpi::{Messages, Posted};
use super::shared::{Arrivals, CallBox, InboxProbe, Neighbours, Parcel, Reader};
use super::{Completion, PollScope, Slot, Transport, abort};
use crate::error::Result;
use crate::protocol::{Address, LongBuffer, Output, Pool, Tags};

/// Entries read from the inbox in one poll.
const INBOX_BATCH: usize = 8;
/// The most cache lines of a frame that are read ahead. Beyond them, the CPU prefetches by itself.
const FETCHED_LINES: usize = 136;

/// Sends each output through an inbox if it can, and else through the host MPI.
pub struct Router {
    pub messages: Messages,
    pub posted: Posted,
    pub inbox: Option<Reader>,
    pub calls: Option<&'static CallBox>,
    pub arrivals: Arrivals,
    pub neighbours: Neighbours,
    /// Otherwise only a thorough poll looks for frames from the host MPI.
    pub expects_mpi: bool,
}

/// Has the lines come from the writer's core together, and not one by one as they are needed.
#[inline]
fn fetch_start(frame: &[u8]) {
    let lines = frame.iter().step_by(64).take(FETCHED_LINES).skip(1);
    std::hint::black_box(lines.fold(0, |all, byte| all | byte));
}

fn read(inbox: &mut Reader, arrivals: &mut Arrivals, report: &mut dyn FnMut(Completion)) {
    let mut has_frames = false;
    for _ in 0..INBOX_BATCH {
        // A part waits for the frames before it: one of them may ask for its receive.
        let Some((label, number)) = inbox.next_if(|label| label.tag == Tags::FRAMES || !has_frames)
        else {
            break;
        };
        if label.tag == Tags::FRAMES {
            has_frames = true;
            fetch_start(inbox.frame(number));
            report(Completion::Frame { from: label.from, slot: Slot::Inbox(number) });
        } else {
            arrivals.deliver(label.from, label.tag, inbox.frame(number));
            inbox.recycle();
        }
    }
    arrivals.report(report);
}

impl Transport for Router {
    fn transmit(&mut self, output: Output, scope: PollScope, pool: &mut Pool) -> Result<()> {
        let peer = output.peer();
        if !self.neighbours.has(peer) {
            if scope == PollScope::WithoutHost {
                self.messages.postpone(output);
                return Ok(());
            }
            self.posted.one_pass.renew();
            return self.messages.transmit(output, pool);
        }
        match output {
            Output::Frame { frame, .. } => self.neighbours.send(peer, Parcel::Frame(frame), pool),
            Output::Send(transfer, source) => {
                self.neighbours.send(peer, Parcel::Transfer(transfer, source, 0), pool)
            }
            Output::Receive(transfer, sink) => self.arrivals.receive(transfer, Some(sink)),
            Output::Discard(transfer) => self.arrivals.receive(transfer, None),
        }
        Ok(())
    }

    fn poll(
        &mut self,
        scope: PollScope,
        pool: &mut Pool,
        report: &mut dyn FnMut(Completion),
    ) -> Result<()> {
        if let Some(inbox) = &mut self.inbox {
            read(inbox, &mut self.arrivals, report);
            self.neighbours.poll(pool, report);
            if scope == PollScope::Thorough {
                self.neighbours.nudge();
            }
        }
        if !scope.includes_mpi() {
            return Ok(());
        }
        if self.expects_mpi || scope == PollScope::Thorough {
            self.posted.poll(scope, report)?;
        }
        if self.messages.is_idle() { Ok(()) } else { self.messages.poll(scope, pool, report) }
    }

    fn call_box(&self) -> Option<&'static CallBox> {
        self.calls
    }

    fn call_box_of(&mut self, peer: Address) -> Option<&'static CallBox> {
        Some(self.neighbours.call_box_of(peer))
    }

    fn watch_call(&mut self, peer: Address, prompt_calls: u64) {
        self.neighbours.watch_call(peer, prompt_calls);
    }

    fn copy_directly(&mut self, peer: Address, buffer: LongBuffer, address: usize) -> bool {
        let inbox = self.inbox.as_mut().expect("there is a neighbour");
        inbox.seeming_busy(|| self.neighbours.copy_directly(peer, buffer, address))
    }

    fn inbox_probe(&self) -> Option<InboxProbe> {
        self.inbox.as_ref()?.inbox_probe(self.calls?)
    }

    fn frame(&self, slot: Slot) -> &[u8] {
        match slot {
            Slot::Posted(index) => self.posted.frame(index as usize),
            Slot::Inbox(number) => self.inbox.as_ref().expect("it had a frame").frame(number),
        }
    }

    fn recycle(&mut self, slot: Slot) -> Result<()> {
        match slot {
            Slot::Posted(index) => self.posted.recycle(index as usize),
            Slot::Inbox(_) => self.inbox.as_mut().expect("it had a frame").recycle(),
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.messages.is_idle() && self.neighbours.is_idle() && self.arrivals.is_idle()
    }

    fn expect_mpi(&mut self, expected: bool) {
        self.expects_mpi = expected;
        if !expected {
            self.posted.one_pass.end();
        }
    }

    /// If a request will not end, the job must: it may be using a user's buffer.
    fn halt(&mut self) {
        if let Err(error) = self.messages.halt().and_then(|()| self.posted.halt()) {
            let message = format!("farside: cannot stop the transfers in progress: {error}");
            abort(Some(self.messages.comm), &message);
        }
        self.inbox.iter().for_each(Reader::halt_kernel_copies);
        // Their leases go with them.
        self.arrivals = Arrivals::default();
        self.neighbours.drop_backlogs();
    }

    fn release(&mut self) {
        (self.inbox, self.arrivals) = Default::default();
        self.neighbours = Neighbours::new(0, []);
    }
}
