//! Shutting down: ranks serve each other until all have come and no frame is on its way.
//! Processes that disconnect do the same for the carriers between them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use mpi::ffi::MPI_Comm;

use super::{Carrier, Runtime};
use crate::error::{Error, Result};
use crate::protocol::Route;
use crate::raw::diagnose::finalizing_watch;
use crate::sync::thread;
use crate::transport::{self, Comm, PollScope, hook};

const STRANDED: &str = "ending the job, because this rank finalises MPI while another waits for it \
    to synchronise on a window. If an error made it return early, pass that to `Farside::abort`, or \
    use `farside::run`";
const FINALIZING: &str = "finalising waits for the other ranks to finalise too; if this one has \
    returned early, they may be waiting for it";
const DISCONNECTING: &str = "disconnecting waits for the other processes to disconnect too";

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
        let strands_a_peer = finalizing_watch(progress);
        let watch = || {
            watch();
            if strands_a_peer() {
                self.abort(STRANDED);
            }
        };
        let drain = |carrier: &Arc<Carrier>| self.drain(carrier, watch, FINALIZING);
        if let Err(error) = progress.check().and_then(|()| carriers.iter().try_for_each(drain)) {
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
        for carrier in carriers {
            // SAFETY: the engines have halted, and creating a window now fails before it uses a
            // network.
            unsafe { carrier.disconnect() }?;
        }
        self.0.teams.retire()
    }

    /// Ends what Farside keeps between the processes of `comm` beyond the world, so that they need
    /// not shut down together. What a window still uses stays. Collective: call it just before
    /// `MPI_Comm_disconnect`.
    ///
    /// # Safety
    /// `comm` must be a valid communicator, of either kind.
    pub unsafe fn disconnect(&self, comm: MPI_Comm) -> Result<()> {
        // SAFETY: the caller's promise.
        let comm = unsafe { Comm::new(comm) };
        let carriers = self.0.carriers.lock().clone();
        for carrier in carriers.iter().filter(|carrier| !carrier.is_world) {
            let _retiring = carrier.retiring.lock();
            // Every process of such a carrier makes this call, and so comes here.
            if carrier.lease().is_some() && comm.includes(carrier.network.comm)? {
                self.retire_if_unused(carrier)?;
            }
        }
        Ok(())
    }

    /// Collective over the carrier's processes.
    fn retire_if_unused(&self, carrier: &Arc<Carrier>) -> Result<()> {
        // Locking the leases holds up the creation of windows. So all processes meet first, in case
        // one of them is still waiting for such a creation.
        self.sum(carrier, [0], || (), DISCONNECTING)?;
        self.progress().release_closed(true);
        let mut leases = carrier.leases.lock();
        let is_used = leases.as_ref().is_some_and(|lease| Arc::strong_count(lease) > 1);
        if self.sum(carrier, [is_used.into()], || (), DISCONNECTING)? != [0] {
            return Ok(());
        }
        *leases = None;
        drop(leases);
        self.0.carriers.lock().retain(|other| !Arc::ptr_eq(other, carrier));
        self.drain(carrier, || (), DISCONNECTING)?;
        self.progress().retire(&carrier.engine)?;
        // SAFETY: the engine has halted, and the network is used only with a lease.
        unsafe { carrier.disconnect() }
    }

    /// Collective: the sums over a carrier's processes. Serves peers and calls `watch` meanwhile.
    fn sum<const N: usize>(
        &self,
        carrier: &Carrier,
        own: [u64; N],
        watch: impl Fn(),
        stall: &str,
    ) -> Result<[u64; N]> {
        carrier.network.comm.sum(own, |done| {
            let watched = || {
                watch();
                done()
            };
            self.progress().wait(Route::Mpi, watched, || stall.to_owned())
        })
    }

    /// Waits until no frame is on its way: the totals sent and received agree, twice in a row.
    fn drain(&self, carrier: &Carrier, watch: impl Fn(), stall: &str) -> Result<()> {
        let engine = &carrier.engine;
        let mut before = None;
        loop {
            self.progress().poll(thread::current(), PollScope::Thorough);
            let traffic = engine.traffic();
            let own = [traffic.frames_sent, traffic.frames_received, u64::from(!traffic.is_idle)];
            let totals @ [sent, received, busy] = self.sum(carrier, own, &watch, stall)?;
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
