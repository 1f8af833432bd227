//! Applies the records of a request to the target's memory.

use std::num::NonZeroU32;

use super::bulk::serve_bulk;
use crate::error::Result;
use crate::memory::{MAX_SWAP_BYTES, Run, Sink, Source, Update, View};
use crate::protocol::LocalWindow;
use crate::protocol::wire::{Action, Bulk, Fault, Guard, HEADER, Record, damaged};
use crate::sync::thread;

/// From this many words in a record on, it pays to lock a relaxed gate, even though this rank's own
/// threads then lose their CPU atomics for a while.
const MANY_WORDS: usize = 64;

/// The memory of an item is prefetched this many items before it is applied.
const PREFETCHED_ITEMS: usize = 24;

/// What serving a request leaves to send back.
#[derive(Default)]
pub struct Response {
    /// A reply frame in the making.
    pub reply: Vec<u8>,
    pub faults: Vec<Fault>,
}

impl Response {
    /// Notes a refused access, and pads the reply where its bytes would have been. `run` is `None`
    /// if the origin learns the reason in another way.
    #[cold]
    pub fn refuse(&mut self, run: Option<Run>, reply_bytes: usize) {
        // The origin reports only the first, but must know every hole in the reply.
        let is_first = run.is_some() && self.faults.iter().all(|fault| fault.start == fault.end);
        if reply_bytes > 0 || is_first {
            let (bounds, at) = (run.map_or(0..0, |run| run.bounds()), self.reply.len() - HEADER);
            self.faults.push(Fault {
                start: bounds.start as i64,
                end: bounds.end as i64,
                reply_start: at as u32,
                reply_end: (at + reply_bytes) as u32,
            });
            self.reply.resize(self.reply.len() + reply_bytes, 0);
        }
    }
}

/// Which of an origin's operations are refused whatever they access.
#[derive(Default)]
pub struct Refusals {
    /// All, because the origin does not hold the lock that it has asked for.
    pub all: bool,
    /// The guards whose latest operation has failed a check.
    guards: Vec<NonZeroU32>,
}

impl Refusals {
    #[inline]
    pub fn include(&self, guard: Guard) -> bool {
        self.all || guard.is_some_and(|guard| self.guards.contains(&guard))
    }
}

/// `longest_reply` bounds what a damaged request can make the target allocate.
pub fn serve(
    local: &LocalWindow,
    mut records: &[u8],
    longest_reply: usize,
    refusals: &mut Refusals,
    response: &mut Response,
) -> Result<()> {
    let view = &mut local.exposed.view();
    while !records.is_empty() {
        if Bulk::is_next(records) {
            serve_bulk(local, view, &mut records, longest_reply, refusals, response)?;
            continue;
        }
        let record = Record::take(&mut records)?;
        let fetched = record
            .action
            .reply(record.run.len * record.run.count)
            .saturating_mul(record.item_count);
        if fetched > longest_reply - response.reply.len() {
            return damaged("its reply would be longer than a frame");
        }
        if record.action == (Action::Check { is_first: true }) {
            refusals.guards.retain(|&guard| Some(guard) != record.guard);
        }
        if refusals.include(record.guard) {
            response.refuse(None, fetched);
        } else if !(try_lone(local, &record, view, &mut response.reply)
            || apply(local, record, view, response))
        {
            refusals.guards.extend(record.guard);
        }
    }
    Ok(())
}

/// Applies a record of one block if that is exposed, and returns whether it did. Operations that
/// differ from each other come that way, and the loops below would take long to begin.
#[inline(always)]
fn try_lone(
    local: &LocalWindow,
    record: &Record<'_>,
    view: &mut View<'_>,
    reply: &mut Vec<u8>,
) -> bool {
    let Some((run, payload)) = record.lone_block() else { return false };
    let Some(target) = view.resolve(run) else { return false };
    match record.action {
        Action::Put => target.fill_from(payload),
        Action::Get => target.append_to(reply),
        Action::Check { .. } => {}
        // Making room for a long reply would fill it twice.
        action if action.reply(run.len) > MAX_SWAP_BYTES => return false,
        action => {
            let old = action.fetches().then(|| target.room_in(reply));
            apply_atomic(local, action, target, payload, old);
        }
    }
    true
}

/// Does the atomic that an item stands for, by itself. `old` is the place for its reply.
#[inline(always)]
pub(super) fn apply_atomic(
    local: &LocalWindow,
    action: Action,
    target: Sink<'_>,
    payload: &[u8],
    old: Option<Sink<'_>>,
) {
    let (gate, users) = (&local.own.control.header.gate, &local.gate_users);
    gate.update(users, thread::current(), target, update(action, target, payload, old));
}

