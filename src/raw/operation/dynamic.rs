//! The regions of a dynamic window.

use crate::error::{Error, Result};
use crate::memory::{Cursor, Shape, View};
use crate::protocol::Route;
use crate::raw::{Flavor, Window};

impl Window {
    fn check_dynamic(&self) -> Result<()> {
        if self.flavor() == Flavor::Dynamic {
            Ok(())
        } else {
            self.context.refuse(|window| Error::NotDynamic { window })
        }
    }

    /// Exposes a region in a dynamic window. Local.
    ///
    /// # Safety
    /// The region must stay valid and writable until it is detached, or the window is closed as
    /// [`create_window`](crate::raw::Runtime::create_window) describes.
    pub unsafe fn attach(&self, base: *mut u8, bytes: usize) -> Result<()> {
        self.check_dynamic()?;
        let start = base.expose_provenance();
        let Some(end) = start.checked_add(bytes).filter(|&end| end <= isize::MAX as usize) else {
            return self.context.refuse(|window| {
                Error::Argument(format!("{window}: there are no {bytes} bytes at {base:p}"))
            });
        };
        // SAFETY: the caller's promise.
        match unsafe { self.local_window().exposed.attach(start..end) } {
            Some(()) => Ok(()),
            None => self
                .context
                .refuse(|window| Error::Overlap { window, range: start as i128..end as i128 }),
        }
    }

    /// Withdraws the region that starts at `base`; afterwards nothing touches it. Local.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.check_dynamic()?;
        let (local, start) = (self.local_window(), base.addr());
        let Some(region) = local.exposed.detach(start) else {
            let range = start as i128..start as i128;
            return self.context.refuse(|window| Error::Unattached {
                in_elements: false,
                window,
                rank: self.rank(),
                range,
            });
        };
        // An error here means that the engine has halted, and so touches nothing either.
        let stall = || self.context.stalled("detach", "a transfer that uses the region");
        let _ = self.progress.wait(Route::Mpi, || !local.exposed.is_leased(&region), stall);
        Ok(())
    }

    /// Checks a shape against this rank's regions, which stay attached while the result lives.
    #[inline(never)]
    pub(super) fn check_own_regions(&self, shape: Shape<'_>, offset: isize) -> Result<View<'_>> {
        let (mut view, mut cursor) =
            (self.local_window().exposed.view(), Cursor::new(shape, offset));
        let Some(run) =
            std::iter::from_fn(|| cursor.take_bytes(usize::MAX)).find(|&run| !view.exposes(run))
        else {
            return Ok(view);
        };
        drop(view);
        self.context.refuse(|window| Error::Unattached {
            in_elements: false,
            window,
            rank: self.rank(),
            range: run.bounds(),
        })
    }
}
