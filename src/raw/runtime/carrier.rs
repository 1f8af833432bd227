//! A network with its engine, and the count of the windows that depend on them.

use std::sync::Arc;

use crate::error::Result;
use crate::progress::Engine;
use crate::protocol::Tags;
use crate::settings::Settings;
use crate::sync::Mutex;
use crate::transport::{Comm, Network};

/// Keeps a carrier from being retired. Each of its windows holds one, from before its creation.
pub(super) type Lease = Arc<()>;

/// A network and the engine that drives it.
pub(super) struct Carrier {
    pub network: Network,
    pub engine: Arc<Engine>,
    /// The world's carrier lasts until shutdown.
    pub is_world: bool,
    /// What leases are cloned from; `None` once the carrier is retired.
    pub leases: Mutex<Option<Lease>>,
    /// Held by a thread that tries to retire the carrier, as the collectives of two would mix.
    pub retiring: Mutex<()>,
}

impl Carrier {
    /// Collective over `comm`.
    pub fn connect(comm: Comm, settings: Result<&Settings>, is_world: bool) -> Result<Arc<Self>> {
        let (network, transport) = Network::connect(comm, settings)?;
        let (routing, tags) = (network.routing.clone(), Tags::new(Tags::EACH));
        let engine = Arc::new(Engine::new(Box::new(transport), routing, tags));
        let (leases, retiring) = (Mutex::new(Some(Lease::default())), Mutex::new(()));
        Ok(Arc::new(Self { network, engine, is_world, leases, retiring }))
    }

    /// `None` if the carrier is retired. Waits while its processes are deciding that.
    pub fn lease(&self) -> Option<Lease> {
        self.leases.lock().clone()
    }

    /// Collective.
    ///
    /// # Safety
    /// The engine must have halted, and the network must not be used afterwards.
    pub unsafe fn disconnect(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.network.disconnect() }?;
        self.engine.release();
        Ok(())
    }
}
