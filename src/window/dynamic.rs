//! Windows whose memory comes and goes (MPI 4.1, section 12.2.4).

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::{fmt, ptr, slice};

use bytemuck::Pod;
use mpi::topology::Communicator;
use scopeguard::defer;

use super::{Farside, Window, locked};
use crate::raw::Memory;
use crate::{Error, Result};

/// A [`Window`] that starts empty, to which each rank attaches vectors as it goes.
///
/// A rank tells its peers the offsets of its regions, by a message or through another window. Only
/// the target knows what is attached, so an access outside its regions comes back as
/// [`Error::Unattached`] from the origin's next flush or signal, or the end of its epoch.
///
/// ```
/// # let farside = farside::initialize()?;
/// let window = farside.dynamic::<u64>(&farside.world())?;
/// let region = window.attach(vec![0; 3])?;
/// window.lock_all(|epoch| epoch.put(&[8], window.rank(), region + 2))?;
/// assert_eq!(window.detach(region)?, [0, 0, 8]);
/// # Ok::<(), farside::Error>(())
/// ```
pub struct DynamicWindow<T> {
    window: Window<T>,
    /// By offset. Shared with the raw window, which keeps it for as long as peers can reach it.
    regions: Arc<Mutex<BTreeMap<usize, Region<T>>>>,
}

/// A vector whose elements lie at a multiple of their size, so that an offset in elements can name
/// them. If the vector does not, they are moved up into its spare capacity.
struct Region<T> {
    vector: Vec<T>,
    /// Bytes by which the elements were moved.
    shift: usize,
    /// Whether `with_region` has a slice of it.
    lent: bool,
}

impl<T: Pod> Region<T> {
    fn new(mut vector: Vec<T>) -> Result<Self> {
        let size = size_of::<T>();
        // An empty vector needs an allocation to have an offset of its own.
        if vector.is_empty() || !vector.as_ptr().addr().is_multiple_of(size) {
            vector.try_reserve_exact(1).map_err(|error| Error::OutOfMemory {
                bytes: size_of_val(&vector[..]) + size,
                reason: error.to_string(),
            })?;
        }
        let start = vector.as_mut_ptr();
        let shift = start.addr().next_multiple_of(size) - start.addr();
        let mut region = Self { vector, shift, lent: false };
        if shift > 0 {
            // SAFETY: the shift is less than the spare element, and a multiple of the alignment.
            unsafe { ptr::copy(start, region.base(), region.vector.len()) };
        }
        Ok(region)
    }

    fn base(&mut self) -> *mut T {
        self.vector.as_mut_ptr().wrapping_byte_add(self.shift)
    }

    fn into_vec(mut self) -> Vec<T> {
        if self.shift > 0 {
            // SAFETY: undoes the copy in `new`.
            unsafe { ptr::copy(self.base(), self.vector.as_mut_ptr(), self.vector.len()) };
        }
        self.vector
    }
}

impl Farside {
    /// Creates a window without memory. Collective over `comm`; if it fails on one rank, it fails
    /// on all.
    pub fn dynamic<T: Pod + Send>(&self, comm: &impl Communicator) -> Result<DynamicWindow<T>> {
        // SAFETY: there is no memory yet.
        let mut window = unsafe { self.create(comm, Ok(Memory::Dynamic)) }?;
        let regions = Arc::new(Mutex::new(BTreeMap::new()));
        window.raw.keep_until_closed(Box::new(Arc::clone(&regions)));
        Ok(DynamicWindow { window, regions })
    }
}

impl<T: Pod> DynamicWindow<T> {
    /// Makes a vector or boxed slice a region of the window, and returns the offset of its first
    /// element. Not collective, and allowed in any epoch.
    pub fn attach(&self, elements: impl Into<Vec<T>>) -> Result<usize> {
        let mut region = Region::new(elements.into())?;
        let (bytes, base) = (region.vector.len() * size_of::<T>(), region.base());
        // SAFETY: the region is kept until it is detached or the window has closed.
        unsafe { self.raw.attach(base.cast(), bytes) }?;
        let offset = base.addr() / size_of::<T>();
        locked(&self.regions).insert(offset, region);
        Ok(offset)
    }

    /// Takes the region that starts at `offset` out of the window, and returns its elements. Not
    /// collective, and allowed in any epoch.
    pub fn detach(&self, offset: usize) -> Result<Vec<T>> {
        let mut regions = locked(&self.regions);
        let region = regions.get_mut(&offset).ok_or_else(|| self.no_region(offset))?;
        if region.lent {
            let (call, reason) = (format!("detach offset {offset}"), "`with_region` is using it");
            return Err(Error::WrongEpoch { window: self.name(), call, reason });
        }
        self.raw.detach(region.base().cast())?;
        Ok(regions.remove(&offset).map(Region::into_vec).unwrap_or_default())
    }

    /// Lends `body` the region that starts at `offset`, as [`Window::with_local`] does the memory
    /// of other windows. Not collective.
    pub fn with_region<R>(&self, offset: usize, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let set_lent = |lent| {
            let mut regions = locked(&self.regions);
            let region = regions.get_mut(&offset)?;
            region.lent = lent;
            Some((region.base(), region.vector.len()))
        };
        self.alone(|| {
            let (base, len) = set_lent(true).ok_or_else(|| self.no_region(offset))?;
            defer!(_ = set_lent(false));
            // SAFETY: no operation can reach the region, and it cannot be detached while lent.
            Ok(body(unsafe { slice::from_raw_parts_mut(base, len) }))
        })
    }

    /// The same as [`Window::free`]; regions that are still attached are dropped. Collective.
    pub fn free(self) -> Result<()> {
        self.window.free()
    }

    fn no_region(&self, offset: usize) -> Error {
        Error::Argument(format!("{}: no attached region starts at offset {offset}", self.name()))
    }
}

impl<T> Deref for DynamicWindow<T> {
    type Target = Window<T>;

    #[inline]
    fn deref(&self) -> &Window<T> {
        &self.window
    }
}

impl<T> fmt::Debug for DynamicWindow<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.window.fmt(f)
    }
}
