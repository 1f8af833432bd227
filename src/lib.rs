//! Fast, thread-safe MPI one-sided communication (RMA) on top of MPI's point-to-point calls.
//!
//! An [`Array`] or a [`Grid`] is spread over the ranks, and any of them can read, write and
//! atomically update all of it while its owners do something else. A [`Mailbox`] carries values to
//! the rank that should handle them. All are built on MPI's [`Window`]s, which you can use too.
//!
//! ```
//! use farside::{Distribution, Op};
//!
//! farside::run(|farside| {
//!     let counts = farside.array::<u64>(&farside.world(), 1000, Distribution::Block)?;
//!     counts.scatter_op(&[7, 500, 7], &[1], Op::Sum)?;
//!     counts.sync()?;
//!     assert_eq!(counts.get(7)?, 2 * counts.size() as u64);
//!     Ok(())
//! });
//! ```
//!
//! | To | See |
//! |---|---|
//! | start, and create all of these | [`run`], [`initialize`], [`Farside`], [`Settings`] |
//! | reach elements by a global index | [`Array`], [`Grid`] |
//! | run your own code at their owner | [`Mailbox`] |
//! | open an epoch alone | [`Window::lock`], [`Window::lock_all`], [`OwnedEpoch`] |
//! | open one with the targets | [`Window::fence`], [`Window::access`], [`Window::expose`] |
//! | move data | [`Epoch`], [`Layout`], [`Request`] |
//! | use this rank's own elements | [`Window::with_local`] |
//! | tell a target that data has arrived | [`Epoch::put_notify`], [`Window::wait_signal`] |
//! | bind another language or interface | [`raw`] |
//!
//! Elements are [`bytemuck::Pod`], and offsets count elements. A call is *collective* if every
//! rank of the window or communicator must make it, and in the same order; each says whether it
//! is. Communicators are those of rsmpi, which is re-exported as [`mpi`].

mod choice;
mod collections;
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
pub use collections::{Array, Distribution, Grid, GridSpec, Mailbox, Outbox, Patch, Senders};
pub use error::{Error, Result};
pub use memory::Op;
pub use mpi;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use num_complex::Complex;
pub use raw::SIGNALS;
pub use settings::Settings;
pub use stats::Stats;
pub use sync::LockKind;
pub use window::{
    Buffer, BufferMut, DynamicWindow, Epoch, Exposure, Farside, Layout, Number, OwnedEpoch,
    OwnedWindow, Request, Segment, Steps, ValueIndex, Window, initialize, initialize_with, run,
};

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
mod guide {}

#[cfg(doctest)]
#[doc = include_str!("../tests/lifetimes.md")]
mod lifetimes {}
