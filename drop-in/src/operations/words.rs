//! The ways for an operation on one item of 4 or 8 bytes, which can take a few nanoseconds.
//!
//! Each method of [`OneWord`] says whether it has issued its operation. It declines any other call,
//! wrong ones included.

use farside::Op;
use farside::raw::{self, Element, Kernel, Routes, Shape, Word};
use mpi::ffi::MPI_Op;

use super::op::is_handle_of;
use super::sides::Remote;
use crate::arguments::Buffer;
use crate::datatype::Datatype;
use crate::failure::Outcome;

/// The `first` of a put or get, for one item of the same datatype on both sides.
///
/// Saving registers would add a fifth to a word on a mapped rank. So that has a function which calls
/// nothing, and whose arguments all fit registers.
macro_rules! first_of_transfer {
    (
        $name:ident, $win:ident, $target:expr, $origin:expr;
        $operation:ident, $word:ident { $buffer:ident }
    ) => {{
        #[inline(never)]
        extern "C-unwind" fn mapped_word(
            base: Buffer,
            shortcut: Shortcut,
            rank: c_int,
            displacement: MPI_Aint,
            datatype: MPI_Datatype,
        ) -> c_int {
            let word = Word::$word { $buffer: base.as_ptr() };
            let target = Remote::new(rank, displacement, 1, datatype);
            let code = shortcut.run(
                stringify!($name),
                #[inline(always)]
                move |engine| Ok(OneWord { engine, target }.transfer_if_mapped(word)),
            );
            code.unwrap_or_else(|| any_item(base, shortcut, rank, displacement, datatype))
        }

        #[inline(never)]
        extern "C-unwind" fn any_item(
            base: Buffer,
            shortcut: Shortcut,
            rank: c_int,
            displacement: MPI_Aint,
            datatype: MPI_Datatype,
        ) -> c_int {
            let target = Remote::new(rank, displacement, 1, datatype);
            let code = shortcut.run(
                stringify!($name),
                #[inline(always)]
                move |engine| Plain { engine, target }.$operation(Local::new(base, 1, datatype)),
            );
            let win = shortcut.handle;
            code.unwrap_or_else(|| in_full(base, 1, datatype, rank, displacement, 1, datatype, win))
        }

        let (origin, target @ Remote { rank, displacement, datatype, .. }) = ($origin, $target);
        if target.is_one_like(origin) {
            let (shortcut, displacement) = (Shortcut::on($win), displacement as MPI_Aint);
            Some(match shortcut.is_all_mapped() {
                true => mapped_word(origin.base, shortcut, rank, displacement, datatype),
                false => any_item(origin.base, shortcut, rank, displacement, datatype),
            })
        } else {
            None
        }
    }};
}

/// The `first` of an accumulate, for the same.
macro_rules! first_of_accumulate {
    ($name:ident, $win:ident, $target:expr, $origin:expr; $op:ident) => {{
        let (origin, target) = ($origin, $target);
        if target.is_one_like(origin) {
            Shortcut::on($win).run(
                stringify!($name),
                #[inline(always)]
                move |engine| OneWord { engine, target }.accumulate(origin.base, $op),
            )
        } else {
            None
        }
    }};
}

/// A call whose target and buffers are each one item of the same datatype.
#[derive(Clone, Copy)]
pub struct OneWord<'a> {
    pub engine: &'a raw::Window,
    pub target: Remote,
}

impl OneWord<'_> {
    #[inline(always)]
    pub fn transfer_if_mapped(self, word: Word) -> bool {
        let Self { engine, target: Remote { rank, displacement, datatype, .. } } = self;
        Datatype::glance(datatype).is_some_and(
            // SAFETY: the caller lends its buffer.
            #[inline(always)]
            |datatype| unsafe {
                engine.try_word(Routes::Mapped, word, datatype.dense_size, rank, displacement)
            },
        )
    }

    #[inline(always)]
    pub fn accumulate(self, operand: Buffer, op: MPI_Op) -> Outcome<bool> {
        self.with_kernel(
            op,
            #[inline(always)]
            |kernel| {
                let shape = Shape::Bytes(kernel.element().size());
                let operand = raw::Input { base: operand.as_ptr(), shape };
                // SAFETY: the caller lends its buffer.
                unsafe { self.engine.accumulate(kernel, operand, self.target.at(shape)) }
            },
        )
    }

    #[inline(always)]
    pub fn fetch_and_op(self, [operand, old]: [Buffer; 2], op: MPI_Op) -> Outcome<bool> {
        if old.is_null() || (operand.is_null() && !is_handle_of(Op::NoOp, op)) {
            return Ok(false);
        }
        let Self { engine, target: Remote { rank, displacement, .. } } = self;
        self.with_kernel(
            op,
            // SAFETY: the caller lends its buffers.
            #[inline(always)]
            |kernel| unsafe {
                engine.fetch_and_op(kernel, operand.as_ptr(), old.as_ptr(), rank, displacement)
            },
        )
    }

    #[inline(always)]
    pub fn compare_and_swap(self, buffers: [Buffer; 3]) -> Outcome<bool> {
        let fits = |datatype: &&Datatype| {
            datatype.can_be_compared() && !buffers.into_iter().any(Buffer::is_null)
        };
        let Some(datatype) = self.datatype().filter(fits) else { return Ok(false) };
        let (bytes, [new, expected, old]) = (datatype.dense_size, buffers.map(Buffer::as_ptr));
        let Remote { rank, displacement, .. } = self.target;
        // SAFETY: the caller lends its buffers.
        unsafe { self.engine.compare_and_swap(bytes, new, expected, old, rank, displacement) }?;
        Ok(true)
    }

    /// The datatype, if it is predefined and there is a target.
    #[inline(always)]
    fn datatype(self) -> Option<&'static Datatype> {
        self.target.known_datatype().filter(|known| known.is_predefined)
    }

    /// Gives `issue` the kernel as a constant, if the CPU does that in an instruction or few.
    #[inline(always)]
    fn with_kernel(
        self,
        op: MPI_Op,
        issue: impl Fn(Kernel) -> farside::Result<()>,
    ) -> Outcome<bool> {
        let Some(&Datatype { dense_size, element: Some(element), .. }) = self.datatype() else {
            return Ok(false);
        };
        // A macro, so that each kernel gets code of its own.
        macro_rules! issue_if {
            ($op:ident, $element:ident, $fits:expr) => {
                if is_handle_of(Op::$op, op) && $fits {
                    issue(Kernel::new(Op::$op, Element::$element)?)?;
                    return Ok(true);
                }
            };
        }
        // Sums treat all integers of one size alike, and the other two any bits.
        if dense_size == 8 {
            issue_if!(Sum, U64, element.is_integer());
            issue_if!(NoOp, U64, true);
            issue_if!(Replace, U64, true);
            issue_if!(Sum, F64, element == Element::F64);
        } else {
            std::hint::cold_path();
            issue_if!(Sum, U32, dense_size == 4 && element.is_integer());
            issue_if!(NoOp, U32, dense_size == 4);
            issue_if!(Replace, U32, dense_size == 4);
        }
        Ok(false)
    }
}
