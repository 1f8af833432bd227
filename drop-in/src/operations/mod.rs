//! Put, get and the accumulates (MPI 4.1, section 12.3).
//!
//! A call takes the first of three ways that fits it. Each reads the arguments afresh, which costs
//! the later ones a few comparisons and keeps the earlier ones in registers.
//!
//! | Way | For | Where |
//! |---|---|---|
//! | Word | One element of 4 or 8 bytes, if nothing has to wait | [`words`] |
//! | Plain | Equal counts of one contiguous type on every side | [`transfers`], [`atomics`] |
//! | Shaped | All else, bad arguments included | The `shaped` functions there |
//!
//! Operations keep no state of their own: a `Local` and a `Remote` hold the arguments of one call,
//! on the thread that makes it.

mod atomics;
mod calls;
#[cfg(not(open_mpi))]
mod notifications;
mod op;
mod sides;
mod staging;
mod transfers;
mod words;
