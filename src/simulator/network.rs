//! A network that keeps only MPI's promise: frames between two ranks stay in order.
//!
//! Any message may be held up, a long one may overtake frames or fall behind them, and a long send
//! may complete before its receive does or after it.

use std::cell::RefCell;
use std::ptr;
use std::sync::Arc;

use fastrand::Rng;

use crate::error::{Error, Result};
use crate::memory::{Lease, Run, Sink, Source};
use crate::protocol::wire::Message;
use crate::protocol::{Address, LongBuffer, Output, Pool, Transfer};
use crate::sync::Mutex;
use crate::transport::{CallBox, Completion, PollScope, Slot, Transport};

/// How a process's transport breaks when it is polled.
#[derive(Clone, Copy)]
pub enum Breakage {
    Error,
    Panic,
}

struct Frame {
    from: Address,
    bytes: Vec<u8>,
    /// For how many more polls it is held up.
    delay: u32,
}

enum Payload {
    /// Still in the sender's memory.
    Lent(Transfer, Lease<Source<'static>>),
    Buffered(Vec<u8>),
}

struct LongMessage {
    from: Address,
    tag: u16,
    payload: Payload,
}

#[derive(Default)]
struct Mailbox {
    /// In the order sent.
    frames: Vec<Frame>,
    long: Vec<LongMessage>,
    receives: Vec<(Transfer, Option<Lease<Sink<'static>>>)>,
    done: Vec<Transfer>,
}

pub struct Network {
    random: Rng,
    frame_bytes: usize,
    /// One message in eight is held up for as many polls, at most.
    longest_delay: u32,
    mailboxes: Vec<Mailbox>,
    call_boxes: Vec<&'static CallBox>,
    /// Messages by sender.
    pub sent: Vec<u64>,
    pub frame_bytes_sent: Vec<u64>,
    pub breakage: Option<(Address, Breakage)>,
}

/// Boxes are never freed, so the runs of a test share them.
fn call_boxes(count: usize) -> Vec<&'static CallBox> {
    thread_local!(static BOXES: RefCell<Vec<&'static CallBox>> = const { RefCell::new(Vec::new()) });
    BOXES.with_borrow_mut(|boxes| {
        boxes.retain(|calls| calls.is_free());
        boxes.resize_with(count.max(boxes.len()), CallBox::leaked);
        boxes[..count].to_vec()
    })
}

impl Network {
    pub fn new(mut random: Rng, processes: u32, frame_bytes: usize) -> Self {
        Self {
            longest_delay: [0, 8, 60][random.usize(..3)],
            random,
            frame_bytes,
            mailboxes: (0..processes).map(|_| Mailbox::default()).collect(),
            call_boxes: call_boxes(processes as usize),
            sent: vec![0; processes as usize],
            frame_bytes_sent: vec![0; processes as usize],
            breakage: None,
        }
    }

    /// Whether nothing of any window is on its way. Credit belongs to no window.
    pub fn is_empty(&self) -> bool {
        let is_credit =
            |frame: &Frame| matches!(Message::decode(&frame.bytes), Ok((_, Message::Credit(_))));
        self.mailboxes.iter().all(|Mailbox { frames, long, receives, done }| {
            frames.iter().all(is_credit) && long.len() + receives.len() + done.len() == 0
        })
    }

    pub fn bytes_on_their_way_to(&self, address: Address) -> usize {
        self.mailboxes[address as usize].frames.iter().map(|frame| frame.bytes.len()).sum()
    }

    /// The oldest frame of some sender, unless it is held up.
    fn take_frame(&mut self, to: Address) -> Option<Frame> {
        let frames = &mut self.mailboxes[to as usize].frames;
        let from = frames[self.random.choice(0..frames.len())?].from;
        let oldest = frames.iter().position(|frame| frame.from == from)?;
        if frames[oldest].delay > 0 {
            frames[oldest].delay -= 1;
            return None;
        }
        Some(frames.remove(oldest))
    }

