//! What a rank does about waits that do not end: it reports them, breaks a deadlock, or ends a job
//! in which peers wait for a call that it has skipped.
//!
//! A watch belongs to the thread that waits. The window owns its `TestedWaits`, under a lock.

mod abandoned;
mod deadlock;
mod stall;

pub(super) use abandoned::finalizing_watch;
pub(crate) use abandoned::{Left, Watchdog};
pub(super) use deadlock::{DeadlockWatch, TestedWaits};
