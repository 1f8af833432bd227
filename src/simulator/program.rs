//! A program as data: the steps of each rank, with the results that the model expects of them.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::job::Job;
use crate::raw::{FenceHints, Kernel, LockKind};
use crate::testing::{Blueprint, Form};

#[derive(Debug)]
pub struct Program {
    pub job: Job,
    pub windows: Vec<WindowProgram>,
    /// Otherwise one thread goes round the windows, a phase at a time.
    pub thread_per_window: bool,
}

#[derive(Debug)]
pub struct WindowProgram {
    pub blueprint: Blueprint,
    pub scripts: Vec<Script>,
    /// Whether the ranks drop the window instead of freeing it.
    pub is_dropped: bool,
}

/// One rank's use of one window.
#[derive(Debug)]
pub struct Script {
    /// Between two phases no epoch has operations.
    pub phases: Vec<Vec<Step>>,
    pub final_memory: Vec<u8>,
}

#[derive(Debug)]
pub enum Step {
    Access(Box<Access>),
    /// Adds one to each byte by a get and a put, which only an exclusive lock makes safe.
    Increment(i32, Range<usize>),
    Load(usize, Vec<u8>),
    Store(usize, Vec<u8>),
    Attach(Range<usize>),
    Detach(usize),
    Signal(i32, usize),
    WaitSignal(usize, u64),
    /// Of one rank, or of all.
    Flush(Option<i32>),
    FlushLocal(Option<i32>),
    Request(i32, Waiting),
    Lock {
        kind: LockKind,
        rank: i32,
        unchecked: bool,
    },
    Unlock(i32),
    LockAll {
        unchecked: bool,
    },
    UnlockAll,
    Fence(FenceHints),
    Post(Vec<i32>),
    Start(Vec<i32>),
    Complete,
    EndExposure(Waiting),
    Barrier,
    Threads(Vec<Vec<Step>>),
    /// Stays away for so many turns.
    Compute(u32),
}

#[derive(Clone, Copy, Debug)]
pub enum Waiting {
    Wait,
    Test,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Put,
    Get,
    Accumulate(Kernel),
    GetAccumulate(Kernel),
    /// The operand is the expected value and then the new one.
    Swap,
}

#[derive(Debug)]
pub struct Access {
    pub verb: Verb,
    pub rank: i32,
    /// In bytes from the start of the rank's memory; a multiple of its unit.
    pub offset: isize,
    pub target: Form,
    /// The operand's form, and its bytes packed.
    pub input: Option<(Form, Vec<u8>)>,
    pub output: Option<Form>,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub enum Outcome {
    /// It fetches these bytes.
    Exactly(Vec<u8>),
    /// What it fetches depends on the order of atomics.
    Anything,
    /// It fetches one of these values, and no other access fetches the same.
    OneOf(Rc<RefCell<Vec<Vec<u8>>>>),
    /// It fetches these bytes after some number of whole [`Step::Increment`]s.
    Incremented(Vec<u8>),
    /// It fails, at once or at a later synchronisation, and writes nothing.
    Refused,
}
