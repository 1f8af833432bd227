//! Looking at shared memory and clearing it without making pages that nobody has touched.

use std::iter;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use rustix::param::page_size;

use super::mapping::pointer;

/// Splits whole pages into runs, and tells for each whether it is in memory. A run that is not was
/// either never touched or swapped out.
pub fn residency(pages: Range<usize>) -> Vec<(Range<usize>, bool)> {
    let mut states = vec![0_u8; pages.len() / page_size()];
    // SAFETY: the vector has an entry for each page.
    if unsafe { libc::mincore(pointer(pages.start), pages.len(), states.as_mut_ptr()) } != 0 {
        return vec![(pages, true)];
    }
    let mut end = pages.start;
    let run = |states: &[u8]| {
        let start = end;
        end += states.len() * page_size();
        (start..end, states[0] & 1 != 0)
    };
    states.chunk_by(|a, b| a & 1 == b & 1).map(run).collect()
}

/// The runs of whole `pages` that have been touched, be they in memory or swapped out. They map
/// `file`, in which their offsets are their addresses plus `shift`.
pub fn with_data(
    file: BorrowedFd,
    shift: u64,
    mut pages: Range<usize>,
) -> impl Iterator<Item = Range<usize>> {
    let find = move |next: fn(u64) -> SeekFrom, from: usize| {
        let offset = seek(file, next(shift.wrapping_add(from as u64)));
        offset.map(|offset| offset.wrapping_sub(shift) as usize)
    };
    iter::from_fn(move || {
        // If the program has closed the file, any page may have data.
        let start = match find(SeekFrom::Data, pages.start) {
            Err(Errno::NXIO) => pages.end,
            found => found.unwrap_or(pages.start),
        };
        pages.start = find(SeekFrom::Hole, start).map_or(pages.end, |end| end.min(pages.end));
        (start < pages.end).then_some(start..pages.start)
    })
}

/// Zeroes shared memory. Pages that are in memory stay, as a network card may have pinned them.
///
/// # Safety
/// The bytes must be the caller's, and lie in an arena.
pub unsafe fn clear(bytes: Range<usize>) {
    // SAFETY: the caller's promise.
    let fill = |part: Range<usize>| unsafe {
        pointer(part.start).cast::<u8>().write_bytes(0, part.len());
    };
    let page = page_size();
    let pages = bytes.start.next_multiple_of(page)..bytes.end / page * page;
    // Writing one page is cheaper than asking about it.
    if pages.len() <= page {
        return fill(bytes);
    }
    fill(bytes.start..pages.start);
    fill(pages.end..bytes.end);
    for (run, is_resident) in residency(pages) {
        // SAFETY: the caller's promise.
        let remove = || unsafe { libc::madvise(pointer(run.start), run.len(), libc::MADV_REMOVE) };
        if is_resident || remove() != 0 {
            fill(run);
        }
    }
}
