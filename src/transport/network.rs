//! A private communicator, with inboxes between those of its processes that share a host.

use std::time::{SystemTime, UNIX_EPOCH};

use bytemuck::{Pod, Zeroable};

use super::Transport;
use super::arrivals::Arrivals;
use super::comm::Comm;
use super::inbox::{Inbox, RING_BYTES, Reader};
use super::messages::Messages;
use super::neighbours::Neighbours;
use super::posted::Posted;
use super::wires::Wires;
use crate::error::{Error, Result};
use crate::memory::Presence;
use crate::memory::heap::Location;
use crate::protocol::{Address, Limits};
use crate::settings::Settings;
use crate::trace::event;

/// Short enough that the two ends work at the same time, and in their first cache.
const INBOX_FRAME: usize = 32 << 10;
const INBOX_BURST: usize = 8 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    /// Zero if the rank cannot start.
    frame_bytes: usize,
    nonce: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Resident {
    address: u64,
    /// Nowhere if the rank shares no memory.
    inbox: Location,
    presence: Location,
}

pub struct Network {
    /// The same on all its processes, and different for every network; never zero.
    pub id: u64,
    pub comm: Comm,
    pub address: Address,
    /// The lowest address on this host.
    pub host: Address,
    /// The processes of this host that share memory with this one, itself included, in order.
    pub island: Vec<Address>,
    frame_bytes: usize,
}

impl Network {
    /// Collective. If any rank brings an error for its settings, it fails on all.
    pub fn connect(
        parent: Comm,
        settings: Result<&Settings>,
    ) -> Result<(Self, impl Transport + use<>)> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let greetings = parent.all_gather(Greeting {
            frame_bytes: settings.as_ref().map_or(0, |settings| settings.frame_bytes),
            nonce: (now.as_nanos() as u64) << 16 | u64::from(std::process::id() as u16) | 1 << 63,
        })?;
        let settings = settings?;
        if let Some(rank) = greetings.iter().position(|greeting| greeting.frame_bytes == 0) {
            return Err(Error::Argument(format!(
                "rank {rank} has an invalid FARSIDE_* setting, or cannot start a thread"
            )));
        }
        let frame_bytes =
            greetings.iter().map(|greeting| greeting.frame_bytes).min().expect("this rank");
        let comm = parent.private_copy()?;
        let mut network = Self {
            id: greetings[0].nonce,
            comm,
            address: comm.rank()?,
            host: 0,
            island: Vec::new(),
            frame_bytes,
        };
        let (inbox, neighbours) =
            comm.on_host(|host| network.meet(host, settings.shared_memory))?;
        let reaches_beyond_island = network.island.len() < greetings.len();
        let posted = Posted::new(comm, settings.posted_receives, frame_bytes);
        let failed = comm.all_gather(u8::from(posted.is_ok()))?.iter().position(|&ok| ok == 0);
        let mut wires = Wires {
            messages: Messages::new(comm, frame_bytes),
            posted: posted?,
            inbox,
            arrivals: Arrivals::default(),
            neighbours,
            reaches_beyond_island,
        };
        if let Some(rank) = failed {
            wires.halt();
            return Err(Error::Argument(format!("rank {rank} cannot post its receives")));
        }
        Ok((network, wires))
    }

    /// Exchanges inboxes with the host's ranks that share memory. If one cannot map, none does.
    fn meet(&mut self, host: Comm, shares: bool) -> Result<(Option<Reader>, Neighbours)> {
        let reader = (shares && host.size()? > 1).then(Reader::new).and_then(Result::ok);
        let own = Resident {
            address: self.address.into(),
            inbox: reader.as_ref().map_or_else(Location::default, Reader::location),
            presence: Presence::own().1,
        };
        let mut residents = host.all_gather(own)?;
        self.host = residents[0].address as Address;
        let sharing = |resident: &Resident| resident.inbox.exists() && resident.presence.exists();
        residents.retain(|other| other.address != own.address && sharing(other) && sharing(&own));
        // SAFETY: the locations are those of inboxes and presences, and inboxes live until every
        // process has shut down.
        let map = |other: &Resident| unsafe {
            Ok((
                other.address as Address,
                Inbox::map(other.inbox)?,
                &*Presence::map(other.presence)?.doorbell,
            ))
        };
        let mapped = residents.iter().map(map).collect::<std::io::Result<Vec<_>>>();
        let mapped =
            mapped.inspect_err(|error| event!(WARN, %error, "cannot map a neighbour's memory"));
        let all_mapped = !host.all_gather(u8::from(mapped.is_ok()))?.contains(&0);
        let neighbours = mapped.ok().filter(|_| all_mapped).unwrap_or_default();
        self.island =
            neighbours.iter().map(|neighbour| neighbour.0).chain([self.address]).collect();
        self.island.sort_unstable();
        Ok((reader.filter(|_| !neighbours.is_empty()), Neighbours::new(self.address, neighbours)))
    }

    pub fn is_on_island(&self, address: Address) -> bool {
        self.island.binary_search(&address).is_ok()
    }

    /// The limits of links through the host MPI, which no other link exceeds.
    pub fn message_limits(&self) -> Limits {
        Limits {
            frame: self.frame_bytes,
            burst: self.frame_bytes,
            credit: (2 << 20).max(4 * self.frame_bytes as u64),
            long_from: 256 << 10,
            long_piece: 1 << 20,
            long_transfers: 32,
        }
    }

    /// The limits of links through an inbox.
    pub fn inbox_limits(&self) -> Limits {
        Limits {
            frame: self.frame_bytes.min(INBOX_FRAME),
            burst: self.frame_bytes.min(INBOX_BURST),
            credit: u64::from(RING_BYTES) * 3 / 4,
            long_from: INBOX_FRAME,
            long_piece: RING_BYTES as usize / 4,
            ..self.message_limits()
        }
    }

    /// Collective, once the transport has halted; on return it has in every process.
    ///
    /// # Safety
    /// The network must not be used afterwards.
    pub unsafe fn disconnect(&self) -> Result<()> {
        self.comm.all_gather(0u8)?;
        // SAFETY: the caller's promise.
        unsafe { self.comm.free() }
    }
}
