//! Words on mapped memory that are done a little after their calls, so that their cache misses
//! overlap.
//!
//! Each is prefetched as it enters, and applied when later ones push it out. Whatever must come
//! after them [drains](Pipeline::drain) the pipeline first. It serves one thread, and turns off when
//! another uses the window, as MPI orders the atomics of all threads of a process.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::{bytes_of, bytes_of_mut};

use super::Progress;
use crate::memory::{Gate, Kernel, Run, Sink, Source, Update, racy};
use crate::protocol::LocalWindow;
use crate::protocol::wire::Action;
use crate::sync::thread::Tally;
use crate::sync::{AtomicBool, Biased, Thread};

/// The words that are applied together. As many again stay behind, while their lines arrive.
const BATCH: usize = if cfg!(test) { 2 } else { 32 };

#[derive(Clone, Copy)]
enum Kind {
    Put,
    Get,
    Accumulate(Kernel),
}

/// A put, get or accumulate of 4 or 8 bytes.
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
            Action::Accumulate(kernel) if action.carries() => Kind::Accumulate(kernel),
            _ => return None,
        };
        let ((target, len), mut operand) = (target.as_block(), 0);
        match kind {
            Kind::Get => operand = output.as_block().0.expose_provenance() as u64,
            _ => Sink::of(&mut bytes_of_mut(&mut operand)[..len]).copy_from(input),
        }
        let (target, gate) = (target.expose_provenance(), ptr::from_ref(gate));
        Some(Self { target, operand, gate: gate.expose_provenance(), kind, len: len as u8 })
    }

    /// Does a put or get, or gives an accumulate to `combine`.
    #[inline(always)]
    fn apply(&self, combine: impl Fn(Sink<'_>, Update<'_>)) {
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
                        combine(target, Update::Combine { kernel, operand, old: None })
                    }
                }
            }};
        }
        if self.len == 8 { of_length!(8) } else { of_length!(4) }
    }
}

#[derive(Default)]
struct Waiting {
    /// The oldest first.
    words: Vec<DeferredWord>,
    /// The thread that is served, and the window, while the pipeline is on.
    user: Option<(usize, Arc<LocalWindow>)>,
}

impl Waiting {
    #[inline(never)]
    fn apply_oldest(&mut self, count: usize, thread: &Thread) {
        let Some((_, local)) = self.user.as_ref().filter(|_| count > 0) else { return };
        let (users, words) = (&local.gate_users, &self.words[..count]);
        let gate = |word: &DeferredWord| -> &Gate {
            // SAFETY: the promise given to `DeferredWord::new`, and the window keeps its gates.
            unsafe { &*ptr::with_exposed_provenance(word.gate) }
        };
        // Not `all`, whose early exit would be a mispredicted branch when the targets are random.
        let has_one_gate =
            words.iter().fold(true, |is_one, word| is_one & (word.gate == words[0].gate));
        if has_one_gate
            && matches!(words[0].kind, Kind::Accumulate(_))
            && !gate(&words[0]).is_relaxed()
        {
            gate(&words[0]).hold(users, true, |exclusive| {
                for word in words {
                    word.apply(
                        #[inline(always)]
                        |target, update| exclusive.apply(target, update),
                    );
                }
            });
        } else {
            for word in words {
                word.apply(
                    #[inline(always)]
                    |target, update| gate(word).update(users, thread, target, update),
                );
            }
        }
        self.words.drain(..count);
        thread.unfenced.set(1);
    }
}

/// The words of one window that have been prefetched and not yet applied.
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

    /// Takes the word if the pipeline is on for this thread. Returns whether it did.
    #[inline(always)]
    pub fn push(&self, thread: &'static Thread, word: DeferredWord) -> bool {
        self.waiting.with(
            thread,
            #[inline(always)]
            |waiting| {
                if waiting.user.as_ref().is_none_or(|user| user.0 != thread.index) {
                    return false;
                }
                racy::prefetch(word.target, !matches!(word.kind, Kind::Get));
                waiting.words.push(word);
                if waiting.words.len() == 2 * BATCH {
                    waiting.apply_oldest(BATCH, thread);
                    self.has_moved.set(1);
                }
                true
            },
        )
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
            waiting.apply_oldest(waiting.words.len(), thread);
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
            pipeline.is_on.store(true, Release);
        });
        if !watched.iter().any(|other| Arc::ptr_eq(other, pipeline)) {
            watched.push(pipeline.clone());
        }
        drop(watched);
        self.background.wake_if_parked();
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
