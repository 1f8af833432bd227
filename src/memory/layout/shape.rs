//! Where the bytes of an operation lie: contiguous, strided or in any list of blocks.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::listed::BlockList;
use super::measure::Measure;
use super::run::{Run, repeated};
use crate::error::Result;

/// Runs are quicker to walk than nests. So copies of a layout are written out if they have few
/// runs, or if they leave the outer layout small. In tests, even small layouts nest.
const FEW_RUNS: usize = 4;
const SMALL: usize = if cfg!(test) { 6 } else { 64 };

/// The bytes on one side of an operation, relative to a base address or a displacement.
#[derive(Clone, Copy, Debug)]
pub enum Shape<'a> {
    /// So many contiguous bytes.
    Bytes(usize),
    /// Evenly spaced blocks.
    Strided(Run),
    /// `count` copies of a layout, `extent` bytes apart: an MPI count and datatype.
    Repeated {
        /// The blocks of one copy.
        layout: &'a Layout,
        /// The number of copies.
        count: usize,
        /// Bytes from one copy to the next.
        extent: isize,
    },
}

impl Shape<'_> {
    /// What divides the length of every block, unless the measured shape is one run.
    #[inline]
    pub(crate) fn irregular_granule(&self) -> Option<usize> {
        let Self::Repeated { layout, count, extent } = *self else { return None };
        layout.as_one_run(count, extent).is_none().then_some(layout.granule)
    }

    /// The shape as one run that is not empty, if it is plainly one and all its bytes may be
    /// written. It need not have been measured.
    #[inline(always)]
    pub(crate) fn as_one_run(&self) -> Option<Run> {
        let run = match *self {
            Self::Bytes(len) => Run::block(0, len),
            Self::Strided(run) => run,
            Self::Repeated { layout, count: 1, .. } if !layout.holds_padded_pairs => {
                layout.as_one_run(1, 0)?
            }
            Self::Repeated { .. } => return None,
        };
        run.len.checked_mul(run.count).is_some_and(|bytes| bytes > 0).then_some(run)
    }

    #[inline(always)]
    pub(crate) fn measure(&self) -> Result<Measure> {
        match *self {
            Self::Bytes(len) => Measure::checked(Some(len), 0..len as i128, len),
            Self::Repeated { layout, count: 1, .. } => {
                let Layout { bytes, granule, .. } = *layout;
                Ok(Measure { bytes, bounds: layout.bounds.clone(), granule })
            }
            Self::Repeated { layout, count, extent } => Measure::checked(
                layout.bytes.checked_mul(count),
                repeated(layout.bounds.clone(), count, extent),
                layout.granule,
            ),
            Self::Strided(run) => {
                Measure::checked(run.len.checked_mul(run.count), run.bounds(), run.len)
            }
        }
    }
}

/// An ordered list of blocks, built once and used for any number of operations.
///
/// Blocks that touch or repeat evenly are merged as they are added. A layout within another is
/// kept once, however often it is repeated, so the memory and the time that a layout takes follow
/// the number of calls that built it, and not the number of its blocks.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The blocks that belong to no nest. None of these runs is empty.
    pub(super) runs: SmallVec<Run, 1>,
    /// The layouts within this one, in order. None is empty.
    pub(super) nests: Vec<Nest>,
    bytes: usize,
    bounds: Range<i128>,
    /// Divides the length of every block; and that of those before the last run, which may grow.
    granule: usize,
    settled_granule: usize,
    pub(super) holds_padded_pairs: bool,
    /// The copy that other layouts nest, made when the first does so.
    shared: OnceLock<Arc<Layout>>,
    /// The same blocks without nests, made if [`runs`](Self::runs) is called.
    flat: OnceLock<Box<Layout>>,
    /// The blocks of `runs` one by one, made by the first operation that has use for that.
    list: OnceLock<Option<Box<BlockList>>>,
}

