//! What a process knows of locks beyond one window's state: who holds them, who waits for whom,
//! and the tickets that nobody wants any more.

use std::sync::atomic::Ordering::{Relaxed, Release};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::Address;
use crate::memory::Control;
use crate::sync::{LockKind, Ticket, TicketState};

/// A rank that holds a lock or waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Claim {
    pub rank: u32,
    pub state: u32,
}

impl Claim {
    pub const NONE: u32 = 0;
    const KIND: u32 = 3;
    const QUEUED: u32 = 4;
    /// The rank takes and releases the lock itself, though it reaches the target by messages.
    pub const IN_MEMORY: u32 = 8;
    const THREAD_SHIFT: u32 = 4;

    /// `thread` is the index of the thread that has called `lock`, if that is known.
    #[inline]
    pub fn state(kind: LockKind, queued: bool, thread: Option<usize>) -> u32 {
        let thread = thread.map_or(0, |index| index as u32 + 1);
        (1 + kind as u32) | if queued { Self::QUEUED } else { 0 } | thread << Self::THREAD_SHIFT
    }

    pub fn is_queued(self) -> bool {
        self.state & Self::QUEUED != 0
    }

    pub fn is_exclusive(self) -> bool {
        self.state & Self::KIND == 1 + LockKind::Exclusive as u32
    }

    pub fn thread(self) -> Option<usize> {
        ((self.state >> Self::THREAD_SHIFT) as usize).checked_sub(1)
    }

    pub fn kind_name(self) -> &'static str {
        if self.is_exclusive() { "exclusive" } else { "shared" }
    }
}

/// One link of a chain of waits: a thread waits for a lock that the next link's process holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    /// The window's id, and the rank whose lock it is.
    pub window: u64,
    pub target: u32,
    pub target_address: Address,
    pub waiter: Claim,
    pub waiter_address: Address,
    /// Tells this wait from every other of its process.
    pub number: u32,
    pub holder: Claim,
    /// How many chains the first link's thread had started before this one.
    pub round: u64,
}

#[derive(Default)]
pub struct Locks {
    /// Tickets that were given up to end a deadlock. Each must still be granted and released, or
    /// the tickets behind it would wait for ever.
    withdrawn: Vec<(Control, Ticket)>,
    /// The questions about claims that a thread still waits for, by number, with their answers.
    questions: FxHashMap<u32, Option<Vec<Claim>>>,
    /// The last number given to a question, a wait or a chain.
    count: u32,
    /// The latest chain from each first waiter by way of each lock, with its number here.
    chains: FxHashMap<(Address, u64, u32), (u32, Vec<Wait>)>,
    /// The number of threads that look at chains.
    watchers: usize,
}

impl Drop for Locks {
    /// After a halt nobody passes the tickets on, and a rank that frees its window must not wait.
    fn drop(&mut self) {
        self.withdrawn
            .iter()
            .for_each(|(control, _)| _ = control.header.departed.fetch_add(1, Release));
    }
}

impl Locks {
    fn new_number(&mut self) -> u32 {
        self.count = self.count.wrapping_add(1);
        self.count
    }

    /// Takes over a ticket for the lock in `control`. It counts as one more neighbour that has yet
    /// to depart, so that the block outlives it.
    pub fn withdraw(&mut self, control: Control, ticket: Ticket) {
        control.header.departed.fetch_sub(1, Relaxed);
        self.withdrawn.push((control, ticket));
    }

    pub(super) fn has_withdrawn_tickets(&self) -> bool {
        !self.withdrawn.is_empty()
    }

    /// Releases the withdrawn tickets that have been granted. Returns whether there were any.
    pub(super) fn pass_on_withdrawn_tickets(&mut self) -> bool {
        let before = self.withdrawn.len();
        self.withdrawn.retain_mut(|(control, ticket)| {
            let is_granted = control.header.lock.poll(ticket) == TicketState::Granted;
            if is_granted {
                control.header.lock.release(ticket.kind);
                control.header.departed.fetch_add(1, Release);
            }
            !is_granted
        });
        self.withdrawn.len() < before
    }

    pub(super) fn new_question(&mut self) -> u32 {
        let number = self.new_number();
        self.questions.insert(number, None);
        number
    }

    pub(super) fn answer(&mut self, question: u32, claims: Vec<Claim>) {
        self.questions.entry(question).and_modify(|answer| *answer = Some(claims));
    }

    pub fn is_answered(&self, question: u32) -> bool {
        self.questions.get(&question).is_some_and(Option::is_some)
    }

    /// Ends a question, answered or not.
    pub fn take_answer(&mut self, question: u32) -> Option<Vec<Claim>> {
        self.questions.remove(&question).flatten()
    }

    /// Has chains kept until [`stop_watching`](Self::stop_watching). Returns a number for the wait.
    pub fn start_watching(&mut self) -> u32 {
        self.watchers += 1;
        self.new_number()
    }

    pub fn stop_watching(&mut self) {
        self.watchers -= 1;
        if self.watchers == 0 {
            self.chains = FxHashMap::default();
        }
    }

    pub(super) fn receive_chain(&mut self, chain: Vec<Wait>) {
        if let (Some(first), Some(last), 1..) = (chain.first(), chain.last(), self.watchers) {
            let (key, number) =
                ((first.waiter_address, last.window, last.target), self.new_number());
            self.chains.insert(key, (number, chain));
        }
    }

    /// The chains that have come since `seen`, which this brings up to date.
    pub fn chains_since(&self, seen: &mut u32) -> Vec<Vec<Wait>> {
        let seen = std::mem::replace(seen, self.count);
        let newer = self.chains.values().filter(|(number, _)| number.wrapping_sub(seen) as i32 > 0);
        newer.map(|(_, chain)| chain.clone()).collect()
    }
}
