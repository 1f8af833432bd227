//! The barriers of a window: of messages, or of stores where all ranks are mapped.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::Window;
use crate::error::Result;
use crate::protocol::{BarrierKind, Site};
use crate::sync::{Thread, thread};

/// How many ranks a round of the barrier in shared memory brings together.
const BARRIER_RADIX: usize = 8;

/// Where all ranks are mapped: whether the rank before this one has entered more barriers.
pub(super) fn previous_rank_is_ahead(site: &Site, kind: BarrierKind) -> bool {
    let entered = site.own.control.header.arrivals[kind as usize][0].load(Acquire);
    site.ranks.len() > 1 && entered.wrapping_sub(site.barriers(kind)) as i32 > 0
}

impl Window {
    /// Waits for all ranks, serving peers meanwhile. Collective, for one thread of a rank at a
    /// time.
    ///
    /// It completes no operation, and is allowed in any epoch.
    pub fn barrier(&self) -> Result<()> {
        self.progress().check()?;
        self.meet("barrier", BarrierKind::Plain, thread::current())
    }

    pub(super) fn meet(
        &self,
        call: &str,
        kind: BarrierKind,
        thread: &'static Thread,
    ) -> Result<()> {
        let site = self.site();
        if !site.has_remote_peers() {
            return self.meet_in_memory(call, kind as usize);
        }
        let before = site.barriers(kind);
        self.port.run(thread, |endpoint| {
            endpoint.enter_barrier(site.id, kind);
            Ok(())
        })?;
        self.progress()
            .wait(|| site.barriers(kind) != before, || self.port.stalled_in_barrier(call, kind))
    }

    /// A dissemination barrier of stores. A rank tells several others in each round: the stores
    /// overlap, and ranks that share cores need fewer turns.
    fn meet_in_memory(&self, call: &str, kind: usize) -> Result<()> {
        let (ranks, own) = (&self.site().neighbours, self.site().place);
        let entered = &self.site().tallies.barriers[kind];
        entered.add(1);
        let number = entered.get();
        let after = |rank: usize, distance: usize| {
            (rank + distance).checked_sub(ranks.len()).unwrap_or(rank + distance)
        };
        let arrivals = |rank: usize| &ranks[rank].control.header.arrivals[kind];
        let has_heard =
            |rank, slot: usize| arrivals(rank)[slot].load(Acquire).wrapping_sub(number) as i32 >= 0;
        // A rank's first step is to tell the next, so that one's memory shows whether it has come.
        let missing = || {
            (0..ranks.len()).filter(|&rank| !has_heard(after(rank, 1), 0)).map(|rank| rank as u32)
        };
        let (mut slots, mut step) = (0..0, 1);
        while step < ranks.len() {
            slots.start = slots.end;
            for distance in (1..BARRIER_RADIX)
                .map(|times| times * step)
                .take_while(|&distance| distance < ranks.len())
            {
                arrivals(after(own, distance))[slots.end].store(number, Release);
                slots.end += 1;
            }
            let have_come = || slots.clone().all(|slot| has_heard(own, slot));
            self.progress()
                .wait(have_come, || self.port.stalled_on_ranks(call, missing(), "arrive"))?;
            step *= BARRIER_RADIX;
        }
        Ok(())
    }
}
