//! Makes up the operations of an epoch, and does them on the model as it goes.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::slice;

use fastrand::Rng;

use super::model::{Actor, Memory, NOBODY, REGIONS, Usage};
use super::program::{Access, Outcome, Step, Verb, Waiting};
use crate::memory::{Element, Kernel, Op};
use crate::protocol::Limits;
use crate::raw::Flavor;
use crate::testing::{Blueprint, Form, initial_memory, random_bytes};

/// So few of a window's signals are used that senders meet on them.
const SIGNALS: usize = 2;

/// Words at one rank that many fight over.
pub struct Hot {
    pub rank: usize,
    /// A counter to fetch and add, and the values that it has passed through.
    counter: Option<Range<usize>>,
    counts: Rc<RefCell<Vec<Vec<u8>>>>,
    /// Bytes that change only under the exclusive lock, and how the epoch found them.
    guarded: Option<(Range<usize>, Vec<u8>)>,
}

pub struct Accesses<'a> {
    pub random: &'a mut Rng,
    blueprint: &'a Blueprint,
    limits: Limits,
    pub memories: Vec<Memory>,
    pub hot: Hot,
    /// Whether a flush of the current thread may name all ranks.
    pub may_flush_all: bool,
    actors: Actor,
    /// The rank, offset and kernel of the last atomic, for others to land on top of it.
    last_atomic: Option<(usize, isize, Kernel)>,
    /// By rank: its signal counts, and the blocks that signals of this epoch have announced.
    signals: Vec<([u64; SIGNALS], Vec<Range<usize>>)>,
}

impl<'a> Accesses<'a> {
    pub fn new(random: &'a mut Rng, blueprint: &'a Blueprint, limits: Limits) -> Self {
        let memory = |rank: usize| {
            let bytes = initial_memory(blueprint.extents[rank].bytes);
            Memory::new(bytes, blueprint.flavor == Flavor::Dynamic)
        };
        let ranks = blueprint.addresses.len();
        Self {
            random,
            blueprint,
            limits,
            memories: (0..ranks).map(memory).collect(),
            hot: Hot { rank: 0, counter: None, counts: Rc::default(), guarded: None },
            may_flush_all: true,
            actors: NOBODY,
            last_atomic: None,
            signals: vec![Default::default(); ranks],
        }
    }

    pub fn one_in(&mut self, cases: usize) -> bool {
        self.random.usize(..cases) == 0
    }

    pub fn new_actor(&mut self) -> Actor {
        self.actors += 1;
        self.actors
    }

    pub fn waiting(&mut self) -> Waiting {
        if self.random.bool() { Waiting::Wait } else { Waiting::Test }
    }

    /// From here on, all earlier accesses are complete before any new one begins.
    pub fn end_epoch(&mut self) {
        self.memories.iter_mut().for_each(Memory::end_epoch);
    }

    pub fn begin_epoch(&mut self, has_locks: bool) {
        self.end_epoch();
        let (rank, len) = (self.random.usize(..self.memories.len()), self.length());
        let counter = self.reserve(rank, 8);
        let guarded = has_locks.then(|| self.reserve(rank, len)).flatten();
        let guarded = guarded.map(|bytes| (bytes.clone(), self.memories[rank].read(&[bytes])));
        self.hot = Hot { rank, counter, counts: Rc::default(), guarded };
    }

    /// Mostly short, but on both sides of every limit.
    fn length(&mut self) -> usize {
        let Limits { frame, long_piece, .. } = self.limits;
        let longest = [8, 8, 32, 32, frame, 2 * long_piece][self.random.usize(..6)];
        self.random.usize(1..=longest)
    }

    /// A place for `len` bytes at `rank` that a displacement can name.
    fn place(&mut self, rank: usize, len: usize) -> Option<Range<usize>> {
        let extent = self.blueprint.extents[rank];
        let start = self.random.usize(..=extent.bytes.checked_sub(len)?);
        let start = start - start % extent.unit;
        Some(start..start + len)
    }

    fn reserve(&mut self, rank: usize, len: usize) -> Option<Range<usize>> {
        let bytes = self.place(rank, len).filter(|bytes| self.memories[rank].is_attached(bytes))?;
        self.memories[rank].claim(slice::from_ref(&bytes), NOBODY, Usage::Write).map(|()| bytes)
    }

    /// A load or a store of the rank's own memory.
    pub fn local(&mut self, rank: usize) -> Option<Step> {
        let len = self.length();
        let (bytes, actor) = ([self.place(rank, len)?], self.new_actor());
        let (memory, start) = (&mut self.memories[rank], bytes[0].start);
        if self.random.bool() {
            memory.claim(&bytes, actor, Usage::Read)?;
            return Some(Step::Load(start, memory.read(&bytes)));
        }
        memory.claim(&bytes, actor, Usage::Write)?;
        let new = random_bytes(self.random, len);
        memory.apply(Verb::Put, &bytes, &new);
        Some(Step::Store(start, new))
    }

