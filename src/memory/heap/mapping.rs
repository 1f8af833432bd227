//! An aligned range of this process's address space.

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

/// Unmapped on drop. Every change goes through libc, where registration caches see it.
pub struct Mapping(Range<usize>);

pub fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// The result of `mmap` or `shmat`, which fail with the same value.
fn address_from(result: *mut c_void) -> io::Result<usize> {
    if result == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    Ok(result.expose_provenance())
}

impl Mapping {
    /// Reserves addresses with no memory behind them. Both numbers are whole pages.
    pub fn reserve(len: usize, align: usize) -> io::Result<Self> {
        let padded = len.checked_add(align).ok_or(io::ErrorKind::OutOfMemory)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel picks unused addresses.
        let first = unsafe { libc::mmap(ptr::null_mut(), padded, libc::PROT_NONE, flags, -1, 0) };
        let first = address_from(first)?;
        let start = first.next_multiple_of(align);
        drop((Self(first..start), Self(start + len..first + padded)));
        Ok(Self(start..start + len))
    }

    /// Puts a part of a file at these addresses.
    pub fn of_file(self, file: BorrowedFd, offset: u64) -> io::Result<Self> {
        let (start, len) = (pointer(self.0.start), self.0.len());
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: the addresses belong to `self`.
        let result =
            unsafe { libc::mmap(start, len, access, flags, file.as_raw_fd(), offset as _) };
        address_from(result).map(|_| self)
    }

    /// Puts a System V segment at these addresses.
    ///
    /// # Safety
    /// The segment must be as long as the mapping.
    pub unsafe fn of_segment(self, id: i32) -> io::Result<Self> {
        // SAFETY: the addresses belong to `self`, and the segment covers no others.
        address_from(unsafe { libc::shmat(id, pointer(self.0.start), libc::SHM_REMAP) })
            .map(|_| self)
    }

    pub fn range(&self) -> Range<usize> {
        self.0.clone()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            // SAFETY: the addresses belong to `self`. This detaches a segment too.
            unsafe { libc::munmap(pointer(self.0.start), self.0.len()) };
        }
    }
}
