//! The local buffers of an operation whose sides are each one block of the same length.

use std::ptr;

use crate::memory::{Gate, Run, Sink, Source, Update};
use crate::progress::DeferredWord;
use crate::protocol::wire::Action;
use crate::protocol::{Item, Link, LongBuffer};
use crate::raw::peer::Buffers;
use crate::sync::Thread;

/// The buffers of an operation on `len` bytes. Those that its action has no use for are ignored.
#[derive(Clone, Copy)]
pub(super) struct Contiguous {
    pub len: usize,
    /// The data, operand or new value.
    pub input: *const u8,
    pub output: *mut u8,
    /// What a compare-and-swap compares with.
    pub expected: *const u8,
}

/// The same buffers as spans.
#[derive(Clone, Copy)]
pub(super) struct Spans {
    input: Source<'static>,
    output: Sink<'static>,
    expected: Source<'static>,
}

impl Contiguous {
    #[inline]
    pub fn new(len: usize, input: *const u8, output: *mut u8) -> Self {
        Self { len, input, output, expected: ptr::null() }
    }

    /// # Safety
    /// The buffers that the action uses must be valid for as long as they are lent.
    #[inline]
    pub unsafe fn spans(self) -> Spans {
        let run = Run::block(0, self.len);
        // SAFETY: the caller's promise; the other spans are never touched.
        unsafe {
            Spans {
                input: Source::new(self.input, run),
                output: Sink::new(self.output, run),
                expected: Source::new(self.expected, run),
            }
        }
    }
}

impl Spans {
    /// The one buffer of a put, get or accumulate.
    ///
    /// # Safety
    /// It must be valid for that operation.
    #[inline]
    pub unsafe fn of_run(base: *const u8, run: Run) -> Self {
        // SAFETY: the caller's promise; the other spans are never touched.
        let (input, output) = unsafe { (Source::new(base, run), Sink::new(base, run)) };
        Self { input, output, expected: input }
    }

    /// Adds the operation's payload to an item of a frame, and the place for its reply.
    #[inline(always)]
    pub fn fill(self, action: Action, item: &mut Item<'_>) {
        if matches!(action, Action::Swap) {
            item.carry(self.expected);
        }
        if action.carries() {
            item.carry(self.input);
        }
        if action.fetches() {
            item.expect(self.output);
        }
    }

    /// [`Link::try_join`] for an operation on the block at `offset`.
    #[inline(always)]
    pub fn try_join(
        self,
        link: &Link,
        thread: &'static Thread,
        may_lock: bool,
        action: Action,
        offset: isize,
    ) -> bool {
        let len = self.input.bytes();
        let has_joined = link.try_join(
            thread,
            may_lock,
            action,
            Run::block(offset, len),
            #[inline(always)]
            |item| self.fill(action, item),
        );
        if has_joined {
            thread.sent.count(len);
        }
        has_joined
    }

    /// The atomic that `action` is, if it is one.
    #[inline(always)]
    pub fn update(self, action: Action) -> Option<Update<'static>> {
        let old = action.fetches().then_some(self.output);
        match action {
            Action::Swap => {
                Some(Update::Swap { expected: self.expected, new: self.input, old: self.output })
            }
            _ => action.kernel().map(|kernel| Update::Combine { kernel, operand: self.input, old }),
        }
    }

    /// The operation as a word of the pipeline, if it can be one.
    ///
    /// # Safety
    /// As for [`DeferredWord::new`].
    #[inline(always)]
    pub unsafe fn deferred(
        self,
        action: Action,
        gate: &Gate,
        target: Sink<'_>,
    ) -> Option<DeferredWord> {
        // SAFETY: the caller's promise.
        unsafe { DeferredWord::new(action, (gate, target), self.input, self.output) }
    }

    /// Does a put or a get.
    #[inline(always)]
    pub fn copy(self, action: Action, target: Sink<'_>, thread: &Thread) {
        if matches!(action, Action::Put) {
            thread.unfenced.set(1);
            target.copy_from(self.input);
        } else {
            self.output.copy_from(target.as_source());
        }
    }
}

impl Buffers for Spans {
    #[inline]
    fn whole(&self, action: Action) -> Option<LongBuffer> {
        match action {
            Action::Put if self.input.is_block() => Some(LongBuffer::Put(self.input)),
            Action::Get if self.output.is_block() => Some(LongBuffer::Get(self.output)),
            _ => None,
        }
    }

    #[inline(always)]
    fn pack(&self, action: Action, mut payload: &mut [u8]) {
        if action == Action::Swap {
            let expected = payload.split_off_mut(..self.expected.bytes());
            self.expected.copy_to(expected.expect("it carries both"));
        }
        if action.carries() {
            self.input.copy_to(payload);
        }
    }

    #[inline(always)]
    fn unpack(&self, action: Action, reply: &[u8]) {
        if action.fetches() {
            self.output.fill_from(reply);
        }
    }
}
