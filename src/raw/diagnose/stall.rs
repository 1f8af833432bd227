//! What a wait that lasts too long says about itself.

use std::time::Duration;

use crate::protocol::{BarrierKind, Claim, TargetState};
use crate::raw::context::WindowContext;
use crate::sync::thread;

/// How long a report waits for a target to say who has its lock.
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);
const LISTED_RANKS: usize = 32;

/// "rank 3" or "ranks 1, 4", or "nobody".
fn list(ranks: impl IntoIterator<Item = impl ToString>) -> String {
    let mut ranks: Vec<_> = ranks.into_iter().map(|rank| rank.to_string()).collect();
    if ranks.len() > LISTED_RANKS {
        let more = format!("and {} more", ranks.len() - LISTED_RANKS);
        ranks.splice(LISTED_RANKS.., [more]);
    }
    match ranks.len() {
        0 => "nobody".into(),
        1 => format!("rank {}", ranks[0]),
        _ => format!("ranks {}", ranks.join(", ")),
    }
}

fn describe_claims(mut claims: Vec<Claim>) -> String {
    claims.sort_by_key(|claim| claim.rank);
    let those = |queued: bool| {
        list(
            claims
                .iter()
                .filter(|claim| claim.is_queued() == queued)
                .map(|claim| format!("{} ({})", claim.rank, claim.kind_name())),
        )
    };
    format!("its lock is held by {}; queued: {}", those(false), those(true))
}

impl WindowContext {
    pub fn stalled(&self, call: &str, detail: &str) -> String {
        format!("{call} on {} waits for {detail}", self.name())
    }

    pub fn stalled_on_ranks(
        &self,
        call: &str,
        ranks: impl IntoIterator<Item = u32>,
        deed: &str,
    ) -> String {
        self.stalled(call, &format!("{} to {deed}", list(ranks)))
    }

    pub fn stalled_on_rank(&self, call: &str, rank: u32) -> String {
        let detail = match self.claims_at(rank) {
            None => "it does not answer".into(),
            Some(claims) if claims.iter().any(|claim| claim.is_queued()) => describe_claims(claims),
            Some(_) => "it answers, but has not made the matching post or fence".into(),
        };
        self.stalled(call, &format!("rank {rank}: {detail}"))
    }

    pub fn stalled_in_barrier(&self, call: &str, kind: BarrierKind) -> String {
        let awaited =
            self.run(thread::current(), |endpoint| Ok(endpoint.awaited(self.local.id, kind)));
        self.stalled_on_ranks(
            call,
            awaited.ok().flatten(),
            "arrive, or for a rank that it waits for",
        )
    }

    /// Asks the state machine that serves remote origins.
    pub fn ask_target<R>(&self, ask: impl FnOnce(&TargetState) -> R) -> Option<R> {
        self.run(thread::current(), |endpoint| Ok(endpoint.target(self.local.id).map(ask)))
            .ok()
            .flatten()
    }

    /// Who holds the lock of `rank` and who waits for it, if that can be learnt.
    pub(super) fn claims_at(&self, rank: u32) -> Option<Vec<Claim>> {
        let local = &*self.local;
        if !local.has_remote_peers() {
            return Some(local.claims_on(rank as usize).collect());
        }
        if rank == local.own.rank {
            return self.ask_target(|target| target.claims(local));
        }
        let (thread, target) = (thread::current(), local.ranks.address(rank));
        let question =
            self.run(thread, |endpoint| Ok(endpoint.ask_claims(local.id, target))).ok()?;
        let deadline = self.progress.elapsed() + ANSWER_PATIENCE;
        let is_over = || {
            self.run(thread, |endpoint| Ok(endpoint.locks().is_answered(question))) != Ok(false)
                || self.progress.elapsed() > deadline
        };
        self.progress.wait_quietly(is_over).ok()?;
        self.run(thread, |endpoint| Ok(endpoint.locks().take_answer(question))).ok()?
    }
}
