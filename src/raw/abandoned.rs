//! Ends a job in which a rank waits for peers that wait for it in a call that it has skipped.
//!
//! An early return does that. The rank that returned can tell, because the first thing that a
//! fence or barrier does is to tell the next rank. A rank that is merely slow is never suspected.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::barrier::previous_rank_is_ahead;
use super::{Runtime, Window};
use crate::error::Error;
use crate::progress::Progress;
use crate::protocol::{BarrierKind, Site};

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
    fn strands_a_peer(self, progress: &Progress, site: &Site) -> bool {
        let skipped: &[_] = match self {
            Self::Epoch => &[],
            Self::Steps => &[BarrierKind::Step],
            Self::Window => &[BarrierKind::Fence, BarrierKind::Step, BarrierKind::Plain],
        };
        skipped.iter().any(|&kind| has_unmet_peer(progress, site, kind))
    }
}

fn has_unmet_peer(progress: &Progress, site: &Site, kind: BarrierKind) -> bool {
    if site.has_remote_peers() {
        return progress.any_endpoint(|endpoint| endpoint.has_unmet_peer(site, kind));
    }
    previous_rank_is_ahead(site, kind)
}

/// Whether this rank has gone no further than the closing fence, since it had counted `fences`.
/// After that another thread may open a new epoch, and take the steps that peers wait in.
fn is_still_leaving(site: &Site, fences: u32) -> bool {
    // A barrier in memory counts once it is entered, and one of messages once it has ended.
    site.barriers(BarrierKind::Fence).wrapping_sub(fences) <= u32::from(!site.has_remote_peers())
}

/// A thread that looks for stranded peers until this is dropped. Nobody joins it, as its report may
/// be in a subscriber that waits for a lock of the thread that drops this.
pub(crate) struct Lookout {
    _stop: Sender<()>,
}

impl Window {
    /// For a rank that `error` has driven out of something, and that is about to wait for its
    /// peers to leave too. If they are seen to wait for it instead, the job ends with that error.
    /// Otherwise a stall report names it.
    #[cold]
    pub(crate) fn look_out(&self, left: Left, error: &Error) -> Lookout {
        let (runtime, port, error) = (self.runtime().clone(), self.port.clone(), error.clone());
        let (since, mut patience) = (Instant::now(), self.progress().stall_after);
        let fences = self.site().barriers(BarrierKind::Fence);
        let (stop, stopped) = mpsc::channel();
        // Without a thread there is still the stall report.
        let _detached = thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if left.strands_a_peer(port.progress(), &port.site)
                    && is_still_leaving(&port.site, fences)
                {
                    runtime
                        .abort(&format!("{error}; ending the job, as others wait for this rank"));
                }
                if patience.take_if(|patience| since.elapsed() >= *patience).is_some() {
                    let detail = format!("its peers, and holds back this error: {error}");
                    port.progress().report_stall(
                        since.elapsed(),
                        &port.stalled("a closure that failed", &detail),
                    );
                }
            }
        });
        Lookout { _stop: stop }
    }
}

impl Runtime {
    /// What a rank keeps calling while it waits for the others to finalise.
    pub(super) fn look_out_while_finalizing(&self) -> impl Fn() {
        let (progress, looked) = (&self.shared().progress, Cell::new(Instant::now()));
        move || {
            if looked.get().elapsed() < INTERVAL {
                return;
            }
            let strands = |site: &Arc<Site>| Left::Window.strands_a_peer(progress, site);
            if progress.closed_sites().iter().any(strands) {
                self.abort(
                    "ending the job, because this rank finalises MPI while another waits for it to \
                     synchronise on a window. If an error made it return early, pass that to \
                     `Farside::abort`, or use `farside::run`",
                );
            }
            looked.set(Instant::now());
        }
    }
}
