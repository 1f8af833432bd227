//! The host's own one-sided communication, called as a C program would call it.
//!
//! The calls are sound because handles live as long as the values that hold them, every epoch
//! completes its operations before the buffers' borrows end, and any failure ends the process.

use super::{Backend, Element, Epoch, Window};
use crate::case::Memory;
use crate::event::Fault;
use farside::LockKind;
use mpi::datatype::UserDatatype;
use mpi::environment::Universe;
use mpi::ffi::{self, MPI_Aint, MPI_Datatype, MPI_Win};
use mpi::topology::{SimpleCommunicator, UserGroup};
use mpi::traits::*;
use mpi::{Rank, Threading};
use std::cell::OnceCell;
use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::{ptr, slice};

/// Calls MPI, and ends the job if that fails.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: see the module's comment.
        let code = unsafe { ffi::$function($($argument),*) };
        if code != 0 {
            refuse(stringify!($function), code);
        }
    }};
}

#[cold]
fn refuse(function: &str, code: c_int) -> ! {
    let mut text = [0_u8; ffi::MPI_MAX_ERROR_STRING as usize + 1];
    // SAFETY: the buffer has the length that MPI asks for.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut 0) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    Fault::Refused.end_job(format!("{function}: {}", text.lines().next().unwrap_or_default()))
}

/// MPI without Farside.
pub struct Host(Universe);

impl Host {
    pub fn start(level: Threading) -> Self {
        let (universe, provided) = mpi::initialize_with_threading(level).expect("MPI starts once");
        if provided < level {
            Fault::Refused.end_job(format!("the highest thread level is {provided:?}"));
        }
        call!(MPI_Comm_set_errhandler(ffi::RSMPI_COMM_WORLD, ffi::RSMPI_ERRORS_RETURN));
        Self(universe)
    }
}

pub struct HostWindow<T> {
    handle: MPI_Win,
    rank: Rank,
    /// Displacements in one element: 1, or its size in a dynamic window.
    scale: usize,
    bases: Vec<*mut T>,
    offsets: Vec<usize>,
    /// Elements in each region.
    len: usize,
    /// The regions' memory, unless MPI allocated it.
    _owned: Vec<Vec<T>>,
    groups: OnceCell<[UserGroup; 2]>,
}

impl Backend for Host {
    type Window<T: Element> = HostWindow<T>;

    fn create<T: Element>(&self, memory: Memory, regions: usize, len: usize) -> HostWindow<T> {
        let world = self.0.world();
        let (unit, bytes) = (size_of::<T>(), (len * size_of::<T>()) as MPI_Aint);
        let owned = if memory == Memory::Allocated { 0 } else { regions };
        let mut owned: Vec<Vec<T>> = (0..owned).map(|_| vec![T::default(); len]).collect();
        let mut bases: Vec<*mut T> = owned.iter_mut().map(Vec::as_mut_ptr).collect();
        // SAFETY: constants of the library.
        let (info, mut handle) = unsafe { (ffi::RSMPI_INFO_NULL, ffi::RSMPI_WIN_NULL) };
        let (comm, mut offsets, mut scale) = (world.as_raw(), vec![0], 1);
        match memory {
            Memory::Allocated => {
                bases.push(ptr::null_mut());
                let base = bases.as_mut_ptr().cast();
                call!(MPI_Win_allocate(bytes, unit as c_int, info, comm, base, &mut handle));
            }
            Memory::User => {
                call!(MPI_Win_create(
                    bases[0].cast(),
                    bytes,
                    unit as c_int,
                    info,
                    comm,
                    &mut handle
                ));
            }
            Memory::Dynamic => call!(MPI_Win_create_dynamic(info, comm, &mut handle)),
        }
        call!(MPI_Win_set_errhandler(handle, ffi::RSMPI_ERRORS_RETURN));
        if memory == Memory::Dynamic {
            bases.iter().for_each(|base| call!(MPI_Win_attach(handle, base.cast(), bytes)));
            (offsets, scale) = (bases.iter().map(|base| base.addr() / unit).collect(), unit);
        }
        let (rank, groups) = (world.rank(), OnceCell::new());
        HostWindow { handle, rank, scale, bases, offsets, len, _owned: owned, groups }
    }
}

impl<T: Element> HostWindow<T> {
    fn epoch(&self) -> HostEpoch<'_, T> {
        HostEpoch { handle: self.handle, scale: self.scale, borrows: PhantomData }
    }

    fn peek(&self, index: usize) -> T {
        assert!(index < self.len);
        // SAFETY: the element is in the window, and the read is volatile because peers write it.
        unsafe { self.bases[0].add(index).read_volatile() }
    }
}

