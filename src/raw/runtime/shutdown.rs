//! Shutting down: ranks serve each other until all have come and no frame is on its way.

use std::sync::atomic::Ordering::Relaxed;

use super::{Carrier, Runtime};
use crate::error::{Error, Result};
use crate::protocol::Route;
use crate::raw::diagnose::finalizing_watch;
use crate::sync::thread;
use crate::transport::{self, PollScope, hook};

const STRANDED: &str = "ending the job, because this rank finalises MPI while another waits for it \
    to synchronise on a window. If an error made it return early, pass that to `Farside::abort`, or \
    use `farside::run`";

impl Runtime {
    /// Collective, and to be called while MPI still works; later calls do nothing.
    ///
    /// Serves peers until all have arrived, joins the thread, and prints the statistics if asked
    /// to. Windows may outlive this: their memory stays valid, dropping them is harmless, and
    /// calls that need a peer fail with [`Error::ShutDown`]. If the engine has failed, this ends
    /// the job, because peers would wait for ever.
    pub fn shut_down(&self) -> Result<()> {
        self.shut_down_watched(|| ())
    }

    /// [`shut_down`](Self::shut_down), which keeps calling `watch` while it waits for peers.
    pub(crate) fn shut_down_watched(&self, watch: impl Fn()) -> Result<()> {
        if self.0.stopped.swap(true, Relaxed) {
            return Ok(());
        }
        let progress = self.progress();
        progress.begin_closing();
        let carriers = self.0.carriers.lock().clone();
        if let Err(error) = progress
            .check()
            .and_then(|()| carriers.iter().try_for_each(|carrier| self.drain(carrier, &watch)))
        {
            self.abort(&error.to_string());
        }
        hook::remove();
        progress.fail(Error::ShutDown);
        progress.join_thread();
        progress.release_all_closed();
        if self.0.settings.print_stats {
            progress.print(&self.stats().to_string());
        }
        self.0.carriers.lock().clear();
        for Carrier { network, engine } in carriers {
            // SAFETY: the engines have halted, and creating a window now fails before it uses a
            // network.
            unsafe { network.disconnect() }?;
            engine.release();
        }
        self.0.teams.retire()
    }

    /// Waits until no frame is on its way: the totals sent and received agree, twice in a row.
    fn drain(&self, Carrier { network, engine }: &Carrier, watch: impl Fn()) -> Result<()> {
        let stall = || {
            "finalising waits for the other ranks to finalise too; if this one has returned early, \
             they may be waiting for it"
                .to_owned()
        };
        let strands_a_peer = finalizing_watch(self.progress());
        let mut before = None;
        loop {
            self.progress().poll(thread::current(), PollScope::Thorough);
            let traffic = engine.traffic();
            let own = [traffic.frames_sent, traffic.frames_received, u64::from(!traffic.is_idle)];
            let totals @ [sent, received, busy] = network.comm.sum(own, |done| {
                self.progress().wait(
                    Route::Mpi,
                    || {
                        watch();
                        if strands_a_peer() {
                            self.abort(STRANDED);
                        }
                        done()
                    },
                    stall,
                )
            })?;
            if before.replace(totals) == Some(totals) && sent == received {
                if busy == 0 {
                    return Ok(());
                }
                self.progress().abandon_waiting(engine, thread::current())?;
            }
        }
    }

    /// Has `MPI_Finalize` call [`shut_down`](Self::shut_down) first, or end the job if its thread
    /// is panicking. Local.
    pub fn shut_down_at_finalize(&self) -> Result<()> {
        struct Finalizer(Runtime);

        impl Drop for Finalizer {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    self.0.abort("ending the job, because this rank panicked");
                }
                if let Err(error) = self.0.shut_down() {
                    self.0.progress().print(&error.to_string());
                }
            }
        }

        // Threads that still wait in Farside call MPI, which MPICH forbids once it finalises. The
        // attribute serves programs that define `MPI_Finalize` themselves.
        hook::drop_before_finalize(Finalizer(self.clone()));
        transport::at_finalize(Finalizer(self.clone()))
    }

    /// Ends the thread and leaves the host's progress loop, as MPICH requires before it finalises.
    /// Only a caller with an `MPI_Finalize` of its own needs this. Local.
    pub fn prepare_to_finalize(&self) {
        hook::withdraw();
    }
}
