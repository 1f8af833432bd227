//! Epochs, and the calls that synchronise (MPI 4.1, section 12.5).
//!
//! The window owns an [`EpochState`], which only this folder looks into. Any thread may open or
//! close an epoch; it holds the state's lock only to check and record that, and never waits under
//! it. Operations ask [`Window::access`] for a peer, and need nothing else from here.

mod access;
mod barrier;
mod deferred;
mod fence;
mod flush;
mod locks;
mod pscw;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(super) use self::deferred::DeferredLocks;
pub use self::fence::FenceHints;
use super::Window;
use crate::error::{Error, Result};
use crate::protocol::{Epochs, Hold, LocalWindow, Mode};
use crate::sync::{AtomicBool, AtomicU32, Biased, Thread, thread};
use crate::trace::event;

/// The kind of access epoch, for checks that take no lock.
#[derive(Clone, Copy)]
enum Phase {
    Closed,
    Active,
    Passive,
}

pub(super) struct EpochState {
    open: Biased<Epochs>,
    /// A [`Phase`], written under the lock of `open`.
    phase: AtomicU32,
    /// The number of ranks if all are mapped, and otherwise zero.
    mapped_ranks: u32,
    /// That number during `lock_all`, and otherwise zero. A flush of a lower rank need not look at
    /// its peer. Written like `phase`.
    plain_flushes: AtomicU32,
    /// Whether the program can reach mapped peers without an operation, by loads and stores.
    opens_eagerly: AtomicBool,
    /// Whether a fence is one exchange of frames, and not a flush and a barrier.
    fences_by_exchange: bool,
    /// Whether this rank has left its last fence without hearing from the others.
    may_be_ahead: AtomicBool,
    /// Those of all windows of the process.
    deferred: Arc<DeferredLocks>,
}

impl EpochState {
    pub fn new(local: &LocalWindow, opens_eagerly: bool, deferred: Arc<DeferredLocks>) -> Self {
        Self {
            open: Biased::default(),
            phase: AtomicU32::new(Phase::Closed as u32),
            mapped_ranks: if local.has_remote_peers() { 0 } else { local.ranks.len() },
            plain_flushes: AtomicU32::new(0),
            opens_eagerly: AtomicBool::new(opens_eagerly),
            fences_by_exchange: local.has_remote_peers() && local.groups.exchange.is_some(),
            may_be_ahead: AtomicBool::new(false),
            deferred,
        }
    }

    /// See [`Epochs::keep_fences`].
    pub fn keep_fences(&self) {
        self.open.with(thread::current(), Epochs::keep_fences);
    }

    #[inline]
    fn is_in(&self, phase: Phase) -> bool {
        self.phase.load(Relaxed) == phase as u32
    }

    /// Runs a step that may open or close an epoch.
    #[inline(always)]
    fn change<R>(&self, thread: &'static Thread, step: impl FnOnce(&mut Epochs) -> R) -> R {
        self.open.with(
            thread,
            #[inline(always)]
            |epochs| {
                let result = step(epochs);
                let phase = match epochs.mode() {
                    Mode::Idle | Mode::Ending => Phase::Closed,
                    Mode::Fenced | Mode::Started => Phase::Active,
                    Mode::LockedAll { .. } | Mode::Locks => Phase::Passive,
                };
                self.phase.store(phase as u32, Relaxed);
                let has_all = matches!(epochs.mode(), Mode::LockedAll { .. });
                self.plain_flushes.store(if has_all { self.mapped_ranks } else { 0 }, Relaxed);
                result
            },
        )
    }
}

impl Window {
    /// Fails if an epoch is open, other than that of a fence with no operations. Local.
    pub fn check_idle(&self) -> Result<()> {
        let idle = self.epochs.open.with(thread::current(), |epochs| epochs.check_idle());
        idle.or_else(|reason| self.wrong_epoch("free it", None, reason))
    }

    /// Whether a lock or `lock_all` epoch is open. Local.
    #[inline]
    pub fn is_passive(&self) -> bool {
        self.epochs.is_in(Phase::Passive)
    }

    pub(super) fn forget_deferred_locks(&self) {
        self.epochs.deferred.forget_window(&self.context);
    }

    #[inline]
    fn trace_epoch(&self, call: &'static str, target: Option<(i32, Hold)>) {
        #[cold]
        #[inline(never)]
        fn emit(window: &Window, call: &str, target: Option<(i32, Hold)>) {
            let rank = target.map(|target| target.0);
            let hold = target.map(|target| tracing::field::debug(target.1));
            event!(DEBUG, window = window.name(), rank, hold, "{call}");
        }
        if tracing::Level::DEBUG <= tracing::level_filters::LevelFilter::current() {
            emit(self, call, target);
        }
    }

    #[cold]
    fn wrong_epoch<T>(&self, call: &str, rank: Option<i32>, reason: &'static str) -> Result<T> {
        let call = rank.map_or_else(|| call.to_owned(), |rank| format!("{call} rank {rank}"));
        let error = |window| Error::WrongEpoch { window, call, reason };
        match self.context.is_scoped.load(Relaxed) {
            true => Err(error(self.name())),
            false => self.context.refuse(error),
        }
    }
}
