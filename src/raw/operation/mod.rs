//! The operations (MPI 4.1, section 12.3), their requests, and signals.
//!
//! Any thread may issue them, and their only state is the window's [`Pipelining`]. An operation
//! takes the path for a `word` if it can, or that for one `block`. The `general` path checks any
//! other whole, and hands it to `stores` for a mapped peer or to `lists` or `pieces` for a remote
//! one.

mod block;
mod buffers;
mod dynamic;
mod general;
mod indexed;
mod lists;
mod misses;
mod pieces;
mod request;
mod sides;
mod signal;
mod stores;
mod word;

use std::ptr;

use self::buffers::Contiguous;
pub(super) use self::misses::Pipelining;
pub use self::request::Request;
use self::sides::Operation;
pub use self::sides::{Input, Output, Target};
use super::Window;
use crate::error::{Error, Result};
use crate::memory::{Kernel, MAX_SWAP_BYTES, Op, Shape};
use crate::protocol::wire::Action;

/// A put of at most this many bytes has read its buffer when it returns.
pub const COPIED_PUT_BYTES: usize = 1024;

/// An operation on one element, for [`Window::try_word`].
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are the arguments of the methods of the same names")]
pub enum Word {
    Put { from: *const u8 },
    Get { into: *mut u8 },
    Accumulate { kernel: Kernel, operand: *const u8 },
    FetchAndOp { kernel: Kernel, operand: *const u8, old: *mut u8 },
    CompareAndSwap { new: *const u8, expected: *const u8, old: *mut u8 },
}

/// The peers for which [`Window::try_word`] tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routes {
    /// Those reached by loads and stores, and only if the word is done at once.
    Mapped,
    /// All.
    Any,
}

/// Whether `shape` is `len` contiguous bytes.
#[inline(always)]
fn is_bytes(shape: Shape<'_>, len: usize) -> bool {
    matches!(shape, Shape::Bytes(bytes) if bytes == len)
}

/// # Operations
///
/// All are local calls. Those of one thread on one target take effect there in the order issued.
/// They consume their shapes before they return. The side that receives may
/// be longer than the side that sends. Every block of an accumulate holds whole elements.
///
/// A buffer stays lent until the operation is locally complete: by a request, any flush, the end
/// of the epoch, or a failure of the engine. The inputs of atomics, and of puts of at most
/// [`COPIED_PUT_BYTES`], are read before the call returns.
impl Window {
    /// Writes to the target.
    ///
    /// # Safety
    /// `from` must be valid for as long as it is lent.
    #[inline(always)]
    pub unsafe fn put(&self, from: Input<'_>, to: Target<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.choose_path(|| Action::Put, Some(from), None, to) }
    }

    /// Reads from the target.
    ///
    /// # Safety
    /// `into` must be valid, and otherwise unused, for as long as it is lent.
    #[inline(always)]
    pub unsafe fn get(&self, into: Output<'_>, from: Target<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.choose_path(|| Action::Get, None, Some(into), from) }
    }

