//! `MPI_Alloc_mem`: memory that peers on the host can map once a window exposes it.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use farside::raw::Block;
use mpi::ffi::{MPI_Aint, MPI_Info};

use crate::export::Out;
use crate::failure::{Failure, Outcome, serve};
use crate::host::{class, info};
use crate::lock;

static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

/// A size argument as bytes.
pub fn byte_count(size: MPI_Aint) -> Outcome<usize> {
    usize::try_from(size)
        .map_err(|_| Failure::new(class::SIZE, format!("the size {size} is negative")))
}

export! {
    fn MPI_Alloc_mem(size: MPI_Aint, hints: MPI_Info, base: Out<*mut u8>) -> c_int {
        serve("MPI_Alloc_mem", || {
            // An empty block needs an address of its own too.
            let block = Block::new(byte_count(size)?.max(1), info::alignment(hints)?)?;
            base.set(block.as_ptr())?;
            lock(&BLOCKS).insert(block.as_ptr().addr(), block);
            Ok(())
        })
    }

    fn MPI_Free_mem(base: *mut c_void) -> c_int {
        serve("MPI_Free_mem", || {
            let block = lock(&BLOCKS).remove(&base.addr());
            if block.is_none() && !base.is_null() {
                let cause = format!("{base:p} did not come from MPI_Alloc_mem, or is freed already");
                return Err(Failure::new(class::BASE, cause));
            }
            Ok(())
        })
    }
}
