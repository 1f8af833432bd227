//! The wire format, and an endpoint that is fed damaged frames.

use std::num::NonZeroU32;
use std::sync::Arc;

use fastrand::Rng;

use super::wire::{
    self, Action, Body, Closing, Envelope, Extent, Fault, HEADER, Long, Message, Opening, Place,
    Record,
};
use super::{
    BarrierKind, Dispatch, Endpoint, LaneBudget, Link, LongBuffer, LongTransfer, Output, Ranks,
    Tags, WindowId,
};
use crate::error::Error;
use crate::memory::{Element, Entry, Kernel, Op, Run, SIGNALS, Source};
use crate::raw::Flavor;
use crate::sync::{LockKind, thread};
use crate::testing::{Blueprint, Buffer, Form, TINY, for_each_seed, random_bytes, routings};

const WINDOW: WindowId = WindowId(0);
const WINDOW_BYTES: usize = 200;

/// A record's action, list, and items with their payloads.
type Written = (Action, Vec<Entry>, Vec<(Run, Vec<u8>)>);

/// A record whose items lie in or near the window that starts at `base`.
fn random_record(random: &mut Rng, base: isize) -> Written {
    let kernel = Kernel::new([Op::Sum, Op::NoOp][random.usize(..2)], Element::U32).unwrap();
    let (accumulate, fetch) = (Action::Accumulate(kernel), Action::GetAccumulate(kernel));
    let check = Action::Check { is_first: random.bool() };
    let actions = [Action::Put, Action::Get, accumulate, fetch, Action::Swap, check];
    let action = random.choice(actions).unwrap();
    let count = if action == Action::Swap { 1 } else { random.usize(1..=2) };
    let stride = if count == 1 { 0 } else { random.isize(-40..40) };
    let len = 4 * random.usize(1..=3);
    let is_listed =
        count == 1 && !matches!(action, Action::Swap | Action::Check { .. }) && random.bool();
    let entry = |_| Entry { offset: random.i32(-40..40), len: 4 };
    let list = (0..if is_listed { len / 4 } else { 0 }).map(entry).collect();
    let item = |_| {
        let offset = base + random.isize(0..WINDOW_BYTES as isize + 10);
        (Run { offset, len, count, stride }, random_bytes(random, action.payload(len * count)))
    };
    (action, list, (0..3 - count).map(item).collect())
}

fn append_record(frame: &mut Vec<u8>, (action, list, items): &Written) {
    let place =
        Place { run: items[0].0, list, guard: NonZeroU32::new(items[0].0.offset as u32 % 3) };
    frame.reserve(wire::OVERHEAD + size_of_val(place.list));
    let head = wire::open_record(frame, action.key(place), place);
    for (run, payload) in items {
        frame.extend(wire::item_offset(*run));
        frame.extend(payload);
    }
    wire::close_record(frame, head);
}

fn random_message<'a>(random: &mut Rng, base: isize, bytes: &'a mut Vec<u8>) -> Message<'a> {
    let locks = [LockKind::Shared, LockKind::Exclusive].map(Opening::Lock);
    let closings =
        [Closing::Unlock, Closing::Complete, Closing::Fence(None), Closing::Fence(Some(2))];
    let closing = closings.get(random.usize(..20)).copied();
    let envelope = Envelope {
        opening: [locks[0], locks[1], Opening::Start].get(random.usize(..12)).copied(),
        closing,
        signal: (random.bool() && closing != Some(closings[3]))
            .then(|| random.u16(..SIGNALS as u16)),
        wants_reply: random.bool(),
        wants_credit: random.bool(),
        stamp: u32::from(random.u8(..10) == 0),
    };
    let (start, end) = (random.u32(..20), random.u32(..20));
    match random.u8(..16) {
        0 | 1 => {
            bytes.resize([0, 16][random.usize(..2)], 7);
            Message::Reply(bytes)
        }
        2 => Message::Fault(Fault { start: 1, end: 2, reply_start: start, reply_end: end }),
        3 => Message::Barrier { kind: BarrierKind::Plain, round: start as u8 },
        4 => {
            let others = [Message::Withdraw, Message::Withdrawn, Message::Credit(end.into())];
            random
                .choice(
                    [Message::AskExtent, Message::AskClaims(start)]
                        .into_iter()
                        .chain(others)
                        .collect::<Vec<_>>(),
                )
                .unwrap()
        }
        5 => Message::Extent(Extent { bytes: start as usize, unit: 1 }),
        6 => [Message::Claims(start, bytes), Message::Waits(bytes), Message::Note(bytes)]
            [random.usize(..3)],
        7 | 8 => {
            let offset = base as u64 + random.u64(..WINDOW_BYTES as u64);
            let (tag, is_get) = (random.u16(1..4), random.u16(..2));
            Message::Request(
                envelope,
                Body::Long(Long {
                    offset,
                    len: 1 + 5 * end,
                    guard: NonZeroU32::new(start % 3),
                    tag,
                    is_get,
                }),
            )
        }
        _ => {
            (0..random.u8(..3)).for_each(|_| append_record(bytes, &random_record(random, base)));
            Message::Request(envelope, Body::Records(bytes))
        }
    }
}

