//! Random shapes, each with a plain list of its blocks, and buffers laid out by them.

use std::hint::black_box;
use std::ops::Range;

use fastrand::Rng;

use crate::memory::{Layout, Run, Shape, Sink};

/// What a buffer holds where nothing should be written.
const FILLER: u8 = 0xEE;
const MARGIN: usize = 8;

#[derive(Debug)]
enum Kind {
    Bytes(usize),
    Strided(Run),
    Repeated(Layout, usize, isize),
}

/// A shape whose blocks do not overlap.
#[derive(Debug)]
pub struct Form {
    kind: Kind,
    blocks: Vec<Range<isize>>,
}

impl Form {
    pub fn bytes(len: usize) -> Self {
        Self {
            kind: Kind::Bytes(len),
            blocks: Vec::from_iter((len > 0).then_some(0..len as isize)),
        }
    }

    /// Any shape of so many elements of `size` bytes.
    pub fn random(random: &mut Rng, size: usize, elements: usize) -> Self {
        if elements == 0 || random.u8(..3) > 0 {
            return Self::bytes(size * elements);
        }
        // Few blocks, so that some are long enough to be long transfers.
        let most = random.usize(1..=elements.min(12));
        let count = (1..=most).rfind(|&count| elements.is_multiple_of(count)).expect("1 divides");
        let (step, each) = (size as isize, elements / count);
        let first = step * random.isize(-2..=2);
        let (mut one, mut end, mut left) = (Vec::new(), first, each);
        let is_strided = random.bool();
        while left > 0 {
            let taken = if is_strided || one.len() == 3 { left } else { random.usize(1..=left) };
            one.push(end..end + step * taken as isize);
            end += step * (taken + random.usize(..2)) as isize;
            left -= taken;
        }
        random.shuffle(&mut one);
        let stride = if random.u8(..4) == 0 { first - end } else { end - first };
        let kind = if is_strided {
            Kind::Strided(Run { offset: first, len: size * each, count, stride })
        } else {
            let mut layout = Layout::default();
            one.iter().for_each(|block| layout.push(Run::block(block.start, block.len())).unwrap());
            Kind::Repeated(layout, count, stride)
        };
        let copy = |shift| one.iter().map(move |block| block.start + shift..block.end + shift);
        Self { kind, blocks: (0..count as isize).flat_map(|index| copy(index * stride)).collect() }
    }

    pub fn shape(&self) -> Shape<'_> {
        match self.kind {
            Kind::Bytes(len) => Shape::Bytes(len),
            Kind::Strided(run) => Shape::Strided(run),
            Kind::Repeated(ref layout, count, extent) => Shape::Repeated { layout, count, extent },
        }
    }

    pub fn bounds(&self) -> Range<isize> {
        let join = |a: Range<isize>, b: Range<isize>| a.start.min(b.start)..a.end.max(b.end);
        self.blocks.iter().cloned().reduce(join).unwrap_or(0..0)
    }

    /// The blocks in order, moved by an `offset` that leaves none below zero.
    pub fn blocks_at(&self, offset: isize) -> impl Iterator<Item = Range<usize>> {
        let moved = move |at: isize| usize::try_from(at + offset).unwrap();
        self.blocks.iter().map(move |block| moved(block.start)..moved(block.end))
    }
}

/// Local memory for a form, with filler around and between its blocks.
pub struct Buffer {
    form: Form,
    bytes: Vec<u8>,
    /// Where in `bytes` the form starts, and the address of that.
    start: isize,
    base: *mut u8,
}

impl Buffer {
    /// The first bytes of the form are those of `packed`.
    pub fn new(form: Form, mut packed: &[u8]) -> Self {
        let bounds = form.bounds();
        let (mut bytes, start) =
            (vec![FILLER; bounds.len() + 2 * MARGIN], MARGIN as isize - bounds.start);
        for block in form.blocks_at(start) {
            let part = packed.split_off(..block.len().min(packed.len())).unwrap();
            bytes[block][..part.len()].copy_from_slice(part);
        }
        Self { base: bytes.as_mut_ptr().wrapping_offset(start), form, bytes, start }
    }

    pub fn base(&self) -> *mut u8 {
        self.base
    }

    pub fn shape(&self) -> Shape<'_> {
        self.form.shape()
    }

    /// The bytes of a form that is one block. The buffer must outlive their use: this is safe
    /// only in name, for the tests of `protocol`, which forbids `unsafe`.
    pub fn sink(&self) -> Sink<'static> {
        // SAFETY: the block lies in `bytes`.
        unsafe { Sink::new(self.base, Run::block(0, self.form.bounds().len())) }
    }

    /// The first `len` bytes of the form. Panics if any other byte has been written.
    #[track_caller]
    pub fn contents(mut self, len: usize) -> Vec<u8> {
        let mut packed = Vec::with_capacity(len);
        for block in self.form.blocks_at(self.start) {
            let part = &mut self.bytes[block.start..][..block.len().min(len - packed.len())];
            packed.extend_from_slice(part);
            part.fill(FILLER);
        }
        assert!(self.bytes.iter().all(|&byte| byte == FILLER), "a write outside the shape");
        packed
    }

    /// Overwrites the buffer, so that any later read of it shows.
    pub fn spoil(mut self) {
        self.bytes.fill(!FILLER);
        black_box(&self.bytes);
    }
}
