//! A table whose entries are made on first use and found without a lock.

use std::hint::cold_path;

use super::OnceBox;

/// Index bits resolved by each level of the tree.
const LEVEL_BITS: u32 = 6;

/// A radix tree: an empty one is at most one node, however long it is.
pub struct Table<T> {
    /// The entries, in a node of the lowest level; empty otherwise.
    leaves: Box<[OnceBox<T>]>,
    branches: Box<[OnceBox<Self>]>,
    /// Each branch covers `1 << shift` indices.
    shift: u32,
}

fn empty_slots<T>(count: usize) -> Box<[OnceBox<T>]> {
    (0..count).map(|_| OnceBox::new()).collect()
}

impl<T> Table<T> {
    pub fn new(len: usize) -> Self {
        let shift = (len.max(2) - 1).ilog2() / LEVEL_BITS * LEVEL_BITS;
        let (leaves, branches) = if shift == 0 { (len, 0) } else { (0, len.div_ceil(1 << shift)) };
        Self { leaves: empty_slots(leaves), branches: empty_slots(branches), shift }
    }

    /// The entry, if it has been made. Any index is allowed.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        match self.leaves.get(index) {
            Some(leaf) => leaf.get(),
            None => self.descend(index),
        }
    }

    /// Inlined too, as a call would make its callers save registers.
    #[inline(always)]
    fn descend(&self, mut index: usize) -> Option<&T> {
        cold_path();
        let mut node = self;
        loop {
            let branch = node.branches.get(index >> node.shift)?.get()?;
            index &= (1 << node.shift) - 1;
            node = branch;
            if let Some(leaf) = node.leaves.get(index) {
                return leaf.get();
            }
        }
    }

    /// The entry at an index below the table's length. Racing threads may each run `make`, and all
    /// get the same entry.
    pub fn get_or_make(&self, index: usize, make: impl FnOnce() -> T) -> &T {
        if self.shift == 0 {
            return self.leaves[index].get_or_init(|| Box::new(make()));
        }
        self.branches[index >> self.shift]
            .get_or_init(|| Box::new(Self::new(1 << self.shift)))
            .get_or_make(index & ((1 << self.shift) - 1), make)
    }
}
