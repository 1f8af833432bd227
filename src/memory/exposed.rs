//! The memory that a rank exposes, and the check that every access to it passes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use super::{Run, Sink, Source, racy};

/// The attached regions of a dynamic window.
#[derive(Default)]
struct Regions {
    /// The start and end of each that holds a byte.
    filled: BTreeMap<usize, usize>,
    /// How many empty ones there are at each address. They overlap nothing.
    empty: BTreeMap<usize, usize>,
}

/// The addresses that leases use.
type Leased = Mutex<Vec<Range<usize>>>;

/// What a rank lets its peers access: one block, or the regions of a dynamic window.
pub struct Exposed(Kind);

enum Kind {
    Fixed { base: usize, bytes: usize },
    Dynamic(RwLock<Regions>, Arc<Leased>),
}

/// Keeps regions from being detached while accesses are checked and made. The default exposes
/// nothing.
#[derive(Default)]
pub struct View<'a> {
    /// Offsets count from here.
    base: usize,
    /// Offsets known to be valid: all of a fixed window, or the regions of the last access.
    valid: Range<usize>,
    regions: Option<(RwLockReadGuard<'a, Regions>, &'a Arc<Leased>)>,
}

/// One block that a long transfer reads or writes. It stays valid while the lease lives.
/// It is boxed, to keep small the queue entries that frames share with it.
pub struct Lease<S>(Box<Leasing<S>>);

struct Leasing<S> {
    span: S,
    _entry: Option<LeaseEntry>,
}

/// Shows `detach` that these addresses are in use.
struct LeaseEntry(Arc<Leased>, Range<usize>);

impl Drop for LeaseEntry {
    fn drop(&mut self) {
        let mut leased = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = leased.iter().position(|range| *range == self.1).expect("it was entered");
        leased.swap_remove(index);
    }
}

impl<S> Lease<S> {
    pub fn of(span: S) -> Self {
        Self(Box::new(Leasing { span, _entry: None }))
    }
}

impl Lease<Source<'static>> {
    pub fn span(&self) -> Source<'_> {
        self.0.span
    }
}

impl Lease<Sink<'static>> {
    pub fn span(&self) -> Sink<'_> {
        self.0.span
    }

    pub fn read_only(self) -> Lease<Source<'static>> {
        Lease(Box::new(Leasing { span: self.0.span.as_source(), _entry: self.0._entry }))
    }
}

impl Exposed {
    /// # Safety
    /// The memory must stay valid and writable while a view or a lease of it can be used.
    pub unsafe fn fixed(base: *mut u8, bytes: usize) -> Self {
        Self(Kind::Fixed { base: base.expose_provenance(), bytes })
    }

    pub fn dynamic() -> Self {
        Self(Kind::Dynamic(RwLock::default(), Arc::default()))
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        match &self.0 {
            &Kind::Fixed { base, bytes } => View { base, valid: 0..bytes, regions: None },
            Kind::Dynamic(regions, leased) => {
                let regions = regions.read().unwrap_or_else(PoisonError::into_inner);
                View { base: 0, valid: 0..0, regions: Some((regions, leased)) }
            }
        }
    }

    fn change<R>(&self, change: impl FnOnce(&mut Regions) -> Option<R>) -> Option<R> {
        let Kind::Dynamic(regions, _) = &self.0 else { return None };
        change(&mut regions.write().unwrap_or_else(PoisonError::into_inner))
    }

    /// Adds a region to a dynamic window, unless it shares a byte with one.
    ///
    /// # Safety
    /// As for [`fixed`](Self::fixed), until the region is detached and no longer
    /// [leased](Self::is_leased).
    pub unsafe fn attach(&self, region: Range<usize>) -> Option<()> {
        self.change(|Regions { filled, empty }| {
            if region.is_empty() {
                *empty.entry(region.start).or_default() += 1;
                return Some(());
            }
            let before = filled.range(..region.end).next_back();
            let overlaps = before.is_some_and(|(_, &end)| end > region.start);
            (!overlaps).then(|| _ = filled.insert(region.start, region.end))
        })
    }

    /// Removes a region at `start`. An empty one goes first, so that no byte is withdrawn early.
    pub fn detach(&self, start: usize) -> Option<Range<usize>> {
        self.change(|Regions { filled, empty }| match empty.entry(start) {
            Entry::Vacant(_) => filled.remove(&start).map(|end| start..end),
            Entry::Occupied(mut count) => {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
                Some(start..start)
            }
        })
    }

    /// Whether a long transfer still uses any of these addresses of a dynamic window.
    pub fn is_leased(&self, region: &Range<usize>) -> bool {
        let Kind::Dynamic(_, leased) = &self.0 else { return false };
        let leased = leased.lock().unwrap_or_else(PoisonError::into_inner);
        leased.iter().any(|range| range.start.max(region.start) < range.end.min(region.end))
    }
}

impl View<'_> {
    pub fn is_dynamic(&self) -> bool {
        self.regions.is_some()
    }

    /// Has the CPU start to fetch the line at `offset`, which may be anything.
    #[inline]
    pub fn prefetch(&self, offset: isize, to_write: bool) {
        racy::prefetch(self.base.wrapping_add_signed(offset), to_write);
    }

    /// The memory of a run that is not empty, if all its blocks are exposed.
    #[inline(always)]
    pub fn resolve(&mut self, run: Run) -> Option<Sink<'_>> {
        // SAFETY: every block lies in exposed memory, which stays so while the view lives.
        self.exposes(run)
            .then(|| unsafe { Sink::new(ptr::with_exposed_provenance(self.base), run) })
    }

    /// [`resolve`](Self::resolve) for a block that is used beyond the view.
    pub fn lease(&mut self, offset: isize, len: usize) -> Option<Lease<Sink<'static>>> {
        let run = Some(Run::block(offset, len)).filter(|&run| self.exposes(run))?;
        let entry = self.regions.as_ref().map(|&(_, leased)| {
            let addresses = offset as usize..offset as usize + len;
            leased.lock().unwrap_or_else(PoisonError::into_inner).push(addresses.clone());
            LeaseEntry(leased.clone(), addresses)
        });
        // SAFETY: the block is exposed, its owner has promised to keep it for leases, and the
        // lease lends the span only for its own lifetime.
        let span = unsafe { Sink::new(ptr::with_exposed_provenance(self.base), run) };
        Some(Lease(Box::new(Leasing { span, _entry: entry })))
    }

    /// Whether all blocks of a run that is not empty are exposed.
    #[inline]
    pub fn exposes(&mut self, run: Run) -> bool {
        if run.count == 1 {
            self.covers(run.offset as usize, run.len)
        } else {
            self.covers_strided(run)
        }
    }

    #[inline]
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
            || (self.is_dynamic()
                && (0..run.count).all(|index| self.covers(block(index) as usize, run.len)))
    }

    /// Whether a region, or several that touch, hold `wanted`.
    #[inline(never)]
    fn look_up(&mut self, wanted: Range<usize>) -> bool {
        let Some((regions, _)) = &self.regions else { return false };
        let Some((&start, &(mut end))) = regions.filled.range(..=wanted.start).next_back() else {
            return false;
        };
        while end < wanted.end {
            let Some(&further) = regions.filled.get(&end) else { return false };
            end = further;
        }
        self.valid = start..end;
        true
    }
}
