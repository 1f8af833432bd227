//! Messages between the processes of a node, through a queue in each one's shared memory.
//!
//! Any neighbour writes to an [`Inbox`]. Its process's engine owns the one [`Reader`], the
//! [`Neighbours`] that it writes to, and the [`Arrivals`] of long transfers. Any thread may look
//! through an [`InboxProbe`]. A short operation may skip the inbox: it is a call in the
//! neighbour's [`CallBox`], or the kernel copies it. `stores` chooses how long frames are written.

mod arrivals;
mod calls;
mod inbox;
mod kernel;
mod neighbours;
mod stores;
#[cfg(all(test, not(loom)))]
mod tests;

pub use arrivals::Arrivals;
pub use calls::{CALL_BYTES, CallBox};
pub use inbox::{Inbox, InboxProbe, RING_BYTES, Reader, writes_in_a_lap};
pub use kernel::ProcessName;
pub use neighbours::{Neighbour, Neighbours, Parcel};