    /// Attaches a region of a dynamic window, or now and then detaches it.
    pub fn change_region(&mut self, rank: usize, index: usize) -> Option<Step> {
        let (is_rare, memory) = (self.one_in(5), &mut self.memories[rank]);
        let (region, is_attached) = (memory.region(index), memory.attached[index]);
        (self.blueprint.flavor == Flavor::Dynamic && is_attached == is_rare).then_some(())?;
        memory.claim(slice::from_ref(&region), NOBODY, Usage::Write)?;
        memory.attached[index] = !is_attached;
        Some(if is_attached { Step::Detach(region.start) } else { Step::Attach(region) })
    }

    /// Waits for the epoch's signals, and loads what they announce.
    pub fn receive_signals(&mut self, rank: usize) -> Vec<Step> {
        let (counts, announced) = &mut self.signals[rank];
        let waits = (0..SIGNALS).filter(|&signal| counts[signal] > 0);
        let load =
            |bytes: Range<usize>| Step::Load(bytes.start, self.memories[rank].read(&[bytes]));
        let waits = waits.map(|signal| Step::WaitSignal(signal, counts[signal]));
        waits.chain(announced.drain(..).map(load)).collect()
    }

    /// Some steps of a thread of `rank`, which has access to `targets`.
    pub fn burst(&mut self, rank: usize, actor: Actor, targets: &[usize]) -> Vec<Step> {
        let most = if self.one_in(10) { 30 } else { 5 };
        let mut target = targets[0];
        let steps = (0..self.random.usize(..=most)).filter_map(|index| {
            if index == 0 || self.one_in(3) {
                let is_hot = self.random.bool() && targets.contains(&self.hot.rank);
                let any = targets[self.random.usize(..targets.len())];
                target = if is_hot { self.hot.rank } else { any };
            }
            self.step(rank, actor, target)
        });
        steps.collect()
    }

    fn step(&mut self, rank: usize, actor: Actor, target: usize) -> Option<Step> {
        let one_or_all = (!self.may_flush_all || !self.one_in(3)).then_some(target as i32);
        Some(match self.random.u8(..26) {
            0 | 1 => Step::Flush(one_or_all),
            2 => Step::FlushLocal(one_or_all),
            3 => Step::Request(target as i32, self.waiting()),
            4 => {
                let (signal, (counts, announced)) =
                    (self.random.usize(..SIGNALS), &mut self.signals[target]);
                counts[signal] += 1;
                announced.extend(self.memories[target].hand_over(actor));
                Step::Signal(target as i32, signal)
            }
            5 => Step::Compute(self.random.u32(..20)),
            6 => self.local(rank)?,
            7 => {
                let index = self.random.usize(..REGIONS);
                self.change_region(rank, index)?
            }
            8 | 9 if target == self.hot.rank => self.add_to_counter()?,
            _ => Step::Access(Box::new(self.access(actor, target)?)),
        })
    }

    fn hot_access(&self, verb: Verb, bytes: &Range<usize>, outcome: Outcome) -> Box<Access> {
        let (rank, offset, form) = (self.hot.rank as i32, bytes.start as isize, Form::bytes);
        let (target, output) = (form(bytes.len()), Some(form(bytes.len())));
        Box::new(Access { verb, rank, offset, target, input: None, output, outcome })
    }

    fn add_to_counter(&mut self) -> Option<Step> {
        let (counter, one) = ([self.hot.counter.clone()?], 1u64.to_ne_bytes());
        let verb = Verb::GetAccumulate(Kernel::new(Op::Sum, Element::U64).unwrap());
        self.hot.counts.borrow_mut().push(self.memories[self.hot.rank].apply(verb, &counter, &one));
        let mut access =
            self.hot_access(verb, &counter[0], Outcome::OneOf(self.hot.counts.clone()));
        access.input = Some((Form::bytes(8), one.into()));
        Some(Step::Access(access))
    }

    /// Changes or reads the guarded bytes, for a thread that holds the hot rank's lock.
    pub fn guarded(&mut self, is_exclusive: bool) -> Option<Step> {
        let (bytes, before) = self.hot.guarded.clone()?;
        if !is_exclusive {
            let get = self.hot_access(Verb::Get, &bytes, Outcome::Incremented(before));
            return Some(Step::Access(get));
        }
        let memory = &mut self.memories[self.hot.rank].bytes[bytes.clone()];
        memory.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        Some(Step::Increment(self.hot.rank as i32, bytes))
    }

    /// Any kernel that is exact on random bits.
    fn kernel(&mut self) -> Kernel {
        use bytemuck::Contiguous;
        loop {
            let op = Op::from_integer(self.random.u8(..=Op::MAX_VALUE)).unwrap();
            let element = Element::from_integer(self.random.u8(..=Element::MAX_VALUE)).unwrap();
            let is_exact = element.is_integer()
                || matches!(element, Element::PairI32I32 | Element::PairI64I32)
                || (matches!(op, Op::Replace | Op::NoOp) && self.one_in(4));
            if let Some(kernel) = Kernel::new(op, element).ok().filter(|_| is_exact) {
                return kernel;
            }
        }
    }

