//! How the program's threads and Farside's background thread share the host.
//!
//! A program below `MPI_THREAD_MULTIPLE` must not notice the background thread. The host must not
//! pay for locks on its account, and none of the program's code may run on it.
//!
//! | Module | Job | Used by |
//! |---|---|---|
//! | [`gate`] | Counts the threads in the host, and lets the background thread in | Every thread |
//! | [`callbacks`] | Closes the gate while the host's progress may call the program | The program's |
//! | [`level`] | Chooses the host's level, and remembers the program's | Start-up |

pub mod callbacks;
pub mod gate;
pub mod level;
