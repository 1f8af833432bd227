//! Window memory against plain references.

mod allocation;
mod gate;
mod kernels;
mod layouts;