fn encoded(message: Message<'_>) -> Vec<u8> {
    let mut frame = vec![0; HEADER];
    message.encode(WINDOW, &mut frame);
    frame
}

#[test]
fn a_message_decodes_to_itself() {
    for_each_seed(2000, |seed| {
        let bytes = &mut Vec::new();
        let message = random_message(&mut Rng::with_seed(seed), 0, bytes);
        assert_eq!(Message::decode(&encoded(message)), Ok((WINDOW, message)));
    });
}

#[test]
fn a_record_decodes_to_itself_and_no_part_of_it_does() {
    for_each_seed(2000, |seed| {
        let (written, mut bytes) = (random_record(&mut Rng::with_seed(seed), 5 << 32), Vec::new());
        append_record(&mut bytes, &written);
        let record = Record::take(&mut &bytes[..]).unwrap();
        let Run { len, count, .. } = record.run;
        let items = record.items(len, count, record.action.payload(len * count), 0);
        let items = items.map(|(run, bytes)| (run, bytes.to_vec())).collect();
        let entry = |run: Run| Entry { offset: run.offset as i32, len: run.len as u32 };
        assert_eq!((record.action, record.listed_blocks(0).map(entry).collect(), items), written);
        assert!((0..bytes.len()).all(|len| Record::take(&mut &bytes[..len]).is_err()));
    });
}

fn damage(random: &mut Rng, frame: &mut Vec<u8>) {
    let at = random.usize(..frame.len());
    match random.u8(..8) {
        0 => frame.truncate(at),
        1 => frame.extend(random_bytes(random, at)),
        2 => frame[at] ^= 1 << random.u8(..8),
        3 => frame[at] = random.u8(..),
        4 => frame[at..].iter_mut().take(random.usize(1..=8)).for_each(|byte| *byte = !0),
        _ => {}
    }
}

/// An endpoint, and its link to rank 1.
fn rank_0_of_3() -> (Endpoint, Arc<Link>) {
    let routing = routings(3, 1, TINY, 1 << 20).remove(0);
    let lanes = Arc::new(LaneBudget::new(&routing));
    let link = Arc::new(Link::new(WINDOW, 1, &routing, lanes.clone()));
    (Endpoint::new(routing, lanes, Tags::new(2)), link)
}

/// Plays the transport: fills each long receive, and reports transfers done.
fn drain(endpoint: &mut Endpoint) -> Result<(), Error> {
    while let Some(output) = endpoint.poll_output() {
        match output {
            Output::Frame { frame, .. } => {
                assert!(frame.len() <= TINY.frame);
                endpoint.pool().sent(frame);
            }
            Output::Send(transfer, source) => {
                source.span().append_to(&mut Vec::new());
                endpoint.handle_transferred(transfer)?;
            }
            Output::Receive(transfer, sink) => {
                sink.span().fill_from(&vec![0x11; sink.span().bytes()]);
                endpoint.handle_transferred(transfer)?;
            }
            Output::Discard(transfer) => endpoint.handle_transferred(transfer)?,
        }
    }
    Ok(())
}

