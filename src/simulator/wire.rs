//! A network that keeps only MPI's promise: frames between two ranks stay in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::error::Result;
use crate::memory::{Sink, Source};
use crate::protocol::{Address, Output, Pool, Transfer};
use crate::sync::Mutex;
use crate::transport::{Completion, Effort, Slot, Transport};

#[derive(Default)]
struct Mailbox {
    frames: BTreeMap<Address, VecDeque<Vec<u8>>>,
    /// Long messages to this rank, by sender and tag, and the receives for them.
    sends: BTreeMap<(Address, u16), (Transfer, Source<'static>)>,
    receives: Vec<(Transfer, Option<Sink<'static>>)>,
    done: Vec<Transfer>,
}

pub struct Wire {
    random: fastrand::Rng,
    mailboxes: Vec<Mailbox>,
    /// Messages by sender.
    pub sent: Vec<u64>,
}

impl Wire {
    pub fn new(seed: u64, ranks: u32) -> Self {
        let mailboxes = (0..ranks).map(|_| Mailbox::default()).collect();
        Self { random: fastrand::Rng::with_seed(!seed), mailboxes, sent: vec![0; ranks as usize] }
    }
}

pub struct SimulatedTransport {
    address: Address,
    wire: Arc<Mutex<Wire>>,
    frame: Vec<u8>,
}

impl SimulatedTransport {
    pub fn new(address: Address, wire: Arc<Mutex<Wire>>) -> Self {
        Self { address, wire, frame: Vec::new() }
    }
}

impl Transport for SimulatedTransport {
    fn transmit(&mut self, output: Output, _: &mut Pool) -> Result<()> {
        let Wire { mailboxes, sent, .. } = &mut *self.wire.lock();
        let own = self.address as usize;
        sent[own] += u64::from(matches!(output, Output::Frame { .. } | Output::Send(..)));
        match output {
            Output::Frame { to, frame } => {
                mailboxes[to as usize].frames.entry(self.address).or_default().push_back(frame)
            }
            Output::Send(transfer, source) => {
                let sends = &mut mailboxes[transfer.peer as usize].sends;
                assert!(
                    sends.insert((self.address, transfer.tag), (transfer, source)).is_none(),
                    "a tag in flight was reused"
                );
            }
            Output::Receive(transfer, sink) => mailboxes[own].receives.push((transfer, Some(sink))),
            Output::Discard(transfer, _) => mailboxes[own].receives.push((transfer, None)),
        }
        Ok(())
    }

    fn poll(&mut self, _: Effort, _: &mut Pool, report: &mut dyn FnMut(Completion)) -> Result<()> {
        let Wire { random, mailboxes, .. } = &mut *self.wire.lock();
        let mailbox = &mut mailboxes[self.address as usize];
        if let Some(&from) = random.choice(mailbox.frames.keys()).filter(|_| random.bool()) {
            let frames = mailbox.frames.get_mut(&from).unwrap();
            self.frame = frames.pop_front().unwrap();
            if frames.is_empty() {
                mailbox.frames.remove(&from);
            }
            report(Completion::Frame { from, slot: Slot::Posted(0) });
        }
        if let Some(index) = random.choice(0..mailbox.done.len()).filter(|_| random.bool()) {
            report(Completion::Transferred(mailbox.done.swap_remove(index)));
        }
        if let Some(index) = random.choice(0..mailbox.receives.len())
            && let (receive, sink) = mailbox.receives[index]
            && let Some((send, source)) = mailbox.sends.remove(&(receive.peer, receive.tag))
        {
            mailbox.receives.swap_remove(index);
            if let Some(sink) = sink.filter(|_| source.bytes() > 0) {
                sink.copy_from(source);
            }
            mailbox.done.push(receive);
            mailboxes[receive.peer as usize].done.push(send);
        }
        Ok(())
    }

    fn frame(&self, _: Slot) -> &[u8] {
        &self.frame
    }

    fn recycle(&mut self, _: Slot) -> Result<()> {
        Ok(())
    }

    fn is_idle(&self) -> bool {
        true
    }

    fn halt(&mut self) {}
}
