//! Finds ranks that wait for each other's locks in a cycle.
//!
//! `lock_all` locks each rank when it is first accessed, so in no fixed order, and that can
//! deadlock with a rank that nests exclusive locks. A thread that has waited long for a lock sends
//! a *chain* of waits to each holder. A holder that is itself waiting, and so cannot let go, adds
//! its own wait and sends the chain on. Only chains from a higher address than its own go on, so
//! just one thread of a cycle gets its chain back.
//!
//! That thread then sends another. If it comes back with the very same waits, each of them has
//! lasted from the first chain to the second, while its holder kept the lock. So none can end.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::protocol::{Address, Claim, Endpoint, Route, Wait, WindowId};
use crate::raw::context::WindowContext;
use crate::sync::{Mutex, thread};

/// Polls between two readings of the clock.
const POLLS_PER_LOOK: u32 = 64;
/// How long a wait lasts before it is suspect, and between the chains that it then starts.
const PATIENCE: Duration = Duration::from_millis(150);
/// The time between looks for the chains of others.
const INTERVAL: Duration = Duration::from_millis(2);

/// Watches one wait for the lock of `target`.
pub(in crate::raw) struct DeadlockWatch<C: Deref<Target = WindowContext>> {
    context: C,
    target: u32,
    /// False if the program only tests a request, and so may release locks between its tests.
    blocks_thread: bool,
    polls: u32,
    /// When to look next, counted from start-up.
    due: Option<Duration>,
    /// Made once the wait has lasted for `PATIENCE`.
    search: Option<Box<Search>>,
}

#[derive(Default)]
struct Search {
    /// Names this wait in chains.
    number: u32,
    /// The chains that this thread has started, and when the next is due.
    rounds: u64,
    next_round: Duration,
    /// How far this wait has read the chains that have come; see `Locks::chains_since`.
    seen: u32,
    /// The last round that has been sent on, for each wait that starts chains.
    forwarded: FxHashMap<(Address, u32), u64>,
    /// The cycles found so far, each with the first round that can confirm it.
    suspects: Vec<(Vec<Wait>, u64)>,
}

impl<C: Deref<Target = WindowContext>> DeadlockWatch<C> {
    #[inline]
    pub fn new(context: C, target: u32) -> Self {
        Self { context, target, blocks_thread: true, polls: 0, due: None, search: None }
    }

    /// Call this with each poll of the wait. If it returns the description of a deadlock, this wait
    /// has to give up. `may_be_queued` says no if the lock is known to be held, which saves asking.
    #[inline]
    pub fn poll(&mut self, may_be_queued: impl FnOnce() -> bool) -> Option<String> {
        self.polls = self.polls.wrapping_add(1);
        (self.polls.is_multiple_of(POLLS_PER_LOOK) && may_be_queued()).then(|| self.look())?
    }

    fn on_endpoint<R>(&self, step: impl FnOnce(&mut Endpoint) -> R) -> Option<R> {
        self.context.run(thread::current(), |endpoint| Ok(step(endpoint))).ok()
    }

    #[cold]
    fn look(&mut self) -> Option<String> {
        let now = self.context.progress.elapsed();
        if now < *self.due.get_or_insert(now + PATIENCE) {
            return None;
        }
        self.due = Some(now + INTERVAL);
        if self.search.is_none() {
            let number = self.on_endpoint(|endpoint| {
                // Chains come as messages even if every window is mapped.
                endpoint.change_users(Route::Mpi, 1);
                endpoint.locks().start_watching()
            })?;
            self.search = Some(Box::new(Search { number, seen: number, ..Search::default() }));
        }
        let mut search = self.search.take()?;
        let cycle = self.follow_chains(&mut search, now);
        self.search = Some(search);
        cycle.map(|cycle| self.describe(&cycle))
    }

    /// Sends on the chains that have come, and starts one if that is due. Returns a certain cycle.
    fn follow_chains(&self, search: &mut Search, now: Duration) -> Option<Vec<Wait>> {
        let local = &*self.context.local;
        let own = (local.ranks.address(local.own.rank), search.number);
        let mut chains =
            self.on_endpoint(|endpoint| endpoint.locks().chains_since(&mut search.seen))?;
        chains.retain(|chain| self.keeps_lock(&chain[chain.len() - 1]));
        let mut onward = Vec::new();
        for chain in chains {
            let (first, round) = ((chain[0].waiter_address, chain[0].number), chain[0].round);
            if first > own && search.forwarded.insert(first, round) != Some(round) {
                onward.push(chain);
            } else if first == own {
                let cycle: Vec<_> = chain.iter().map(|&wait| Wait { round: 0, ..wait }).collect();
                match search.suspects.iter().find(|(suspect, _)| *suspect == cycle) {
                    Some(&(_, confirming)) if round >= confirming => return Some(cycle),
                    Some(_) => {}
                    None => {
                        search.suspects.push((cycle, search.rounds + 1));
                        search.next_round = now;
                    }
                }
            }
        }
        if now >= search.next_round {
            (search.rounds, search.next_round) = (search.rounds + 1, now + PATIENCE);
            onward.push(Vec::new());
        }
        if !onward.is_empty() {
            self.send_to_holders(&onward, own, search.rounds);
        }
        None
    }

