//! A private communicator, with inboxes between those of its processes that share a host.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytemuck::{Pod, Zeroable};

use super::Transport;
use super::mpi::{Comm, Messages, Parts, Posted};
use super::router::Router;
use super::shared::{
    Arrivals, CallBox, Inbox, Neighbour, Neighbours, ProcessName, RING_BYTES, Reader,
};
use crate::error::{Error, Result};
use crate::memory::ProcessPage;
use crate::memory::heap::Location;
use crate::protocol::{Address, Limits, Routing};
use crate::settings::Settings;
use crate::trace::event;

/// Short enough that the two ends work at the same time, and within their L1 caches.
const INBOX_FRAME: usize = 32 << 10;
const INBOX_BURST: usize = 8 << 10;
/// From here on the copy that a long transfer saves is worth its own request.
const INBOX_LONG: usize = 8 << 10;
/// From this length a message is worth its handshake. Where frames need none, long transfers start
/// here, and go in shorter parts that need none either.
const PART: usize = 256 << 10;

/// What each process tells all others when they connect.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    /// Zero if the rank cannot start.
    frame_bytes: usize,
    budget: usize,
    nonce: u64,
}

/// What each process tells the others on its host.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Resident {
    address: u64,
    /// Nowhere if the rank shares no memory.
    inbox: Location,
    calls: Location,
    process_page: Location,
    process: ProcessName,
}

pub struct Network {
    /// The same on all its processes, and different for every network; never zero.
    pub id: u64,
    pub comm: Comm,
    /// The lowest address on this host.
    pub host: Address,
    pub routing: Arc<Routing>,
}

/// What a process finds on its host.
struct Node {
    host: Address,
    /// The processes that share memory with this one, itself included, in order.
    addresses: Vec<Address>,
    inbox: Option<(Reader, &'static CallBox)>,
    neighbours: Neighbours,
}

impl Node {
    /// Exchanges inboxes with the host's ranks that share memory. If one cannot map, none does.
    fn meet(host: Comm, address: Address, shares: bool) -> Result<Self> {
        let reader = (shares && host.size()? > 1).then(Reader::new).and_then(Result::ok);
        let own = Resident {
            address: address.into(),
            inbox: reader.as_ref().map_or_else(Location::default, Reader::location),
            calls: reader.as_ref().and_then(|_| CallBox::allocate().ok()).unwrap_or_default(),
            process_page: ProcessPage::own().1,
            process: ProcessName::own(),
        };
        let mut residents = host.all_gather(own)?;
        let first = residents[0].address as Address;
        let sharing = |resident: &Resident| {
            [resident.inbox, resident.calls, resident.process_page].iter().all(Location::exists)
        };
        residents.retain(|other| other.address != own.address && sharing(other) && sharing(&own));
        // SAFETY: each location is that of its kind, and inboxes live until every process has shut
        // down.
        let map = |other: &Resident| unsafe {
            Ok(Neighbour {
                address: other.address as Address,
                inbox: Inbox::map(other.inbox)?,
                calls: CallBox::map(other.calls)?,
                doorbell: &ProcessPage::map(other.process_page)?.doorbell,
                process: other.process,
            })
        };
        let mapped = residents.iter().map(map).collect::<std::io::Result<Vec<_>>>();
        let mapped =
            mapped.inspect_err(|error| event!(WARN, %error, "cannot map a neighbour's memory"));
        let [some_failed] = host.bitwise_or([mapped.is_err().into()])?;
        let neighbours = mapped.ok().filter(|_| some_failed == 0).unwrap_or_default();
        let mut addresses: Vec<_> =
            neighbours.iter().map(|other| other.address).chain([address]).collect();
        addresses.sort_unstable();
        // SAFETY: it is this process's own box.
        let calls = || unsafe { CallBox::map(own.calls) }.expect("it is mapped already");
        let inbox = reader.filter(|_| !neighbours.is_empty()).map(|reader| (reader, calls()));
        Ok(Self { host: first, addresses, inbox, neighbours: Neighbours::new(address, neighbours) })
    }
}

/// The limits of links through an inbox and through the host MPI.
fn limits(frame: usize, has_handshake: bool, budget: usize) -> [Limits; 2] {
    let in_flight = RING_BYTES as usize / 4 * 3;
    let inbox = Limits {
        frame: frame.min(INBOX_FRAME),
        burst: frame.min(INBOX_BURST),
        credit: in_flight,
        most_credit: in_flight,
        long_from: INBOX_LONG,
        long_piece: RING_BYTES as usize / 4,
        long_pieces: 32,
    };
    let mpi = Limits {
        frame,
        burst: frame,
        credit: (2 << 20).max(4 * frame),
        most_credit: budget,
        long_from: if has_handshake { PART.min(frame) } else { PART },
        long_piece: 1 << 20,
        long_pieces: 64,
    };
    [inbox, mpi]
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
            budget: settings.as_ref().map_or(0, |settings| settings.buffer_mib << 20),
            nonce: (now.as_nanos() as u64) << 16 | u64::from(std::process::id() as u16) | 1 << 63,
        })?;
        let settings = settings?;
        if let Some(rank) = greetings.iter().position(|greeting| greeting.frame_bytes == 0) {
            return Err(Error::Argument(format!("rank {rank} has an invalid FARSIDE_* setting")));
        }
        let least = |of: fn(&Greeting) -> usize| greetings.iter().map(of).min().expect("this rank");
        let (frame_bytes, budget) = (least(|one| one.frame_bytes), least(|one| one.budget));
        let comm = parent.private_copy()?;
        let address = comm.rank()?;
        let node = comm.on_host(|host| Node::meet(host, address, settings.shared_memory))?;
        let posted = Posted::new(comm, settings.posted_receives, frame_bytes);
        let nodes =
            comm.all_gather(if posted.is_ok() { node.addresses[0] } else { Address::MAX })?;
        let far = nodes.iter().position(|&node| node != nodes[0]);
        let needs_handshake =
            |bytes| far.map_or(Ok(false), |far| comm.needs_handshake(far as Address, bytes));
        let has_handshake = needs_handshake(frame_bytes)?;
        let lengths = if has_handshake {
            [PART; 2]
        } else if needs_handshake(PART)? {
            [frame_bytes; 2]
        } else {
            [PART, PART / 2]
        };
        let [uncut, part] = lengths.map(|bytes| bytes.max(frame_bytes));
        event!(DEBUG, frame_bytes, has_handshake, uncut, "connected");
        let mut router = Router {
            messages: Messages::new(comm, Parts { uncut, part }),
            posted: posted?,
            calls: node.inbox.as_ref().map(|(_, calls)| *calls),
            inbox: node.inbox.map(|(reader, _)| reader),
            arrivals: Arrivals::default(),
            neighbours: node.neighbours,
            expects_mpi: false,
        };
        if let Some(rank) = nodes.iter().position(|&node| node == Address::MAX) {
            router.halt();
            return Err(Error::Argument(format!("rank {rank} cannot post its receives")));
        }
        let [inbox, mpi] = limits(frame_bytes, has_handshake, budget);
        let routing =
            Routing { inbox, mpi, neighbours: node.addresses, nodes: nodes.into(), budget };
        Ok((
            Self { id: greetings[0].nonce, comm, host: node.host, routing: Arc::new(routing) },
            router,
        ))
    }

    /// Collective, once the transport has halted; on return it has in every process.
    ///
    /// # Safety
    /// The network must not be used afterwards.
    pub unsafe fn disconnect(&self) -> Result<()> {
        self.comm.bitwise_or([0])?;
        // SAFETY: the caller's promise.
        unsafe { self.comm.free() }
    }
}