    /// Combines each element of the target with one of `operand`, atomically.
    ///
    /// # Safety
    /// `operand` must be valid during the call.
    #[inline(always)]
    pub unsafe fn accumulate(
        &self,
        kernel: Kernel,
        operand: Input<'_>,
        to: Target<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.choose_path(move || Action::Accumulate(kernel), Some(operand), None, to) }
    }

    /// As [`accumulate`](Self::accumulate), and stores the previous elements in `old`. With
    /// [`Op::NoOp`], `operand` is ignored.
    ///
    /// # Safety
    /// As for `accumulate` and [`get`](Self::get).
    #[inline(always)]
    pub unsafe fn get_accumulate(
        &self,
        kernel: Kernel,
        operand: Input<'_>,
        old: Output<'_>,
        at: Target<'_>,
    ) -> Result<()> {
        let operand = Input {
            shape: if matches!(kernel.op(), Op::NoOp) { at.shape } else { operand.shape },
            ..operand
        };
        // SAFETY: the caller's promise.
        unsafe {
            self.choose_path(move || Action::GetAccumulate(kernel), Some(operand), Some(old), at)
        }
    }

    /// [`get_accumulate`](Self::get_accumulate) on one element.
    ///
    /// # Safety
    /// As for `get_accumulate`.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        kernel: Kernel,
        operand: *const u8,
        old: *mut u8,
        rank: i32,
        displacement: isize,
    ) -> Result<()> {
        let buffers = Contiguous::new(kernel.element().size(), operand, old);
        // SAFETY: the caller's promise.
        unsafe {
            self.perform_contiguous(
                move || Action::GetAccumulate(kernel),
                rank,
                displacement,
                buffers,
            )
        }
    }

    /// Atomically stores `new` if the target's 1 to 16 `bytes` equal `expected`, and stores the
    /// previous ones in `old`.
    ///
    /// # Safety
    /// As for [`get_accumulate`](Self::get_accumulate).
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        &self,
        bytes: usize,
        new: *const u8,
        expected: *const u8,
        old: *mut u8,
        rank: i32,
        displacement: isize,
    ) -> Result<()> {
        if !(1..=MAX_SWAP_BYTES).contains(&bytes) {
            return self.context.refuse(move |window| {
                Error::Argument(format!("{window}: cannot compare and swap {bytes} bytes"))
            });
        }
        let buffers = Contiguous { expected, ..Contiguous::new(bytes, new, old) };
        // SAFETY: the caller's promise.
        unsafe { self.perform_contiguous(|| Action::Swap, rank, displacement, buffers) }
    }

    /// Whether every rank is reached by loads and stores. Local.
    #[inline]
    pub fn is_all_mapped(&self) -> bool {
        !self.peers.has_remote()
    }

    /// Does an operation on 4 or 8 `bytes` if that takes no lock or message. Says whether it did.
    ///
    /// The other methods start with this. It is for a binding whose own entry points must be as
    /// lean: they try it, and on `false` jump to a function that checks and does everything.
    ///
    /// # Safety
    /// As for the operation.
    #[inline(always)]
    pub unsafe fn try_word(
        &self,
        routes: Routes,
        word: Word,
        bytes: usize,
        rank: i32,
        displacement: isize,
    ) -> bool {
        let buffers = |input, output| Contiguous::new(bytes, input, output);
        let (action, buffers) = match word {
            Word::Put { from } => (Action::Put, buffers(from, ptr::null_mut())),
            Word::Get { into } => (Action::Get, buffers(ptr::null(), into)),
            Word::Accumulate { kernel, operand } => {
                (Action::Accumulate(kernel), buffers(operand, ptr::null_mut()))
            }
            Word::FetchAndOp { kernel, operand, old } => {
                (Action::GetAccumulate(kernel), buffers(operand, old))
            }
            Word::CompareAndSwap { new, expected, old } => {
                (Action::Swap, Contiguous { expected, ..buffers(new, old) })
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.perform_word(routes, action, rank, displacement, buffers) }
    }

    /// # Safety
    /// As for the operation.
    #[inline(always)]
    unsafe fn choose_path(
        &self,
        action: impl Fn() -> Action,
        input: Option<Input<'_>>,
        output: Option<Output<'_>>,
        target: Target<'_>,
    ) -> Result<()> {
        if let Shape::Bytes(len) = target.shape
            && input.is_none_or(|input| is_bytes(input.shape, len))
            && output.is_none_or(|output| is_bytes(output.shape, len))
        {
            let input = input.map_or(ptr::null(), |input| input.base);
            let buffers =
                Contiguous::new(len, input, output.map_or(ptr::null_mut(), |output| output.base));
            // SAFETY: the caller's promise.
            return unsafe {
                self.perform_contiguous(action, target.rank, target.displacement, buffers)
            };
        }
        // SAFETY: the caller's promise.
        if let Some(result) = unsafe { self.try_tile(action(), input, output, target) } {
            return result;
        }
        let (action, input) = (action(), input.filter(|_| action().carries()));
        // SAFETY: the caller's promise.
        unsafe { self.perform(&Operation { action, input, output, target }) }
    }
}
