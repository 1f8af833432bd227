//! Ending the job with a message that the user gets to see.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, fstat};

use super::Comm;
use crate::trace::print_line;

/// A launcher that has not read by then has stopped reading.
const READER_PATIENCE: Duration = Duration::from_secs(5);

/// Prints `message` and ends the job of `comm`, or without one this process.
pub fn abort(comm: Option<Comm>, message: &str) -> ! {
    print_line(message);
    // MPICH's launcher exits as soon as it hears of an abort, and drops what it has not read.
    wait_until_read(io::stdout());
    wait_until_read(io::stderr());
    if let Some(comm) = comm {
        // SAFETY: a valid communicator.
        unsafe { mpi::ffi::PMPI_Abort(comm.0, 1) };
    }
    // SAFETY: always allowed. Exit handlers would call MPI again.
    unsafe { libc::_exit(1) }
}

/// Returns at once unless `stream` is a pipe.
pub(super) fn wait_until_read(stream: impl AsFd) {
    let is_pipe = fstat(&stream).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_fifo());
    let is_unread = || rustix::io::ioctl_fionread(&stream).is_ok_and(|bytes| bytes > 0);
    let deadline = Instant::now() + READER_PATIENCE;
    while is_pipe && is_unread() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}
