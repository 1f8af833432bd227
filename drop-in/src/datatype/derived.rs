//! The type maps of MPI's datatype constructors (MPI 4.1, sections 5.1.2 to 5.1.4).
//!
//! The host gives each type's extent, so only the order and places of the bytes are worked out.

use std::collections::btree_map::{BTreeMap, Entry};

use farside::raw::{Layout, Run};
use mpi::ffi::MPI_Datatype;
use smallvec::SmallVec;

use super::Datatype;
use super::contents::{Combiner::*, Contents, is_predefined};
use crate::failure::Outcome;
use crate::host::{self, Handle};

pub fn decode(contents: &Contents) -> Outcome<Datatype> {
    let numbers = &contents.numbers[..];
    if contents.combiner == Struct {
        let (lengths, offsets) = numbers[1..].split_at(contents.types.len());
        return members(&contents.types, lengths, offsets);
    }
    let decoded;
    let part = match remembered(contents.types[0])? {
        Some(part) => part,
        None => {
            decoded = Datatype::decode(contents.types[0])?;
            &decoded
        }
    };
    let in_extents = matches!(contents.combiner, Vector | Indexed | IndexedBlock);
    let bytes = |distance: isize| distance.wrapping_mul(if in_extents { part.extent } else { 1 });
    match contents.combiner {
        Contiguous => blocks(part, [(0, numbers[0])]),
        Vector | Hvector => vector(part, numbers[0], numbers[1], bytes(numbers[2])),
        Indexed | Hindexed => {
            let (lengths, offsets) = numbers[1..].split_at(numbers[0] as usize);
            blocks(part, offsets.iter().zip(lengths).map(|(&at, &length)| (bytes(at), length)))
        }
        IndexedBlock | HindexedBlock => {
            blocks(part, numbers[2..].iter().map(|&at| (bytes(at), numbers[1])))
        }
        Subarray => array(part, subarray_axes(numbers), numbers),
        Darray => array(part, darray_axes(numbers), numbers),
        _ => blocks(part, [(0, 1)]),
    }
}

/// A type within another, unless it is derived and new. Such a one is not remembered, because its
/// handle is temporary.
fn remembered(handle: MPI_Datatype) -> Outcome<Option<&'static Datatype>> {
    match Datatype::known(handle) {
        None if is_predefined(handle)? => Datatype::of(handle).map(Some),
        known => Ok(known),
    }
}

/// A struct. Members of one type share its layout, which is decoded once.
fn members(types: &[MPI_Datatype], lengths: &[isize], offsets: &[isize]) -> Outcome<Datatype> {
    let (mut whole, mut decoded) = (Datatype::default(), BTreeMap::new());
    for ((&handle, &length), &offset) in types.iter().zip(lengths).zip(offsets) {
        let part = match remembered(handle)? {
            Some(part) => part,
            None => match decoded.entry(handle.bits()) {
                Entry::Occupied(part) => part.into_mut(),
                Entry::Vacant(place) => place.insert(Datatype::decode(handle)?),
            },
        };
        whole.append(part, offset, length as usize, part.extent)?;
    }
    Ok(whole)
}

/// Blocks of adjacent items of `part`, each given by its offset in bytes and its number of items.
fn blocks(part: &Datatype, blocks: impl IntoIterator<Item = (isize, isize)>) -> Outcome<Datatype> {
    if part.dense_size != 0 {
        let in_bytes = |(offset, length)| (offset, part.dense_size.saturating_mul(length as usize));
        return Ok(filled_with(part, Layout::of_blocks(blocks.into_iter().map(in_bytes))?));
    }
    let mut whole = Datatype::default();
    for (offset, length) in blocks {
        whole.append(part, offset, length as usize, part.extent)?;
    }
    Ok(whole)
}

/// `count` blocks of `length` adjacent items of `part`, `stride` bytes apart.
fn vector(part: &Datatype, count: isize, length: isize, stride: isize) -> Outcome<Datatype> {
    if part.dense_size == 0 {
        return repeat(&blocks(part, [(0, length)])?, 0, count, stride);
    }
    // Programs make such types for a single call, so this does without the type of one block.
    let len = part.dense_size * length as usize;
    one_run(part, Run { offset: 0, len, count: count as usize, stride })
}

