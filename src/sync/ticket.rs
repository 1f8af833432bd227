//! The lock of a window: shared or exclusive, granted in the order asked for.
//!
//! It is two counters, so it works in shared memory, and the engine can queue on it for a remote
//! origin without blocking. Each counter holds exclusive locks in its low half and shared ones in
//! its high half. A carry out of the low half reaches both counters at the same place in the
//! queue, because an exclusive lock is released in its turn, so wrapping does no harm.
//!
//! Every `lock_all` locks its own rank, so that case has a flag, which a plain store clears.
//! After a [`STREAK`] of them with no writer the flag is set with a light fence too, and the next
//! writer ends the streak with a heavy one.
//!
//! `lock_all` takes its shared locks in no fixed order, and a program may hold one through a whole
//! phase. So a writer that readers keep waiting goes to the back of the queue, which lets the
//! readers behind it pass. Its patience doubles only when a reader that has passed held the lock
//! for longer than that. So a writer delays a reader by at most about twice the longest such hold,
//! and readers that come and go cannot starve it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::asymmetric::{self, Reach};
use super::{AtomicU32, AtomicU64, IS_MODELLED, fence};

const STREAK: u64 = if IS_MODELLED { 1 } else { 4096 };

/// The polls for which a writer at first holds up the queue behind it.
const PATIENCE: u32 = if cfg!(test) { 2 } else { 64 };

/// The two kinds of passive-target lock (MPI 4.1, section 12.5.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Excludes only exclusive locks.
    Shared,
    /// Excludes every other lock.
    Exclusive,
}

impl LockKind {
    #[inline]
    fn weight(self) -> u64 {
        match self {
            Self::Shared => 1 << 32,
            Self::Exclusive => 1,
        }
    }
}

/// All zeros is the unlocked state.
#[derive(Default)]
#[repr(C)]
pub struct TicketLock {
    requested: AtomicU64,
    released: AtomicU64,
    /// Not zero while the lock's own rank shares it without a ticket.
    owner_shares: AtomicU64,
    /// How often that rank has done that since the last writer, up to `STREAK`. Written only by
    /// that rank while it shares the lock, or by the writer at the head of the queue.
    streak: AtomicU64,
    /// The polls for which writers have held up readers. It is the clock that holds are timed by,
    /// so that no process needs a real one. Only fairness depends on this and the next.
    held_up: AtomicU32,
    /// The longest hold of a reader that has passed, since a writer last looked.
    longest_hold: AtomicU32,
}

/// A place in the queue. It must be held, and then released, for later ones to get their turn.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub kind: LockKind,
    ahead: u64,
    /// For a writer, the polls since its last deferral in which it has held up a reader.
    polls: u32,
    patience: u32,
    /// For a reader that had to wait, `held_up` when it got the lock.
    pub passed_at: Option<u32>,
}

/// What a poll of a ticket has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TicketState {
    Granted,
    Waiting,
    /// The ticket is now the last in the queue.
    Deferred,
}

impl TicketLock {
    #[inline]
    pub fn request(&self, kind: LockKind) -> Ticket {
        let ahead = self.requested.fetch_add(kind.weight(), SeqCst);
        Ticket { kind, ahead, polls: 0, patience: PATIENCE, passed_at: None }
    }

    /// Takes the lock if that needs no wait, and returns whether it did.
    #[inline]
    pub fn try_take(&self, kind: LockKind) -> bool {
        let (ahead, released) = (self.requested.load(Relaxed), self.released.load(Acquire));
        let is_free = match kind {
            LockKind::Shared => released as u32 == ahead as u32,
            LockKind::Exclusive => released == ahead,
        };
        let next = ahead.wrapping_add(kind.weight());
        if !is_free || self.requested.compare_exchange(ahead, next, SeqCst, Relaxed).is_err() {
            return false;
        }
        let is_held = kind == LockKind::Shared || self.is_owner_out();
        if !is_held {
            self.release(kind);
        }
        is_held
    }

    #[inline]
    pub fn is_granted(&self, ticket: Ticket) -> bool {
        let released = self.released.load(Acquire);
        match ticket.kind {
            // Writers behind a reader may have gone to the back before it looks.
            LockKind::Shared => released.wrapping_sub(ticket.ahead) as i32 >= 0,
            LockKind::Exclusive => released == ticket.ahead && self.is_owner_out(),
        }
    }

