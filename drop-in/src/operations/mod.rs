//! Put, get and the accumulates (MPI 4.1, section 12.3).
//!
//! A call first tries the ways for [`words`], and then the shortcut in [`plain`]. Both keep their
//! arguments in registers. What they decline, bad arguments included, goes to [`transfers`] or
//! [`atomics`], which read them afresh.
//!
//! Operations keep no state of their own: a `Local` and a `Remote` hold the arguments of one call,
//! on the thread that makes it.

#[macro_use]
mod words;

mod atomics;
mod calls;
#[cfg(not(open_mpi))]
mod notifications;
mod op;
mod plain;
mod sides;
mod staging;
mod transfers;
