//! The barriers of a window, in two levels: stores within a group, and messages among its leaders.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::error::Result;
use crate::protocol::{BarrierKind, Neighbour, Route};
use crate::raw::Window;
use crate::sync::{AtomicU32, Thread, thread};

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

    #[inline]
    pub(in crate::raw) fn meet(
        &self,
        call: &str,
        kind: BarrierKind,
        thread: &'static Thread,
    ) -> Result<()> {
        self.meet_in_memory(call, kind, Route::Inbox)?;
        if self.local_window().groups.count == 1 {
            Ok(())
        } else {
            self.meet_groups(call, kind, thread)
        }
    }

    #[inline(never)]
    fn meet_groups(&self, call: &str, kind: BarrierKind, thread: &'static Thread) -> Result<()> {
        let (context, local) = (&self.context, self.local_window());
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
    #[inline(always)]
    pub(super) fn meet_in_memory(&self, call: &str, kind: BarrierKind, route: Route) -> Result<()> {
        let is_alone = self.local_window().neighbours.len() == 1;
        if is_alone { Ok(()) } else { self.meet_neighbours(call, kind, route) }
    }

    fn meet_neighbours(&self, call: &str, kind: BarrierKind, route: Route) -> Result<()> {
        let local = self.local_window();
        let (entered, count) = (&local.tallies.entered[kind as usize], local.neighbours.len());
        entered.add(1);
        let (number, mut slots, mut step) = (entered.get(), 0..0, 1);
        while step < count {
            let mut distance = step;
            slots.start = slots.end;
            while distance < count.min(step * BARRIER_RADIX) {
                let partner = after(local.place, distance, count);
                arrivals(&local.neighbours[partner], kind)[slots.end].store(number, Release);
                (slots.end, distance) = (slots.end + 1, distance + step);
            }
            for arrival in &arrivals(&local.own, kind)[slots.clone()] {
                let stall = || self.stalled_in_memory(call, kind);
                self.progress.wait(route, || has_reached(arrival, number), stall)?;
            }
            step *= BARRIER_RADIX;
        }
        Ok(())
    }

    #[cold]
    fn stalled_in_memory(&self, call: &str, kind: BarrierKind) -> String {
        let local = self.local_window();
        let (ranks, number) = (&local.neighbours, local.tallies.entered[kind as usize].get());
        // A rank's first step is to tell the next, so that one's memory shows whether it has come.
        let is_missing = |&place: &usize| {
            !has_reached(&arrivals(&ranks[after(place, 1, ranks.len())], kind)[0], number)
        };
        let missing = (0..ranks.len()).filter(is_missing).map(|place| ranks[place].rank);
        let deed = match local.groups.count {
            1 => "arrive",
            _ => "arrive, or for a rank that it waits for",
        };
        self.context.stalled_on_ranks(call, missing, deed)
    }
}

/// The place that is `distance` after `place`, in a ring of `count`.
fn after(place: usize, distance: usize, count: usize) -> usize {
    (place + distance).checked_sub(count).unwrap_or(place + distance)
}

fn arrivals(rank: &Neighbour, kind: BarrierKind) -> &[AtomicU32] {
    &*rank.control.header.arrivals[kind as usize]
}

fn has_reached(arrival: &AtomicU32, number: u32) -> bool {
    arrival.load(Acquire).wrapping_sub(number) as i32 >= 0
}
