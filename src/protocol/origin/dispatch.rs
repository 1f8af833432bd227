//! What a thread asks a link to send, and what it may then wait for.

use super::Lanes;
use crate::protocol::wire::Closing;

/// What a sender wants the target to confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acknowledge {
    Nothing,
    /// The operations so far. A lock that no operation has used is not waited for.
    Operations,
    Everything,
}

/// What to send on a link.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    pub lanes: Lanes,
    pub closing: Option<Closing>,
    pub signal: Option<u16>,
    pub acknowledge: Acknowledge,
}

impl Dispatch {
    /// Sends whatever waits, and asks for nothing more.
    pub const PUSH: Self =
        Self { lanes: Lanes::ALL, closing: None, signal: None, acknowledge: Acknowledge::Nothing };
    pub const FLUSH: Self = Self { acknowledge: Acknowledge::Everything, ..Self::PUSH };
}

/// What a sender may wait for with [`has_reached`](super::Link::has_reached).
/// A field that is zero asks for no wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    /// The request that must leave before the sender may queue more.
    pub sent: u64,
    /// The loan with which every buffer is the program's again.
    pub returned: u64,
    /// The request with which everything is complete at the target. It is reached only if the
    /// dispatch has asked for that.
    pub acknowledged: u64,
}
