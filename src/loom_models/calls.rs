//! Calls to a neighbour's box.

use loom::thread::yield_now;

use super::{Call, CallBox};
use crate::loom_models::{model, spawn};
use crate::memory::Run;
use crate::protocol::wire::Action;
use crate::protocol::{CallRequest, WindowId};

fn start(calls: &'static CallBox, window: u64) -> Option<Call> {
    let (window, action, run) = (WindowId(window), Action::Get, Run::block(0, 1));
    Some(calls.reserve()?.ask(CallRequest { window, action, run, is_streamed: false }, |_| {}))
}

fn reply_to(call: Call) -> u8 {
    while !call.is_over() {
        yield_now();
    }
    let mut byte = 0;
    assert!(call.finish(|reply| byte = reply[0]));
    byte
}

/// Answers with the name of the call's window, and returns whether there was one.
fn try_answer(calls: &CallBox) -> bool {
    let serve = |request: CallRequest, _: &[u8], reply: &mut [u8]| {
        reply[0] = request.window.0 as u8;
        true
    };
    calls.answer(serve).unwrap()
}

fn answer(calls: &CallBox) {
    while !try_answer(calls) {
        yield_now();
    }
}

#[test]
fn a_call_is_taken_back_or_served_but_never_both() {
    model(3, || {
        let calls = CallBox::leaked();
        let call = start(calls, 1).unwrap();
        let target = spawn(1, move || try_answer(calls));
        let is_served = !call.take_back() && reply_to(call) == 1;
        assert_eq!(target.join().unwrap(), is_served);
    });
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
