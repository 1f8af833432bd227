//! A window's way to its engine: sending on links, and waiting for what was sent.

use std::sync::Arc;

use smallvec::SmallVec;

use super::deferred::DeferredLocks;
use crate::error::{Error, Result};
use crate::progress::{Company, Engine, Progress};
use crate::protocol::wire::{Action, Place};
use crate::protocol::{Dispatch, Endpoint, Issued, Item, Lanes, Link, Receipt, Site};
use crate::sync::{Mutex, Thread};
use crate::trace::event;
use crate::transport::Effort;

/// What all windows of a process share.
pub(crate) struct Shared {
    pub progress: Arc<Progress>,
    pub deferred: DeferredLocks,
}

pub(super) struct Port {
    pub shared: Arc<Shared>,
    pub engine: Arc<Engine>,
    pub site: Arc<Site>,
    pub name: Mutex<Option<String>>,
}

/// A link and the rank at its other end.
#[derive(Clone, Copy)]
pub(super) struct Remote<'a> {
    pub rank: u32,
    pub link: &'a Arc<Link>,
}

/// How far a sender waits.
#[derive(Clone, Copy)]
pub(super) enum Until {
    Credit,
    Local,
    Remote,
}

impl Until {
    fn position(self, receipt: Receipt) -> u64 {
        match self {
            Self::Credit => receipt.credit,
            Self::Local => receipt.local,
            Self::Remote => receipt.remote,
        }
    }
}

impl Port {
    pub fn name(&self) -> String {
        self.name.lock().clone().unwrap_or_else(|| self.site.id.to_string())
    }

    #[inline]
    pub fn progress(&self) -> &Progress {
        &self.shared.progress
    }

    #[inline]
    pub fn run<R>(
        &self,
        thread: &Thread,
        step: impl FnOnce(&mut Endpoint) -> Result<R>,
    ) -> Result<R> {
        self.progress().run(&self.engine, thread, step)
    }

    /// Appends an item to a link's lane, which is sent first if it is full.
    #[inline(always)]
    pub fn issue<'p>(
        &self,
        thread: &'static Thread,
        remote: Remote<'_>,
        action: Action,
        place: impl Into<Place<'p>>,
        mut fill: impl FnMut(&mut Item<'_>),
    ) -> Result<()> {
        let place = place.into();
        loop {
            match remote.link.issue(
                thread,
                action,
                place,
                #[inline(always)]
                |item| fill(item),
            ) {
                Issued::Done => return Ok(()),
                Issued::Unlisted => {
                    self.engine.list(remote.link);
                    return Ok(());
                }
                Issued::Full(lane) => self.send_lane(thread, remote, lane)?,
            }
        }
    }

    #[inline(never)]
    fn send_lane(&self, thread: &'static Thread, remote: Remote<'_>, lane: usize) -> Result<()> {
        let dispatch = Dispatch { lanes: Lanes::only(lane), ..Dispatch::PUSH };
        self.send("an operation", thread, remote, dispatch, Until::Credit)?;
        // Replies are best scattered, and peers served, while the burst goes on.
        self.progress().poll(thread, Effort::Quick);
        Ok(())
    }

    /// Waits until the link has acknowledged `position`; `call` is for a stall report.
    #[inline]
    pub fn wait_for(&self, call: &str, remote: Remote<'_>, position: u64) -> Result<()> {
        self.progress().wait(
            || remote.link.has_acknowledged(position),
            || self.stalled_on_rank(call, remote.rank),
        )
    }

    pub fn send(
        &self,
        call: &str,
        thread: &'static Thread,
        remote: Remote<'_>,
        dispatch: Dispatch,
        until: Until,
    ) -> Result<()> {
        let receipt =
            self.run(thread, |endpoint| Ok(endpoint.send(remote.link, dispatch, thread)))?;
        self.wait_for(call, remote, until.position(receipt))
    }

    /// Completes the link's operations at the target. Threads that take turns on a core let each
    /// other issue first, so that one message serves them all; between neighbours that costs more
    /// than it saves.
    pub fn flush(&self, thread: &'static Thread, remote: Remote<'_>) -> Result<()> {
        if Company::of(thread) != Company::Siblings || self.progress().has_only_neighbours() {
            return self.send("flush", thread, remote, Dispatch::FLUSH, Until::Remote);
        }
        let since = remote.link.flushes();
        self.progress().yield_core(thread);
        let position =
            self.run(thread, |endpoint| Ok(endpoint.flush_since(remote.link, since, thread)))?;
        self.wait_for("flush", remote, position)
    }

    /// Sends on all links before it waits for any, so that they take one round trip together.
    pub fn send_all<'a>(
        &self,
        call: &str,
        thread: &'static Thread,
        sends: impl Iterator<Item = (Remote<'a>, Dispatch)>,
        until: Until,
    ) -> Result<()> {
        let mut sends: SmallVec<[_; 16]> =
            sends.map(|(remote, dispatch)| (remote, dispatch, 0)).collect();
        if !sends.is_empty() {
            self.run(thread, |endpoint| {
                for (remote, dispatch, position) in &mut sends {
                    *position = until.position(endpoint.send(remote.link, *dispatch, thread));
                }
                Ok(())
            })?;
        }
        sends.iter().try_for_each(|&(remote, _, position)| self.wait_for(call, remote, position))
    }

    /// Reports an access that the target has refused since the last report.
    #[inline]
    pub fn check_fault(&self, remote: Remote<'_>) -> Result<()> {
        match remote.link.take_fault() {
            None => Ok(()),
            Some(range) => {
                self.refuse(|window| Error::Unattached { window, rank: remote.rank as i32, range })
            }
        }
    }

    /// Makes an error from the window's name, and traces it.
    #[cold]
    #[inline(never)]
    pub fn refuse<T>(&self, error: impl FnOnce(String) -> Error) -> Result<T> {
        let error = error(self.name());
        event!(WARN, %error, "refused");
        Err(error)
    }
}
