//! Fences, post/start/complete/wait, locks and flushes (MPI 4.1, section 12.5).

use std::ffi::c_int;

use farside::raw::{self, FenceHints, LockKind};
use mpi::ffi::{self, MPI_Group, MPI_PROC_NULL, MPI_Win};

use super::{Shortcut, Window};
use crate::arguments::Out;
use crate::failure::{Failure, Outcome, class};
use crate::groups;

/// The assertions of a call.
#[derive(Clone, Copy)]
struct Assertions(u32);

impl Assertions {
    #[inline(always)]
    fn new(bits: c_int) -> Outcome<Self> {
        #[cold]
        fn invalid(bits: c_int) -> Failure {
            Failure::new(
                class::ASSERT,
                format!("{bits} is not a combination of MPI_MODE_ assertions"),
            )
        }
        const ALL: u32 = ffi::MPI_MODE_NOCHECK
            | ffi::MPI_MODE_NOSTORE
            | ffi::MPI_MODE_NOPUT
            | ffi::MPI_MODE_NOPRECEDE
            | ffi::MPI_MODE_NOSUCCEED;
        if bits as u32 & !ALL == 0 { Ok(Self(bits as u32)) } else { Err(invalid(bits)) }
    }

    fn has(self, mode: u32) -> bool {
        self.0 & mode != 0
    }
}

#[inline]
fn lock_kind(kind: c_int) -> Outcome<LockKind> {
    #[cold]
    fn invalid(kind: c_int) -> Failure {
        Failure::new(
            class::LOCKTYPE,
            format!("{kind} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE"),
        )
    }
    match kind as u32 {
        ffi::MPI_LOCK_SHARED => Ok(LockKind::Shared),
        ffi::MPI_LOCK_EXCLUSIVE => Ok(LockKind::Exclusive),
        _ => Err(invalid(kind)),
    }
}

impl Window {
    /// The members of a caller's group, as ranks of this window.
    fn ranks_of(&self, group: MPI_Group) -> Outcome<groups::Ranks> {
        groups::ranks_in(self.group, group, || self.engine().name())
    }

    /// The engine's window for a flush, which MPI allows only in a passive epoch.
    #[inline]
    fn passive(&self) -> Outcome<&raw::Window> {
        #[cold]
        fn unlocked(engine: &raw::Window) -> Failure {
            let cause = format!("{}: cannot flush outside a lock or lock_all epoch", engine.name());
            Failure::new(class::RMA_SYNC, cause)
        }
        let engine = self.engine();
        if engine.is_passive() { Ok(engine) } else { Err(unlocked(engine)) }
    }
}

export! {
    fn MPI_Win_fence(assertions: c_int, win: MPI_Win) on win {
        let assertions = Assertions::new(assertions)?;
        Ok(win.engine().fence(FenceHints {
            no_precede: assertions.has(ffi::MPI_MODE_NOPRECEDE),
            no_succeed: assertions.has(ffi::MPI_MODE_NOSUCCEED),
        })?)
    }

    fn MPI_Win_post(group: MPI_Group, assertions: c_int, win: MPI_Win) on win {
        Assertions::new(assertions)?;
        Ok(win.engine().post(&win.ranks_of(group)?)?)
    }

    fn MPI_Win_start(group: MPI_Group, assertions: c_int, win: MPI_Win) on win {
        Assertions::new(assertions)?;
        Ok(win.engine().start(&win.ranks_of(group)?)?)
    }

    fn MPI_Win_complete(win: MPI_Win) on win {
        Ok(win.engine().complete()?)
    }

    fn MPI_Win_wait(win: MPI_Win) on win {
        Ok(win.engine().wait_exposure()?)
    }

    fn MPI_Win_test(win: MPI_Win, flag: Out<c_int>) on win {
        flag.checked()?;
        flag.set(win.engine().test_exposure()?.into())
    }

    fn MPI_Win_lock(kind: c_int, rank: c_int, assertions: c_int, win: MPI_Win) on win {
        let kind = lock_kind(kind)?;
        let unchecked = Assertions::new(assertions)?.has(ffi::MPI_MODE_NOCHECK);
        // Each arm gets code in which these are constants.
        Ok(match (kind, unchecked) {
            _ if rank == MPI_PROC_NULL => Ok(()),
            (_, true) => win.engine().lock(kind, rank, true),
            (LockKind::Shared, _) => win.engine().lock(LockKind::Shared, rank, false),
            (LockKind::Exclusive, _) => win.engine().lock(LockKind::Exclusive, rank, false),
        }?)
    }

    fn MPI_Win_unlock(rank: c_int, win: MPI_Win) on win {
        if rank == MPI_PROC_NULL { Ok(()) } else { Ok(win.engine().unlock(rank)?) }
    }

    fn MPI_Win_lock_all(assertions: c_int, win: MPI_Win) on win {
        Ok(win.engine().lock_all(Assertions::new(assertions)?.has(ffi::MPI_MODE_NOCHECK))?)
    }

    fn MPI_Win_unlock_all(win: MPI_Win) on win {
        Ok(win.engine().unlock_all()?)
    }

    fn MPI_Win_sync(win: MPI_Win) on win {
        Ok(win.engine().sync()?)
    }
}

export_with_shortcut! {
    fn MPI_Win_flush(rank: c_int, win: MPI_Win) on win {
        if rank == MPI_PROC_NULL { Ok(()) } else { Ok(win.passive()?.flush(rank)?) }
    } first {
        Shortcut::on(win).run("MPI_Win_flush", |engine| Ok(engine.try_passive_flush(rank, false)))
    }

    fn MPI_Win_flush_local(rank: c_int, win: MPI_Win) on win {
        if rank == MPI_PROC_NULL { Ok(()) } else { Ok(win.passive()?.flush_local(rank)?) }
    } first {
        Shortcut::on(win).run("MPI_Win_flush_local", |engine| Ok(engine.try_passive_flush(rank, true)))
    }

    fn MPI_Win_flush_all(win: MPI_Win) on win {
        Ok(win.passive()?.flush_all()?)
    } first {
        Shortcut::on(win).run("MPI_Win_flush_all", |engine| Ok(engine.try_flush_all(false)))
    }

    fn MPI_Win_flush_local_all(win: MPI_Win) on win {
        Ok(win.passive()?.flush_local_all()?)
    } first {
        Shortcut::on(win).run("MPI_Win_flush_local_all", |engine| Ok(engine.try_flush_all(true)))
    }
}
