//! Two ranks, of which the second answers at once.

use std::collections::VecDeque;
use std::sync::Arc;

use loom::thread::yield_now;

use crate::error::Result;
use crate::protocol::wire::Extent;
use crate::protocol::{Endpoint, LaneBudget, LocalWindow, Output, Pool, Tags};
use crate::testing::{Blueprint, Guarded, Part, Process, TINY, routings};
use crate::transport::{Completion, PollScope, Slot, Transport};

/// Rank 1's endpoint, which handles a frame within the call that sends it.
struct Loopback {
    target: Endpoint,
    replies: VecDeque<Vec<u8>>,
    /// What the endpoint serves, kept alive whether the model looks at it or not.
    _memory: Arc<Guarded>,
}

impl Transport for Loopback {
    fn transmit(&mut self, output: Output, _: PollScope, pool: &mut Pool) -> Result<()> {
        let Output::Frame { frame, .. } = output else { unreachable!("nothing is long") };
        self.target.handle_frame(0, &frame)?;
        pool.sent(frame);
        while let Some(Output::Frame { frame, .. }) = self.target.poll_output() {
            self.replies.push_back(frame.clone());
            self.target.pool().sent(frame);
        }
        Ok(())
    }

    fn poll(
        &mut self,
        _: PollScope,
        _: &mut Pool,
        report: &mut dyn FnMut(Completion),
    ) -> Result<()> {
        self.replies
            .iter()
            .for_each(|_| report(Completion::Frame { from: 1, slot: Slot::Posted(0) }));
        Ok(())
    }

    fn frame(&self, _: Slot) -> &[u8] {
        &self.replies[0]
    }

    fn recycle(&mut self, _: Slot) -> Result<()> {
        self.replies.pop_front();
        Ok(())
    }

    fn is_idle(&self) -> bool {
        true
    }

    fn halt(&mut self) {}
}

/// Rank 0's process and its part of a window, and rank 1's local window and memory.
pub fn two_ranks(per_host: u32) -> (Process, Part, Arc<LocalWindow>, Arc<Guarded>) {
    two_ranks_that_pause(per_host, yield_now)
}

/// [`two_ranks`], where `pause` runs wherever a wait would spin.
pub fn two_ranks_that_pause(
    per_host: u32,
    pause: fn(),
) -> (Process, Part, Arc<LocalWindow>, Arc<Guarded>) {
    let extents = vec![Extent { bytes: 8, unit: 1 }; 2];
    let mut parts = Blueprint { extents, ..Blueprint::new(2, per_host) }.parts();
    let (Part { local, memory, .. }, own) = (parts.remove(1), parts.remove(0));
    let [ours, theirs] = &routings(2, per_host, TINY, 1 << 20)[..] else { unreachable!() };
    let mut target = Endpoint::new(theirs.clone(), Arc::new(LaneBudget::new(theirs)), Tags::new(1));
    target.register(local.clone()).unwrap();
    let loopback = Loopback { target, replies: VecDeque::new(), _memory: memory.clone() };
    let process = Process::new(loopback, ours.clone(), 1, pause);
    (process, own, local, memory)
}
