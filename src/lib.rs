//! Fast, thread-safe MPI one-sided communication (RMA) on top of any MPI library.

mod error;
mod memory;
mod progress;
mod protocol;
pub mod raw;
mod settings;
#[cfg(test)]
mod simulator;
mod stats;
mod sync;
mod transport;

pub use error::{Error, Result};
pub use memory::Op;
pub use mpi;
pub use settings::Settings;
pub use stats::Stats;
pub use sync::LockKind;
