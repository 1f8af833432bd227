//! Words on mapped memory that are done a little after their calls, so that their cache misses
//! overlap.
//!
//! A call only notes its word. A prefetch that misses the TLB stays in the CPU's reorder buffer, and
//! the instructions of two or three calls fill that. So words are prefetched and applied in batches,
//! by tight loops.
//!
//! Whatever must come after them [drains](Pipeline::drain) the pipeline first, and so does a word
//! that finds it full. It serves one thread, and turns off when another uses the window, as MPI
//! orders the atomics of all threads of a process.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::{bytes_of, cast};

use super::Progress;
use crate::memory::{Gate, GateUsers, Kernel, Run, Sink, Source, Update, racy};
use crate::protocol::LocalWindow;
use crate::protocol::wire::Action;
use crate::sync::thread::Tally;
use crate::sync::{AtomicBool, Biased, Thread};

/// The most words that wait.
const CAPACITY: usize = if cfg!(test) { 3 } else { 256 };
/// The words that are applied together, while the lines of as many again arrive.
const BATCH: usize = if cfg!(test) { 2 } else { 32 };

#[derive(Clone, Copy)]
enum Kind {
    Put,
    Get,
    Accumulate(Kernel),
}

/// A put, get or accumulate of 4 or 8 bytes. An accumulate's are aligned.
#[derive(Clone, Copy)]
pub struct DeferredWord {
    target: usize,
    /// The bytes to write or combine, or the address to read into.
    operand: u64,
    gate: usize,
    kind: Kind,
    len: u8,
}

impl DeferredWord {
    /// `None` for an atomic that fetches: programs read those results without a flush.
    ///
    /// # Safety
    /// The target and its gate must be of the pipeline's window, and `output` must stay valid until
    /// the pipeline is drained.
    #[inline(always)]
    pub unsafe fn new(
        action: Action,
        (gate, target): (&Gate, Sink<'_>),
        input: Source<'_>,
        output: Sink<'_>,
    ) -> Option<Self> {
        let kind = match action {
            Action::Put => Kind::Put,
            Action::Get => Kind::Get,
            Action::Accumulate(kernel) if action.carries() && target.is_word() => {
                Kind::Accumulate(kernel)
            }
            _ => return None,
        };
        let (target, len) = target.as_block();
        // SAFETY: a span is valid memory.
        let operand = unsafe {
            match (kind, input.as_block().0) {
                (Kind::Get, _) => output.as_block().0.expose_provenance() as u64,
                (_, from) if len == 8 => racy::load(from.cast()),
                (_, from) => cast([racy::load::<u32>(from.cast()), 0]),
            }
        };
        let (target, gate) = (target.expose_provenance(), ptr::from_ref(gate));
        Some(Self { target, operand, gate: gate.expose_provenance(), kind, len: len as u8 })
    }

    #[inline(always)]
    fn gate(&self) -> &Gate {
        // SAFETY: the promise given to `new`, and the window keeps its gates.
        unsafe { &*ptr::with_exposed_provenance(self.gate) }
    }

    /// Does a put or get, or gives an accumulate to `combine`. Returns whether it is done.
    #[inline(always)]
    fn apply(&self, combine: impl Fn(Sink<'_>, Update<'_>) -> bool) -> bool {
        // A macro, so that each length gets code in which it is a constant.
        macro_rules! of_length {
            ($len:literal) => {{
                let at = |address| {
                    // SAFETY: the promise given to `new`.
                    unsafe { Sink::new(ptr::null(), Run::block(address, $len)) }
                };
                let (target, operand) =
                    (at(self.target as isize), Source::of(&bytes_of(&self.operand)[..$len]));
                match self.kind {
                    Kind::Put => target.copy_from(operand),
                    Kind::Get => at(self.operand as isize).copy_from(target.as_source()),
                    Kind::Accumulate(kernel) => {
                        return combine(target, Update::Combine { kernel, operand, old: None });
                    }
                }
            }};
        }
        if self.len == 8 {
            of_length!(8)
        } else {
            of_length!(4)
        }
        true
    }
}

/// Applies the first word, whose gate is not relaxed, and under the same hold of its lock those
/// that follow with that gate. Returns the rest.
#[inline(never)]
fn apply_under_lock<'a>(words: &'a [DeferredWord], users: &GateUsers) -> &'a [DeferredWord] {
    let count = words.iter().take_while(|word| word.gate == words[0].gate).count();
    words[0].gate().hold_for_words(users, count as u32, |held| {
        for word in &words[..count] {
            word.apply(
                #[inline(always)]
                |target, update| {
                    held.apply(target, update);
                    true
                },
            );
        }
    });
    &words[count..]
}

