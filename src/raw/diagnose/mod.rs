//! What a rank does about waits that do not end: it reports them, breaks a deadlock, or ends a job
//! in which peers wait for a call that it has skipped.
//!
//! A [`DeadlockWatch`] belongs to the thread that waits. For waits that a program drives by testing
//! requests, the window owns those in its [`TestedWaits`], under a lock. A [`Watchdog`] is a thread
//! of its own, started by a rank whose closure has failed.

mod abandoned;
mod deadlock;
mod stall;

pub(super) use abandoned::finalizing_watch;
pub(crate) use abandoned::{Left, Watchdog};
pub(super) use deadlock::{DeadlockWatch, TestedWaits};