    /// Takes a shared lock for the rank that owns this one, if no exclusive one is held or queued.
    /// The rank must have released its last lock here. `may_relax` says whether every process that
    /// uses the lock has the asymmetric fence.
    #[inline]
    pub fn try_share_as_owner(&self, may_relax: impl FnOnce() -> bool) -> bool {
        self.owner_shares.store(1, Release);
        asymmetric::light();
        let is_relaxed = self.streak.load(Relaxed) == STREAK;
        if !is_relaxed {
            fence(SeqCst);
        }
        let is_free = self.requested.load(SeqCst) as u32 == self.released.load(Acquire) as u32;
        if !is_free {
            self.owner_shares.store(0, Release);
        } else if !is_relaxed && may_relax() {
            self.streak.store(self.streak.load(Relaxed) + 1, Relaxed);
        }
        is_free
    }

    /// Whether the lock's own rank has no shared lock without a ticket. Only for the writer at the
    /// head of the queue.
    #[inline]
    fn is_owner_out(&self) -> bool {
        self.owner_shares.load(SeqCst) == 0 && (self.streak.load(Relaxed) == 0 || self.end_streak())
    }

    #[cold]
    fn end_streak(&self) -> bool {
        if self.streak.swap(0, Relaxed) == STREAK {
            asymmetric::heavy(Reach::Host);
        }
        self.owner_shares.load(SeqCst) == 0
    }

    /// Releases the owner's shared lock if `try_share_as_owner` took it; returns whether it did.
    #[inline]
    pub fn try_release_as_owner(&self) -> bool {
        let is_shared = self.owner_shares.load(Relaxed) != 0;
        if is_shared {
            self.owner_shares.store(0, Release);
        }
        is_shared
    }

    /// [`is_granted`](Self::is_granted), for a ticket that has to wait.
    pub fn poll(&self, ticket: &mut Ticket) -> TicketState {
        if self.is_granted(*ticket) {
            if ticket.kind == LockKind::Shared {
                ticket.passed_at = Some(self.held_up.load(Relaxed));
                // A writer has given way once more before this reader has noticed its grant.
                if self.released.load(Relaxed) as u32 != ticket.ahead as u32 {
                    self.longest_hold.store(u32::MAX, Relaxed);
                }
            }
            return TicketState::Granted;
        }
        let is_next_writer = ticket.kind == LockKind::Exclusive
            && self.released.load(Relaxed) as u32 == ticket.ahead as u32;
        let has_reader_behind = || (self.requested.load(Relaxed) ^ ticket.ahead) >> 32 != 0;
        if !(is_next_writer && has_reader_behind()) {
            return TicketState::Waiting;
        }
        if ticket.polls == 0 && self.longest_hold.swap(0, Relaxed) >= ticket.patience {
            ticket.patience = ticket.patience.saturating_mul(2);
        }
        ticket.polls += 1;
        if ticket.polls < ticket.patience {
            return TicketState::Waiting;
        }
        self.held_up.fetch_add(std::mem::take(&mut ticket.polls), Relaxed);
        ticket.ahead = self.request(LockKind::Exclusive).ahead;
        self.release(LockKind::Exclusive);
        TicketState::Deferred
    }

    /// Tells waiting writers for how long a reader has held the lock, just before it releases it.
    #[inline]
    pub fn report_hold(&self, passed_at: Option<u32>) {
        if let Some(passed_at) = passed_at {
            self.longest_hold
                .fetch_max(self.held_up.load(Relaxed).wrapping_sub(passed_at), Relaxed);
        }
    }

    #[inline]
    pub fn release(&self, kind: LockKind) {
        self.released.fetch_add(kind.weight(), SeqCst);
    }
}

#[cfg(test)]
impl TicketLock {
    /// A free lock whose counters stand at `count`.
    pub fn used_up_to(count: u64) -> Self {
        Self {
            requested: AtomicU64::new(count),
            released: AtomicU64::new(count),
            ..Self::default()
        }
    }
}