#[derive(Default)]
struct Waiting {
    /// The oldest first.
    words: Vec<DeferredWord>,
    /// The thread that is served, and the window, while the pipeline is on.
    user: Option<(usize, Arc<LocalWindow>)>,
}

impl Waiting {
    fn apply_all(&mut self, thread: &Thread) {
        let Some((_, local)) = self.user.as_ref().filter(|_| !self.words.is_empty()) else {
            return;
        };
        let (own, mut ahead) = (local.gate_users.own, self.words.chunks(BATCH));
        let mut prefetch_next = || {
            for word in ahead.next().unwrap_or_default() {
                racy::prefetch(word.target, !matches!(word.kind, Kind::Get));
            }
        };
        prefetch_next();
        for mut batch in self.words.chunks(BATCH) {
            prefetch_next();
            while let [word, rest @ ..] = batch {
                let is_done = word.apply(
                    #[inline(always)]
                    |target, update| word.gate().try_word(own, thread, target, update),
                );
                batch = if is_done { rest } else { apply_under_lock(batch, &local.gate_users) };
            }
        }
        self.words.clear();
        thread.unfenced.set(1);
    }
}

/// The words of one window that have been issued and not yet applied.
#[derive(Default)]
pub struct Pipeline {
    /// Written under the lock of `waiting`. While it is false, no word waits.
    is_on: AtomicBool,
    waiting: Biased<Waiting>,
    /// Not zero if words have been applied since the last sweep.
    has_moved: Tally,
}

impl Pipeline {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Acquire)
    }

    /// Takes the word if the pipeline serves this thread and has room. Returns whether it did.
    ///
    /// The pipeline must be on. Any thread that turns it off takes the lock's bias away.
    #[inline(always)]
    pub fn try_push(&self, thread: &'static Thread, word: DeferredWord) -> bool {
        self.waiting.with_if_owned_or(
            thread,
            || false,
            #[inline(always)]
            |Waiting { words, .. }| (words.len() < words.capacity()).then(|| words.push(word)),
        ) == Some(Some(()))
    }

    /// Applies the words that wait.
    #[inline]
    pub fn drain(&self, thread: &'static Thread) {
        if self.is_on() {
            self.drain_unless_served(thread, Some(thread.index));
        }
    }

    pub fn turn_off(&self, thread: &'static Thread) {
        if self.is_on() {
            self.drain_unless_served(thread, None);
        }
    }

    /// Drains the pipeline, and turns it off unless it serves `user`.
    #[cold]
    fn drain_unless_served(&self, thread: &'static Thread, user: Option<usize>) {
        let _window = self.waiting.with(thread, |waiting| {
            self.has_moved.add(waiting.words.len() as u64);
            waiting.apply_all(thread);
            let ended = waiting.user.take_if(|served| Some(served.0) != user);
            self.is_on.store(waiting.user.is_some(), Release);
            ended
        });
    }
}

impl Progress {
    /// Turns a window's pipeline on for `thread`, and has the background thread watch it.
    pub fn turn_on(
        &self,
        pipeline: &Arc<Pipeline>,
        local: &Arc<LocalWindow>,
        thread: &'static Thread,
    ) {
        let mut watched = self.pipelines.lock();
        pipeline.has_moved.set(1);
        pipeline.waiting.with(thread, |waiting| {
            waiting.user.get_or_insert_with(|| (thread.index, local.clone()));
            waiting.words.reserve_exact(CAPACITY - waiting.words.len().min(CAPACITY));
            pipeline.is_on.store(true, Release);
        });
        pipeline.waiting.bias_to(thread);
        if !watched.iter().any(|other| Arc::ptr_eq(other, pipeline)) {
            watched.push(pipeline.clone());
        }
        drop(watched);
        self.wake_thread_if_parked();
    }

    /// Turns off the pipelines that have stood still since the last call, or with `all` every one.
    /// So words that nobody flushes land all the same.
    pub(super) fn sweep_pipelines(&self, thread: &'static Thread, all: bool) {
        self.pipelines.lock().retain(|pipeline| {
            if all || pipeline.has_moved.get() == 0 {
                pipeline.turn_off(thread);
            }
            pipeline.has_moved.set(0);
            pipeline.is_on()
        });
    }
}
