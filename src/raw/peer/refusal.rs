//! Turning a target's refusal of an access into an error.
//!
//! A link does not know which thread's access was refused, so the error goes to the next thread
//! that synchronises with that target. A call that returns a fetched value, or that raises a
//! signal, must not succeed because another thread has taken its error. So it reads the
//! [`RefusalCount`] before it issues its operation, and fails if that has grown afterwards.

use super::Remote;
use crate::error::{Error, Result};
use crate::protocol::Refusal;
use crate::raw::Window;

/// How many accesses a rank had refused at some time.
#[derive(Clone, Copy)]
pub(crate) struct RefusalCount(u32);

impl Remote<'_> {
    /// Reports an access that the target has refused since the last report.
    #[inline]
    pub fn check_refusal(self) -> Result<()> {
        self.link.take_refusal().map_or(Ok(()), |refusal| self.report(refusal))
    }

    #[cold]
    fn report(self, refusal: Refusal) -> Result<()> {
        let rank = self.rank as i32;
        self.context.refuse(|window| match refusal {
            Refusal::Unattached(range) => {
                Error::Unattached { window, rank, range, in_elements: false }
            }
            Refusal::Withdrawn(cycle) => Error::Deadlock { window, cycle },
        })
    }
}

impl Window {
    /// The peer at `rank`, if it is remote and has been used. No other can have refused anything.
    #[inline]
    fn used_remote(&self, rank: i32) -> Option<Remote<'_>> {
        self.peers.has_remote().then(|| self.peers.remote(self.peers.get(rank)?))?
    }

    #[inline]
    pub(crate) fn refusals_by(&self, rank: i32) -> RefusalCount {
        RefusalCount(self.used_remote(rank).map_or(0, |remote| remote.link.refusals()))
    }

    /// Fails if `rank` has refused more than `before`, even if that has been reported.
    #[inline]
    pub(crate) fn check_refusals_since(&self, rank: i32, before: RefusalCount) -> Result<()> {
        match self.used_remote(rank).filter(|remote| remote.link.refusals() != before.0) {
            Some(remote) => remote.report(remote.link.kept_refusal()),
            None => Ok(()),
        }
    }
}
