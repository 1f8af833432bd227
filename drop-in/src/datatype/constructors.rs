//! Decodes subarrays and vectors as they are made, while the program uses its new types in RMA.
//!
//! Global Arrays makes a type for nearly every call. To ask the host for its arguments afterwards
//! would take as long as making it.

use std::ffi::c_int;
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use farside::raw::Run;
use mpi::ffi::MPI_Datatype;

use super::Datatype;
use super::derived::{Axis, one_run};
use super::spares::{self, Recipe};
use crate::failure::contain;
use crate::host::{self, SUCCESS, next};

/// How many new types are decoded at once, after an operation has met one that was not.
const EXPECTED: u32 = 32;
/// What is left of those. Threads may undo each other's counts; only speed depends on it.
static LEFT: AtomicU32 = AtomicU32::new(0);

pub fn expect_more() {
    LEFT.store(EXPECTED, Relaxed);
}

/// Stores a spare type at `made` if there is one, and else has the host `make` one.
///
/// That is remembered if one is expected, it consists of a dense predefined type, and `describe`
/// gives its one run and its extent for an item of so many bytes.
///
/// # Safety
/// `made` is null or a place for a type, where `make` stores one if it succeeds.
#[inline]
unsafe fn construct(
    item: MPI_Datatype,
    made: *mut MPI_Datatype,
    recipe: impl FnOnce() -> Option<Recipe>,
    make: impl FnOnce() -> c_int,
    describe: impl FnOnce(usize) -> Option<(Run, isize)>,
) -> c_int {
    let left = LEFT.load(Relaxed).checked_sub(1);
    if made.is_null() || !(left.is_some() || spares::is_in_use()) {
        return make();
    }
    spares::let_go(item);
    let recipe = recipe();
    if let Some(spare) = recipe.as_ref().and_then(spares::take) {
        // SAFETY: the caller's promise.
        unsafe { *made = spare };
        expect_more();
        return SUCCESS;
    }
    let code = make();
    if let (SUCCESS, Some(left)) = (code, left) {
        LEFT.store(left, Relaxed);
        // SAFETY: the caller's promise.
        let handle = unsafe { *made };
        // The first operation on the type meets any failure again, and reports it.
        _ = contain(|| {
            if let Some(item) = Datatype::known(item)
                && item.is_predefined
                && item.dense_size != 0
                && let Some((run, extent)) = describe(item.dense_size)
            {
                let mut datatype = one_run(item, run)?;
                datatype.set_extent(extent);
                datatype.slot = recipe.as_ref().map(Recipe::slot);
                Datatype::remember(handle, datatype)?;
                recipe.inspect(|&recipe| spares::add(recipe, handle));
            }
            Ok(())
        });
    }
    code
}

fn subarray(item: usize, arrays: [&[c_int]; 3], order: c_int) -> Option<(Run, isize)> {
    let dimensions = arrays[0].len();
    (0..dimensions).try_fold((Run::block(0, item), item as isize), |(run, step), index| {
        let axis = if order == host::ORDER_C { dimensions - 1 - index } else { index };
        let [size, block, first] = arrays.map(|array| array[axis] as isize);
        let wider_step = step.checked_mul(size)?;
        Some((Axis { size, first, block, period: size }.widen(run, step)?, wider_step))
    })
}

fn vector(item: usize, [count, length, stride]: [c_int; 3]) -> Option<(Run, isize)> {
    let [count, len, stride] = [count as usize, length as usize * item, stride as usize * item];
    let extent = (count - 1).checked_mul(stride)?.checked_add(len)?;
    Some((Run { offset: 0, len, count, stride: stride as isize }, extent.try_into().ok()?))
}

export! {
    fn MPI_Type_create_subarray(
        dimensions: c_int, sizes: *const c_int, subsizes: *const c_int, starts: *const c_int,
        order: c_int, item: MPI_Datatype, made: *mut MPI_Datatype,
    ) -> c_int {
        let arrays = [sizes, subsizes, starts];
        // SAFETY: the caller's own arguments.
        unsafe {
            let recipe = || Recipe::of_subarray(item, dimensions, order, arrays);
            let make = || {
                next::PMPI_Type_create_subarray(dimensions, sizes, subsizes, starts, order, item, made)
            };
            construct(item, made, recipe, make, |item| {
                let array = |first| slice::from_raw_parts(first, dimensions as usize);
                (dimensions > 0).then(|| subarray(item, arrays.map(array), order))?
            })
        }
    }

    fn MPI_Type_vector(
        count: c_int, length: c_int, stride: c_int, item: MPI_Datatype, made: *mut MPI_Datatype,
    ) -> c_int {
        let numbers = [count, length, stride];
        let describe = |item| numbers.iter().all(|&it| it > 0).then(|| vector(item, numbers))?;
        // SAFETY: the caller's own arguments.
        unsafe {
            let make = || next::PMPI_Type_vector(count, length, stride, item, made);
            construct(item, made, || Some(Recipe::of_vector(item, numbers)), make, describe)
        }
    }
}
