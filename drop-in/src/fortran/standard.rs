//! The standard ABI has no private functions: bindings for it use the C interface alone.

use std::ffi::c_int;

use mpi::ffi::MPI_Win;

use crate::window::attributes::Attribute;

#[derive(Clone, Copy)]
pub enum Deleter {}

impl Deleter {
    /// # Safety
    /// There is no such callback.
    pub unsafe fn call(self, _: MPI_Win, _: c_int, _: &Attribute) -> c_int {
        match self {}
    }
}
