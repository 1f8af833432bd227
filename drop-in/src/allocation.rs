//! `MPI_Alloc_mem`: memory that peers on the host can map once a window exposes it.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use farside::raw::Block;
use mpi::ffi::{MPI_Aint, MPI_Info};

use crate::arguments::{Out, byte_count};
use crate::failure::{Failure, Outcome, class};
use crate::host::info;
use crate::lock;
use crate::reporting::serve_without_window;

/// Programs, and Open MPI itself, take temporary buffers from here as they would from `malloc`.
/// A new block costs system calls and page faults, so the latest freed ones are kept for reuse.
const SPARE_BLOCKS: usize = 16;
const SPARE_BYTES: usize = 16 << 20;

struct Allocation {
    block: Block,
    bytes: usize,
}

/// By address.
static LIVE: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());
/// The newest first.
static SPARE: Mutex<VecDeque<Allocation>> = Mutex::new(VecDeque::new());

impl Allocation {
    fn new(bytes: usize, align: usize) -> Outcome<Self> {
        let fits = |spare: &Self| {
            (spare.bytes / 2..=spare.bytes).contains(&bytes)
                && spare.address().is_multiple_of(align)
        };
        let mut spare = lock(&SPARE);
        let reused = spare.iter().position(fits).and_then(|position| spare.remove(position));
        drop(spare);
        reused.map_or_else(|| Ok(Self { block: Block::new(bytes, align)?, bytes }), Ok)
    }

    fn address(&self) -> usize {
        self.block.as_ptr().addr()
    }

    fn recycle(self) {
        if self.bytes > SPARE_BYTES {
            return;
        }
        let mut spare = lock(&SPARE);
        spare.push_front(self);
        while spare.len() > SPARE_BLOCKS
            || spare.iter().map(|kept| kept.bytes).sum::<usize>() > SPARE_BYTES
        {
            spare.pop_back();
        }
    }
}

export! {
    fn MPI_Alloc_mem(size: MPI_Aint, hints: MPI_Info, base: Out<*mut u8>) -> c_int {
        serve_without_window("MPI_Alloc_mem", || {
            let allocation = Allocation::new(byte_count(size)?, info::alignment(hints)?)?;
            base.set(allocation.block.as_ptr())?;
            lock(&LIVE).insert(allocation.address(), allocation);
            Ok(())
        })
    }

    fn MPI_Free_mem(base: *mut c_void) -> c_int {
        serve_without_window("MPI_Free_mem", || {
            let allocation = lock(&LIVE).remove(&base.addr());
            if allocation.map(Allocation::recycle).is_none() && !base.is_null() {
                let cause = format!("{base:p} did not come from MPI_Alloc_mem, or is freed");
                return Err(Failure::new(class::BASE, cause));
            }
            Ok(())
        })
    }
}
