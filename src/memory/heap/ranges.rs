//! The free parts of an address range, with best-fit allocation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct FreeRanges {
    /// Start to end. No two ranges touch.
    by_start: BTreeMap<usize, usize>,
    /// The same ranges as length and start.
    by_len: BTreeSet<(usize, usize)>,
}

impl FreeRanges {
    /// Takes `len` bytes that start at a multiple of `align`.
    pub fn take(&mut self, len: usize, align: usize) -> Option<usize> {
        let fits =
            |&&(free, start): &&(usize, usize)| start.next_multiple_of(align) + len <= start + free;
        // The tightest range usually fits; one with room for any padding always does.
        let tightest = self.by_len.range((len, 0)..).next().filter(fits);
        let &(free, start) = tightest.or_else(|| self.by_len.range((len + align, 0)..).next())?;
        let taken = start.next_multiple_of(align);
        self.remove(start..start + free);
        self.insert(start..taken);
        self.insert(taken + len..start + free);
        Some(taken)
    }

    pub fn give(&mut self, mut range: Range<usize>) {
        if let Some((&start, &end)) = self.by_start.range(..range.start).next_back()
            && end == range.start
        {
            self.remove(start..end);
            range.start = start;
        }
        if let Some(&end) = self.by_start.get(&range.end) {
            self.remove(range.end..end);
            range.end = end;
        }
        self.insert(range);
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.by_start.insert(range.start, range.end);
            self.by_len.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: Range<usize>) {
        self.by_start.remove(&range.start);
        self.by_len.remove(&(range.len(), range.start));
    }
}
