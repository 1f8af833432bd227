//! The operations (MPI 4.1, section 12.3), and their short path: contiguous bytes in range of a
//! peer that is open. Everything else, errors included, is left to `shaped`.

use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use super::Window;
use super::peer::{Peer, Route};
use super::port::{Remote, Until};
use super::shaped::{ATOMIC_STRETCH, Operation};
use crate::error::{Error, Result};
use crate::memory::{Kernel, MAX_SWAP_BYTES, Op, Run, Shape, Sink, Source};
use crate::protocol::wire::Action;
use crate::protocol::{Batch, Dispatch, Issued, Lanes};
use crate::sync::{Thread, thread};

/// A put of at most this many bytes has read its buffer when it returns.
pub const COPIED_PUT_BYTES: usize = 1024;

/// The target's side of an operation.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The target's rank in the window.
    pub rank: i32,
    /// Where the shape starts, in the target's units; an address in a dynamic window.
    pub displacement: isize,
    /// The bytes accessed.
    pub shape: Shape<'a>,
}

/// A local buffer that an operation reads.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// Where the shape starts; null if its offsets are addresses (`MPI_BOTTOM`).
    pub base: *const u8,
    /// The bytes read.
    pub shape: Shape<'a>,
}

/// A local buffer that an operation writes.
#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    /// Where the shape starts; null if its offsets are addresses (`MPI_BOTTOM`).
    pub base: *mut u8,
    /// The bytes written.
    pub shape: Shape<'a>,
}

/// An operation on `len` contiguous bytes; a buffer that the action has no use for is ignored.
#[derive(Clone, Copy)]
struct Contiguous {
    len: usize,
    input: *const u8,
    output: *mut u8,
}

/// The length of all the shapes, if they are contiguous and equal.
#[inline(always)]
fn common_len<const N: usize>(target: Shape<'_>, local: [Shape<'_>; N]) -> Option<usize> {
    let Shape::Bytes(len) = target else { return None };
    local.iter().all(|shape| matches!(*shape, Shape::Bytes(other) if other == len)).then_some(len)
}

