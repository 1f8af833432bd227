//! Keeps freed subarrays and vectors, for the next call that asks for the same.
//!
//! Global Arrays makes and frees two types for nearly every call, in a few shapes. The host takes
//! ten times as long for each as Farside takes for the operation.
//!
//! Only types that `constructors` has decoded come here. A type is let go as soon as it could be
//! told from a new one: by a name, an attribute, or another reference to it. A pending message holds
//! one unseen, which would delay the deletion of attributes. So none is kept once the program has a key
//! for those.

use std::ffi::c_int;
use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mpi::ffi::MPI_Datatype;
use rustc_hash::FxBuildHasher;

use super::{Datatype, freeing};
use crate::host::Handle;
use crate::lock;

const MOST_DIMENSIONS: usize = 5;
/// Each recipe has one slot, whose number fits a byte.
const SLOTS: usize = 256;

/// The arguments of a constructor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Recipe {
    item: usize,
    /// How many dimensions a subarray has and its order, or two zeros for a vector. Then the arrays.
    numbers: [c_int; 2 + 3 * MOST_DIMENSIONS],
}

impl Recipe {
    pub fn of_vector(item: MPI_Datatype, arguments: [c_int; 3]) -> Self {
        let mut numbers = [0; _];
        numbers[2..5].copy_from_slice(&arguments);
        Self { item: item.bits(), numbers }
    }

    /// # Safety
    /// Each array is null or has as many elements as there are `dimensions`.
    #[inline]
    pub unsafe fn of_subarray(
        item: MPI_Datatype,
        dimensions: c_int,
        order: c_int,
        arrays: [*const c_int; 3],
    ) -> Option<Self> {
        let count = dimensions as usize;
        if !(1..=MOST_DIMENSIONS).contains(&count) || arrays.iter().any(|array| array.is_null()) {
            return None;
        }
        let mut numbers = [0; _];
        (numbers[0], numbers[1]) = (dimensions, order);
        for (axis, three) in numbers[2..].as_chunks_mut().0.iter_mut().take(count).enumerate() {
            // SAFETY: the caller's promise.
            *three = arrays.map(|array| unsafe { *array.add(axis) });
        }
        Some(Self { item: item.bits(), numbers })
    }

    pub fn slot(&self) -> u8 {
        FxBuildHasher.hash_one(self) as u8
    }
}

struct Kept {
    recipe: Recipe,
    handle: usize,
    /// Whether the program has freed it, so that its reference is ours.
    is_spare: bool,
}

static KEPT: Mutex<[Option<Kept>; SLOTS]> = Mutex::new([const { None }; SLOTS]);
/// Whether any type may be kept, for a look without the lock. It is written under that.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);
static IS_STOPPED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

/// A spare type with this recipe, which is the program's from now on.
pub fn take(recipe: &Recipe) -> Option<MPI_Datatype> {
    let slots = &mut *lock(&KEPT);
    let kept = slots[usize::from(recipe.slot())].as_mut();
    let kept = kept.filter(|kept| kept.is_spare && kept.recipe == *recipe)?;
    kept.is_spare = false;
    Some(MPI_Datatype::from_bits(kept.handle))
}

/// Has a new type kept once it is freed, in place of any other in its slot.
pub fn add(recipe: Recipe, handle: MPI_Datatype) {
    let (kept, mut slots) = (Kept { recipe, handle: handle.bits(), is_spare: false }, lock(&KEPT));
    if IS_STOPPED.load(Relaxed) {
        return;
    }
    IS_IN_USE.store(true, Relaxed);
    let older = slots[usize::from(recipe.slot())].replace(kept);
    drop(slots);
    older.into_iter().for_each(free_if_spare);
}

/// Takes over the program's reference to a type that is to be kept. Returns whether it did.
#[inline]
pub fn give(handle: MPI_Datatype, datatype: &Datatype) -> bool {
    let Some(slot) = datatype.slot else { return false };
    let slots = &mut *lock(&KEPT);
    let kept = slots[usize::from(slot)].as_mut().filter(|kept| kept.handle == handle.bits());
    kept.is_some_and(|kept| !std::mem::replace(&mut kept.is_spare, true))
}

/// Has the host free this type of the program's when the program does.
pub fn let_go(handle: MPI_Datatype) {
    if let Some(slot) = Datatype::known(handle).and_then(|datatype| datatype.slot) {
        let is_lent = |kept: &mut Kept| kept.handle == handle.bits() && !kept.is_spare;
        lock(&KEPT)[usize::from(slot)].take_if(is_lent);
    }
}

/// [`let_go`] for all, and frees those that are spare.
pub fn let_all_go() {
    if is_in_use() {
        let mut slots = lock(&KEPT);
        IS_IN_USE.store(false, Relaxed);
        let all: Vec<_> = slots.iter_mut().filter_map(Option::take).collect();
        drop(slots);
        all.into_iter().for_each(free_if_spare);
    }
}

/// [`let_all_go`], and keeps no more.
pub fn stop() {
    let slots = lock(&KEPT);
    IS_STOPPED.store(true, Relaxed);
    drop(slots);
    let_all_go();
}

fn free_if_spare(kept: Kept) {
    if kept.is_spare {
        // SAFETY: the reference is ours, and the program no longer uses the type.
        unsafe { freeing::free(&mut MPI_Datatype::from_bits(kept.handle)) };
    }
}
