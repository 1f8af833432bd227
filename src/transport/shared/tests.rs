//! The inbox, with real threads for its writers.

use std::iter;
use std::thread::yield_now;

use fastrand::Rng;

use super::CallBox;
use super::inbox::{Inbox, Label, RING_BYTES, Reader};
use super::kernel::ProcessName;
use super::neighbours::{Neighbour, Neighbours, Parcel};
use super::stores::Stores;
use crate::memory::{Doorbell, Source};
use crate::protocol::wire::{Body, Closing, Envelope, Message};
use crate::protocol::{Output, Outputs, WindowId};
use crate::testing::for_each_seed;

const WRITERS: u32 = 3;
const FRAMES_EACH: usize = 1500;

/// Mostly frames that fit a slot, and now and then the longest allowed.
fn frames(seed: u64) -> impl Iterator<Item = Vec<u8>> {
    let mut random = Rng::with_seed(seed);
    iter::repeat_with(move || {
        let len = match random.u8(..100) {
            0 => u16::MAX.into(),
            1..20 => random.usize(..20_000),
            _ => random.usize(..130),
        };
        let mut frame = vec![0; len];
        random.fill(&mut frame);
        frame
    })
}

fn inbox_of(reader: &Reader) -> &'static Inbox {
    // SAFETY: every test keeps its reader until its writers have finished.
    unsafe { Inbox::map(reader.location()) }.unwrap()
}

#[test]
fn each_writers_frames_arrive_whole_and_in_order_across_every_wrap() {
    for_each_seed(3, |seed| {
        let mut reader = Reader::new().unwrap();
        reader.skip_to_near_the_wrap();
        let (inbox, frames) = (inbox_of(&reader), |from| frames(seed << 8 | u64::from(from)));
        std::thread::scope(|scope| {
            for from in 0..WRITERS {
                scope.spawn(move || {
                    for (index, frame) in frames(from).take(FRAMES_EACH).enumerate() {
                        let stores = [Stores::Cached, Stores::Streamed][index % 2];
                        while inbox.write(from, 0, Source::of(&frame), stores).is_none() {
                            yield_now();
                        }
                    }
                });
            }
            let (mut expected, mut wrong) = (Vec::from_iter((0..WRITERS).map(frames)), 0);
            for _ in 0..WRITERS as usize * FRAMES_EACH {
                let arrival = || reader.next_if(|_| true).ok_or_else(yield_now).ok();
                let (Label { from, .. }, number) =
                    iter::repeat_with(arrival).flatten().next().unwrap();
                // A panic here would leave the writers waiting for room.
                wrong +=
                    usize::from(reader.frame(number) != expected[from as usize].next().unwrap());
                reader.recycle();
            }
            assert_eq!((wrong, reader.next_if(|_| true).is_some()), (0, false));
        });
    });
}

#[test]
fn a_full_inbox_refuses_a_frame_until_one_is_recycled() {
    for (len, room) in [(8, 1024), (4096, RING_BYTES as usize / 4096)] {
        let mut reader = Reader::new().unwrap();
        let inbox = inbox_of(&reader);
        let fill = || {
            iter::from_fn(|| inbox.write(0, 0, Source::of(&vec![1; len]), Stores::Cached)).count()
        };
        assert_eq!(fill(), room);
        reader.next_if(|_| true).unwrap();
        assert_eq!(fill(), 0);
        reader.recycle();
        assert_eq!(fill(), 1);
    }
}

#[test]
fn no_neighbour_copies_by_the_kernel_once_the_owner_has_halted() {
    let reader = Reader::new().unwrap();
    assert!(inbox_of(&reader).unless_halted(|| true));
    reader.halt_kernel_copies();
    assert!(!inbox_of(&reader).unless_halted(|| unreachable!()));
}

/// A neighbour that has been sent a request: its inbox, the way to it, and its doorbell.
fn neighbour_with_frame(envelope: Envelope) -> (Reader, Neighbours, &'static Doorbell) {
    let (reader, doorbell) = (Reader::new().unwrap(), &*Box::leak(Box::<Doorbell>::default()));
    let (inbox, calls, process) = (inbox_of(&reader), CallBox::leaked(), ProcessName::own());
    let mut neighbours =
        Neighbours::new(0, [Neighbour { address: 1, inbox, calls, doorbell, process }]);
    let mut out = Outputs::default();
    out.send(1, WindowId(0), Message::Request(envelope, Body::Records(&[])));
    let Some(Output::Frame { frame, .. }) = out.queue.pop_front() else { unreachable!() };
    neighbours.send(1, Parcel::Frame(frame), &mut out.pool);
    (reader, neighbours, doorbell)
}

/// Waking a thread takes microseconds from both ranks, and ranks seldom reach a fence together.
#[test]
fn a_neighbour_is_woken_only_for_a_frame_that_cannot_wait_for_it() {
    let rings = |closing, wants_reply| {
        let (_reader, mut neighbours, doorbell) =
            neighbour_with_frame(Envelope { closing, wants_reply, ..Envelope::default() });
        (0..3).for_each(|_| neighbours.nudge());
        doorbell.rings()
    };
    for closing in [Closing::Complete, Closing::Fence(None), Closing::Fence(Some(3))] {
        assert_eq!([rings(Some(closing), false), rings(Some(closing), true)], [0, 1]);
    }
    assert_eq!([rings(None, false), rings(Some(Closing::Unlock), false)], [1, 1]);
}

#[test]
fn a_neighbour_is_woken_for_a_frame_only_once_its_kernel_copy_is_over() {
    let (mut reader, mut neighbours, doorbell) = neighbour_with_frame(Envelope::default());
    let mut rings = || {
        (0..3).for_each(|_| neighbours.nudge());
        doorbell.rings()
    };
    assert_eq!([reader.seeming_busy(&mut rings), rings()], [0, 1]);
}

#[test]
fn a_neighbour_that_has_long_been_polling_is_woken_later_and_once() {
    let nudges_until_woken = |prompt_calls| {
        let (_reader, mut neighbours, doorbell) = neighbour_with_frame(Envelope::default());
        neighbours.watch_call(1, prompt_calls);
        let rings = [(); 20].map(|()| {
            neighbours.nudge();
            doorbell.rings()
        });
        assert_eq!(rings.last(), Some(&1));
        rings.partition_point(|&rings| rings == 0)
    };
    assert_eq!([0, 100, 1100, 1 << 40].map(nudges_until_woken), [1, 1, 3, 7]);
}
