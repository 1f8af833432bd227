//! A window's name, its group, and the memory that this process shares with its ranks.

use std::ffi::{c_char, c_int};

use farside::raw::Flavor;
use mpi::ffi::{self, MPI_Aint, MPI_Group, MPI_Win};

use super::{Window, serve};
use crate::arguments::{Out, Text, copy_text};
use crate::failure::{Failure, Outcome, class};
use crate::host::{self, check, output};
use crate::lock;
use crate::reporting::serve_without_window;

const NAME_CAPACITY: usize = ffi::MPI_MAX_OBJECT_NAME as usize;

impl Window {
    /// A rank whose memory cannot be loaded from has a null base and no bytes.
    fn shared_query<Unit: Copy + TryFrom<usize>>(
        &self,
        mut rank: c_int,
        size: Out<MPI_Aint>,
        unit: Out<Unit>,
        base: Out<*mut u8>,
    ) -> Outcome {
        let engine = self.engine();
        if engine.flavor() == Flavor::Dynamic {
            let cause = format!("{}: a dynamic window has no memory to share", engine.name());
            return Err(Failure::new(class::RMA_FLAVOR, cause));
        }
        if rank == ffi::MPI_PROC_NULL {
            let mut ranks = 0..engine.size();
            rank = ranks.find(|&rank| engine.bytes_at(rank) != Ok(0)).unwrap_or(0);
        }
        let segment = engine.shared_query(rank)?;
        let step = segment.map_or(1, |segment| segment.unit);
        let too_large =
            |_| Failure::new(class::DISP, format!("the unit {step} does not fit an int"));
        unit.set(step.try_into().map_err(too_large)?)?;
        size.set(segment.map_or(0, |segment| segment.bytes as MPI_Aint))?;
        let address = segment.map(|segment| lock(&self.state).hints.base_of(segment));
        base.set(address.unwrap_or(std::ptr::null_mut()))
    }
}

export! {
    fn MPI_Win_set_name(win: MPI_Win, name: Text) on any win {
        let name = name.bytes()?;
        let name = name[..name.len().min(NAME_CAPACITY - 1)].trim_ascii_end();
        if !name.is_empty() && win.of_host().is_none() {
            win.engine().set_name(&String::from_utf8_lossy(name));
        }
        lock(&win.state).name = name.to_vec();
        Ok(())
    }

    fn MPI_Win_get_name(win: MPI_Win, buffer: Out<c_char>, len: Out<c_int>) -> c_int {
        const CALL: &str = "MPI_Win_get_name";
        let give = |name: &[u8]| {
            // SAFETY: MPI requires a buffer of this length.
            len.set(unsafe { copy_text(name, buffer.checked()?, NAME_CAPACITY) })
        };
        if win == host::WIN_NULL {
            return serve_without_window(CALL, || give(b"MPI_WIN_NULL"));
        }
        serve(win, CALL, |window| give(&lock(&window.state).name))
    }

    fn MPI_Win_get_group(win: MPI_Win, group: Out<MPI_Group>) on any win {
        // MPI has no call that duplicates a group, but this one does.
        // SAFETY: the window holds its group, and one range is given.
        unsafe {
            let mut all_ranks = [0, output(|size| ffi::PMPI_Group_size(win.group, size))? - 1, 1];
            check(ffi::PMPI_Group_range_incl(win.group, 1, &mut all_ranks, group.checked()?))
        }
    }

    fn MPI_Win_shared_query(
        win: MPI_Win, rank: c_int, size: Out<MPI_Aint>, unit: Out<c_int>, base: Out<*mut u8>,
    ) on win {
        win.shared_query(rank, size, unit, base)
    }

    #[cfg(large_counts)]
    fn MPI_Win_shared_query_c(
        win: MPI_Win, rank: c_int, size: Out<MPI_Aint>, unit: Out<MPI_Aint>, base: Out<*mut u8>,
    ) on win {
        win.shared_query(rank, size, unit, base)
    }
}
