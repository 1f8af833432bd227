//! Starting the background thread at its first work, and joining it.
//!
//! A second thread slows a process even while it sleeps: `malloc`, mutexes and system calls on
//! descriptors then use atomics. A program that needs no such thread is spared that.

use std::mem::{self, MaybeUninit};
use std::num::NonZeroU64;
use std::sync::{Arc, Weak};
use std::thread::{Builder, JoinHandle};
use std::{io, ptr};

use rustix::thread::{self, CpuSet};

use super::Progress;
use crate::error::{Error, Result};
use crate::sync::Mutex;

#[derive(Default)]
enum Stage {
    /// It has ended, or a test stands in for it.
    #[default]
    Absent,
    /// With the CPUs of the rank. The thread that starts it may be bound to one of them.
    Due(Weak<Progress>, Option<CpuSet>),
    Running(JoinHandle<()>),
}

#[derive(Default)]
pub struct Lifecycle(Mutex<Stage>);

impl Lifecycle {
    pub fn allow(&self, progress: &Arc<Progress>) {
        *self.0.lock() = Stage::Due(Arc::downgrade(progress), thread::sched_getaffinity(None).ok());
    }

    pub fn start_if_due(&self) -> Result<()> {
        let mut stage = self.0.lock();
        if let Stage::Due(progress, cpus) = &*stage
            && let Some(progress) = progress.upgrade()
        {
            let cpus = *cpus;
            let handle = spawn_without_signals(move || {
                // Where these are refused, the thread has fewer CPUs or takes longer naps.
                _ = cpus.map(|cpus| thread::sched_setaffinity(None, &cpus));
                _ = thread::set_current_timer_slack(NonZeroU64::new(1000));
                progress.serve();
            });
            *stage = Stage::Running(handle.map_err(|error| Error::NoThread(error.to_string()))?);
        }
        Ok(())
    }

    /// Waits for a thread that has been dismissed. None starts afterwards.
    pub fn join(&self) {
        let stage = mem::take(&mut *self.0.lock());
        if let Stage::Running(handle) = stage {
            // A panic there has been printed, and recorded as the failure.
            _ = handle.join();
        }
    }
}

/// Leaves signals to the program's threads. A new thread inherits its mask, so it never takes one.
fn spawn_without_signals(run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read, and no call can fail with these arguments.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        // If the thread raised one of these while it is blocked, the kernel would end the process
        // and pass over the program's handler, which may be there to map the page.
        for fault in [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
        let handle = Builder::new().name("farside".into()).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        handle
    }
}
