//! Which epochs of a window are open at this rank, and which peers they have touched.
//!
//! Errors are the reason why a call does not fit; the state is then unchanged.

use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicBool, AtomicU32, LockKind};

type Refusal = &'static str;

/// The access epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Mode {
    #[default]
    Idle,
    /// After a fence. Until the first operation, any other kind of epoch may take its place.
    Fenced,
    Started,
    LockedAll {
        unchecked: bool,
    },
    /// Some ranks are locked one by one.
    Locks,
    /// A thread is closing the epoch.
    Ending,
}

/// What gives an origin access to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Hold {
    Fence,
    Start,
    Lock(LockKind),
    /// A lock that the user has promised not to need.
    Unchecked,
}

impl Hold {
    #[inline]
    pub fn of_lock(kind: LockKind, unchecked: bool) -> Self {
        if unchecked { Self::Unchecked } else { Self::Lock(kind) }
    }
}

#[derive(Clone, Copy, Debug)]
/// A rank that the open epoch has locked or accessed.
pub struct AccessedRank {
    pub rank: u32,
    pub hold: Hold,
}

/// The part of a peer's state that epochs keep.
#[derive(Default)]
pub struct Access {
    /// Operations need no further step. Set by the one thread that first accessed the peer.
    open: AtomicBool,
    /// One more than the peer's index among the accessed ranks, or zero. Written under the epochs'
    /// lock.
    slot: AtomicU32,
    /// The epochs that have touched the peer and ended.
    generation: AtomicU32,
}

impl Access {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.load(Acquire)
    }

    #[inline]
    pub fn open(&self) {
        self.open.store(true, Release);
    }

    pub fn is_claimed(&self) -> bool {
        self.index().is_some()
    }

    #[inline]
    fn index(&self) -> Option<usize> {
        (self.slot.load(Relaxed) as usize).checked_sub(1)
    }

    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    /// Ends the peer's part in an epoch, once its operations are locally complete.
    #[inline]
    pub fn close(&self) {
        self.open.store(false, Relaxed);
        self.slot.store(0, Relaxed);
        self.generation.store(self.generation.load(Relaxed).wrapping_add(1), Release);
    }
}

#[derive(Default)]
pub struct Epochs {
    mode: Mode,
    accessed: Vec<AccessedRank>,
    /// The group of `start`, sorted.
    targets: Vec<u32>,
    /// The group of `post`, while `exposed`.
    origins: Vec<u32>,
    exposed: bool,
    /// Whether a fence epoch stands even while it has no operations.
    keeps_fences: bool,
}

impl Epochs {
    /// Lets no other kind of epoch take the place of a fence epoch.
    pub fn keep_fences(&mut self) {
        self.keeps_fences = true;
    }

    #[inline]
    pub fn mode(&self) -> Mode {
        self.mode
    }

    #[inline]
    pub fn accessed(&self) -> &[AccessedRank] {
        &self.accessed
    }

    /// The group of the epoch that `start` opened.
    pub fn started(&self) -> Result<&[u32], Refusal> {
        if self.mode == Mode::Started {
            Ok(&self.targets)
        } else {
            Err("no epoch has been started")
        }
    }

    pub fn origins(&self) -> Result<&[u32], Refusal> {
        if self.exposed { Ok(&self.origins) } else { Err("the window has not been posted") }
    }

    #[inline]
    fn check_no_access(&self) -> Result<(), Refusal> {
        if matches!(self.mode, Mode::Idle) { Ok(()) } else { self.check_unused() }
    }

    #[inline(never)]
    fn check_unused(&self) -> Result<(), Refusal> {
        match self.mode {
            Mode::Idle => Ok(()),
            Mode::Fenced if self.keeps_fences => Err("a fence epoch is open"),
            Mode::Fenced if self.accessed.is_empty() => Ok(()),
            Mode::Fenced => Err("operations are waiting for a fence"),
            Mode::Started => Err("an epoch opened by start has not been completed"),
            Mode::LockedAll { .. } => Err("lock_all is in force"),
            Mode::Locks => Err("a rank is locked"),
            Mode::Ending => Err("another thread is closing an epoch"),
        }
    }

    #[inline]
    fn check_not_exposed(&self) -> Result<(), Refusal> {
        if self.exposed { Err("the window is posted and has not been waited for") } else { Ok(()) }
    }

    pub fn check_idle(&self) -> Result<(), Refusal> {
        self.check_no_access().and(self.check_not_exposed())
    }

    #[inline]
    fn add(&mut self, target: AccessedRank, access: &Access) {
        self.accessed.push(target);
        access.slot.store(self.accessed.len() as u32, Relaxed);
    }

    #[inline]
    pub fn hold(&self, access: &Access) -> Option<Hold> {
        access.index().and_then(|index| self.accessed.get(index)).map(|target| target.hold)
    }

