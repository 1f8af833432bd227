//! The origin's side: gathering operations into frames, sending them, and matching the replies.
//!
//! | Type | One for each | Who touches it |
//! |---|---|---|
//! | [`Link`] and its lanes | Window and remote peer | Issuing threads and the engine |
//! | [`Channel`] | Link | The engine |
//! | [`Account`] | Remote process | The engine |

mod channel;
mod flags;
mod lane;
mod link;
mod replies;
mod tags;

pub use channel::{Account, Acknowledge, Channel, Dispatch, LongBuffer, LongTransfer, Sending};
pub use flags::{Flags, Lanes};
pub use lane::Item;
pub use link::{Issued, Link, Receipt, Refusal};
pub use tags::Tags;