    fn access(&mut self, actor: Actor, rank: usize) -> Option<Access> {
        let again = self.last_atomic.filter(|last| last.0 == rank && self.random.bool());
        let other = self.kernel();
        let kernel = again.map_or(other, |(_, _, last)| {
            let changes = last.element().is_integer() && self.one_in(3);
            Kernel::new(other.op(), last.element()).ok().filter(|_| changes).unwrap_or(last)
        });
        let verb = match self.random.u8(if again.is_some() { 6..11 } else { 0..11 }) {
            0..3 => Verb::Put,
            3..6 => Verb::Get,
            6 if kernel.element().is_integer() => Verb::Swap,
            6..9 => Verb::Accumulate(kernel),
            _ => Verb::GetAccumulate(kernel),
        };
        let size = if matches!(verb, Verb::Put | Verb::Get) { 1 } else { kernel.element().size() };
        let elements = if self.one_in(50) { 0 } else { self.length().div_ceil(size) };
        let target = match verb {
            Verb::Swap => Form::bytes(size),
            _ => Form::random(self.random, size, elements),
        };
        let (input, output) = self.buffers(verb, size, elements);
        let offset = match again {
            Some((_, offset, _)) => offset,
            None => self.offset(rank, &target, size)?,
        };
        let rank = rank as i32;
        let mut access =
            Access { verb, rank, offset, target, input, output, outcome: Outcome::Refused };
        access.outcome = self.outcome(actor, kernel, &mut access)?;
        Some(access)
    }

    /// The side that receives is at times the longer.
    fn buffers(
        &mut self,
        verb: Verb,
        size: usize,
        elements: usize,
    ) -> (Option<(Form, Vec<u8>)>, Option<Form>) {
        if verb == Verb::Swap {
            let operands = (Form::bytes(2 * size), random_bytes(self.random, 2 * size));
            return (Some(operands), Some(Form::bytes(size)));
        }
        let slack = if self.one_in(10) { self.random.usize(..=elements / 2) } else { 0 };
        let input = (verb != Verb::Get).then(|| {
            let form = Form::random(self.random, size, elements - slack);
            (form, random_bytes(self.random, size * (elements - slack)))
        });
        let fetches = matches!(verb, Verb::Get | Verb::GetAccumulate(_));
        (input, fetches.then(|| Form::random(self.random, size, elements + slack)))
    }

    /// Usually one that is aligned, and at which the form is in range.
    fn offset(&mut self, rank: usize, form: &Form, size: usize) -> Option<isize> {
        let (extent, bounds) = (self.blueprint.extents[rank], form.bounds());
        let room = extent.bytes.checked_sub(bounds.len());
        let start = match room {
            Some(room) if !self.one_in(50) => self.random.usize(..=room) as isize,
            _ if self.one_in(4) => [-1, room.unwrap_or(0) as isize + 8][self.random.usize(..2)],
            _ => return None,
        };
        let align = if size.is_power_of_two() && !self.one_in(4) { size } else { 1 };
        Some((start - bounds.start) & -(align.max(extent.unit) as isize))
    }

    /// Does the access on the model, unless it would race with another.
    fn outcome(&mut self, actor: Actor, kernel: Kernel, access: &mut Access) -> Option<Outcome> {
        let (verb, rank, offset) = (access.verb, access.rank as usize, access.offset);
        let (is_dynamic, bounds) =
            (self.blueprint.flavor == Flavor::Dynamic, access.target.bounds());
        let memory = &mut self.memories[rank];
        if bounds.is_empty() {
            return Some(Outcome::Exactly(Vec::new()));
        }
        if offset + bounds.start < 0 || offset + bounds.end > memory.bytes.len() as isize {
            return (!is_dynamic).then_some(Outcome::Refused);
        }
        let blocks: Vec<_> = access.target.blocks_at(offset).collect();
        let operand = access.input.as_mut().map_or(&mut [][..], |input| &mut input.1);
        if let Some(detached) = blocks.iter().position(|block| !memory.is_attached(block)) {
            // Whether the part beyond a short operand has to be attached is left open.
            let through: usize = blocks[..=detached].iter().map(Range::len).sum();
            (access.output.is_some() || through <= operand.len()).then_some(())?;
            return memory.claim(&blocks, actor, Usage::Read).map(|()| Outcome::Refused);
        }
        let commutes = !matches!(kernel.op(), Op::Replace | Op::NoOp)
            && (verb == Verb::Accumulate(kernel)
                || (verb == Verb::GetAccumulate(kernel) && self.random.u8(..3) == 0));
        let usage = match verb {
            Verb::Put => Usage::Write,
            Verb::Get => Usage::Read,
            _ => Usage::Atomic(kernel.element(), commutes.then_some(kernel)),
        };
        memory.claim(&blocks, actor, usage)?;
        if let Usage::Atomic(..) = usage {
            self.last_atomic = Some((rank, offset, kernel));
        }
        if verb == Verb::Swap && self.random.bool() {
            operand[..blocks[0].len()].copy_from_slice(&memory.read(&blocks));
        }
        let old = memory.apply(verb, &blocks, operand);
        Some(if commutes { Outcome::Anything } else { Outcome::Exactly(old) })
    }
}
