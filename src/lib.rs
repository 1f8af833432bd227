//! Fast, thread-safe MPI one-sided communication (RMA) on top of any MPI library.
//!
//! Each rank puts some memory into a [`Window`]. Any rank can then read, write and atomically
//! update the memory of any other, which does not have to take part.
//!
//! ```
//! farside::run(|farside| {
//!     let window = farside.allocate::<i32>(&farside.world(), 1)?;
//!     let (rank, size) = (window.rank(), window.size());
//!     window.fence(|epoch| epoch.write_value(rank, (rank + 1) % size, 0))?;
//!     let received = window.with_local(|mine| mine[0])?;
//!     assert_eq!(received, (rank + size - 1) % size);
//!     Ok(())
//! });
//! ```
//!
//! | To | See |
//! |---|---|
//! | start, and create windows | [`run`], [`initialize`], [`Farside`], [`Settings`] |
//! | open an epoch alone | [`Window::lock`], [`Window::lock_all`] |
//! | open one with the targets | [`Window::fence`], [`Window::access`], [`Window::expose`] |
//! | move data | [`Epoch`], [`Layout`], [`Request`] |
//! | use this rank's own elements | [`Window::with_local`] |
//! | tell a target that data has arrived | [`Epoch::put_notify`], [`Window::wait_signal`] |
//! | bind another language or interface | [`raw`] |
//!
//! Elements are [`bytemuck::Pod`], and offsets count elements. A call is *collective* if every
//! rank of the window or communicator must make it, and in the same order; each says whether it
//! is. Communicators are those of rsmpi, which is re-exported as [`mpi`].

mod element;
mod error;
#[cfg(all(test, loom))]
mod loom_models;
mod memory;
mod progress;
mod protocol;
pub mod raw;
mod recent_map;
mod settings;
#[cfg(all(test, not(loom)))]
mod simulator;
mod stats;
mod sync;
#[cfg(test)]
mod testing;
mod trace;
mod transport;
mod window;

pub use bytemuck;
pub use error::{Error, Result};
pub use memory::Op;
pub use mpi;
pub use num_complex::Complex;
pub use raw::SIGNALS;
pub use settings::Settings;
pub use stats::Stats;
pub use sync::LockKind;
pub use window::{
    Buffer, BufferMut, DynamicWindow, Epoch, Exposure, Farside, Layout, Number, OwnedWindow,
    Request, Segment, Steps, ValueIndex, Window, initialize, initialize_with, run,
};

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
mod guide {}

#[cfg(doctest)]
#[doc = include_str!("../tests/lifetimes.md")]
mod lifetimes {}
