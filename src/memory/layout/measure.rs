//! The size and reach of a shape.

use std::ops::Range;

use crate::error::{Error, Result};

/// What checking an access needs to know about a shape.
pub(crate) struct Measure {
    pub bytes: usize,
    pub bounds: Range<i128>,
    /// Divides the length of every block.
    pub granule: usize,
}

#[cold]
fn too_large() -> Error {
    Error::Argument("the layout is larger than the address space".into())
}

impl Measure {
    #[inline(always)]
    pub(super) fn checked(
        bytes: Option<usize>,
        bounds: Range<i128>,
        granule: usize,
    ) -> Result<Self> {
        let fits = |value: i128| isize::try_from(value).is_ok();
        let reach = bounds.end.saturating_sub(bounds.start);
        match bytes {
            Some(0) => Ok(Self { bytes: 0, bounds: 0..0, granule: 0 }),
            Some(bytes)
                if [bytes as i128, bounds.start, bounds.end, reach].into_iter().all(fits) =>
            {
                Ok(Self { bytes, bounds, granule })
            }
            _ => Err(too_large()),
        }
    }
}