/// `count` copies of a layout within another, the first at `shift` and the others `extent` apart.
#[derive(Clone, Debug)]
pub(super) struct Nest {
    pub layout: Arc<Layout>,
    pub count: usize,
    pub shift: isize,
    pub extent: isize,
    /// How many of the outer layout's own runs come before the nest.
    pub runs_before: usize,
    /// Which of the outer layout's bytes, counted in order, are the nest's.
    pub bytes: Range<usize>,
}

impl Layout {
    /// The blocks of `run`. Fails like [`push`](Self::push).
    #[inline(always)]
    pub fn of_run(run: Run) -> Result<Self> {
        let Measure { bytes, bounds, .. } = Shape::Strided(run).measure()?;
        if bytes == 0 {
            return Ok(Self::default());
        }
        let run = run.joined();
        Ok(Self { runs: [run].into(), bytes, bounds, granule: run.len, ..Self::default() })
    }

    /// Blocks that are each given by their offset and length. This is several times as quick as
    /// a [`push`](Self::push) of each, and fails like that.
    pub fn of_blocks(blocks: impl IntoIterator<Item = (isize, usize)>) -> Result<Self> {
        // An iterator need not give the same blocks twice, and range checks rely on the bounds.
        let blocks: SmallVec<_, 64> = blocks.into_iter().filter(|&(_, len)| len > 0).collect();
        let (mut bytes, mut start, mut end) = (Some(0usize), isize::MAX, i128::MIN);
        for &(offset, len) in &blocks {
            bytes = bytes.and_then(|bytes| bytes.checked_add(len));
            (start, end) = (start.min(offset), end.max(offset as i128 + len as i128));
        }
        let Measure { bytes, bounds, .. } = Measure::checked(bytes, start as i128..end, 0)?;
        let mut layout = Self { bytes, bounds, ..Self::default() };
        blocks.iter().for_each(|&(offset, len)| layout.append(Run::block(offset, len)));
        layout.find_granule();
        Ok(layout)
    }

    /// Appends the blocks of `run`. Fails if an offset or the total leaves the address space.
    pub fn push(&mut self, run: Run) -> Result<()> {
        self.extend(Shape::Strided(run), 0)
    }

    /// Appends the blocks of `shape`, moved by `shift` bytes. Fails like [`push`](Self::push).
    pub fn extend(&mut self, shape: Shape<'_>, shift: isize) -> Result<()> {
        let Measure { bytes, bounds, granule } = shape.measure()?;
        if bytes == 0 {
            return Ok(());
        }
        let mut bounds = bounds.start + shift as i128..bounds.end + shift as i128;
        if self.bytes > 0 {
            bounds = bounds.start.min(self.bounds.start)..bounds.end.max(self.bounds.end);
        }
        let total = Measure::checked(self.bytes.checked_add(bytes), bounds, granule)?;
        match shape {
            Shape::Bytes(len) => self.append(Run::block(shift, len)),
            Shape::Strided(run) => self.append(run.joined().moved(shift)),
            Shape::Repeated { layout, count, extent } => {
                let room = SMALL.saturating_sub(self.runs.len()).max(FEW_RUNS);
                if let Some(run) = layout.as_one_run(count, extent) {
                    self.append(run.moved(shift));
                } else if layout.nests.is_empty() && count * layout.runs.len() <= room {
                    self.write_out(layout, count, shift, extent);
                } else {
                    self.nest(layout, count, shift, extent);
                }
            }
        }
        (self.bytes, self.bounds) = (total.bytes, total.bounds);
        self.find_granule();
        self.shared.take();
        self.flat.take();
        self.list.take();
        Ok(())
    }

