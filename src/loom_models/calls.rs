//! Calls to a neighbour's box.

use loom::thread::yield_now;

use super::{Call, CallBox, CallRequest};
use crate::loom_models::{model, spawn};
use crate::memory::{Run, Sink, Source};
use crate::protocol::WindowId;
use crate::protocol::wire::Action;

fn start(calls: &'static CallBox, window: u64) -> Option<Call> {
    let (window, nothing) = (WindowId(window), Source::of(&[]));
    let (action, run) = (Action::Get, Run::block(0, 1));
    calls.call(&CallRequest { window, action, run, expected: nothing, input: nothing })
}

fn reply_to(call: Call) -> u8 {
    while !call.is_over() {
        yield_now();
    }
    let mut reply = [0];
    assert!(call.finish(Some(Sink::of(&mut reply))));
    reply[0]
}

/// Waits for a call, and answers with the name of its window.
fn answer(calls: &CallBox) {
    let echo = |window: WindowId, _: &[u8]| Ok(Some(&[[0], [1], [2]][window.0 as usize][..]));
    // SAFETY: only the model's first thread answers.
    while !unsafe { calls.answer(echo) }.unwrap() {
        yield_now();
    }
}

#[test]
fn a_caller_gets_its_own_answer_or_finds_the_box_taken() {
    model(3, || {
        let calls = CallBox::leaked();
        let first = spawn(1, move || start(calls, 1).map(reply_to));
        answer(calls);
        if let Some(second) = start(calls, 2) {
            answer(calls);
            assert_eq!(reply_to(second), 2);
        }
        assert_eq!(first.join().unwrap(), Some(1));
    });
}
