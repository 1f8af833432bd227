//! Ends a job in which a rank waits for peers that wait for it in a call that it has skipped.
//!
//! That happens when one rank returns early. It can see the others waiting, because a rank that
//! enters a fence or barrier at once tells the next rank. Only the rank that has returned looks for
//! this, so one that is merely slow is never suspected.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::progress::Progress;
use crate::protocol::{BarrierKind, LocalWindow};
use crate::raw::context::WindowContext;

/// The time between looks.
const INTERVAL: Duration = Duration::from_millis(100);

/// What a rank has left for good, and so which of its peers' calls it will never match.
#[derive(Clone, Copy)]
pub(crate) enum Left {
    /// The closure of an epoch. What it has skipped, another thread may still do.
    Epoch,
    /// The steps of the open fence epoch.
    Steps,
    /// The window as a whole.
    Window,
}

impl Left {
    /// Whether a peer waits in a call that this rank has skipped.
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

/// A thread that looks for stranded peers until this is dropped. Nobody joins it: it may be inside
/// a tracing subscriber, waiting for a lock that the dropping thread holds.
pub(crate) struct Watchdog {
    _stop: Sender<()>,
}

impl Watchdog {
    pub(in crate::raw) fn start(
        context: Arc<WindowContext>,
        left: Left,
        error: String,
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
