//! The inbox, with two slots and a ring of two lines. This is a child of the inbox's module, so
//! that it can build one from loom's atomics, for which zeroed memory will not do.

use loom::thread::{JoinHandle, yield_now};

use super::{CallBox, Inbox, InboxProbe, Reader, Stores};
use crate::loom_models::{model, spawn};
use crate::memory::{Block, Source};

/// Lengths that fit a slot, and that take two lines of the ring.
const SHORT: usize = 8;
const LONG: usize = 120;

fn empty_inbox() -> (Reader, &'static Inbox) {
    let block = Block::private(size_of::<Inbox>(), align_of::<Inbox>()).unwrap();
    let inbox = block.as_ptr().cast::<Inbox>();
    // SAFETY: the block was made for an inbox, and each model keeps it until its writers end.
    let inbox = unsafe {
        inbox.write_bytes(0, 1);
        (&raw mut (*inbox).writers).write(Default::default());
        (&raw mut (*inbox).reader).write(Default::default());
        for slot in 0..super::SLOTS as usize {
            (&raw mut (*inbox).slots[slot].stamp).write(Default::default());
            (&raw mut (*inbox).slots[slot].label).write(Default::default());
        }
        &*inbox
    };
    (Reader { block, oldest: 0, next: 0 }, inbox)
}

fn frame(from: u32, index: u16, len: usize) -> Vec<u8> {
    vec![16 * from as u8 + index as u8; len]
}

fn start_writer(inbox: &'static Inbox, from: u32, lengths: &'static [usize]) -> JoinHandle<()> {
    spawn(from as usize, move || {
        for (index, &len) in (0..).zip(lengths) {
            let frame = frame(from, index, len);
            while inbox.write(from, index, Source::of(&frame), Stores::Cached).is_none() {
                yield_now();
            }
        }
    })
}

/// Checks that frames of these lengths, from one writer for each list, arrive whole and in order.
fn delivers(preemptions: usize, lengths: &'static [&'static [usize]]) {
    model(preemptions, move || {
        let (mut reader, inbox) = empty_inbox();
        let writers: Vec<_> =
            (1..).zip(lengths).map(|(from, lengths)| start_writer(inbox, from, lengths)).collect();
        let mut read = vec![0; lengths.len()];
        for _ in lengths.concat() {
            let probe = InboxProbe { inbox, calls: CallBox::leaked() };
            while probe.shows_nothing() {
                yield_now();
            }
            let (label, number) = reader.next_if(|_| true).expect("a frame was in sight");
            let writer = label.from as usize - 1;
            let expected = frame(label.from, read[writer], lengths[writer][read[writer] as usize]);
            assert_eq!((label.tag, reader.frame(number)), (read[writer], &expected[..]));
            read[writer] += 1;
            reader.recycle();
        }
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        assert!(reader.next_if(|_| true).is_none());
    });
}

#[test]
fn racing_writers_get_slots_of_their_own() {
    delivers(2, &[&[SHORT], &[SHORT]]);
}

#[test]
fn a_slot_is_written_again_only_after_it_was_read() {
    delivers(3, &[&[SHORT; 3]]);
}

#[test]
fn the_ring_is_written_again_only_after_it_was_read() {
    delivers(3, &[&[LONG, LONG]]);
}
