//! Lets a flush of all ranks return at once if no link has had work since the last one.
//!
//! Runtimes such as Global Arrays flush every window around each operation, and a look at every
//! link would grow with the job.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::AtomicU64;

/// Any thread may use it.
#[derive(Default)]
pub(super) struct Activity {
    /// Rises after a link has got work. The first operation in a lane raises it under the lane's
    /// lock, so those that join it need not.
    count: AtomicU64,
    /// The count before the last look that found all links complete, and all locally complete.
    complete_at: [AtomicU64; 2],
}

impl Activity {
    #[inline]
    pub fn note(&self) {
        self.count.fetch_add(1, Release);
    }

    /// Whether all links are known to be complete, or with `local` locally complete.
    #[inline]
    pub fn is_complete(&self, local: bool) -> bool {
        self.complete_at[usize::from(local)].load(Acquire) == self.count.load(Relaxed)
    }

    /// Runs `look`, which says whether they are, and remembers if so.
    #[inline]
    pub fn look(&self, local: bool, look: impl FnOnce() -> bool) -> bool {
        let count = self.count.load(Acquire);
        let is_complete = look();
        if is_complete {
            self.complete_at[usize::from(local)].store(count, Release);
        }
        is_complete
    }
}
