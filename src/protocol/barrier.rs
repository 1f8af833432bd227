//! A dissemination barrier: in round `k` each rank tells the one `2^k` after it that it has come
//! so far, and waits to hear the same from the one `2^k` before it.

use super::Site;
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
    /// The last, as it alone has no counters in shared memory.
    Close,
}

impl BarrierKind {
    pub const COUNT: usize = 4;
}

fn rounds(ranks: u32) -> u8 {
    ranks.next_power_of_two().ilog2() as u8
}

/// The rank that `rank` tells in `round`, or with `ahead` false the one that it hears from.
fn partner(rank: u32, ranks: u32, round: u8, ahead: bool) -> u32 {
    let next = rank + if ahead { 1 << round } else { ranks - (1 << round) };
    if next >= ranks { next - ranks } else { next }
}

#[derive(Default)]
pub struct Barrier {
    /// The round that this rank waits in.
    round: Option<u8>,
    /// Messages not used yet, by round. A partner can be one barrier ahead.
    arrived: [u8; u32::BITS as usize],
}

impl Barrier {
    pub fn enter(&mut self, kind: BarrierKind, site: &Site, out: &mut Outputs) {
        self.begin_round(0, kind, site, out);
        self.advance(kind, site, out);
    }

    pub fn handle_arrival(&mut self, round: u8, kind: BarrierKind, site: &Site, out: &mut Outputs) {
        let arrived = &mut self.arrived[usize::from(round)];
        *arrived = arrived.saturating_add(1);
        self.advance(kind, site, out);
    }

    /// The rank that this one is waiting to hear from.
    pub fn awaited(&self, site: &Site) -> Option<u32> {
        self.round.map(|round| partner(site.own.rank, site.ranks.len(), round, false))
    }

    /// Whether a partner has entered a barrier that this rank has not.
    pub fn has_unmet_partner(&self) -> bool {
        self.round.is_none() && self.arrived.iter().any(|&count| count > 0)
    }

    fn advance(&mut self, kind: BarrierKind, site: &Site, out: &mut Outputs) {
        while let Some(round) = self.round.filter(|&round| self.arrived[usize::from(round)] > 0) {
            self.arrived[usize::from(round)] -= 1;
            self.begin_round(round + 1, kind, site, out);
        }
    }

    fn begin_round(&mut self, round: u8, kind: BarrierKind, site: &Site, out: &mut Outputs) {
        let ranks = site.ranks.len();
        self.round = (round < rounds(ranks)).then_some(round);
        if self.round.is_some() {
            let to = site.ranks.address(partner(site.own.rank, ranks, round, true));
            out.send(to, site.id, Message::Barrier { kind, round });
        } else {
            site.tallies.barriers[kind as usize].add(1);
        }
    }
}