    /// Adds this wait to each chain, once for every rank that is in its way now.
    fn send_to_holders(&self, chains: &[Vec<Wait>], own: (Address, u32), round: u64) -> Option<()> {
        let (local, target) = (&*self.context.local, self.target);
        let claims = self.context.claims_at(target)?;
        let waiter =
            *claims.iter().find(|claim| claim.rank == local.own.rank && claim.is_queued())?;
        let is_in_the_way =
            |claim: &&Claim| !claim.is_queued() && (claim.is_exclusive() || waiter.is_exclusive());
        self.on_endpoint(|endpoint| {
            for &holder in claims.iter().filter(is_in_the_way) {
                let wait = Wait {
                    window: local.id.0,
                    target,
                    target_address: local.ranks.address(target),
                    waiter,
                    waiter_address: own.0,
                    number: own.1,
                    holder,
                    round,
                };
                for chain in chains {
                    let longer = [&chain[..], &[wait]].concat();
                    endpoint.send_chain(local.ranks.address(holder.rank), &longer);
                }
            }
        })
    }

    /// Whether this process cannot release the lock that `wait` is for while this thread waits.
    fn keeps_lock(&self, wait: &Wait) -> bool {
        // The target has seen the claim, but only this end knows if a release is on its way.
        let claim = self.on_endpoint(|endpoint| {
            match endpoint.link(WindowId(wait.window), wait.target_address) {
                _ if wait.holder.state & Claim::IN_MEMORY != 0 => Some(wait.holder),
                Some((link, true)) => {
                    Some(Claim { state: link.claim.load(Relaxed), ..wait.holder })
                }
                Some((_, false)) => None,
                None => Some(wait.holder),
            }
        });
        let Some(claim) = claim.flatten() else { return false };
        let is_scoped = self.context.is_scoped.load(Relaxed);
        match claim.thread() {
            // The `lock_all` that has taken the lock releases none before it has this one.
            None if wait.window == self.context.local.id.0 => true,
            _ if !self.blocks_thread => false,
            // In the safe API a lock is released by its own thread, and that is the one waiting.
            Some(locker) if is_scoped && locker == thread::current().index => true,
            _ if is_scoped => {
                !thread::has_other_users() && self.context.progress.owned_epochs.load(Relaxed) == 0
            }
            // In MPI any thread may release it.
            _ => self.context.progress.other_threads.get().is_some_and(|may_unlock| !may_unlock()),
        }
    }

    fn describe(&self, cycle: &[Wait]) -> String {
        let describe = |wait: &Wait| {
            let place = match WindowId(wait.window) {
                id if id == self.context.local.id => String::new(),
                id => format!(" in {id}"),
            };
            format!(
                "rank {} waits to lock rank {} ({}){place}, which rank {} has locked ({})",
                wait.waiter.rank,
                wait.target,
                wait.waiter.kind_name(),
                wait.holder.rank,
                wait.holder.kind_name(),
            )
        };
        cycle.iter().map(describe).collect::<Vec<_>>().join("; ")
    }
}

impl<C: Deref<Target = WindowContext>> Drop for DeadlockWatch<C> {
    #[inline]
    fn drop(&mut self) {
        if self.search.is_some() {
            self.on_endpoint(|endpoint| {
                endpoint.change_users(Route::Mpi, -1);
                endpoint.locks().stop_watching();
            });
        }
    }
}

/// The waits for locks that a program drives by testing requests, by target and epoch.
#[derive(Default)]
pub(in crate::raw) struct TestedWaits(Mutex<FxHashMap<(u32, u32), OwnedWatch>>);

type OwnedWatch = DeadlockWatch<Arc<WindowContext>>;

impl TestedWaits {
    /// [`DeadlockWatch::poll`] for the lock of `target` in the epoch of that `generation`. The
    /// watches of waits for which `goes_on` is false are forgotten.
    #[inline(never)]
    pub fn poll(
        &self,
        context: &Arc<WindowContext>,
        wait @ (target, _generation): (u32, u32),
        goes_on: impl Fn((u32, u32)) -> bool,
    ) -> Option<String> {
        // The watch leaves the map while it is polled, as that may wait for an answer.
        let known = self.0.lock().remove(&wait);
        let mut watch = known.unwrap_or_else(|| {
            self.0.lock().retain(|&other, _| goes_on(other));
            let mut watch = DeadlockWatch::new(context.clone(), target);
            watch.blocks_thread = false;
            watch
        });
        let deadlock = watch.poll(|| true);
        if deadlock.is_none() {
            self.0.lock().insert(wait, watch);
        }
        deadlock
    }
}
