//! Makes all atomics on one rank's memory atomic with each other, whoever applies them.
//!
//! Bulk updates are vectorised, so they hold the gate's lock; so do updates of one word, at first.
//! After a long stretch of nothing but words the gate *relaxes*: a word then takes one CPU atomic
//! and no lock, so threads and ranks do not serialise. A thread shows that it is on that path by
//! its *mark*, a counter in the [`ProcessPage`]. The next bulk update ends the relaxed state,
//! issues a heavy fence and waits for the marks; each time that happens, the gate waits twice as
//! long before it relaxes again.
//!
//! `relaxed`, `calm` and `setbacks` are written only under the lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Kernel;
use super::update::Update;
use crate::memory::ProcessPage;
use crate::memory::Sink;
use crate::sync::asymmetric::{self, Reach};
use crate::sync::{AtomicBool, AtomicU32, IS_MODELLED, RawSpinLock, Thread};

/// Words in a row after which a gate first relaxes.
const PATIENCE: u32 = if IS_MODELLED { 1 } else { 256 };
const MOST_DOUBLINGS: u32 = 12;

/// All zeros is the initial state.
#[derive(Default)]
#[repr(C)]
pub struct Gate {
    relaxed: AtomicBool,
    /// Words since the last bulk update.
    calm: AtomicU32,
    /// How often a bulk update has ended the relaxed state, up to [`MOST_DOUBLINGS`].
    setbacks: AtomicU32,
    lock: RawSpinLock,
}

/// The processes that pass a window's gates.
pub struct GateUsers {
    pub own: &'static ProcessPage,
    pub neighbours: Vec<&'static ProcessPage>,
    /// Whether all of them have the asymmetric fence.
    pub may_relax: bool,
}

/// Proof that no other atomic runs on the memory behind a gate.
pub struct Exclusive(());

impl Exclusive {
    #[inline(always)]
    pub fn apply(&self, target: Sink<'_>, update: Update<'_>) {
        update.apply_plainly(target);
    }

    /// Combines `target` with an operand that is packed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn combine(&self, kernel: Kernel, target: Sink<'_>, operand: &[u8]) {
        kernel.apply(target, target.matching(operand));
    }
}

/// Proof that a gate's lock is held, although words may be passing without it.
pub struct Words {
    is_relaxed: bool,
}

impl Words {
    /// Updates a word that is one element.
    #[inline(always)]
    pub fn apply(&self, target: Sink<'_>, update: Update<'_>) {
        if self.is_relaxed { update.apply_atomically(target) } else { update.apply_plainly(target) }
    }
}

impl Gate {
    /// Runs a bulk `update` with every other atomic kept out.
    #[inline(always)]
    pub fn exclusive<R>(&self, gate_users: &GateUsers, update: impl FnOnce(&Exclusive) -> R) -> R {
        self.hold(gate_users, false, update)
    }

    /// Runs `update` with every other atomic kept out. If it `is_words`, it does not keep the gate
    /// from relaxing.
    #[inline(always)]
    pub fn hold<R>(
        &self,
        gate_users: &GateUsers,
        is_words: bool,
        update: impl FnOnce(&Exclusive) -> R,
    ) -> R {
        let _held = self.lock.lock();
        if !is_words {
            self.calm.store(0, Relaxed);
        }
        if self.relaxed.load(Relaxed) {
            self.tighten(gate_users);
        }
        update(&Exclusive(()))
    }

    /// A hint of whether words take no lock.
    #[inline]
    pub fn is_relaxed(&self) -> bool {
        self.relaxed.load(Relaxed)
    }

    #[cold]
    fn tighten(&self, gate_users: &GateUsers) {
        self.relaxed.store(false, Relaxed);
        self.calm.store(0, Relaxed);
        self.setbacks.store((self.setbacks.load(Relaxed) + 1).min(MOST_DOUBLINGS), Relaxed);
        asymmetric::heavy(if gate_users.neighbours.is_empty() {
            Reach::Process
        } else {
            Reach::Host
        });
        gate_users.own.wait_for_marks();
        gate_users.neighbours.iter().for_each(|neighbour| neighbour.wait_for_marks());
    }

    /// Runs `atomic` if the gate is relaxed, and returns whether it ran.
    #[inline(always)]
    pub fn pass(&self, own: &ProcessPage, thread: &Thread, atomic: impl FnOnce()) -> bool {
        let Some(mark) = own.marks.get(thread.index) else { return false };
        let outside = mark.load(Relaxed);
        mark.store(outside.wrapping_add(1), Release);
        asymmetric::light();
        let done = self.relaxed.load(Acquire).then(atomic).is_some();
        mark.store(outside.wrapping_add(2), Release);
        done
    }

    /// Applies an update of one element if that takes no lock. Returns whether it did.
    #[inline(always)]
    pub fn try_word(
        &self,
        own: &ProcessPage,
        thread: &Thread,
        target: Sink<'_>,
        update: Update<'_>,
    ) -> bool {
        target.is_word()
            && self.pass(
                own,
                thread,
                #[inline(always)]
                || update.apply_atomically(target),
            )
    }

    /// Runs `apply`, which updates so many `words`, under the lock. The gate stays relaxed if it is.
    #[inline(always)]
    pub fn hold_for_words(&self, gate_users: &GateUsers, words: u32, apply: impl FnOnce(&Words)) {
        let _held = self.lock.lock();
        apply(&Words { is_relaxed: self.relaxed.load(Relaxed) });
        let calm = self.calm.load(Relaxed).saturating_add(words);
        self.calm.store(calm, Relaxed);
        if gate_users.may_relax && calm >= PATIENCE << self.setbacks.load(Relaxed) {
            self.relaxed.store(true, Release);
        }
    }

    /// Applies an update of one block.
    #[inline(always)]
    pub fn update(
        &self,
        gate_users: &GateUsers,
        thread: &Thread,
        target: Sink<'_>,
        update: Update<'_>,
    ) {
        if !(target.is_word() && update.is_one_element(target)) {
            self.exclusive(
                gate_users,
                #[inline(always)]
                |exclusive| exclusive.apply(target, update),
            );
        } else if self.try_word(gate_users.own, thread, target, update) {
            return;
        } else {
            self.hold_for_words(
                gate_users,
                1,
                #[inline(always)]
                |words| words.apply(target, update),
            );
        }
        if update.writes() {
            thread.unfenced.set(1);
        }
    }
}
