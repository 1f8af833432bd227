//! The sides of an operation as the caller gives them: a place, a count and a datatype.

use std::ffi::c_int;

use farside::raw::{Element, Input, Output, Shape, Target};
use mpi::ffi::{MPI_Aint, MPI_Datatype, MPI_PROC_NULL};

use crate::arguments::Buffer;
use crate::datatype::Datatype;
use crate::failure::{Failure, Outcome, class};
use crate::host;

/// A buffer of the caller.
#[derive(Clone, Copy)]
pub struct Local {
    pub base: Buffer,
    count: i64,
    datatype: MPI_Datatype,
}

/// The target's side of an operation.
#[derive(Clone, Copy)]
pub struct Remote {
    pub rank: c_int,
    pub displacement: isize,
    pub count: i64,
    pub datatype: MPI_Datatype,
}

/// A count and a datatype that have been checked.
#[derive(Clone, Copy)]
pub struct Items {
    count: usize,
    pub datatype: &'static Datatype,
}

impl Local {
    #[inline(always)]
    pub fn new(base: Buffer, count: impl Into<i64>, datatype: MPI_Datatype) -> Self {
        Self { base, count: count.into(), datatype }
    }

    #[inline]
    pub fn items(self) -> Outcome<Items> {
        let items = Items::new(self.count, self.datatype)?;
        // A null base is MPI_BOTTOM, which is right for a datatype that holds addresses.
        if self.base.is_null() && items.count != 0 && items.datatype.starts_at_base() {
            return Err(null_buffer());
        }
        Ok(items)
    }

    /// [`items`](Self::items), which are often `theirs`: those of the `target`.
    #[inline]
    pub fn items_like(self, target: Remote, theirs: Items) -> Outcome<Items> {
        if target.matches(self) { Ok(theirs) } else { self.items() }
    }

    #[inline]
    pub fn input(self, shape: Shape<'_>) -> Input<'_> {
        Input { base: self.base.as_ptr(), shape }
    }

    #[inline]
    pub fn output(self, shape: Shape<'_>) -> Output<'_> {
        Output { base: self.base.as_ptr(), shape }
    }
}

impl Remote {
    #[inline(always)]
    pub fn new(
        rank: c_int,
        displacement: MPI_Aint,
        count: impl Into<i64>,
        datatype: MPI_Datatype,
    ) -> Self {
        Self { rank, displacement: displacement as isize, count: count.into(), datatype }
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline]
    pub fn items(self) -> Outcome<Option<Items>> {
        (self.rank != MPI_PROC_NULL).then(|| Items::new(self.count, self.datatype)).transpose()
    }

    #[inline]
    pub fn at(self, shape: Shape<'_>) -> Target<'_> {
        Target { rank: self.rank, displacement: self.displacement, shape }
    }

    /// The datatype, if it has been decoded and there is a target.
    #[inline(always)]
    pub fn known_datatype(self) -> Option<&'static Datatype> {
        Datatype::glance(self.datatype).filter(|_| self.rank != MPI_PROC_NULL)
    }

    /// Whether both this and `local` are one item of the same datatype.
    #[inline]
    pub fn is_one_like(self, local: Local) -> bool {
        self.count == 1 && self.matches(local)
    }

    /// Whether `local` is a buffer with the same count and datatype.
    #[inline]
    pub fn matches(self, local: Local) -> bool {
        self.datatype == local.datatype && self.count == local.count && !local.base.is_null()
    }
}

impl Items {
    #[inline]
    fn new(count: i64, datatype: MPI_Datatype) -> Outcome<Self> {
        #[cold]
        fn negative(count: i64) -> Failure {
            Failure::new(class::COUNT, format!("the count {count} is negative"))
        }
        let count = usize::try_from(count).map_err(|_| negative(count))?;
        // Programs pass MPI_DATATYPE_NULL with a count of zero.
        Ok(Self { count, datatype: Datatype::of(if count == 0 { host::BYTE } else { datatype })? })
    }

    pub fn bytes(self) -> usize {
        self.count.saturating_mul(self.datatype.size())
    }

    pub fn is_empty(self) -> bool {
        self.count == 0 || self.datatype.size() == 0
    }

    #[inline]
    pub fn shape(self, element: Option<Element>) -> Shape<'static> {
        self.datatype.shape(self.count, element)
    }
}

#[cold]
pub fn null_buffer() -> Failure {
    Failure::new(class::BUFFER, "a buffer is a null pointer")
}
