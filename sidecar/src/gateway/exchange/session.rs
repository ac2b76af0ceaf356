//! What the requests on one connection share.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;

use crate::gateway::connection::{Connection, Depth};
use crate::gateway::upstream::Upstream;

/// Carries a connection after its upgrade.
pub type Tunnel = BoxFuture<'static, ()>;

pub struct Session {
    pub connection: Arc<Connection>,
    pub upstream: Upstream,
    /// The name or address for which the server was verified. `None` without TLS.
    pub tls_name: Option<String>,
    is_used: AtomicBool,
    has_asked_to_upgrade: AtomicBool,
    tunnel: Mutex<Option<Tunnel>>,
}

impl Session {
    pub fn new(connection: Arc<Connection>, upstream: Upstream, tls_name: Option<String>) -> Self {
        let (is_used, has_asked_to_upgrade, tunnel) = Default::default();
        Self { connection, upstream, tls_name, is_used, has_asked_to_upgrade, tunnel }
    }

    /// How deep to look into a request for `name`. What is decrypted stays inspected, whatever a reload says.
    pub fn depth(&self, name: &str) -> Depth {
        if self.tls_name.is_some() { Depth::Inspect } else { self.connection.depth(name) }
    }

    /// Notes a request, and says whether there was one before.
    pub fn note_use(&self) -> bool {
        self.is_used.swap(true, Relaxed)
    }

    pub fn note_upgrade(&self) {
        self.has_asked_to_upgrade.store(true, Relaxed);
    }

    pub fn has_asked_to_upgrade(&self) -> bool {
        self.has_asked_to_upgrade.load(Relaxed)
    }

    pub fn set_tunnel(&self, tunnel: Tunnel) {
        let _ = self.tunnel.lock().map(|mut place| *place = Some(tunnel));
    }

    pub fn take_tunnel(&self) -> Option<Tunnel> {
        self.tunnel.lock().ok()?.take()
    }
}
