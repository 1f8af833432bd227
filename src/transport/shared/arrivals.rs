//! The receiving side of long transfers through the inbox: matches parts to receives.

use rustc_hash::FxHashMap;

use crate::memory::{Lease, Sink};
use crate::protocol::{Address, Transfer};
use crate::transport::Completion;

struct Receive {
    transfer: Transfer,
    /// Where the bytes go, or `None` to drop the bytes.
    sink: Option<Lease<Sink<'static>>>,
    bytes_left: usize,
}

impl Receive {
    /// Takes a part. An empty one means that the target has refused a get. Returns whether it was
    /// the last.
    fn take(&mut self, part: &[u8]) -> bool {
        let part = &part[..part.len().min(self.bytes_left)];
        if let Some(mut sink) = self.sink.as_ref().map(|lease| lease.span()) {
            sink.split_off(self.transfer.len as usize - self.bytes_left);
            sink.split_off(part.len()).fill_from(part);
        }
        self.bytes_left -= part.len();
        self.bytes_left == 0 || part.is_empty()
    }
}

#[derive(Default)]
pub struct Arrivals {
    posted: FxHashMap<(Address, u16), Receive>,
    /// Parts of puts whose request waits for a lock or an epoch. The links' credits bound them.
    early: FxHashMap<(Address, u16), Vec<u8>>,
    done: Vec<Transfer>,
}

impl Arrivals {
    pub fn is_idle(&self) -> bool {
        self.posted.is_empty() && self.done.is_empty()
    }

    pub fn receive(&mut self, transfer: Transfer, sink: Option<Lease<Sink<'static>>>) {
        let key = (transfer.peer, transfer.tag);
        self.posted.insert(key, Receive { transfer, sink, bytes_left: transfer.len as usize });
        if let Some(bytes) = self.early.remove(&key) {
            self.deliver(transfer.peer, transfer.tag, &bytes);
        }
    }

    pub fn deliver(&mut self, from: Address, tag: u16, part: &[u8]) {
        let Some(receive) = self.posted.get_mut(&(from, tag)) else {
            return self.early.entry((from, tag)).or_default().extend_from_slice(part);
        };
        if receive.take(part) {
            self.done.push(receive.transfer);
            self.posted.remove(&(from, tag));
        }
    }

    #[inline]
    pub fn report(&mut self, report: &mut dyn FnMut(Completion)) {
        while let Some(transfer) = self.done.pop() {
            report(Completion::Transferred(transfer));
        }
    }
}
