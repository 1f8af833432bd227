//! A dissemination barrier: in round `k` each member tells the one `2^k` after it that it has come
//! so far, and waits to hear the same from the one `2^k` before it.
//!
//! The members are the leaders of the window's groups. Closing a window waits for no thread, so
//! the engine runs that barrier among all ranks.

use super::LocalWindow;
use super::output::Outputs;
use super::wire::Message;

/// Each kind has its own messages, so one can never stand in for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Contiguous)]
#[repr(u8)]
pub enum BarrierKind {
    Fence,
    /// Divides a fence epoch that goes on.
    Step,
    Plain,
    /// Ends the window. It must be the last kind, as it alone has no counters in shared memory.
    Close,
}

impl BarrierKind {
    pub const COUNT: usize = 4;

    /// The ranks that this one tells and hears from in `round`, unless there is no such round.
    fn partners(self, local: &LocalWindow, round: u8) -> Option<(u32, u32)> {
        if self != Self::Close {
            return local.groups.leaders.get(usize::from(round)).copied();
        }
        let (rank, ranks) = (local.own.rank, local.ranks.len());
        let distance = 1u32.checked_shl(round.into()).filter(|&distance| distance < ranks)?;
        Some(((rank + distance) % ranks, (rank + ranks - distance) % ranks))
    }
}

#[derive(Default)]
pub struct Barrier {
    /// The round that this rank waits in.
    round: Option<u8>,
    /// Messages not used yet, by round. A partner can be one barrier ahead.
    arrived: [u8; u32::BITS as usize],
}

impl Barrier {
    pub fn enter(&mut self, kind: BarrierKind, local: &LocalWindow, out: &mut Outputs) {
        self.begin_round(0, kind, local, out);
        self.advance(kind, local, out);
    }

    pub fn handle_arrival(
        &mut self,
        round: u8,
        kind: BarrierKind,
        local: &LocalWindow,
        out: &mut Outputs,
    ) {
        let arrived = &mut self.arrived[usize::from(round)];
        *arrived = arrived.saturating_add(1);
        self.advance(kind, local, out);
    }

    /// The rank that this one is waiting to hear from.
    pub fn awaited(&self, kind: BarrierKind, local: &LocalWindow) -> Option<u32> {
        Some(kind.partners(local, self.round?)?.1)
    }

    /// Whether a partner has entered a barrier that this rank has not.
    pub fn has_unmet_partner(&self) -> bool {
        self.round.is_none() && self.arrived.iter().any(|&count| count > 0)
    }

    fn advance(&mut self, kind: BarrierKind, local: &LocalWindow, out: &mut Outputs) {
        while let Some(round) = self.round.filter(|&round| self.arrived[usize::from(round)] > 0) {
            self.arrived[usize::from(round)] -= 1;
            self.begin_round(round + 1, kind, local, out);
        }
    }

    fn begin_round(
        &mut self,
        round: u8,
        kind: BarrierKind,
        local: &LocalWindow,
        out: &mut Outputs,
    ) {
        let partners = kind.partners(local, round);
        self.round = partners.map(|_| round);
        match partners {
            Some((to, _)) => {
                out.send(local.ranks.address(to), local.id, Message::Barrier { kind, round })
            }
            None => local.tallies.barriers[kind as usize].add(1),
        }
    }
}