    /// Whether the open epoch covers `rank`, touched or not, and with which hold.
    #[inline]
    pub fn covers(&self, rank: u32, access: &Access) -> Option<Hold> {
        match self.mode {
            Mode::Idle | Mode::Ending => None,
            Mode::Fenced => Some(Hold::Fence),
            Mode::Started => self.targets.binary_search(&rank).ok().map(|_| Hold::Start),
            Mode::LockedAll { unchecked } => Some(Hold::of_lock(LockKind::Shared, unchecked)),
            Mode::Locks => self.hold(access),
        }
    }

    /// A first access. `None` if no epoch covers the rank. Exactly one caller gets `true` with the
    /// hold: it takes the hold and opens the access, which any others wait for.
    #[inline(always)]
    pub fn claim(&mut self, rank: u32, access: &Access) -> Option<(Hold, bool)> {
        let hold = self.covers(rank, access)?;
        let is_first = access.index().is_none();
        if is_first {
            self.add(AccessedRank { rank, hold }, access);
        }
        Some((hold, is_first))
    }

    #[inline]
    pub fn lock(
        &mut self,
        target: AccessedRank,
        access: &Access,
        is_own: bool,
    ) -> Result<(), Refusal> {
        if self.mode != Mode::Locks {
            self.check_no_access()?;
        } else if access.index().is_some() {
            return Err("this process has locked it already");
        }
        if is_own && target.hold != Hold::Unchecked {
            self.check_not_exposed()?;
        }
        self.add(target, access);
        self.mode = Mode::Locks;
        Ok(())
    }

    /// Refuses further operations on a locked peer; [`unlocked`](Self::unlocked) follows.
    #[inline]
    pub fn unlock(&mut self, access: &Access) -> Result<Hold, Refusal> {
        match self.hold(access) {
            Some(hold) if self.mode == Mode::Locks && access.is_open() => {
                access.open.store(false, Relaxed);
                Ok(hold)
            }
            _ if matches!(self.mode, Mode::LockedAll { .. }) => Err("lock_all is in force"),
            _ => Err("it is not locked"),
        }
    }

    /// Takes a peer out of the epoch, which ends with its last one.
    #[inline(always)]
    pub fn unlocked<'a>(&mut self, access: &Access, access_of: impl FnOnce(u32) -> &'a Access) {
        let index = access.index().expect("it was locked");
        access.close();
        self.accessed.swap_remove(index);
        match self.accessed.get(index) {
            Some(moved) => access_of(moved.rank).slot.store(index as u32 + 1, Relaxed),
            None if index == 0 => self.mode = Mode::Idle,
            None => {}
        }
    }

    /// Opens the epoch with this `rank` already accessed. The caller then takes its lock.
    #[inline(always)]
    pub fn lock_all(&mut self, unchecked: bool, rank: u32, own: &Access) -> Result<(), Refusal> {
        self.check_no_access()?;
        if !unchecked {
            self.check_not_exposed()?;
        }
        self.add(AccessedRank { rank, hold: Hold::of_lock(LockKind::Shared, unchecked) }, own);
        self.mode = Mode::LockedAll { unchecked };
        Ok(())
    }

    /// `targets` is sorted.
    pub fn start(&mut self, targets: &[u32]) -> Result<(), Refusal> {
        self.check_no_access()?;
        targets.clone_into(&mut self.targets);
        self.mode = Mode::Started;
        Ok(())
    }

    pub fn post(&mut self, origins: &[u32], own: Option<&Access>) -> Result<(), Refusal> {
        self.check_not_exposed()?;
        if self.mode == Mode::Fenced {
            self.check_no_access()?;
            self.mode = Mode::Idle;
        } else if let Some(Hold::Lock(_)) = own.and_then(|own| self.hold(own)) {
            return Err("this rank's own window is locked");
        }
        origins.clone_into(&mut self.origins);
        self.exposed = true;
        Ok(())
    }

    pub fn end_exposure(&mut self) {
        self.exposed = false;
    }

    /// Begins to end the epoch. The caller ends each access and then calls [`ended`](Self::ended).
    #[inline]
    fn end(&mut self) -> Vec<AccessedRank> {
        self.mode = Mode::Ending;
        mem::take(&mut self.accessed)
    }

    #[inline(always)]
    pub fn unlock_all(&mut self) -> Result<Vec<AccessedRank>, Refusal> {
        match self.mode {
            Mode::LockedAll { .. } => Ok(self.end()),
            _ => Err("lock_all is not in force"),
        }
    }

    pub fn complete(&mut self) -> Result<Vec<AccessedRank>, Refusal> {
        self.started()?;
        Ok(self.end())
    }

    /// With `opening`, the user has promised that no operation precedes the fence.
    pub fn fence(&mut self, opening: bool) -> Result<Vec<AccessedRank>, Refusal> {
        if opening || self.mode != Mode::Fenced {
            self.check_no_access()?;
        }
        self.check_not_exposed()?;
        Ok(self.end())
    }

    /// Takes the list back for reuse.
    #[inline]
    pub fn ended(&mut self, mut accessed: Vec<AccessedRank>, next: Mode) {
        accessed.clear();
        (self.accessed, self.mode) = (accessed, next);
    }
}
