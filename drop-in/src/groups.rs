//! The members of one group as ranks of another, remembered until any group is freed.
//!
//! Programs post and start with the same groups over and over, and the host may search the whole
//! of a window's group for each member.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use mpi::ffi::{self, MPI_Group};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::failure::{Failure, Outcome, class};
use crate::host::{self, Handle, check, next, output};

/// Rises before the host can reuse a handle. Whatever orders that reuse after the freeing orders
/// this too, so it is relaxed.
static GENERATION: AtomicU64 = AtomicU64::new(0);

pub type Ranks = Rc<[c_int]>;

struct Translations {
    generation: u64,
    by_handles: FxHashMap<(usize, usize), Ranks>,
}

thread_local! {
    /// Each thread has its own, because a lock would cost as much as the host's answer.
    static KNOWN: RefCell<Translations> = const {
        RefCell::new(Translations {
            generation: 0,
            by_handles: FxHashMap::with_hasher(FxBuildHasher),
        })
    };
}

/// The rank in `whole` of each member of a caller's `part`. `name` names `whole` in an error.
#[inline]
pub fn ranks_in(whole: MPI_Group, part: MPI_Group, name: impl Fn() -> String) -> Outcome<Ranks> {
    let recall = |known: &RefCell<Translations>| {
        let known = known.borrow();
        let is_current = known.generation == GENERATION.load(Relaxed);
        known.by_handles.get(&(whole.bits(), part.bits())).filter(|_| is_current).cloned()
    };
    KNOWN.try_with(recall).ok().flatten().map_or_else(|| learn(whole, part, &name), Ok)
}

#[cold]
fn learn(whole: MPI_Group, part: MPI_Group, name: &dyn Fn() -> String) -> Outcome<Ranks> {
    let (generation, ranks) = (GENERATION.load(Relaxed), ask_host(whole, part)?);
    if let Some(member) = ranks.iter().position(|&rank| rank == host::UNDEFINED) {
        let cause = format!("{}: member {member} of the group is not one of its ranks", name());
        return Err(Failure::new(class::GROUP, cause));
    }
    // A thread that is ending has nowhere to keep them.
    _ = KNOWN.try_with(|known| {
        let known = &mut *known.borrow_mut();
        if std::mem::replace(&mut known.generation, generation) != generation {
            known.by_handles.clear();
        }
        known.by_handles.insert((whole.bits(), part.bits()), ranks.clone());
    });
    Ok(ranks)
}

fn ask_host(whole: MPI_Group, part: MPI_Group) -> Outcome<Ranks> {
    if part == host::GROUP_NULL {
        return Err(Failure::new(class::GROUP, "the group is MPI_GROUP_NULL"));
    }
    // SAFETY: `part` is the caller's.
    let size = output(|size| unsafe { ffi::PMPI_Group_size(part, size) })?;
    let members: SmallVec<c_int, 8> = (0..size).collect();
    let mut ranks = members.clone();
    // SAFETY: both groups are live, and both arrays have `size` entries.
    check(unsafe {
        ffi::PMPI_Group_translate_ranks(part, size, members.as_ptr(), whole, ranks.as_mut_ptr())
    })?;
    Ok(ranks[..].into())
}

/// Call this before any handle of a group can go.
pub fn forget_all() {
    GENERATION.fetch_add(1, Relaxed);
}

export! {
    fn MPI_Group_free(group: *mut MPI_Group) -> c_int {
        forget_all();
        // SAFETY: the caller's own argument.
        unsafe { next::PMPI_Group_free(group) }
    }
}
