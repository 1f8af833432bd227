//! Runs steps on a real window, and checks each result as soon as MPI says it is there.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::{mem, ptr};

use super::job::Host;
use super::program::{Access, Outcome, Step, Verb, Waiting};
use super::scheduler::pause;
use crate::error::{Error, Result};
use crate::raw::{Input, Output, Shape, Target, Window};
use crate::sync::thread;
use crate::testing::{Buffer, Form, is_replay};

/// How displacements name the memory of a rank.
#[derive(Clone, Copy)]
pub struct Addressing {
    /// The displacement of the first byte.
    pub first: isize,
    pub unit: isize,
}

/// What a rank's threads share.
pub struct Rank {
    host: Host,
    window: Window,
    base: *mut u8,
    /// By rank.
    addressing: Rc<[Addressing]>,
    /// Accesses of this phase that a target will refuse, and the errors returned for them.
    due: Cell<usize>,
    reported: Cell<usize>,
}

impl Rank {
    pub fn new(
        host: Host,
        window: Window,
        base: *mut u8,
        addressing: Rc<[Addressing]>,
    ) -> Rc<Self> {
        let (due, reported) = Default::default();
        Rc::new(Self { host, window, base, addressing, due, reported })
    }

    pub fn run_phase(self: &Rc<Self>, steps: Vec<Step>) {
        assert!(Runner::run(self, steps).is_empty(), "a phase ends all its epochs");
        assert_eq!(self.due.take() > 0, self.reported.take() > 0, "a refusal went unreported");
    }

    pub fn into_window(self: Rc<Self>) -> Window {
        Rc::into_inner(self).expect("the threads have ended").window
    }

    fn target<'a>(&self, rank: i32, offset: isize, shape: Shape<'a>) -> Target<'a> {
        let Addressing { first, unit } = self.addressing[rank as usize];
        Target { rank, displacement: first + offset / unit, shape }
    }

    /// The result of a synchronisation, which does its work even if it reports a refusal.
    #[track_caller]
    fn synchronised<T>(&self, result: Result<T>) -> Option<T> {
        if let Err(Error::Unattached { .. }) = result {
            self.reported.set(self.reported.get() + 1);
            assert!(self.reported.get() <= self.due.get(), "a legal access was refused");
            return None;
        }
        Some(result.unwrap())
    }
}

/// An operation that is not known to be locally complete.
struct Pending {
    rank: i32,
    input: Option<Buffer>,
    output: Option<Buffer>,
    outcome: Outcome,
}

impl Pending {
    fn check(self) {
        // If Farside still reads the buffer, that shows in the target's memory.
        self.input.into_iter().for_each(Buffer::spoil);
        let Some(output) = self.output else { return };
        match self.outcome {
            Outcome::Refused => assert_eq!(output.contents(0), [], "a refused access"),
            Outcome::Anything => {}
            Outcome::Exactly(bytes) => assert_eq!(output.contents(bytes.len()), bytes),
            Outcome::OneOf(values) => {
                let (fetched, mut values) = (output.contents(8), values.borrow_mut());
                let index = values.iter().position(|value| *value == fetched);
                values.swap_remove(index.expect("each count is fetched once"));
            }
            Outcome::Incremented(before) => {
                let fetched = output.contents(before.len());
                let times = fetched[0].wrapping_sub(before[0]);
                let after: Vec<_> = before.iter().map(|byte| byte.wrapping_add(times)).collect();
                assert_eq!(fetched, after, "a reader saw half of a writer's epoch");
            }
        }
    }
}

/// One thread of a rank.
struct Runner<'a> {
    rank: &'a Rc<Rank>,
    pending: Vec<Pending>,
}

impl<'a> Runner<'a> {
    /// Returns the operations that are left for another thread to complete.
    fn run(rank: &'a Rc<Rank>, steps: Vec<Step>) -> Vec<Pending> {
        let mut runner = Self { rank, pending: Vec::new() };
        for (index, step) in steps.into_iter().enumerate() {
            if index % 3 != 2 {
                pause();
            }
            if is_replay() {
                let (window, thread) = (&rank.window, thread::current().index);
                let step = format!("{step:?}");
                println!("{} rank {} thread {thread}: {step:.200}", window.name(), window.rank());
            }
            runner.step(step);
        }
        runner.pending
    }

    /// Checks the operations on `target`, or on all, that a synchronisation has completed.
    #[track_caller]
    fn completed(&mut self, target: Option<i32>, result: Result<()>) {
        self.rank.synchronised(result);
        let is_complete = |pending: &mut Pending| target.is_none_or(|rank| rank == pending.rank);
        self.pending.extract_if(.., is_complete).for_each(Pending::check);
    }

