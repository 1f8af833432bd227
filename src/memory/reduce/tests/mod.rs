//! Property tests of the kernels and their atomicity.

mod gate;
mod kernels;
