//! The pointers, strings and sizes that a caller in C passes.
//!
//! No Rust code can make one of these types, so safe functions may rely on the caller's word that
//! each is valid or null.

use std::ffi::{CStr, c_char};

use mpi::ffi::MPI_Aint;

use crate::failure::{Failure, Outcome, class};

/// The address of an operation's buffer, which the caller lends until that is locally complete.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Buffer(*mut u8);

impl Buffer {
    /// # Safety
    /// The memory at `base` must be lent to the operation as the caller's would be.
    pub unsafe fn new(base: *mut u8) -> Self {
        Self(base)
    }

    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.0
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

/// An argument through which a call returns a value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    /// The pointer, if it is not null.
    #[inline]
    pub fn checked(self) -> Outcome<*mut T> {
        if self.0.is_null() { Err(null_argument()) } else { Ok(self.0) }
    }

    /// The value on entry, of an argument that is read as well.
    pub fn get(self) -> Outcome<T> {
        // SAFETY: the caller in C passed a valid pointer or null.
        self.checked().map(|pointer| unsafe { pointer.read() })
    }

    #[inline]
    pub fn set(self, value: T) -> Outcome {
        // SAFETY: the caller in C passed a valid pointer or null.
        self.checked().map(|pointer| unsafe { pointer.write(value) })
    }
}

/// Stores as much of `text` as fits `buffer` with a final zero, and returns that length.
///
/// # Safety
/// `buffer` holds `capacity` bytes.
pub unsafe fn copy_text(text: &[u8], buffer: *mut c_char, capacity: usize) -> i32 {
    let len = text.len().min(capacity - 1);
    // SAFETY: `len + 1` is within `capacity`.
    unsafe {
        buffer.copy_from(text.as_ptr().cast(), len);
        buffer.add(len).write(0);
    }
    len as i32
}

/// A string argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn bytes(&self) -> Outcome<&[u8]> {
        if self.0.is_null() {
            return Err(null_argument());
        }
        // SAFETY: the caller in C passed a string that ends with a zero.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

#[cold]
pub fn null_argument() -> Failure {
    Failure::new(class::ARG, "an argument is a null pointer")
}

/// A size argument as bytes.
pub fn byte_count(size: MPI_Aint) -> Outcome<usize> {
    usize::try_from(size)
        .map_err(|_| Failure::new(class::SIZE, format!("the size {size} is negative")))
}