    fn step(&mut self, step: Step) {
        let rank = self.rank;
        let (window, own) = (&rank.window, |offset| rank.base.wrapping_add(offset));
        match step {
            Step::Access(access) => self.access(*access),
            Step::Increment(target, bytes) => self.increment(target, bytes),
            Step::Load(offset, expected) => {
                // SAFETY: the model has checked the range.
                let found = unsafe { &*ptr::slice_from_raw_parts(own(offset), expected.len()) };
                assert_eq!(found, expected, "a load at {offset}");
            }
            // SAFETY: as for a load.
            Step::Store(at, bytes) => unsafe { own(at).copy_from(bytes.as_ptr(), bytes.len()) },
            // SAFETY: the window keeps the memory until it is closed.
            Step::Attach(bytes) => unsafe { window.attach(own(bytes.start), bytes.len()) }.unwrap(),
            Step::Detach(offset) => window.detach(own(offset)).unwrap(),
            // A call that reports a refusal raises no signal, so it is made again.
            Step::Signal(target, signal) => {
                while rank.synchronised(window.signal(target, signal)).is_none() {}
            }
            Step::WaitSignal(signal, count) => {
                assert_eq!(window.wait_signal(signal, count), Ok(count));
            }
            Step::Flush(one @ Some(target)) => self.completed(one, window.flush(target)),
            Step::Flush(None) => self.completed(None, window.flush_all()),
            Step::FlushLocal(one @ Some(target)) => self.completed(one, window.flush_local(target)),
            Step::FlushLocal(None) => self.completed(None, window.flush_local_all()),
            Step::Request(target, waiting) => {
                let result = window.request(target).map_or(Ok(()), |mut request| match waiting {
                    Waiting::Wait => window.wait(request),
                    Waiting::Test => poll(|| window.test(&mut request)),
                });
                self.completed(Some(target), result);
            }
            Step::Lock { kind, rank, unchecked } => window.lock(kind, rank, unchecked).unwrap(),
            Step::Unlock(target) => self.completed(Some(target), window.unlock(target)),
            Step::LockAll { unchecked } => window.lock_all(unchecked).unwrap(),
            Step::UnlockAll => self.completed(None, window.unlock_all()),
            Step::Fence(hints) => self.completed(None, window.fence(hints)),
            Step::Post(origins) => window.post(&origins).unwrap(),
            Step::Start(targets) => window.start(&targets).unwrap(),
            Step::Complete => self.completed(None, window.complete()),
            Step::EndExposure(Waiting::Wait) => window.wait_exposure().unwrap(),
            Step::EndExposure(Waiting::Test) => poll(|| window.test_exposure()).unwrap(),
            Step::Barrier => window.barrier().unwrap(),
            Step::Threads(threads) => {
                let left = Rc::new(RefCell::new(mem::take(&mut self.pending)));
                rank.host.in_threads(threads.into_iter().map(|steps| {
                    let (rank, left) = (rank.clone(), left.clone());
                    move || {
                        let pending = Runner::run(&rank, steps);
                        left.borrow_mut().extend(pending);
                    }
                }));
                self.pending = left.take();
            }
            Step::Compute(turns) => rank.host.idle_for(turns),
        }
    }

    fn access(&mut self, Access { verb, rank, offset, target, input, output, outcome }: Access) {
        let mut input = input.map(|(form, bytes)| Buffer::new(form, &bytes));
        let output = output.map(|form| Buffer::new(form, &[]));
        let (window, at) = (&self.rank.window, self.rank.target(rank, offset, target.shape()));
        let from = || input.as_ref().map(|b| Input { base: b.base(), shape: b.shape() }).unwrap();
        let into = || output.as_ref().map(|b| Output { base: b.base(), shape: b.shape() }).unwrap();
        let (due, is_refused) = (&self.rank.due, matches!(outcome, Outcome::Refused));
        due.set(due.get() + usize::from(is_refused));
        // SAFETY: the buffers stay pending until the operation is locally complete.
        let result = unsafe {
            match verb {
                Verb::Put => window.put(from(), at),
                Verb::Get => window.get(into(), at),
                Verb::Accumulate(kernel) => window.accumulate(kernel, from(), at),
                Verb::GetAccumulate(kernel) => window.get_accumulate(kernel, from(), into(), at),
                Verb::Swap => {
                    let (len, expected, old) = (target.bounds().len(), from().base, into().base);
                    let new = expected.add(len);
                    window.compare_and_swap(len, new, expected, old, rank, at.displacement)
                }
            }
        };
        match result {
            Err(Error::Range { .. } | Error::Unattached { .. }) if is_refused => {
                due.set(due.get() - 1);
            }
            result => result.unwrap(),
        }
        // Only a put may go on reading its buffer.
        input.take_if(|_| verb != Verb::Put).into_iter().for_each(Buffer::spoil);
        self.pending.push(Pending { rank, input, output, outcome });
    }

    fn increment(&mut self, rank: i32, bytes: Range<usize>) {
        let (offset, form) = (bytes.start as isize, || Form::bytes(bytes.len()));
        let (window, old) = (&self.rank.window, Buffer::new(form(), &[]));
        let (base, shape) = (old.base(), old.shape());
        // SAFETY: the flush completes the get.
        unsafe { window.get(Output { base, shape }, self.rank.target(rank, offset, shape)) }
            .unwrap();
        self.completed(Some(rank), window.flush_local(rank));
        let new = old.contents(bytes.len()).iter().map(|byte| byte.wrapping_add(1)).collect();
        let (verb, input, outcome) = (Verb::Put, Some((form(), new)), Outcome::Anything);
        pause();
        self.access(Access { verb, rank, offset, target: form(), input, output: None, outcome });
    }
}

fn poll(mut test: impl FnMut() -> Result<bool>) -> Result<()> {
    while !test()? {}
    Ok(())
}
