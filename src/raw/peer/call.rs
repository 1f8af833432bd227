//! Making a call: an operation that a neighbour answers in its box, while the thread waits.

use super::{Buffers, Remote};
use crate::error::Result;
use crate::protocol::{CallRequest, Link, LongBuffer, Route};
use crate::raw::context::WindowContext;
use crate::sync::OnceLock;
use crate::sync::thread::Tally;
use crate::transport::{CallBox, Transport};

/// After so many polls, a neighbour that leaves a call unanswered may be woken.
const WATCHED_AFTER: u64 = if cfg!(test) { 4 } else { 32 };
/// After so many polls a call goes as a frame instead, so that no operation waits long for a target
/// which is stopped. That is time enough to wake one which computes.
const PATIENCE: u64 = if cfg!(test) { 8 } else { 8192 };

/// What an origin keeps for its calls to one neighbour.
#[derive(Default)]
pub(super) struct Caller {
    calls: OnceLock<&'static CallBox>,
    delay: Delay,
    /// The calls since the last that had to be watched.
    prompt_calls: Tally,
}

/// For how many polls a caller does not look for its answer. A look takes the line away from the
/// target, which has to fetch it again if it is just answering.
#[derive(Default)]
struct Delay(Tally);

impl Delay {
    /// It grows by a poll when an answer is late, and shrinks by one after so many that are not.
    const IN_TIME: u64 = 64;
    /// An answer that takes longer gains little from it.
    const MOST_POLLS: u64 = 6;

    #[inline]
    fn polls(&self) -> u64 {
        self.0.get() / Self::IN_TIME
    }

    #[inline]
    fn learn(&self, was_in_time: bool) {
        self.0.set(match was_in_time {
            true => self.0.get().saturating_sub(1),
            false => (self.polls() + 2).min(Self::MOST_POLLS + 1) * Self::IN_TIME - 1,
        });
    }
}

impl Remote<'_> {
    /// Returns whether the neighbour has done the operation.
    #[inline(always)]
    pub(super) fn call(
        self,
        caller: &Caller,
        request: CallRequest,
        buffers: impl Buffers,
    ) -> Result<bool> {
        let Self { context, rank, link, .. } = self;
        let Some(reservation) = self.call_box(caller)?.and_then(CallBox::reserve) else {
            return Ok(false);
        };
        let call = reservation.ask(
            request,
            #[inline(always)]
            |payload| match request.is_streamed.then(|| buffers.whole(request.action)) {
                Some(Some(LongBuffer::Put(source))) => source.stream_to(payload),
                _ => buffers.pack(request.action, payload),
            },
        );
        let stall = move || context.stalled_on_rank("an operation", rank);
        let (mut polls, first_look) = (0, caller.delay.polls());
        let is_over = || {
            polls += 1;
            if polls == WATCHED_AFTER {
                caller.watch(context, link);
            }
            polls > first_look && (call.is_over() || (polls > PATIENCE && call.take_back()))
        };
        context.progress.wait(Route::Inbox, is_over, stall)?;
        caller.prompt_calls.add(1);
        caller.delay.learn(polls == first_look + 1);
        Ok(call.finish(
            #[inline(always)]
            |reply| buffers.unpack(request.action, reply),
        ))
    }

    /// The neighbour's box, if the link is settled.
    #[inline(always)]
    fn call_box(self, caller: &Caller) -> Result<Option<&'static CallBox>> {
        let known = caller.calls.get().copied();
        if known.is_some() && self.link.is_settled(self.context.local.exchange_fences()) {
            return self.context.progress.check().map(|()| known);
        }
        caller.settle(self.context, self.link)
    }
}

impl Caller {
    #[inline(never)]
    fn settle(&self, context: &WindowContext, link: &Link) -> Result<Option<&'static CallBox>> {
        let find = |transport: &mut dyn Transport| transport.call_box_of(link.address);
        let calls = context.progress.if_settled(&context.engine, link, find)?;
        Ok(calls.inspect(|&calls| _ = self.calls.get_or_init(|| calls)))
    }

    /// If the engine has failed, the wait ends with that error.
    #[cold]
    fn watch(&self, context: &WindowContext, link: &Link) {
        _ = context.progress.bypass(&context.engine, |_, transport| {
            transport.watch_call(link.address, self.prompt_calls.get());
        });
        self.prompt_calls.set(0);
    }
}
