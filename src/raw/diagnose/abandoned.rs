//! Ends a job in which a rank waits for peers that wait for it in a call that it has skipped.
//!
//! An early return does that. The rank that returned can tell, because the first thing that a
//! fence or barrier does is to tell the next rank. A rank that is merely slow is never suspected.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::progress::Progress;
use crate::protocol::{BarrierKind, LocalWindow};
use crate::raw::context::WindowContext;

/// The time between looks.
const INTERVAL: Duration = Duration::from_millis(100);

/// What a rank has left for good.
#[derive(Clone, Copy)]
pub(crate) enum Left {
    /// The closure of an epoch. What it has skipped, another thread may still do.
    Epoch,
    /// The steps of the open fence epoch.
    Steps,
    Window,
}

impl Left {
    fn strands_a_peer(self, progress: &Progress, local: &LocalWindow) -> bool {
        let skipped: &[_] = match self {
            Self::Epoch => &[],
            Self::Steps => &[BarrierKind::Step],
            Self::Window => &[BarrierKind::Fence, BarrierKind::Step, BarrierKind::Plain],
        };
        skipped.iter().any(|&kind| {
            local.previous_neighbour_is_ahead(kind)
                || progress.any_endpoint(|endpoint| endpoint.has_unmet_peer(local, kind))
        })
    }
}

/// A thread that looks for stranded peers until this is dropped. Nobody joins it, as its report may
/// be in a subscriber that waits for a lock of the thread that drops this.
pub(crate) struct Watchdog {
    _stop: Sender<()>,
}

impl Watchdog {
    pub(in crate::raw) fn start(
        context: Arc<WindowContext>,
        left: Left,
        error: Error,
        abort: impl Fn(&str) + Send + 'static,
    ) -> Self {
        let (since, mut patience) = (Instant::now(), context.progress.stall_after);
        let fences = context.local.tallies.fences.get();
        let (stop, stopped) = mpsc::channel();
        // Without a thread there is still the stall report.
        let _detached = thread::Builder::new().spawn(move || {
            let WindowContext { progress, local, .. } = &*context;
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // After the closing fence, another thread may take the steps that peers wait in.
                if left.strands_a_peer(progress, local) && local.tallies.fences.get() == fences {
                    abort(&format!("{error}; ending the job, as others wait for this rank"));
                }
                if patience.take_if(|patience| since.elapsed() >= *patience).is_some() {
                    let detail = format!("its peers, and holds back this error: {error}");
                    let report = context.stalled("a closure that failed", &detail);
                    progress.report_stall(since.elapsed(), &report);
                }
            }
        });
        Self { _stop: stop }
    }
}

/// What a rank keeps asking while it waits for the others to finalise: does one of them wait for
/// it on a window instead?
pub(in crate::raw) fn finalizing_watch(progress: &Progress) -> impl Fn() -> bool {
    let looked = Cell::new(Instant::now());
    move || {
        if looked.get().elapsed() < INTERVAL {
            return false;
        }
        looked.set(Instant::now());
        progress.closed_windows().iter().any(|local| Left::Window.strands_a_peer(progress, local))
    }
}