impl<T: Element> Window<T> for HostWindow<T> {
    type Layout = Vector;
    type Epoch<'env> = HostEpoch<'env, T>;

    type Fences<'window> = &'window Self;

    fn strided(blocks: usize, block: usize, stride: usize) -> Vector {
        let element = T::equivalent_datatype();
        Vector(UserDatatype::vector(blocks as c_int, block as c_int, stride as c_int, &element))
    }

    fn regions(&self) -> &[usize] {
        &self.offsets
    }

    fn with_regions(&self, mut body: impl FnMut(&mut [T])) {
        self.lock(LockKind::Exclusive, self.rank, |_| {
            for &base in &self.bases {
                // SAFETY: a region of the window, which the lock keeps from the peers.
                body(unsafe { slice::from_raw_parts_mut(base, self.len) });
            }
        });
    }

    fn barrier(&self) {
        call!(MPI_Barrier(ffi::RSMPI_COMM_WORLD));
    }

    fn free(mut self) {
        call!(MPI_Win_free(&mut self.handle));
    }

    fn lock<'env>(&'env self, kind: LockKind, rank: Rank, body: impl FnOnce(&Self::Epoch<'env>)) {
        let kind = match kind {
            LockKind::Shared => ffi::MPI_LOCK_SHARED,
            LockKind::Exclusive => ffi::MPI_LOCK_EXCLUSIVE,
        };
        call!(MPI_Win_lock(kind as c_int, rank, 0, self.handle));
        body(&self.epoch());
        call!(MPI_Win_unlock(rank, self.handle));
    }

    fn lock_all<'env>(&'env self, body: impl FnOnce(&Self::Epoch<'env>)) {
        call!(MPI_Win_lock_all(0, self.handle));
        body(&self.epoch());
        call!(MPI_Win_unlock_all(self.handle));
    }

    fn fences<R>(&self, body: impl FnOnce(&mut &Self) -> R) -> R {
        call!(MPI_Win_fence(0, self.handle));
        let result = body(&mut &*self);
        call!(MPI_Win_fence(ffi::MPI_MODE_NOSUCCEED as c_int, self.handle));
        result
    }

    fn fence<'env>(window: &'env mut &Self, body: impl FnOnce(&Self::Epoch<'env>))
    where
        Self: 'env,
    {
        body(&window.epoch());
        call!(MPI_Win_fence(0, window.handle));
    }

    fn pscw<'env>(&'env self, source: Rank, target: Rank, body: impl FnOnce(&Self::Epoch<'env>)) {
        let group = |rank| SimpleCommunicator::world().group().include(&[rank]);
        let [source, target] = self.groups.get_or_init(|| [source, target].map(group));
        call!(MPI_Win_post(source.as_raw(), 0, self.handle));
        call!(MPI_Win_start(target.as_raw(), 0, self.handle));
        body(&self.epoch());
        call!(MPI_Win_complete(self.handle));
        call!(MPI_Win_wait(self.handle));
    }

    fn batch<'part>(
        epoch: &'part Self::Epoch<'_>,
        rank: Rank,
        body: impl FnOnce(&Self::Epoch<'part>),
    ) {
        body(&HostEpoch { handle: epoch.handle, scale: epoch.scale, borrows: PhantomData });
        epoch.flush(rank);
    }

    fn hand_over(&self, epoch: &Self::Epoch<'_>, value: T, rank: Rank, turn: usize) {
        let (data, flag) = ([value], [T::pattern(turn)]);
        Self::batch(epoch, rank, |part| part.put(&data, rank, 0));
        Self::batch(epoch, rank, |part| part.put(&flag, rank, 1));
    }

    fn take_over(&self, _: &Self::Epoch<'_>, turn: usize) -> T {
        while self.peek(1) != T::pattern(turn) {
            // MPI_Win_sync need not make progress, and a probe does.
            SimpleCommunicator::world().any_process().immediate_probe();
        }
        call!(MPI_Win_sync(self.handle));
        self.peek(0)
    }
}

pub struct Vector(UserDatatype);

pub struct HostEpoch<'env, T> {
    handle: MPI_Win,
    scale: usize,
    borrows: PhantomData<fn(&'env T) -> &'env T>,
}

// SAFETY: handles only name MPI's objects, and threaded cases run under MPI_THREAD_MULTIPLE.
unsafe impl Sync for Vector {}
// SAFETY: as for `Vector`.
unsafe impl<T> Sync for HostEpoch<'_, T> {}

/// The target's side of a call: a displacement, and a count of a datatype.
type Place = (MPI_Aint, c_int, MPI_Datatype);

fn datatype<T: Element>() -> MPI_Datatype {
    T::equivalent_datatype().as_raw()
}

impl<'env, T: Element> HostEpoch<'env, T> {
    fn contiguous(&self, at: usize, len: usize) -> Place {
        ((at * self.scale) as MPI_Aint, len as c_int, datatype::<T>())
    }