    /// Takes some long message to `to` a step further.
    fn move_long_message(&mut self, to: Address) -> Option<()> {
        let mailbox = &mut self.mailboxes[to as usize];
        let index = self.random.choice(0..mailbox.long.len())?;
        if self.random.u32(..=self.longest_delay / 4) > 0 {
            return None;
        }
        let LongMessage { from, tag, payload } = &mut mailbox.long[index];
        let matches = |(receive, _): &(Transfer, _)| (receive.peer, receive.tag) == (*from, *tag);
        let receive = mailbox.receives.iter().position(matches);
        match payload {
            &mut Payload::Lent(send, ref source) => {
                // MPI may buffer a message, but need not.
                (receive.is_some() || *tag % 2 == 0).then_some(())?;
                let (from, mut bytes) = (*from, Vec::new());
                source.span().append_to(&mut bytes);
                *payload = Payload::Buffered(bytes);
                self.mailboxes[from as usize].done.push(send);
            }
            Payload::Buffered(bytes) => {
                let (receive, sink) = mailbox.receives.swap_remove(receive?);
                if let Some(sink) = sink.filter(|_| !bytes.is_empty()) {
                    sink.span().fill_from(bytes);
                }
                mailbox.long.swap_remove(index);
                mailbox.done.push(receive);
            }
        }
        Some(())
    }
}

pub struct SimulatedTransport {
    address: Address,
    network: Arc<Mutex<Network>>,
    /// The frames of the last poll.
    frames: Vec<Vec<u8>>,
}

impl SimulatedTransport {
    pub fn new(address: Address, network: Arc<Mutex<Network>>) -> Self {
        Self { address, network, frames: Vec::new() }
    }
}

impl Transport for SimulatedTransport {
    fn transmit(&mut self, output: Output, _: PollScope, pool: &mut Pool) -> Result<()> {
        let network = &mut *self.network.lock();
        let (from, mailboxes) = (self.address, &mut network.mailboxes);
        let is_message = matches!(output, Output::Frame { .. } | Output::Send(..));
        network.sent[from as usize] += u64::from(is_message);
        match output {
            Output::Frame { to, frame } => {
                assert!(frame.len() <= network.frame_bytes, "a frame is longer than a receive");
                network.frame_bytes_sent[from as usize] += frame.len() as u64;
                let is_late = network.random.u8(..8) == 0;
                let delay = if is_late { network.random.u32(..=network.longest_delay) } else { 0 };
                // Frames travel in buffers of the network, as they do in MPI.
                let post = || {
                    mailboxes[to as usize].frames.push(Frame { from, bytes: frame.clone(), delay })
                };
                allocation_counter::opt_out(post);
                pool.sent(frame);
            }
            Output::Send(transfer @ Transfer { peer, tag, .. }, source) => {
                let long = &mut mailboxes[peer as usize].long;
                let is_taken = long.iter().any(|other| (other.from, other.tag) == (from, tag));
                assert!(!is_taken, "a tag in flight was reused");
                long.push(LongMessage { from, tag, payload: Payload::Lent(transfer, source) });
            }
            Output::Receive(transfer, sink) => {
                mailboxes[from as usize].receives.push((transfer, Some(sink)));
            }
            Output::Discard(transfer) => {
                mailboxes[from as usize].receives.push((transfer, None));
            }
        }
        Ok(())
    }

    fn poll(
        &mut self,
        _: PollScope,
        _: &mut Pool,
        report: &mut dyn FnMut(Completion),
    ) -> Result<()> {
        let network = &mut *self.network.lock();
        match network.breakage.filter(|(address, _)| *address == self.address) {
            Some((_, Breakage::Error)) => {
                return Err(Error::Mpi { call: "MPI_Test", code: 1, message: "broken".into() });
            }
            Some((_, Breakage::Panic)) => panic!("broken"),
            None => {}
        }
        allocation_counter::opt_out(|| self.frames.clear());
        while let Some(Frame { from, bytes, .. }) = network.take_frame(self.address) {
            report(Completion::Frame { from, slot: Slot::Posted(self.frames.len() as u32) });
            allocation_counter::opt_out(|| self.frames.push(bytes));
            if network.random.bool() {
                break;
            }
        }
        network.move_long_message(self.address);
        let done = &mut network.mailboxes[self.address as usize].done;
        if let Some(index) = network.random.choice(0..2 * done.len()).filter(|&i| i < done.len()) {
            report(Completion::Transferred(done.swap_remove(index)));
        }
        Ok(())
    }

    fn call_box(&self) -> Option<&'static CallBox> {
        Some(self.network.lock().call_boxes[self.address as usize])
    }

    fn call_box_of(&mut self, peer: Address) -> Option<&'static CallBox> {
        Some(self.network.lock().call_boxes[peer as usize])
    }

    fn copy_directly(&mut self, _: Address, buffer: LongBuffer, address: usize) -> bool {
        // SAFETY: simulated processes share their addresses, and the origin has checked the range.
        let theirs = unsafe { Sink::new(ptr::null(), Run::block(address as isize, buffer.len())) };
        match buffer {
            LongBuffer::Put(source) => theirs.copy_from(source),
            LongBuffer::Get(sink) => sink.copy_from(theirs.as_source()),
        }
        true
    }

    fn frame(&self, slot: Slot) -> &[u8] {
        let Slot::Posted(index) = slot else { unreachable!("there is no inbox") };
        &self.frames[index as usize]
    }

    fn recycle(&mut self, slot: Slot) -> Result<()> {
        let Slot::Posted(index) = slot else { unreachable!("there is no inbox") };
        // Any later use of the frame then shows.
        self.frames[index as usize].fill(!0);
        Ok(())
    }

    fn is_idle(&self) -> bool {
        true
    }

    fn halt(&mut self) {
        let mailboxes = &mut self.network.lock().mailboxes;
        mailboxes[self.address as usize].receives.clear();
        for mailbox in mailboxes {
            mailbox.long.retain(|message| message.from != self.address);
        }
    }
}
