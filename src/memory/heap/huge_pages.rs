//! Huge pages for memory that is much used.
//!
//! With small pages nearly every random access also misses the TLB, which doubles its cost.

use std::ops::Range;

use super::mapping::pointer;
use super::pages;
use crate::memory::racy;

pub const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages under `bytes` from `start` on. The kernel may have or allow none.
///
/// # Safety
/// The bytes must be mapped and readable, and start at a multiple of [`HUGE_PAGE`].
pub unsafe fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    let pages = start.expose_provenance()..start.addr() + bytes / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the caller's promise, and no advice changes the contents.
    let advise = |at, len, advice| unsafe { libc::madvise(pointer(at), len, advice) } == 0;
    // Private memory follows this advice when it is first written. Shared memory by default does
    // not, and can only be collapsed now, where it has a page already.
    advise(pages.start, pages.len(), libc::MADV_HUGEPAGE);
    if super::locate(start, bytes).exists() {
        for page in pages.step_by(HUGE_PAGE) {
            // SAFETY: the caller's promise.
            unsafe { racy::load(pointer(page).cast::<u8>()) };
            if !advise(page, HUGE_PAGE, libc::MADV_COLLAPSE) {
                break;
            }
        }
    }
}

/// Asks for a huge page wherever `bytes` of an arena lie in one whose small pages all exist. The
/// kernel leaves pinned pages alone.
pub(super) fn collapse_touched(bytes: Range<usize>) {
    let around = bytes.start / HUGE_PAGE * HUGE_PAGE..bytes.end.next_multiple_of(HUGE_PAGE);
    for (run, is_resident) in pages::residency(around) {
        let whole = run.start.next_multiple_of(HUGE_PAGE)..run.end / HUGE_PAGE * HUGE_PAGE;
        if is_resident && !whole.is_empty() {
            // SAFETY: the advice does not change the contents.
            unsafe { libc::madvise(pointer(whole.start), whole.len(), libc::MADV_COLLAPSE) };
        }
    }
}
