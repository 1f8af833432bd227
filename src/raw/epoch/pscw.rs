//! Post, start, complete and wait (MPI 4.1, section 12.5.2).

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::protocol::wire::Closing;
use crate::protocol::{Epochs, Mode, Route};
use crate::raw::Window;
use crate::sync::{Thread, thread};

type Group = SmallVec<u32, 8>;

impl Window {
    /// The ranks, checked and sorted.
    #[inline(always)]
    fn group(&self, ranks: &[i32]) -> Result<Group> {
        let mut group = Group::new();
        for &rank in ranks {
            group.push(self.peers.check_rank(rank)?);
        }
        group.sort_unstable();
        match group.array_windows().find(|[one, next]| one == next) {
            Some(twice) => self.context.refuse(|window| {
                Error::Argument(format!("{window}: rank {} is in the group twice", twice[0]))
            }),
            None => Ok(group),
        }
    }

    /// Opens an exposure epoch to `origins`. Local, and sends nothing: their frames wait for it
    /// here.
    pub fn post(&self, origins: &[i32]) -> Result<()> {
        let (local, thread, origins) =
            (self.local_window(), thread::current(), self.group(origins)?);
        self.progress.check()?;
        let own = self.peers.get(local.own.rank as i32).map(|own| &own.access);
        if let Err(reason) = self.epochs.change(thread, |epochs| epochs.post(&origins, own)) {
            return self.wrong_epoch("post", None, reason);
        }
        self.trace_epoch("post", None);
        let mut remote = Group::new();
        for &rank in &origins {
            match self.peers.find(rank as i32)?.mapped() {
                Some(mapped) => mapped.post(),
                None => remote.push(local.ranks.address(rank)),
            }
        }
        if remote.is_empty() {
            return Ok(());
        }
        self.context.run(thread, |endpoint| endpoint.post(local.id, remote))
    }

    /// Opens an access epoch on `targets`. Local; the first access to a mapped one waits for its
    /// post.
    pub fn start(&self, targets: &[i32]) -> Result<()> {
        let (thread, targets) = (thread::current(), self.group(targets)?);
        self.progress.check()?;
        if let Err(reason) = self.epochs.change(thread, |epochs| epochs.start(&targets)) {
            return self.wrong_epoch("start", None, reason);
        }
        self.trace_epoch("start", None);
        if self.epochs.opens_eagerly.load(Relaxed) { self.open_mapped_peers() } else { Ok(()) }
    }

    /// Closes the epoch of [`start`](Self::start); its operations are complete at this end. Local.
    pub fn complete(&self) -> Result<()> {
        let (local, thread) = (self.local_window(), thread::current());
        self.drain_pipeline(thread);
        let started = |epochs: &mut Epochs| epochs.started().map(Group::from);
        let targets = self
            .epochs
            .open
            .with(thread, started)
            .or_else(|reason| self.wrong_epoch("complete", None, reason))?;
        // Every target counts on hearing of the epoch, whether it was accessed or not.
        for &rank in targets
            .iter()
            .filter(|&&rank| self.peers.has_remote() && local.mapped_place(rank).is_none())
        {
            self.access(rank as i32)?;
        }
        let accessed = self
            .epochs
            .change(thread, |epochs| epochs.complete())
            .or_else(|reason| self.wrong_epoch("complete", None, reason))?;
        for &rank in &targets {
            if let Some(mapped) = self.peers.find(rank as i32)?.mapped() {
                mapped.complete();
            }
        }
        let (dispatch, until) = self.ending(Closing::Complete);
        let mut sent = Ok(());
        if self.peers.has_remote() {
            sent = self.finish_remotes("complete", thread, &accessed, |_, _| dispatch, until);
        }
        self.end_accesses(thread, accessed, Mode::Idle);
        self.trace_epoch("complete", None);
        sent
    }

    /// The origins of the exposure epoch.
    #[inline(always)]
    fn origins(&self, call: &str, thread: &'static Thread) -> Result<Group> {
        let origins = self.epochs.open.with(thread, |epochs| epochs.origins().map(Group::from));
        origins.or_else(|reason| self.wrong_epoch(call, None, reason))
    }

    /// Whether a mapped origin has yet to complete; false for a remote one.
    fn awaits_neighbour(&self, rank: u32) -> bool {
        self.peers.touched(rank).mapped().is_some_and(|mapped| !mapped.has_completed())
    }

    fn have_completed(&self, origins: &[u32]) -> bool {
        self.local_window().tallies.exposed_to.get() == 0
            && !origins.iter().any(|&rank| self.awaits_neighbour(rank))
    }

    fn end_exposure(&self, thread: &'static Thread) {
        self.epochs.open.with(thread, |epochs| epochs.end_exposure());
        self.trace_epoch("wait", None);
    }

    /// Closes the epoch of [`post`](Self::post), once all its origins have completed. Local.
    pub fn wait_exposure(&self) -> Result<()> {
        let thread = thread::current();
        let origins = self.origins("wait", thread)?;
        let stall = || {
            let is_remote = |rank| {
                self.context.ask_target(|target| {
                    target.is_exposed_to(self.local_window().ranks.address(rank))
                }) == Some(true)
            };
            let missing = origins
                .iter()
                .copied()
                .filter(|&rank| self.awaits_neighbour(rank) || is_remote(rank));
            self.context.stalled_on_ranks("wait", missing, "complete")
        };
        let is_remote = |&rank: &u32| self.peers.remote(self.peers.touched(rank));
        let is_far =
            origins.iter().filter_map(is_remote).any(|origin| origin.link.route == Route::Mpi);
        let route = if is_far { Route::Mpi } else { Route::Inbox };
        self.progress.wait(route, || self.have_completed(&origins), stall)?;
        self.end_exposure(thread);
        Ok(())
    }

    /// [`wait_exposure`](Self::wait_exposure) if it would not wait; returns whether it was. Local.
    pub fn test_exposure(&self) -> Result<bool> {
        let thread = thread::current();
        let origins = self.origins("test", thread)?;
        self.progress.poll_and_pace(thread)?;
        let done = self.have_completed(&origins);
        if done {
            self.end_exposure(thread);
        }
        Ok(done)
    }
}
