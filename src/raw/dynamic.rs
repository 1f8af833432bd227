//! The regions of a dynamic window, and checking a whole operation against them.

use super::port::{Remote, Until};
use super::{Flavor, Window};
use crate::error::{Error, Result};
use crate::memory::{Cursor, Run, Sink};
use crate::protocol::Dispatch;
use crate::protocol::wire::{Action, MAX_BLOCK};
use crate::sync::{Thread, thread};

impl Window {
    fn check_dynamic(&self) -> Result<()> {
        if self.flavor == Flavor::Dynamic {
            Ok(())
        } else {
            self.port.refuse(|window| Error::NotDynamic { window })
        }
    }

    /// Exposes a region in a dynamic window. Local.
    ///
    /// # Safety
    /// The region must stay valid and writable until it is detached, or the window is closed as
    /// [`create_window`](super::Runtime::create_window) describes.
    pub unsafe fn attach(&self, base: *mut u8, bytes: usize) -> Result<()> {
        self.check_dynamic()?;
        let start = base.expose_provenance();
        let Some(end) = start.checked_add(bytes).filter(|&end| end <= isize::MAX as usize) else {
            return self.port.refuse(|window| {
                Error::Argument(format!("{window}: there are no {bytes} bytes at {base:p}"))
            });
        };
        // SAFETY: the caller's promise.
        match unsafe { self.site().exposed.attach(start..end) } {
            Some(()) => Ok(()),
            None => self
                .port
                .refuse(|window| Error::Overlap { window, range: start as i128..end as i128 }),
        }
    }

    /// Withdraws the region that starts at `base`; afterwards nothing touches it. Local.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.check_dynamic()?;
        let (site, start) = (self.site(), base.addr());
        let Some(region) = site.exposed.detach(start) else {
            let range = start as i128..start as i128;
            return self.port.refuse(|window| Error::Unattached {
                window,
                rank: self.rank(),
                range,
            });
        };
        // An error here means that the engine has halted, and so touches nothing either.
        let is_transferring = || {
            self.port
                .run(thread::current(), |endpoint| Ok(endpoint.is_transferring(site.id, &region)))
        };
        let stall = || self.port.stalled("detach", "a transfer that uses the region");
        let _ = self.progress().wait(|| is_transferring() != Ok(true), stall);
        Ok(())
    }

    pub(super) fn unattached<T>(&self, rank: u32, run: Run) -> Result<T> {
        self.port.refuse(|window| Error::Unattached {
            window,
            rank: rank as i32,
            range: run.bounds(),
        })
    }

    /// Checks a shape against this rank's regions, which stay attached while the result lives.
    pub(super) fn check_own_regions(&self, mut cursor: Cursor<'_>) -> Result<impl Sized + use<'_>> {
        let mut view = self.site().exposed.view();
        while let Some(run) = cursor.take_bytes(usize::MAX) {
            if view.resolve(run).is_none() {
                drop(view);
                return self.unattached(self.site().own.rank, run);
            }
        }
        Ok(view)
    }

    /// Asks the target of a dynamic window whether all of a shape is attached. An operation of
    /// several items needs this, or it could be refused after part of it had been written.
    pub(super) fn probe(
        &self,
        thread: &'static Thread,
        remote: Remote<'_>,
        mut cursor: Cursor<'_>,
    ) -> Result<()> {
        let next = || {
            let len = cursor.block_len()?.min(MAX_BLOCK);
            Some(cursor.take(len, cursor.blocks_of(len).min(u32::MAX as usize)))
        };
        let runs: Vec<Run> = std::iter::from_fn(next).collect();
        let mut attached = vec![0u8; runs.len()];
        let answers = attached.as_mut_ptr();
        for (index, &run) in (0..).zip(&runs) {
            // SAFETY: the vector outlives the wait below, and after an error nothing writes it.
            let answer = unsafe { Sink::new(answers, Run::block(index, 1)) };
            self.port.issue(thread, remote, Action::Probe, run, |item| item.expect(answer))?;
        }
        self.port.send("an operation", thread, remote, Dispatch::PUSH, Until::Local)?;
        attached
            .iter()
            .position(|&attached| attached == 0)
            .map_or(Ok(()), |index| self.unattached(remote.rank, runs[index]))
    }
}
