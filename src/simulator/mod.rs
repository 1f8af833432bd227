//! Runs the shipped windows, protocol and engine without MPI, in an order that a seed decides.
//!
//! Each thread is a coroutine that gives way wherever Farside would spin, and the network delays
//! and reorders whatever MPI may.

mod accesses;
mod costs;
mod failures;
mod generator;
mod interpreter;
mod job;
mod model;
mod network;
mod program;
mod scenarios;
mod scheduler;
