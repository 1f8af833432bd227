//! The C functions of the operations: plain and with a request, with `int` and with large counts.

use std::ffi::c_int;

use mpi::ffi::{MPI_Aint, MPI_Datatype, MPI_Op, MPI_Request, MPI_Win};

use super::arguments::{Local, Remote};
use super::{accumulate, compare_and_swap, fetch_and_op, get, get_accumulate, put, words};
use crate::export::Out;
use crate::requests;

/// Defines a call and its form with a request. `$operation` is given the window, a [`Local`] for
/// each buffer, the [`Remote`] and, if there is one, the op.
macro_rules! operation {
    (
        $count:ty, $operation:ident, $plain:ident, $with_request:ident,
        [$($base:ident $local_count:ident $local_type:ident),+] $($op:ident)?
    ) => {
        export! {
            fn $plain(
                $($base: *mut u8, $local_count: $count, $local_type: MPI_Datatype,)+
                rank: c_int, displacement: MPI_Aint, count: $count, datatype: MPI_Datatype,
                $($op: MPI_Op,)? win: MPI_Win,
            ) on win {
                let target = Remote::new(rank, displacement, count, datatype);
                $operation(win.engine(), $(Local::new($base, $local_count, $local_type),)+ target $(, $op)?)
            } unless |routes| {
                let target = Remote::new(rank, displacement, count, datatype);
                words::$operation((win, routes), $(Local::new($base, $local_count, $local_type),)+ target $(, $op)?)
            }

            fn $with_request(
                $($base: *mut u8, $local_count: $count, $local_type: MPI_Datatype,)+
                rank: c_int, displacement: MPI_Aint, count: $count, datatype: MPI_Datatype,
                $($op: MPI_Op,)? win: MPI_Win, request: Out<MPI_Request>,
            ) on win {
                request.set(crate::host::REQUEST_NULL)?;
                let target = Remote::new(rank, displacement, count, datatype);
                $operation(win.engine(), $(Local::new($base, $local_count, $local_type),)+ target $(, $op)?)?;
                request.set(requests::for_operation(win, rank)?)
            }
        }
    };
}

/// Defines all calls that take counts of one type.
macro_rules! operations {
    ($count:ty: $put:ident $rput:ident, $get:ident $rget:ident, $acc:ident $racc:ident, $fetch:ident $rfetch:ident) => {
        operation!($count, put, $put, $rput, [origin origin_count origin_type]);
        operation!($count, get, $get, $rget, [origin origin_count origin_type]);
        operation!($count, accumulate, $acc, $racc, [origin origin_count origin_type] op);
        operation!(
            $count, get_accumulate, $fetch, $rfetch,
            [origin origin_count origin_type, result result_count result_type] op
        );
    };
}

operations! {
    c_int: MPI_Put MPI_Rput, MPI_Get MPI_Rget, MPI_Accumulate MPI_Raccumulate,
    MPI_Get_accumulate MPI_Rget_accumulate
}

#[cfg(large_counts)]
operations! {
    mpi::ffi::MPI_Count: MPI_Put_c MPI_Rput_c, MPI_Get_c MPI_Rget_c, MPI_Accumulate_c MPI_Raccumulate_c,
    MPI_Get_accumulate_c MPI_Rget_accumulate_c
}

export! {
    fn MPI_Fetch_and_op(
        operand: *mut u8, old: *mut u8, datatype: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, op: MPI_Op, win: MPI_Win,
    ) on win {
        fetch_and_op(win.engine(), [operand, old], datatype, rank, displacement, op)
    } unless |routes| {
        words::fetch_and_op((win, routes), [operand, old], datatype, rank, displacement, op)
    }

    fn MPI_Compare_and_swap(
        new: *mut u8, expected: *mut u8, old: *mut u8, datatype: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, win: MPI_Win,
    ) on win {
        compare_and_swap(win.engine(), [new, expected, old], datatype, rank, displacement)
    } unless |routes| {
        words::compare_and_swap((win, routes), [new, expected, old], datatype, rank, displacement)
    }
}
