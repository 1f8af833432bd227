//! Runs the shipped windows, protocol and engine without MPI, in an order that a seed decides.
//!
//! Each thread is a coroutine that gives way wherever Farside would spin, and the network delays
//! and reorders whatever MPI may.
//!
//! | Modules | Job |
//! |---|---|
//! | `scheduler`, `network`, `job` | The simulated machine |
//! | `generator`, `accesses`, `model` | Make up a `program`, with the results that it must have |
//! | `random`, `interpreter` | Run it on the machine, and check it |
//! | `costs`, `scale`, `deadlocks`, `failures`, `scenarios` | Fixed programs |
//! | `collections` | Random programs on arrays, grids and mailboxes |

mod accesses;
mod collections;
mod costs;
mod deadlocks;
mod failures;
mod generator;
mod interpreter;
mod job;
mod model;
mod network;
mod program;
mod random;
mod scale;
mod scenarios;
mod scheduler;