/// # Operations
///
/// All are local calls. They consume their shapes before they return. The side that receives may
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
        unsafe {
            self.perform(|| Action::Put, Some(from), None, to, common_len(to.shape, [from.shape]))
        }
    }

    /// Reads from the target.
    ///
    /// # Safety
    /// `into` must be valid, and otherwise unused, for as long as it is lent.
    #[inline(always)]
    pub unsafe fn get(&self, into: Output<'_>, from: Target<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.perform(
                || Action::Get,
                None,
                Some(into),
                from,
                common_len(from.shape, [into.shape]),
            )
        }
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
        let len = common_len(to.shape, [operand.shape]);
        // SAFETY: the caller's promise.
        unsafe { self.perform(move || Action::Accumulate(kernel), Some(operand), None, to, len) }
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
        let operand = (kernel.op() != Op::NoOp).then_some(operand);
        let len =
            common_len(at.shape, [old.shape, operand.map_or(old.shape, |operand| operand.shape)]);
        // SAFETY: the caller's promise.
        unsafe { self.perform(move || Action::GetAccumulate(kernel), operand, Some(old), at, len) }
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
        let shape = Shape::Bytes(kernel.element().size());
        let (operand, old) = (Input { base: operand, shape }, Output { base: old, shape });
        // SAFETY: the caller's promise.
        unsafe { self.get_accumulate(kernel, operand, old, Target { rank, displacement, shape }) }
    }

    /// Atomically stores `new` if the target's 1 to 16 `bytes` equal `expected`, and stores the
    /// previous ones in `old`.
    ///
    /// # Safety
    /// As for [`get_accumulate`](Self::get_accumulate).
    #[inline]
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
            return self.port.refuse(|window| {
                Error::Argument(format!("{window}: cannot compare and swap {bytes} bytes"))
            });
        }
        let (run, thread) = (Run::block(0, bytes), thread::current());
        // SAFETY: the caller's promise. `old` may be either input, so it is written last.
        let (operands, old) = unsafe {
            ([expected, new].map(|input| slice::from_raw_parts(input, bytes)), Sink::new(old, run))
        };
        let (peer, offset) = match self.ready(rank, displacement, bytes) {
            Some(ready) => ready,
            None => self.locate_swap(Target { rank, displacement, shape: Shape::Bytes(bytes) })?,
        };
        match &peer.route {
            Route::Mapped(mapped) => {
                let swap = |target| {
                    mapped.control.header.gate.swap_if(
                        (&self.site().party, thread),
                        target,
                        operands,
                        old,
                    )
                };
                if self.flavor == super::Flavor::Dynamic {
                    self.with_attached(Run::block(offset, bytes), swap)?;
                } else {
                    // SAFETY: the offset was checked against the peer's memory.
                    swap(unsafe {
                        Sink::new(
                            ptr::with_exposed_provenance(mapped.base),
                            Run::block(offset, bytes),
                        )
                    });
                }
                thread.mapped.count(bytes);
                Ok(())
            }
            Route::Remote(link) => {
                thread.sent.count(bytes);
                self.issue(
                    thread,
                    Remote { rank: peer.rank, link },
                    Action::Swap,
                    Run::block(offset, bytes),
                    |batch| {
                        operands.into_iter().for_each(|operand| batch.carry(Source::of(operand)));
                        batch.expect(old);
                    },
                )
            }
        }
    }

    /// The peer and the offset, if the peer is open and `len` bytes there are in range.
    #[inline(always)]
    fn ready(&self, rank: i32, displacement: isize, len: usize) -> Option<(&Peer, isize)> {
        let peer = self.peers.get(rank as u32 as usize).filter(|peer| peer.access.is_open())?;
        let offset = (displacement as usize).checked_mul(peer.unit.load(Relaxed))?;
        (offset.checked_add(len)? <= peer.bytes.load(Relaxed) && len > 0)
            .then_some((peer, offset as isize))
    }

    /// `action` is a closure so that each operation gets code in which it is a constant. `len` is
    /// the length of all shapes, if they are contiguous and equal.
    ///
    /// # Safety
    /// As for the operation.
    #[inline(always)]
    unsafe fn perform(
        &self,
        action: impl Fn() -> Action + Copy,
        input: Option<Input<'_>>,
        output: Option<Output<'_>>,
        target: Target<'_>,
        len: Option<usize>,
    ) -> Result<()> {
        let Some(len) = len else {
            // SAFETY: the caller's promise.
            return unsafe {
                self.perform_shaped(&Operation { action: action(), input, output, target })
            };
        };
        let Target { rank, displacement, .. } = target;
        let (input, output) = (
            input.map_or(ptr::null(), |input| input.base),
            output.map_or(ptr::null_mut(), |output| output.base),
        );
        // SAFETY: the caller's promise.
        unsafe {
            if let Some((Peer { route: Route::Mapped(mapped), .. }, offset)) =
                self.ready(rank, displacement, len)
                && self.apply_contiguous(
                    action(),
                    mapped,
                    offset,
                    Contiguous { len, input, output },
                )
            {
                return Ok(());
            }
            self.perform_contiguous(action, rank, displacement, len, input, output)
        }
    }

    /// Returns false, having done nothing, for an accumulate that is long or of partial elements.
    ///
    /// # Safety
    /// As for the operation, and `offset` must come from `ready`.
    #[inline(always)]
    unsafe fn apply_contiguous(
        &self,
        action: Action,
        mapped: &super::peer::Mapped,
        offset: isize,
        operation: Contiguous,
    ) -> bool {
        let Contiguous { len, input, output } = operation;
        let run = Run::block(0, len);
        // SAFETY: the caller's promise; only the spans that the action needs are used.
        let (target, input, output) = unsafe {
            let target =
                Sink::new(ptr::with_exposed_provenance(mapped.base), Run::block(offset, len));
            (target, Source::new(input, run), Sink::new(output, run))
        };
        match action.kernel() {
            None if action == Action::Put => target.copy_from(input),
            None => output.copy_from(target.as_source()),
            Some(kernel) => {
                let (gate, party) = (&mapped.control.header.gate, &self.site().party);
                let (operand, old) = (
                    (action.payload(1) > 0).then_some(input),
                    (action.reply(1) > 0).then_some(output),
                );
                if len == kernel.element().size() {
                    gate.combine_one((party, thread::current()), kernel, target, operand, old);
                } else if len <= ATOMIC_STRETCH && len % kernel.element().size() == 0 {
                    gate.combine_many(party, kernel, target, operand, old);
                } else {
                    return false;
                }
            }
        }
        if self.counts_mapped {
            thread::current().mapped.count(len);
        }
        true
    }

    /// The path of remote peers and first accesses. Kept out of line, with its arguments in
    /// registers, so that the mapped path needs no stack frame.
    ///
    /// # Safety
    /// As for the operation.
    #[inline(never)]
    unsafe fn perform_contiguous(
        &self,
        action: impl Fn() -> Action,
        rank: i32,
        displacement: isize,
        len: usize,
        input: *const u8,
        output: *mut u8,
    ) -> Result<()> {
        let (action, thread) = (action(), thread::current());
        let (carries, fetches) = (action.payload(1) > 0, action.reply(1) > 0);
        let mut ready = self.ready(rank, displacement, len);
        if ready.is_none() {
            self.access(rank)?;
            ready = self.ready(rank, displacement, len);
        }
        let size = action.kernel().map_or(len, |kernel| kernel.element().size());
        match ready {
            Some((peer @ Peer { route: Route::Remote(link), .. }, offset)) if len <= link.piece && (len == size || len.is_multiple_of(size)) => {
                thread.sent.count(len);
                let run = Run::block(0, len);
                // SAFETY: the caller's promise; only the spans that the action needs are used.
                let (input, output) = unsafe { (Source::new(input, run), Sink::new(output, run)) };
                return self.issue(
                    thread,
                    Remote { rank: peer.rank, link },
                    action,
                    Run::block(offset, len),
                    #[inline(always)]
                    |batch| {
                        if carries {
                            batch.carry(input);
                        }
                        if fetches {
                            batch.expect(output);
                        }
                    },
                );
            }
            Some((Peer { route: Route::Mapped(mapped), .. }, offset))
                // SAFETY: the caller's promise.
                if unsafe { self.apply_contiguous(action, mapped, offset, Contiguous { len, input, output }) } =>
            {
                return Ok(());
            }
            _ => {}
        }
        let shape = Shape::Bytes(len);
        let (input, output) = (
            carries.then_some(Input { base: input, shape }),
            fetches.then_some(Output { base: output, shape }),
        );
        // SAFETY: the caller's promise.
        unsafe {
            self.perform_shaped(&Operation {
                action,
                input,
                output,
                target: Target { rank, displacement, shape },
            })
        }
    }

    /// Appends an item to a link's lane, which is sent first if it is full.
    #[inline(always)]
    pub(super) fn issue(
        &self,
        thread: &'static Thread,
        remote: Remote<'_>,
        action: Action,
        run: Run,
        mut fill: impl FnMut(&mut Batch),
    ) -> Result<()> {
        loop {
            match remote.link.issue(thread, action, run, &mut fill) {
                Issued::Done => return Ok(()),
                Issued::Unlisted => {
                    self.port.engine.list(remote.link);
                    return Ok(());
                }
                Issued::Full(lane) => self.send_lane(thread, remote, lane)?,
            }
        }
    }

    #[inline(never)]
    fn send_lane(&self, thread: &'static Thread, remote: Remote<'_>, lane: usize) -> Result<()> {
        let dispatch = Dispatch { lanes: Lanes::only(lane), ..Dispatch::PUSH };
        self.port.send("an operation", thread, remote, dispatch, Until::Credit)?;
        // Replies are best scattered, and peers served, while the burst goes on.
        self.progress().poll(thread, crate::transport::Effort::Quick);
        Ok(())
    }
}
