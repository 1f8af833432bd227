//! Applies the records of a request to the target's memory.

use super::Site;
use super::wire::{Action, Fault, HEADER, Record, damaged};
use crate::error::Result;
use crate::memory::{Run, Sink, Source, Update, View};

/// What serving a request leaves to send back.
pub struct Response {
    /// A reply frame in the making.
    pub reply: Vec<u8>,
    pub faults: Vec<Fault>,
}

impl Response {
    /// Notes a refused access, and pads the reply where its bytes would have been.
    #[cold]
    pub fn refuse(&mut self, run: Run, reply_bytes: usize) {
        // The origin reports only the first, but must know every hole in the reply.
        if reply_bytes > 0 || self.faults.is_empty() {
            let (bounds, at) = (run.bounds(), self.reply.len() - HEADER);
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

/// `longest_reply` bounds what a damaged request can make the target allocate.
pub fn serve(
    site: &Site,
    mut records: &[u8],
    longest_reply: usize,
    response: &mut Response,
) -> Result<()> {
    let view = &mut site.exposed.view();
    let gate = &site.own.control.header.gate;
    while !records.is_empty() {
        let record = &Record::take(&mut records)?;
        let fetched = record.action.reply(record.run.len * record.run.count);
        if fetched > 0
            && fetched.saturating_mul(record.item_count()) > longest_reply - response.reply.len()
        {
            return damaged("its reply would be longer than a frame");
        }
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
        match record.action {
            Action::Put => each!(Action::Put, |target, payload, _| target.fill_from(payload)),
            Action::Get => each!(Action::Get, |target, _, reply| target.append_to(reply)),
            action @ Action::Accumulate(kernel) => gate.exclusive(&site.party, |exclusive| {
                each!(action, |target, payload, _| exclusive.combine(kernel, target, payload));
            }),
            action @ Action::GetAccumulate(kernel) => gate.exclusive(&site.party, |exclusive| {
                each!(action, |target, payload, reply| {
                    target.append_to(reply);
                    if action.carries() {
                        exclusive.combine(kernel, target, payload);
                    }
                });
            }),
            Action::Swap => gate.exclusive(&site.party, |exclusive| {
                each!(Action::Swap, |target, payload, reply| {
                    let (expected, new) = payload.split_at(target.bytes());
                    let (expected, new) = (Source::of(expected), Source::of(new));
                    exclusive
                        .apply(target, Update::Swap { expected, new, old: target.room_in(reply) });
                });
            }),
            Action::Probe => {
                let items = record.items(record.run.len, record.run.count, 0);
                response.reply.extend(items.map(|(run, _)| u8::from(view.resolve(run).is_some())));
            }
        }
    }
    Ok(())
}

/// Calls `apply` with the memory and payload of each item that is exposed, and with the reply.
#[inline(always)]
fn each(
    record: &Record<'_>,
    action: Action,
    view: &mut View<'_>,
    response: &mut Response,
    apply: impl Fn(Sink<'_>, &[u8], &mut Vec<u8>),
) {
    // Macros, so that words get loops of their own in which every length is a constant.
    macro_rules! visit {
        ($run:expr, $payload:expr) => {
            match view.resolve($run) {
                Some(target) => apply(target, $payload, &mut response.reply),
                None => response.refuse($run, action.reply($run.len * $run.count)),
            }
        };
    }
    macro_rules! items {
        ($len:expr, $count:expr) => {
            for (run, payload) in record.items($len, $count, action.payload($len * $count)) {
                visit!(run, payload);
            }
        };
    }
    match (record.run.len, record.run.count) {
        (len, _) if record.is_listed() => {
            for (whole, mut payloads) in record.items(len, 1, action.payload(len)) {
                for run in record.listed_blocks(whole.offset) {
                    let payload = payloads.split_off(..action.payload(run.len));
                    visit!(run, payload.expect("the blocks add up"));
                }
            }
        }
        (8, 1) => items!(8, 1),
        (len, 1) => items!(len, 1),
        (len, count) => items!(len, count),
    }
}