#[test]
fn a_damaged_frame_is_an_error_and_never_a_panic_or_a_wild_write() {
    for_each_seed(10_000, |seed| {
        let random = &mut Rng::with_seed(seed);
        let flavor = if random.bool() { Flavor::Dynamic } else { Flavor::Existing };
        let extents = vec![Extent { bytes: WINDOW_BYTES, unit: 1 }; 3];
        let part = Blueprint { flavor, extents, ..Blueprint::new(3, 1) }.parts().swap_remove(0);
        let base = if flavor == Flavor::Dynamic { part.attach_all() } else { 0 };
        let (mut endpoint, link) = rank_0_of_3();
        endpoint.register(part.local.clone()).unwrap();

        // A get is outstanding, so that replies and faults have something to damage.
        let fetched = Buffer::new(Form::bytes(16), &[]);
        let _ = link.issue(thread::current(), Action::Get, Run::block(0, 16).into(), |item| {
            item.expect(fetched.sink());
        });
        endpoint.send(&link, Dispatch::FLUSH, thread::current());

        let mut step = || {
            let mut frame = encoded(random_message(random, base, &mut Vec::new()));
            damage(random, &mut frame);
            endpoint.handle_frame(random.u32(1..=2), &frame)?;
            match random.u8(..8) {
                0 => endpoint.post(WINDOW, [random.u32(1..=2)]),
                1 => endpoint.finish_fence(WINDOW),
                2 => endpoint.poll_locks().map(drop),
                _ => drain(&mut endpoint),
            }
        };
        let result = (0..30).try_for_each(|_| step());
        std::assert_matches!(result, Ok(()) | Err(Error::Protocol(_)));
        // Both check the bytes around them.
        part.memory.contents();
        fetched.contents(16);
    });
}

#[test]
fn a_link_is_not_idle_while_a_long_transfer_has_pieces_to_send() {
    let part = Blueprint::new(3, 1).parts().swap_remove(0);
    let (mut endpoint, link) = rank_0_of_3();
    endpoint.register(part.local.clone()).unwrap();
    assert!(link.seems_idle());
    let buffer = LongBuffer::Put(Source::of(&[0; 4 * TINY.long_piece]));
    endpoint.send_long(&link, LongTransfer { buffer, offset: 0, guard: None }, thread::current());
    assert!(!link.seems_idle());
}

#[test]
fn a_peer_in_a_barrier_waits_for_no_window_of_another_network() {
    let [own, foreign] = [(); 2].map(|()| Blueprint::new(2, 1).parts().swap_remove(0));
    assert_eq!(own.local.id, foreign.local.id);
    let (mut endpoint, kind) = (rank_0_of_3().0, BarrierKind::Plain);
    endpoint.register(own.local.clone()).unwrap();
    endpoint.handle_frame(1, &encoded(Message::Barrier { kind, round: 0 })).unwrap();
    assert!(endpoint.has_unmet_peer(&own.local, kind));
    assert!(!endpoint.has_unmet_peer(&foreign.local, kind));
}

#[test]
fn ranks_map_to_their_addresses_and_back() {
    for_each_seed(1000, |seed| {
        let random = &mut Rng::with_seed(seed);
        let (first, step, len) = (random.u32(100..200), random.u32(1..5), random.u32(1..20));
        let mut addresses: Vec<_> = (0..len).map(|rank| first + rank * step).collect();
        let order = random.u8(..3);
        match order {
            0 => {}
            1 => addresses.reverse(),
            _ => random.shuffle(&mut addresses),
        }
        let ranks = Ranks::new(&addresses);
        assert!(order == 2 || matches!(ranks, Ranks::Spaced { .. }), "an even group needs no list");
        assert_eq!((ranks.len(), ranks.rank_of(first - 1)), (len, None));
        for (rank, address) in (0..).zip(addresses) {
            assert_eq!((ranks.address(rank), ranks.rank_of(address)), (address, Some(rank)));
        }
    });
}
