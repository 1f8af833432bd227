//! The origin's side: gathering operations into frames, sending them, and matching the replies.
//!
//! | Type | One for each | Who touches it |
//! |---|---|---|
//! | [`Link`] and its lanes | Window and remote peer | Issuing threads and the engine |
//! | [`Channel`] | Link | The engine |
//! | [`Account`] | Remote process | The engine |

mod account;
mod channel;
mod dispatch;
mod flags;
mod lane;
mod link;
mod long;
mod replies;
mod tags;

pub use account::Account;
pub use channel::{Channel, Sending};
pub use dispatch::{Acknowledge, Dispatch, Receipt};
pub use flags::{Flags, Lanes};
pub use lane::Item;
pub use link::{Issued, Link, Refusal};
pub use long::{LongBuffer, LongTransfer};
pub use tags::Tags;
