//! The barriers of a window, in two levels: stores within a group, and messages among its leaders.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::error::Result;
use crate::protocol::{BarrierKind, Route};
use crate::raw::Window;
use crate::sync::{Thread, thread};

/// How many ranks a round of the barrier in shared memory brings together.
const BARRIER_RADIX: usize = 8;

impl Window {
    /// Waits for all ranks, serving peers meanwhile. Collective, for one thread of a rank at a
    /// time.
    ///
    /// It completes no operation, and is allowed in any epoch.
    pub fn barrier(&self) -> Result<()> {
        self.progress.check()?;
        self.meet("barrier", BarrierKind::Plain, thread::current())
    }

    pub(in crate::raw) fn meet(
        &self,
        call: &str,
        kind: BarrierKind,
        thread: &'static Thread,
    ) -> Result<()> {
        let (context, local) = (&self.context, self.local_window());
        self.meet_in_memory(call, kind, Route::Inbox)?;
        if local.groups.count == 1 {
            return Ok(());
        }
        if local.place == 0 {
            let before = local.barriers(kind);
            context.run(thread, |endpoint| {
                endpoint.enter_barrier(local.id, kind);
                Ok(())
            })?;
            let stall = || context.stalled_in_barrier(call, kind);
            self.progress.wait(
                context.local.slowest_route(),
                || local.barriers(kind) != before,
                stall,
            )?;
        }
        self.meet_in_memory(call, kind, context.local.slowest_route())
    }

    /// A dissemination barrier of stores among this rank's group. A rank tells several others in
    /// each round: the stores overlap, and ranks that share cores need the core less often.
    /// `route` is that of the peers which the group may be waiting for.
    #[inline]
    pub(super) fn meet_in_memory(&self, call: &str, kind: BarrierKind, route: Route) -> Result<()> {
        let is_alone = self.local_window().neighbours.len() == 1;
        if is_alone { Ok(()) } else { self.meet_neighbours(call, kind, route) }
    }

    fn meet_neighbours(&self, call: &str, kind: BarrierKind, route: Route) -> Result<()> {
        let (ranks, own) = (&self.local_window().neighbours, self.local_window().place);
        let entered = &self.local_window().tallies.entered[kind as usize];
        entered.add(1);
        let number = entered.get();
        let after = |place: usize, distance: usize| {
            (place + distance).checked_sub(ranks.len()).unwrap_or(place + distance)
        };
        let arrivals = |place: usize| &ranks[place].control.header.arrivals[kind as usize];
        let has_heard = |place, slot: usize| {
            arrivals(place)[slot].load(Acquire).wrapping_sub(number) as i32 >= 0
        };
        // A rank's first step is to tell the next, so that one's memory shows whether it has come.
        let missing = || {
            let places = (0..ranks.len()).filter(|&place| !has_heard(after(place, 1), 0));
            places.map(|place| ranks[place].rank)
        };
        let deed = match self.local_window().groups.count {
            1 => "arrive",
            _ => "arrive, or for a rank that it waits for",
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
            let stall = || self.context.stalled_on_ranks(call, missing(), deed);
            self.progress.wait(route, have_come, stall)?;
            step *= BARRIER_RADIX;
        }
        Ok(())
    }
}
