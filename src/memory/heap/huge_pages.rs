//! Huge pages for memory that will be accessed at random.
//!
//! With small pages nearly every such access also misses the TLB, which doubles its cost.

use super::mapping::pointer;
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
