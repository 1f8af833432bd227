//! Finds the lists of runs that a nested layout consists of, one after the other.
//!
//! The place in the layout is a count of bytes and not a stack, so it is cheap to copy at any
//! depth. Each leaf is found anew from the top.

use super::run::Run;
use super::shape::Layout;

/// `copies` of a list of runs, the first at `shift` and the others `extent` apart.
#[derive(Clone, Copy, Default)]
pub(super) struct Leaf<'a> {
    pub runs: &'a [Run],
    pub copies: usize,
    pub shift: isize,
    pub extent: isize,
}

/// The leaves that are left of some copies of a layout.
#[derive(Clone, Copy)]
pub(super) struct Leaves<'a> {
    layout: &'a Layout,
    /// Where the current copy is, and how far the next is from that.
    shift: isize,
    extent: isize,
    /// The bytes of all leaves that are left.
    left: usize,
    /// The index of the nest that the last search found. The next one likely finds its neighbour.
    last_found: usize,
}

impl<'a> Leaves<'a> {
    /// The copies must have been measured.
    #[inline]
    pub fn of(layout: &'a Layout, count: usize, shift: isize, extent: isize) -> Self {
        Self { layout, shift, extent, left: count * layout.bytes(), last_found: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.left == 0
    }

    /// The next leaf, of which there must be one.
    #[inline(never)]
    pub fn take(&mut self) -> Leaf<'a> {
        let Self { mut layout, mut shift, mut extent, left, .. } = *self;
        let left_in_copy =
            if left <= layout.bytes() { left } else { (left - 1) % layout.bytes() + 1 };
        let mut at = layout.bytes() - left_in_copy;
        let (leaf, bytes) = loop {
            let copy = if at < layout.bytes() { 0 } else { at / layout.bytes() };
            at -= copy * layout.bytes();
            shift = shift.wrapping_add(extent.wrapping_mul(copy as isize));
            let index = self.nests_before(layout, at);
            match layout.nests.get(index) {
                Some(nest) if nest.bytes.start <= at => {
                    (layout, extent) = (&nest.layout, nest.extent);
                    (at, shift) = (at - nest.bytes.start, shift.wrapping_add(nest.shift));
                    if layout.nests.is_empty() {
                        let leaf = Leaf { runs: &layout.runs, copies: nest.count, shift, extent };
                        break (leaf, nest.bytes.len());
                    }
                }
                next => {
                    let leaf = Leaf { runs: layout.runs_up_to(index), copies: 1, shift, extent };
                    break (leaf, next.map_or(layout.bytes(), |nest| nest.bytes.start) - at);
                }
            }
        };
        self.left -= bytes;
        if bytes == left_in_copy {
            self.shift = self.shift.wrapping_add(self.extent);
        }
        leaf
    }

    /// How many nests of `layout` end by its byte `at`.
    fn nests_before(&mut self, layout: &Layout, at: usize) -> usize {
        let (nests, last) = (&layout.nests[..], self.last_found);
        if let [only] = nests {
            return usize::from(only.bytes.end <= at);
        }
        self.last_found = match nests.get(last..last + 2) {
            Some([nest, next]) if (nest.bytes.start..next.bytes.end).contains(&at) => {
                last + usize::from(nest.bytes.end <= at)
            }
            _ => nests.partition_point(|nest| nest.bytes.end <= at),
        };
        self.last_found
    }
}
