//! The host's datatypes as layouts, decoded by their first use and remembered until they are freed.
//!
//! A map for the whole process owns each [`Datatype`]. Any thread may read one without a lock,
//! until the program frees its handle.

mod constructors;
mod contents;
mod derived;
mod freeing;
mod predefined;
pub mod spares;

use farside::raw::{Element, Layout, Run, Shape};
use mpi::ffi::{self, MPI_Datatype};

use self::contents::Contents;
use crate::failure::{Failure, Outcome, class};
use crate::handle_map::HandleMap;
use crate::host::{self, Handle, output};
use crate::threads::level;

static KNOWN: HandleMap<Datatype, { 1 << 14 }> = HandleMap::new();

/// Where the bytes of one item of a datatype lie, and what they hold.
#[derive(Default)]
#[repr(C)]
pub struct Datatype {
    /// The size, if any number of items is one block at offset 0; else zero.
    pub dense_size: usize,
    /// What all of the data consists of. `None` if it is mixed, or nothing that has arithmetic.
    pub element: Option<Element>,
    pub is_predefined: bool,
    /// Whether an attribute tells of its end, instead of `MPI_Type_free`; see `freeing`.
    is_watched: bool,
    /// Where `spares` may be keeping it.
    slot: Option<u8>,
    extent: isize,
    layout: Layout,
    /// For `MPI_SHORT_INT`, the layout with the padding inside each pair: accumulates take whole
    /// pairs, so that each is atomic.
    whole_pairs: Option<Box<Layout>>,
}

impl Datatype {
    /// The datatype behind a caller's handle, if it has been decoded.
    #[inline]
    pub fn known(handle: MPI_Datatype) -> Option<&'static Self> {
        KNOWN.get(handle.bits())
    }

    /// A quicker [`known`](Self::known), which in rare cases misses a datatype that is there.
    #[inline]
    pub fn glance(handle: MPI_Datatype) -> Option<&'static Self> {
        KNOWN.glance(handle.bits())
    }

    /// The datatype behind a caller's handle; valid until the caller frees that.
    #[inline]
    pub fn of(handle: MPI_Datatype) -> Outcome<&'static Self> {
        Self::known(handle).map_or_else(|| Self::learn(handle), Ok)
    }

    #[cold]
    fn learn(handle: MPI_Datatype) -> Outcome<&'static Self> {
        if handle == host::DATATYPE_NULL || handle.bits() == 0 {
            return Err(Failure::new(class::TYPE, "the datatype is MPI_DATATYPE_NULL"));
        }
        let datatype = Self::decode(handle)?;
        if !datatype.is_predefined {
            constructors::expect_more();
        }
        Self::remember(handle, datatype)
    }

    #[inline(always)]
    fn remember(handle: MPI_Datatype, mut datatype: Self) -> Outcome<&'static Self> {
        if !level::program_has_multiple() {
            // SAFETY: only the program's calls insert, and it makes one at a time.
            return Ok(unsafe { KNOWN.insert_alone(handle.bits(), datatype) }.0);
        }
        datatype.is_watched = !datatype.is_predefined && !cfg!(open_mpi);
        let (datatype, is_new) = KNOWN.insert(handle.bits(), datatype);
        if is_new && datatype.is_watched {
            freeing::watch(handle)?;
        }
        Ok(datatype)
    }

    fn decode(handle: MPI_Datatype) -> Outcome<Self> {
        let contents = Contents::of(handle)?;
        // SAFETY: `handle` is a live type.
        let (size, extent) = unsafe {
            let size = output(|size| ffi::PMPI_Type_size_x(handle, size))?;
            (size as usize, output(|extent| ffi::PMPI_Type_get_extent(handle, &mut 0, extent))?)
        };
        let is_predefined = contents.combiner.is_predefined();
        let mut decoded = match (size, is_predefined) {
            (0, _) => Self::default(),
            (_, true) => predefined::decode(handle, &contents, size)?,
            (_, false) => derived::decode(&contents)?,
        };
        if decoded.size() != size {
            let cause = format!("a datatype of {size} bytes decodes to {}", decoded.size());
            return Err(Failure::new(class::TYPE, cause));
        }
        decoded.is_predefined = is_predefined;
        decoded.set_extent(extent as isize);
        if let Some(whole_pairs) = &mut decoded.whole_pairs {
            whole_pairs.spare_pair_padding();
        }
        Ok(decoded)
    }

    /// Completes a type whose layout has all its blocks.
    #[inline]
    fn set_extent(&mut self, extent: isize) {
        let size = self.size();
        let is_dense =
            extent as usize == size && self.layout.first_block() == Some(Run::block(0, size));
        (self.dense_size, self.extent) = (if is_dense { size } else { 0 }, extent);
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.layout.bytes()
    }

    /// Whether compare-and-swap takes it.
    #[inline]
    pub fn can_be_compared(&self) -> bool {
        self.is_predefined && self.element.is_some_and(Element::is_integer)
    }

    /// Whether its first byte lies at the very address of its buffer.
    pub fn starts_at_base(&self) -> bool {
        self.layout.first_block().is_some_and(|block| block.offset == 0)
    }

    /// The bytes of `count` items. An accumulate gives the `element` that it works on.
    pub fn shape(&self, count: usize, element: Option<Element>) -> Shape<'_> {
        let layout = match &self.whole_pairs {
            Some(whole_pairs) if element.is_some_and(Element::has_padding) => whole_pairs,
            _ => &self.layout,
        };
        match count.checked_mul(self.size()) {
            Some(bytes) if bytes == 0 || self.dense_size != 0 => Shape::Bytes(bytes),
            _ => Shape::Repeated { layout, count, extent: self.extent },
        }
    }

    /// Adds `count` copies of `part`, the first at `offset` and the others `step` apart.
    fn append(&mut self, part: &Self, offset: isize, count: usize, step: isize) -> Outcome {
        if count == 0 || part.size() == 0 {
            return Ok(());
        }
        self.element = part.element.filter(|_| self.size() == 0 || self.element == part.element);
        let copies = |layout| Shape::Repeated { layout, count, extent: step };
        if let Some(whole_pairs) = &part.whole_pairs {
            self.whole_pairs.get_or_insert_default().extend(copies(whole_pairs), offset)?;
        }
        Ok(self.layout.extend(copies(&part.layout), offset)?)
    }
}

/// Forgets every type as MPI shuts down: a later session may use the handles anew.
pub fn forget_all() -> Outcome {
    spares::let_all_go();
    // SAFETY: no other call runs while MPI shuts down.
    unsafe { KNOWN.clear() };
    freeing::stop_watching()
}