/// Returns whether every item was exposed. It takes a copy of the record, so that the caller's need
/// not be in memory.
#[inline(never)]
fn apply(
    local: &LocalWindow,
    record: Record<'_>,
    view: &mut View<'_>,
    response: &mut Response,
) -> bool {
    let record = &record;
    macro_rules! each {
        ($action:expr, $apply:expr) => {
            each(
                record,
                $action,
                view,
                response,
                #[inline(always)]
                $apply,
            )
        };
    }
    let (gate, gate_users, action) =
        (&local.own.control.header.gate, &local.gate_users, record.action);
    let Run { len, count, .. } = record.run;
    let element = action.kernel().map_or(len, |kernel| kernel.element().size());
    let are_words = count == 1 && len == element && len <= size_of::<u64>();
    match action {
        _ if record.is_listed() && action.is_copy() && !view.is_dynamic() => {
            let memory = view.resolve(Run::block(0, local.own.extent.bytes));
            let mut copy = || memory.is_some_and(|memory| copy_listed(record, memory, response));
            if action.kernel().is_some() { gate.exclusive(gate_users, |_| copy()) } else { copy() }
        }
        Action::Put => each!(Action::Put, |target, payload, _| target.fill_from(payload)),
        Action::Get => each!(Action::Get, |target, _, reply| target.append_to(reply)),
        Action::Check { .. } => each!(action, |_, _, _| {}),
        // Neighbours that are using CPU atomics on this memory go on doing so.
        _ if are_words
            && gate.is_relaxed()
            && (!gate_users.neighbours.is_empty() || record.item_count < MANY_WORDS) =>
        {
            each!(action, |target, payload, reply| {
                let old = action.fetches().then(|| target.room_in(reply));
                apply_atomic(local, action, target, payload, old);
            })
        }
        Action::Accumulate(kernel) => gate.hold(gate_users, are_words, |exclusive| {
            kernel.specialised(
                #[inline(always)]
                |kernel| {
                    each!(Action::Accumulate(kernel), |target, payload, _| exclusive
                        .combine(kernel, target, payload))
                },
            )
        }),
        Action::GetAccumulate(kernel) => gate.hold(gate_users, are_words, |exclusive| {
            each!(action, |target, payload, reply| {
                target.append_to(reply);
                if action.carries() {
                    exclusive.combine(kernel, target, payload);
                }
            })
        }),
        Action::Swap => gate.hold(gate_users, are_words, |exclusive| {
            each!(Action::Swap, |target, payload, reply| {
                let old = Some(target.room_in(reply));
                exclusive.apply(target, update(Action::Swap, target, payload, old));
            })
        }),
    }
}

/// Does the copies of a listed record on all the `memory` of a window, in one tight loop.
fn copy_listed(record: &Record<'_>, memory: Sink<'_>, response: &mut Response) -> bool {
    let (action, len, mut are_exposed) = (record.action, record.run.len, true);
    for (whole, payload) in record.items(len, 1, action.payload(len), 0) {
        let (blocks, filled) = (record.entries(), response.reply.len());
        response.reply.resize(filled + action.reply(len), 0);
        let is_exposed = match action.carries() {
            true => memory.scatter_from(whole.offset, blocks, payload),
            false => memory.gather_into(whole.offset, blocks, &mut response.reply[filled..]),
        };
        if !is_exposed {
            response.reply.truncate(filled);
            response.refuse(Some(whole), action.reply(len));
            are_exposed = false;
        }
    }
    are_exposed
}

/// The atomic that an item stands for. `old` is the place for its reply, if it has one.
#[inline]
fn update<'a>(
    action: Action,
    target: Sink<'_>,
    payload: &'a [u8],
    old: Option<Sink<'a>>,
) -> Update<'a> {
    match (action.kernel(), old) {
        // An operation that carries nothing does not read its operand.
        (Some(kernel), Some(place)) if !action.carries() => {
            Update::Combine { kernel, operand: place.as_source(), old }
        }
        (Some(kernel), _) => Update::Combine { kernel, operand: target.matching(payload), old },
        (None, _) => {
            let (expected, new) = payload.split_at(target.bytes());
            let (expected, new) = (Source::of(expected), Source::of(new));
            Update::Swap { expected, new, old: old.expect("a compare-and-swap fetches") }
        }
    }
}

/// Calls `apply` with the memory and payload of each item that is exposed, and with the reply.
/// Returns whether all were.
#[inline(always)]
fn each(
    record: &Record<'_>,
    action: Action,
    view: &mut View<'_>,
    response: &mut Response,
    apply: impl Fn(Sink<'_>, &[u8], &mut Vec<u8>),
) -> bool {
    let mut are_exposed = true;
    // Macros, so that words get loops of their own in which every length is a constant.
    macro_rules! block {
        ($run:expr, $payload:expr) => {
            match view.resolve($run) {
                Some(target) => apply(target, $payload, &mut response.reply),
                None => {
                    response.refuse(Some($run), action.reply($run.len * $run.count));
                    are_exposed = false;
                }
            }
        };
    }
    macro_rules! items {
        ($len:expr, $count:expr) => {{
            let items =
                |skipped| record.items($len, $count, action.payload($len * $count), skipped);
            let mut ahead = items(PREFETCHED_ITEMS);
            for (run, payload) in items(0) {
                ahead.next().inspect(|(run, _)| view.prefetch(run.offset, action.carries()));
                block!(run, payload);
            }
        }};
    }
    match (record.run.len, record.run.count) {
        (len, _) if record.is_listed() => {
            for (whole, mut payloads) in record.items(len, 1, action.payload(len), 0) {
                // In any other window the origin has checked the range.
                if view.is_dynamic()
                    && let Some(run) =
                        record.listed_blocks(whole.offset).find(|&run| !view.exposes(run))
                {
                    response.refuse(Some(run), action.reply(len));
                    are_exposed = false;
                    continue;
                }
                for run in record.listed_blocks(whole.offset) {
                    let payload = payloads.split_off(..action.payload(run.len));
                    block!(run, payload.expect("the blocks add up"));
                }
            }
        }
        (8, 1) => items!(8, 1),
        (len, 1) => items!(len, 1),
        (len, count) => items!(len, count),
    }
    are_exposed
}
