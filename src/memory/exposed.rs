//! The memory that a rank exposes, and the check that every access to it passes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use super::Run;
use super::Sink;

/// The start and end of each attached region. Empty ones count, but hold no byte.
type Regions = BTreeMap<usize, usize>;

pub struct Exposed(Kind);

enum Kind {
    Fixed { base: usize, bytes: usize },
    Dynamic(RwLock<Regions>),
}

/// Keeps regions from being detached while accesses are checked and made.
pub struct View<'a> {
    /// Offsets count from here.
    base: usize,
    /// Offsets known to be valid: all of a fixed window, or the regions of the last access.
    valid: Range<usize>,
    regions: Option<RwLockReadGuard<'a, Regions>>,
}

impl Exposed {
    /// # Safety
    /// The memory must stay valid and writable while it can be accessed.
    pub unsafe fn fixed(base: *mut u8, bytes: usize) -> Self {
        Self(Kind::Fixed { base: base.expose_provenance(), bytes })
    }

    pub fn dynamic() -> Self {
        Self(Kind::Dynamic(RwLock::default()))
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        match &self.0 {
            &Kind::Fixed { base, bytes } => View { base, valid: 0..bytes, regions: None },
            Kind::Dynamic(regions) => {
                let regions = regions.read().unwrap_or_else(PoisonError::into_inner);
                View { base: 0, valid: 0..0, regions: Some(regions) }
            }
        }
    }

    fn change<R>(&self, change: impl FnOnce(&mut Regions) -> Option<R>) -> Option<R> {
        let Kind::Dynamic(regions) = &self.0 else { return None };
        change(&mut regions.write().unwrap_or_else(PoisonError::into_inner))
    }

    /// Adds a region to a dynamic window, unless it overlaps one or starts where one does.
    ///
    /// # Safety
    /// As for [`fixed`](Self::fixed), until the region is detached.
    pub unsafe fn attach(&self, region: Range<usize>) -> Option<()> {
        self.change(|regions| {
            let before = regions.range(..region.end.max(region.start + 1)).next_back();
            let clash =
                before.is_some_and(|(&start, &end)| end > region.start || start == region.start);
            (!clash).then(|| _ = regions.insert(region.start, region.end))
        })
    }

    /// Removes the region at `start`. Long transfers that have begun may still touch it.
    pub fn detach(&self, start: usize) -> Option<Range<usize>> {
        self.change(|regions| regions.remove(&start).map(|end| start..end))
    }
}

impl View<'_> {
    /// The memory of a run that is not empty, if all its blocks are exposed.
    ///
    /// Only a long transfer may keep the span beyond the view; detaching and closing wait for
    /// those.
    #[inline(always)]
    pub fn resolve(&mut self, run: Run) -> Option<Sink<'static>> {
        let exposed = if run.count == 1 {
            self.covers(run.offset as usize, run.len)
        } else {
            self.covers_strided(run)
        };
        // SAFETY: every block lies in exposed memory.
        exposed.then(|| unsafe { Sink::new(ptr::with_exposed_provenance(self.base), run) })
    }

    #[inline(always)]
    fn covers(&mut self, start: usize, len: usize) -> bool {
        let Some(end) = start.checked_add(len) else { return false };
        (self.valid.start <= start && end <= self.valid.end) || self.look_up(start..end)
    }

    fn covers_strided(&mut self, run: Run) -> bool {
        let bounds = run.bounds();
        let (Ok(start), Ok(end)) = (usize::try_from(bounds.start), usize::try_from(bounds.end))
        else {
            return false;
        };
        // The blocks of one run may lie in regions with gaps between them.
        let block = |index: usize| run.offset.wrapping_add(run.stride.wrapping_mul(index as isize));
        self.covers(start, end - start)
            || (self.regions.is_some()
                && (0..run.count).all(|index| self.covers(block(index) as usize, run.len)))
    }

    /// Whether a region, or several that touch, hold `wanted`.
    #[inline(never)]
    fn look_up(&mut self, wanted: Range<usize>) -> bool {
        let Some(regions) = &self.regions else { return false };
        let Some((&start, &(mut end))) = regions.range(..=wanted.start).next_back() else {
            return false;
        };
        while end < wanted.end {
            match regions.get(&end) {
                Some(&further) if further > end => end = further,
                _ => return false,
            }
        }
        self.valid = start..end;
        true
    }
}