    /// `count` copies, `extent` apart, if they form one run. They must have been measured.
    #[inline]
    pub(super) fn as_one_run(&self, count: usize, extent: isize) -> Option<Run> {
        match self.runs[..] {
            [run] if self.nests.is_empty() => run.folded(count, extent),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn list(&self) -> Option<&BlockList> {
        self.list.get_or_init(|| BlockList::of(&self.runs).map(Box::new)).as_deref()
    }

    fn find_granule(&mut self) {
        self.granule = gcd(self.settled_granule, self.runs.last().map_or(0, |last| last.len));
    }

    #[inline(always)]
    fn append(&mut self, run: Run) {
        let follows_nest =
            self.nests.last().is_some_and(|nest| nest.runs_before == self.runs.len());
        if let Some(last) = self.runs.last_mut() {
            if !follows_nest && last.absorb(run) {
                return;
            }
            self.settled_granule = gcd(self.settled_granule, last.len);
        }
        self.runs.push(run);
    }

    fn nest(&mut self, layout: &Self, count: usize, shift: isize, extent: isize) {
        let bytes = self.bytes..self.bytes + count * layout.bytes;
        let share =
            || Arc::new(Self { flat: OnceLock::new(), list: OnceLock::new(), ..layout.clone() });
        let layout = Arc::clone(layout.shared.get_or_init(share));
        self.settled_granule = gcd(self.settled_granule, layout.granule);
        self.nests.push(Nest { layout, count, shift, extent, runs_before: self.runs.len(), bytes });
    }

    /// Appends every run of `count` copies of `layout`.
    fn write_out(&mut self, layout: &Self, count: usize, mut shift: isize, extent: isize) {
        for _ in 0..count {
            for index in 0..=layout.nests.len() {
                layout.runs_up_to(index).iter().for_each(|run| self.append(run.moved(shift)));
                if let Some(nest) = layout.nests.get(index) {
                    let shift = shift.wrapping_add(nest.shift);
                    self.write_out(&nest.layout, nest.count, shift, nest.extent);
                }
            }
            shift = shift.wrapping_add(extent);
        }
    }

    /// The runs between the nest at `index`, or the end, and the nest before that.
    pub(super) fn runs_up_to(&self, index: usize) -> &[Run] {
        let start = index.checked_sub(1).map_or(0, |before| self.nests[before].runs_before);
        &self.runs[start..self.nests.get(index).map_or(self.runs.len(), |nest| nest.runs_before)]
    }

    /// Says that the blocks are whole pairs of an `i16` and an `i32`, as in `MPI_SHORT_INT`. A
    /// result with this layout then keeps the two bytes of padding in each pair as they are.
    ///
    /// The layout is then only for accumulates on such pairs. One that it is added to does not
    /// inherit this.
    pub fn spare_pair_padding(&mut self) {
        self.holds_padded_pairs = true;
    }

    /// The number of bytes in all blocks.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The first block, as a run with a count of 1, unless the layout is empty.
    pub fn first_block(&self) -> Option<Run> {
        match self.nests.first() {
            Some(nest) if nest.runs_before == 0 => {
                Some(nest.layout.first_block()?.moved(nest.shift))
            }
            _ => self.runs.first().map(|run| Run::block(run.offset, run.len)),
        }
    }

    /// The blocks, in order.
    ///
    /// This writes out every repetition, and the layout keeps the list until it is changed.
    /// Operations never need that.
    pub fn runs(&self) -> &[Run] {
        if self.nests.is_empty() {
            return &self.runs;
        }
        let flatten = || {
            let mut flat = Box::<Self>::default();
            flat.write_out(self, 1, 0, 0);
            flat
        };
        &self.flat.get_or_init(flatten).runs
    }
}

/// Compares the [`runs`](Layout::runs), however they are nested.
impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        (self.bytes, self.holds_padded_pairs) == (other.bytes, other.holds_padded_pairs)
            && self.runs() == other.runs()
    }
}

impl Eq for Layout {}

fn gcd(a: usize, b: usize) -> usize {
    // Most blocks of a layout are equally long, and a division takes long.
    if a == 0 || a == b { b } else { gcd(b % a, a) }
}
