//! The path for any operation: it is checked whole, and then applied or sent.

use super::sides::{Operation, Walks};
use super::{lists, pieces, stores};
use crate::error::{Error, Result};
use crate::memory::{Measure, Shape};
use crate::protocol::wire::Action;
use crate::raw::peer::Reach;
use crate::raw::{Flavor, Window};
use crate::sync::thread;

impl Window {
    /// A compare-and-swap may come here only to be refused.
    ///
    /// # Safety
    /// As for the operation.
    #[inline(never)]
    pub(super) unsafe fn perform(&self, operation: &Operation<'_>) -> Result<()> {
        let Operation { action, input, output, target } = *operation;
        let (peer, thread) = (self.access(target.rank)?, thread::current());
        let Measure { bytes, bounds, .. } = self.measure(action, target.shape)?;
        let (mut carried, mut total) = (0, bytes);
        if let Some(input) = input {
            carried = self.measure(action, input.shape)?.bytes;
            if carried > total {
                return self.wrong_length(target.rank, carried, total);
            }
        }
        if let Some(output) = output {
            let room = self.measure(action, output.shape)?.bytes;
            if room < total {
                return self.wrong_length(target.rank, room, total);
            }
        } else {
            total = carried;
        }
        if total == 0 {
            return Ok(());
        }
        let offset = self.peers.check_range(peer, target.displacement, bounds)?;
        let is_dynamic = self.flavor() == Flavor::Dynamic;
        // SAFETY: the caller's promise, for shapes that have been measured.
        let walks = || unsafe { Walks::new(*operation, offset, carried, total) };
        match &peer.reach {
            Reach::Mapped(mapped) => {
                let _attached = match is_dynamic {
                    true => Some(self.check_own_regions(target.shape, offset)?),
                    false => None,
                };
                self.begin_on_mapped(thread, action, total);
                let users = &self.local_window().gate_users;
                // SAFETY: the shapes have been measured, and the target's lies in the peer's memory
                // or in regions that stay attached.
                unsafe {
                    if !stores::try_listed(mapped, users, thread, operation, (offset, total)) {
                        stores::apply(mapped, users, thread, action, &mut walks());
                    }
                }
            }
            Reach::Remote(link) => {
                let remote = self.peers.remote_by(peer, link);
                // SAFETY: the caller's promise, and the shapes have been measured.
                if !unsafe {
                    lists::try_send(remote, thread, operation, (offset, total), is_dynamic)
                }? {
                    let walks = &mut walks();
                    let run = remote.may_bypass_frames(total).then(|| walks.as_one_run()).flatten();
                    let directly = |run| remote.try_directly(thread, action, run, &*walks);
                    if !run.map_or(Ok(false), directly)? {
                        pieces::send(remote, thread, operation, walks, is_dynamic)?;
                    }
                }
                thread.sent.count(total);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn measure(&self, action: Action, shape: Shape<'_>) -> Result<Measure> {
        let measure = shape.measure()?;
        match action.kernel().map(|kernel| kernel.element().size()) {
            Some(element) if action.remainder(measure.granule) != 0 => {
                self.context.refuse(move |window| {
                    Error::Argument(format!(
                        "{window}: a block is not made of whole {element}-byte elements"
                    ))
                })
            }
            _ => Ok(measure),
        }
    }

    #[cold]
    fn wrong_length(&self, rank: i32, local: usize, target: usize) -> Result<()> {
        self.context.refuse(|window| Error::Length {
            window,
            rank,
            local,
            target,
            in_elements: false,
        })
    }
}
