//! How the program's threads and Farside's background thread share the host.
//!
//! A program below `MPI_THREAD_MULTIPLE` must not notice the background thread. The host must not
//! pay for locks on its account, and none of the program's code may run on it. The
//! [gate](crate::gate) lets that thread into the host, and these modules say when it may.
//!
//! | Module | Job | Used by |
//! |---|---|---|
//! | [`callbacks`] | Closes the gate while the host may call the program | The program's |
//! | [`late_frees`] | Does the same while it may delete the program's attributes | The program's |
//! | [`level`] | Chooses the host's level, and remembers the program's | Start-up |
//! | [`others`] | Says whether another thread might still act | One that waits for a lock |

pub mod callbacks;
pub mod late_frees;
pub mod level;
pub mod others;