    fn strided(&self, at: usize, layout: &Vector) -> Place {
        (self.contiguous(at, 1).0, 1, layout.0.as_raw())
    }

    fn put_to(&self, data: &'env [T], rank: Rank, (at, count, layout): Place) {
        let (len, data) = (data.len() as c_int, data.as_ptr().cast());
        call!(MPI_Put(data, len, datatype::<T>(), rank, at, count, layout, self.handle));
    }

    fn get_from(&self, buffer: &'env mut [T], rank: Rank, (at, count, layout): Place) {
        let (len, buffer) = (buffer.len() as c_int, buffer.as_mut_ptr().cast());
        call!(MPI_Get(buffer, len, datatype::<T>(), rank, at, count, layout, self.handle));
    }

    fn add_to(&self, data: &'env [T], rank: Rank, (at, count, layout): Place) {
        let (len, data, element) = (data.len() as c_int, data.as_ptr().cast(), datatype::<T>());
        call!(MPI_Accumulate(
            data,
            len,
            element,
            rank,
            at,
            count,
            layout,
            ffi::RSMPI_SUM,
            self.handle
        ));
    }
}

impl<'env, T: Element> Epoch<'env, T> for HostEpoch<'env, T> {
    type Layout = Vector;

    fn put(&self, data: &'env [T], rank: Rank, at: usize) {
        self.put_to(data, rank, self.contiguous(at, data.len()));
    }

    fn get(&self, buffer: &'env mut [T], rank: Rank, at: usize) {
        let place = self.contiguous(at, buffer.len());
        self.get_from(buffer, rank, place);
    }

    fn accumulate(&self, data: &'env [T], rank: Rank, at: usize) {
        self.add_to(data, rank, self.contiguous(at, data.len()));
    }

    fn get_accumulate(&self, data: &'env [T], old: &'env mut [T], rank: Rank, at: usize) {
        let (at, len, kind) = self.contiguous(at, data.len().min(old.len()));
        let (data, old, window) = (data.as_ptr().cast(), old.as_mut_ptr().cast(), self.handle);
        call!(MPI_Get_accumulate(
            data,
            len,
            kind,
            old,
            len,
            kind,
            rank,
            at,
            len,
            kind,
            ffi::RSMPI_SUM,
            window
        ));
    }

    fn fetch_add(&self, operand: &'env T, old: &'env mut T, rank: Rank, at: usize) {
        let (at, _, element) = self.contiguous(at, 1);
        let (operand, old) = (ptr::from_ref(operand).cast(), ptr::from_mut(old).cast());
        call!(MPI_Fetch_and_op(operand, old, element, rank, at, ffi::RSMPI_SUM, self.handle));
    }

    fn compare_and_swap(
        &self,
        expected: &'env T,
        new: &'env T,
        old: &'env mut T,
        rank: Rank,
        at: usize,
    ) {
        let (at, _, element) = self.contiguous(at, 1);
        let (expected, new) = (ptr::from_ref(expected).cast(), ptr::from_ref(new).cast());
        let old = ptr::from_mut(old).cast();
        call!(MPI_Compare_and_swap(new, expected, old, element, rank, at, self.handle));
    }

    fn put_strided(&self, data: &'env [T], rank: Rank, at: usize, layout: &Vector) {
        self.put_to(data, rank, self.strided(at, layout));
    }

    fn get_strided(&self, buffer: &'env mut [T], rank: Rank, at: usize, layout: &Vector) {
        self.get_from(buffer, rank, self.strided(at, layout));
    }

    fn accumulate_strided(&self, data: &'env [T], rank: Rank, at: usize, layout: &Vector) {
        self.add_to(data, rank, self.strided(at, layout));
    }

    fn flush(&self, rank: Rank) {
        call!(MPI_Win_flush(rank, self.handle));
    }

    fn flush_all(&self) {
        call!(MPI_Win_flush_all(self.handle));
    }
}