/// The items of a dense `part` that fill `run`.
#[inline(always)]
pub fn one_run(part: &Datatype, run: Run) -> Outcome<Datatype> {
    Ok(filled_with(part, Layout::of_run(run)?))
}

#[inline(always)]
fn filled_with(dense: &Datatype, layout: Layout) -> Datatype {
    Datatype { element: dense.element, layout, ..Datatype::default() }
}

fn repeat(part: &Datatype, offset: isize, count: isize, step: isize) -> Outcome<Datatype> {
    let mut whole = Datatype::default();
    whole.append(part, offset, count as usize, step)?;
    Ok(whole)
}

/// The indices that a type takes along one dimension of an array: from `first` on, `block` out of
/// every `period`, up to the dimension's `size`.
pub struct Axis {
    pub size: isize,
    pub first: isize,
    pub block: isize,
    pub period: isize,
}

type Axes = SmallVec<Axis, 3>;

impl Axis {
    /// Widens `run` by this axis, along which items are `step` apart, if that leaves it one run.
    #[inline]
    pub fn widen(&self, run: Run, step: isize) -> Option<Run> {
        let Self { size, first, block, period } = *self;
        if run.count != 1 || first + block > size || first + period < size {
            return None;
        }
        let (offset, count) = (run.offset + first * step, block as usize);
        Some(if run.len as isize == step {
            Run::block(offset, run.len * count)
        } else {
            Run { offset, count, stride: step, ..run }
        })
    }
}

fn subarray_axes(numbers: &[isize]) -> Axes {
    let dimensions = numbers[0] as usize;
    let argument = |array: usize, axis: usize| numbers[1 + array * dimensions + axis];
    let axis = |axis| {
        let [size, block, first] = [0, 1, 2].map(|array| argument(array, axis));
        Axis { size, first, block, period: size }
    };
    (0..dimensions).map(axis).collect()
}

fn darray_axes(numbers: &[isize]) -> Axes {
    let (mut processes, rank, dimensions) = (numbers[0], numbers[1], numbers[2] as usize);
    let argument = |array: usize, axis: usize| numbers[3 + array * dimensions + axis];
    let axis = |axis| {
        let [size, distribution, block, grid] = [0, 1, 2, 3].map(|array| argument(array, axis));
        // The grid of processes is row-major whatever the array's order.
        processes /= grid;
        let coordinate = rank / processes % grid;
        let is_default = block == host::DISTRIBUTE_DFLT_DARG as isize
            || distribution == host::DISTRIBUTE_NONE as isize;
        let block = match (is_default, distribution == host::DISTRIBUTE_CYCLIC as isize) {
            (false, _) => block,
            (true, true) => 1,
            (true, false) => (size + grid - 1) / grid,
        };
        Axis { size, first: coordinate * block, block, period: grid * block }
    };
    (0..dimensions).map(axis).collect()
}

/// Part of an array of `item`. The constructor's last number is the array's order.
fn array(item: &Datatype, mut axes: Axes, numbers: &[isize]) -> Outcome<Datatype> {
    if numbers.last() == Some(&(host::ORDER_C as isize)) {
        axes.reverse();
    }
    // Programs make tiles for a single call, so the first axes do without types of their own.
    let (mut run, mut step, mut axes) = (Run::block(0, item.dense_size), item.extent, &axes[..]);
    while item.dense_size != 0
        && let [axis, rest @ ..] = axes
        && let Some(wider) = axis.widen(run, step)
    {
        (run, step, axes) = (wider, step * axis.size, rest);
    }
    let mut slice = if item.dense_size == 0 { blocks(item, [(0, 1)]) } else { one_run(item, run) }?;
    for &Axis { size, first, block, period } in axes {
        let full_blocks = (size - first - block).div_euclid(period) + 1;
        let rest = first + full_blocks * period;
        let mut wider = repeat(&slice, first * step, block.min(size), step)?;
        if full_blocks != 1 {
            wider = repeat(&wider, 0, full_blocks, period.wrapping_mul(step))?;
        }
        wider.append(&slice, rest.wrapping_mul(step), (size - rest).max(0) as usize, step)?;
        (slice, step) = (wider, step * size);
    }
    Ok(slice)
}
