//! The inbox, with real threads for its writers; and the last words of a job.

use std::io::{self, Read, Write};
use std::process::{self, Command, Stdio};
use std::thread::yield_now;
use std::{env, fs, iter};

use fastrand::Rng;

use super::abort::wait_until_read;
use super::inbox::{Inbox, Label, Position, RING_BYTES, Reader};
use crate::memory::Source;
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
        vec![random.u8(..); len]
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
        let start = reader.skip_to_near_the_wrap();
        let (inbox, frames) = (inbox_of(&reader), |from| frames(seed << 8 | u64::from(from)));
        std::thread::scope(|scope| {
            for from in 0..WRITERS {
                scope.spawn(move || {
                    let mut consumed = start;
                    for frame in frames(from).take(FRAMES_EACH) {
                        while inbox.write(from, 0, Source::of(&frame), &mut consumed).is_none() {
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
        let (inbox, mut consumed) = (inbox_of(&reader), Position::default());
        let mut fill = || {
            iter::from_fn(|| inbox.write(0, 0, Source::of(&vec![1; len]), &mut consumed)).count()
        };
        assert_eq!(fill(), room);
        reader.next_if(|_| true).unwrap();
        assert_eq!(fill(), 0);
        reader.recycle();
        assert_eq!(fill(), 1);
    }
}

#[test]
fn an_abort_waits_until_the_launcher_has_read_the_message() {
    let (mut launcher, mut stream) = io::pipe().unwrap();
    stream.write_all(b"the cause").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            launcher.read_exact(&mut [0; 9]).unwrap();
        });
        wait_until_read(&stream);
        assert_eq!(rustix::io::ioctl_fionread(&stream), Ok(0));
    });
}

/// The program has MPI built in, as if it were linked statically.
#[test]
fn finalizing_reaches_an_mpi_that_is_in_no_later_library() {
    const MAIN: &str = "int PMPI_Finalize(void) { return 42; }
                        int main(void) { return MPI_Finalize(); }";
    let program = env::temp_dir().join(format!("farside-finalize-{}", process::id()));
    let mut compiler = Command::new("cc");
    compiler.args(["-xc", "-", "-ldl", "-o"]).arg(&program).stdin(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    write!(compiler.stdin.take().unwrap(), "{}{MAIN}", include_str!("finalize.c")).unwrap();
    assert!(compiler.wait().unwrap().success());
    let status = Command::new(&program).status().unwrap();
    fs::remove_file(program).unwrap();
    assert_eq!(status.code(), Some(42));
}
