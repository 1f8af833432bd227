//! The requests of a channel that wait for their replies, which come in the order sent.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::lane::Loans;
use super::{Flags, Link};
use crate::error::Result;
use crate::memory::Sink;
use crate::protocol::wire::damaged;

/// A request that will get a reply, or the data of a long get in its place.
pub struct Expected {
    /// The channel's number of the last request that is complete with this one.
    pub number: u64,
    /// The credit that this request and those since the last reply have taken.
    pub cost: usize,
    pub sinks: Vec<Sink<'static>>,
    pub reply_bytes: usize,
    pub loans: Loans,
    /// The tag of its long transfer, and whether the local end is done.
    pub transfer: Option<(u16, bool)>,
    /// Whether that transfer's data stands in for the reply.
    pub is_waived: bool,
    /// Whether the origin holds the target's lock once the request is complete.
    pub holds_lock: bool,
}

#[derive(Default)]
pub struct Replies {
    /// Oldest first; the first `replied` need no more replies, and wait for a long transfer.
    expected: VecDeque<Expected>,
    replied: usize,
    /// The parts of the next reply that the target has declared void.
    void: Vec<Range<usize>>,
    /// Loans that have ended before one with a lower number, which was in another lane.
    early_loans: Vec<u64>,
}

impl Replies {
    pub fn is_empty(&self) -> bool {
        self.expected.is_empty()
    }

    #[inline(always)]
    pub fn expect(&mut self, expected: Expected) {
        self.replied += usize::from(expected.is_waived && self.replied == self.expected.len());
        self.expected.push_back(expected);
    }

    pub fn declare_void(&mut self, bytes: Range<usize>) {
        self.void.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
    }

    /// Copies a reply into the buffers of its request.
    #[inline]
    pub fn handle_reply(&mut self, mut bytes: &[u8]) -> Result<()> {
        let Some(expected) =
            self.expected.get(self.replied).filter(|e| e.reply_bytes == bytes.len())
        else {
            return damaged("a reply matches no request");
        };
        if self.void.is_empty() {
            for sink in &expected.sinks {
                sink.fill_from(bytes.split_off(..sink.bytes()).expect("sinks add up to the reply"));
            }
        } else {
            scatter_around(&expected.sinks, bytes, self.void.drain(..));
        }
        self.replied += 1;
        while self.expected.get(self.replied).is_some_and(|next| next.is_waived) {
            self.replied += 1;
        }
        Ok(())
    }

    pub fn handle_transferred(&mut self, tag: u16) {
        let expected =
            self.expected.iter_mut().find(|expected| expected.transfer == Some((tag, false)));
        expected.expect("the transfer was started here").transfer = Some((tag, true));
    }

    /// Takes the oldest request if it is complete, and tells the link's waiting threads.
    #[inline(always)]
    pub fn retire(&mut self, link: &Link) -> Option<Expected> {
        if self.replied == 0 || self.expected[0].transfer.is_some_and(|(_, is_done)| !is_done) {
            return None;
        }
        let done = self.expected.pop_front()?;
        self.replied -= 1;
        if !done.holds_lock {
            link.flags.take(Flags::LOCK_HELD);
        } else if !link.flags.load().contains(Flags::LOCK_HELD) {
            link.flags.insert(Flags::LOCK_HELD);
        }
        if !done.loans.is_empty() {
            self.end_loan(done.loans.first, link);
            done.loans
                .merged
                .iter()
                .flat_map(|loans| loans.iter())
                .for_each(|&loan| self.end_loan(loan, link));
        }
        link.acknowledged.store(done.number, Release);
        Some(done)
    }

    #[inline]
    fn end_loan(&mut self, mut loan: u64, link: &Link) {
        if loan != link.returned.load(Relaxed) + 1 {
            return self.early_loans.push(loan);
        }
        if self.early_loans.is_empty() {
            return link.returned.store(loan, Release);
        }
        self.early_loans.sort_unstable();
        let following = (loan + 1..).zip(&self.early_loans).take_while(|(a, b)| a == *b).count();
        self.early_loans.drain(..following);
        loan += following as u64;
        link.returned.store(loan, Release);
    }
}

/// Fills the sinks from `bytes`, but leaves alone those of refused accesses.
#[cold]
fn scatter_around(sinks: &[Sink<'_>], bytes: &[u8], void: impl Iterator<Item = Range<usize>>) {
    let mut void = void.peekable();
    let mut at = 0;
    for mut sink in sinks.iter().copied() {
        while sink.bytes() > 0 {
            while void.next_if(|range| range.end <= at).is_some() {}
            let (valid, until) = match void.peek() {
                Some(range) if range.start <= at => (false, range.end),
                Some(range) => (true, range.start),
                None => (true, usize::MAX),
            };
            let part = sink.split_off(until - at);
            if valid {
                part.fill_from(&bytes[at..at + part.bytes()]);
            }
            at += part.bytes();
        }
    }
}
