//! The C functions of the operations: plain and with a request, with `int` and with large counts.

use std::ffi::c_int;

use farside::Op;
use farside::raw::{self, Word};
#[cfg(large_counts)]
use mpi::ffi::MPI_Count;
use mpi::ffi::{MPI_Aint, MPI_Datatype, MPI_Op, MPI_Request, MPI_Win};

use super::atomics::{accumulate, compare_and_swap, fetch_and_op, get_accumulate};
use super::op::op_of;
use super::plain::Plain;
use super::sides::{Local, Remote};
use super::staging::{Use, with_copies};
use super::transfers::{completion_of_put, get, put};
use super::words::OneWord;
use crate::arguments::{Buffer, Out};
use crate::window::Shortcut;
use crate::{gpu, host, requests};

fn use_of_operand(op: MPI_Op) -> Use {
    if matches!(op_of(op), Ok(Op::NoOp)) { Use::Ignore } else { Use::Read }
}

/// Evaluates `$operation` on its buffers, with copies of those that are on a GPU. This is a macro
/// so that the usual case shares no variable with the other, and keeps its own in registers.
macro_rules! with_cpu_buffers {
    ($win:ident, $target:ident, [$($local:ident = $value:expr),+], $uses:expr, $operation:expr) => {
        if gpu::has_cuda() {
            with_copies($win.engine(), $target, [$($value),+], $uses, move |[$($local),+]| $operation)
        } else {
            $(let $local = $value;)+
            $operation
        }
    };
}

/// Defines a call and its form with a request. Each `$local` names the three arguments of a
/// buffer. `$operation` names both the function that does it in full and its [`Plain`] shortcut.
/// `$uses` says what it does with each buffer, and `$completion` what its request waits for.
/// `$first` is the macro for a call on one item.
macro_rules! operation {
    (
        $plain:ident, $with_request:ident, $count:ty =>
        $operation:ident($([$local:ident $local_count:ident $local_type:ident]),+ $(; $op:ident)?)
        $uses:expr, $completion:expr $(, $first:ident!($origin:tt; $($more:tt)+))?
    ) => {
        export_with_shortcut! {
            fn $plain(
                $($local: Buffer, $local_count: $count, $local_type: MPI_Datatype,)+
                rank: c_int, displacement: MPI_Aint, count: $count, datatype: MPI_Datatype,
                $($op: MPI_Op,)? win: MPI_Win,
            ) on win {
                let target = Remote::new(rank, displacement, count, datatype);
                with_cpu_buffers!(
                    win, target, [$($local = Local::new($local, $local_count, $local_type)),+],
                    $uses, $operation(win.engine(), $($local,)+ target $(, $op)?)
                )
            } shortcut |engine| {
                $(let $local = Local::new($local, $local_count, $local_type);)+
                let target = Remote::new(rank, displacement, count, datatype);
                Plain { engine, target }.$operation($($local),+ $(, $op)?)
            } $(first {
                $first!(
                    $plain, win, Remote::new(rank, displacement, count, datatype),
                    Local::new $origin; $($more)+
                )
            })?

            fn $with_request(
                $($local: Buffer, $local_count: $count, $local_type: MPI_Datatype,)+
                rank: c_int, displacement: MPI_Aint, count: $count, datatype: MPI_Datatype,
                $($op: MPI_Op,)? win: MPI_Win, request: Out<MPI_Request>,
            ) on win {
                request.set(host::REQUEST_NULL)?;
                let target = Remote::new(rank, displacement, count, datatype);
                with_cpu_buffers!(
                    win, target, [$($local = Local::new($local, $local_count, $local_type)),+],
                    $uses, $operation(win.engine(), $($local,)+ target $(, $op)?)
                )?;
                let completion = $completion(win.engine(), rank);
                request.set(requests::for_operation(win.handle, completion)?)
            } shortcut |engine| {
                request.set(host::REQUEST_NULL)?;
                let target = Remote::new(rank, displacement, count, datatype);
                let plain = Plain { engine, target };
                if !plain.$operation($(Local::new($local, $local_count, $local_type)),+ $(, $op)?)? {
                    return Ok(false);
                }
                request.set(requests::for_operation(win, $completion(engine, rank))?)?;
                Ok(true)
            }
        }
    };
}

/// Defines a call with `int` counts, and with large ones if the host has those.
macro_rules! for_each_count {
    ($plain:ident $with_request:ident, $large:ident $large_with_request:ident => $($how:tt)+) => {
        operation!($plain, $with_request, c_int => $($how)+);
        #[cfg(large_counts)]
        operation!($large, $large_with_request, MPI_Count => $($how)+);
    };
}

for_each_count! {
    MPI_Put MPI_Rput, MPI_Put_c MPI_Rput_c =>
    put([from from_count from_type]) [Use::Read],
    |engine, rank| completion_of_put(engine, rank, Local::new(from, from_count, from_type)),
    first_of_transfer!((from, from_count, from_type); put, Put { from })
}
for_each_count! {
    MPI_Get MPI_Rget, MPI_Get_c MPI_Rget_c =>
    get([into into_count into_type]) [Use::Write], raw::Window::request,
    first_of_transfer!((into, into_count, into_type); get, Get { into })
}
for_each_count! {
    MPI_Accumulate MPI_Raccumulate, MPI_Accumulate_c MPI_Raccumulate_c =>
    accumulate([operand operand_count operand_type]; op) [use_of_operand(op)],
    // An accumulate has copied its operand when it returns.
    |_, _| None,
    first_of_accumulate!((operand, operand_count, operand_type); op)
}
for_each_count! {
    MPI_Get_accumulate MPI_Rget_accumulate, MPI_Get_accumulate_c MPI_Rget_accumulate_c =>
    get_accumulate([operand operand_count operand_type], [old old_count old_type]; op)
    [use_of_operand(op), Use::Write], raw::Window::request
}

export_with_shortcut! {
    fn MPI_Fetch_and_op(
        operand: Buffer, old: Buffer, datatype: MPI_Datatype, rank: c_int, displacement: MPI_Aint,
        op: MPI_Op, win: MPI_Win,
    ) on win {
        let one = |base| Local::new(base, 1, datatype);
        let target = Remote::new(rank, displacement, 1, datatype);
        with_cpu_buffers!(
            win, target, [operand = one(operand), old = one(old)], [use_of_operand(op), Use::Write],
            fetch_and_op(win.engine(), operand, old, target, op)
        )
    } shortcut |engine| {
        let target = Remote::new(rank, displacement, 1, datatype);
        Plain { engine, target }.fetch_and_op([operand, old], op)
    } first {
        let target = Remote::new(rank, displacement, 1, datatype);
        Shortcut::on(win).run("MPI_Fetch_and_op", #[inline(always)] move |engine| {
            OneWord { engine, target }.fetch_and_op([operand, old], op)
        })
    }

    fn MPI_Compare_and_swap(
        new: Buffer, expected: Buffer, old: Buffer, datatype: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, win: MPI_Win,
    ) on win {
        let one = |base| Local::new(base, 1, datatype);
        let target = Remote::new(rank, displacement, 1, datatype);
        with_cpu_buffers!(
            win, target, [new = one(new), expected = one(expected), old = one(old)],
            [Use::Read, Use::Read, Use::Write],
            compare_and_swap(win.engine(), [new.base, expected.base, old.base], target)
        )
    } first {
        let target = Remote::new(rank, displacement, 1, datatype);
        Shortcut::on(win).run("MPI_Compare_and_swap", #[inline(always)] move |engine| {
            OneWord { engine, target }.compare_and_swap([new, expected, old])
        })
    }
}
