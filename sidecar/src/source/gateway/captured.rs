//! A sandbox whose connections the probes turn towards the gateway.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use sidecar_common::slot::MAX_NAMESPACES;
use sidecar_core::model::Moment;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;

use super::environment::Environment;
use super::link::Orders;
use super::namespace::{Accepted, Job, Namespace, Shared};
use crate::gateway::messages::{Dialled, Order, Terms};
use crate::registry::Sandbox;
use crate::store::FileId;

/// Above the ports that Linux gives to clients, and seldom chosen by servers.
const PORTS: RangeInclusive<u16> = 61000..=65535;
const PORT_TRIES: usize = 8;
/// The most connections that have been accepted and not yet handed over. Further ones wait in the kernel.
const MAX_ACCEPTED: usize = 256;
/// The most connects that wait for their connections.
const MAX_EXPECTED: usize = 8192;
/// How long a connect waits for its connection, and a connection for the probes' word of it.
const JOIN_TIMEOUT: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(3));

pub struct Captured {
    pub terms: Terms,
    /// What the present gateway was last told.
    told: Option<Terms>,
    /// How many of its connections the gateway has.
    pub open: u64,
    /// Why the gateway could not listen.
    pub failure: Option<String>,
    namespaces: Vec<Namespace>,
    /// By their source, the connects whose connections have not been accepted, and the reverse.
    expected: HashMap<SocketAddr, (Moment, Dialled)>,
    unclaimed: HashMap<SocketAddr, (Moment, Accepted)>,
    shared: Shared,
}

impl Captured {
    pub fn new(sandbox: &Sandbox, accepted: UnboundedSender<Accepted>) -> Self {
        sandbox.slot.gateway_namespaces.iter().for_each(|cookie| cookie.set(0));
        sandbox.slot.gateway_port.set(fastrand::u16(PORTS).into());
        let environment = Arc::new(Environment::new(sandbox.cgroup.clone()));
        let places = Arc::new(Semaphore::new(MAX_ACCEPTED));
        Self {
            terms: Terms::default(),
            told: None,
            open: 0,
            failure: None,
            namespaces: Vec::new(),
            expected: HashMap::new(),
            unclaimed: HashMap::new(),
            shared: Shared { sandbox: sandbox.id, environment, places, accepted },
        }
    }

    /// Whether there has been no try to listen for it.
    pub fn awaits_listener(&self) -> bool {
        self.namespaces.is_empty() && self.failure.is_none()
    }

    /// Listens in the network namespace of its process `pid`, or else in the daemon's own.
    pub fn listen(&mut self, sandbox: &Sandbox, pid: Option<u32>) -> io::Result<()> {
        let owner = pid.map_or("self".into(), |pid| pid.to_string());
        let is_member = |pid| sandbox.cgroup.as_ref().is_some_and(|cgroup| cgroup.holds(pid));
        let file = match File::open(format!("/proc/{owner}/ns/net")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        let id = FileId::from(&file.metadata()?);
        if !pid.is_none_or(is_member) || self.namespaces.iter().any(|known| known.id == id) {
            return Ok(());
        }
        let (slot, mut tries) = (&sandbox.slot, 1);
        let namespace = loop {
            match Namespace::enter(
                file.try_clone()?,
                slot.gateway_port.get() as u16,
                pid,
                &self.shared,
            ) {
                // All of a sandbox's namespaces have one port, so only the first can choose.
                Err(error)
                    if error.kind() == io::ErrorKind::AddrInUse
                        && self.namespaces.is_empty()
                        && tries < PORT_TRIES =>
                {
                    slot.gateway_port.set(fastrand::u16(PORTS).into());
                    tries += 1;
                }
                entered => break entered?,
            }
        };
        // The first is the sandbox's own. The others may be those of commands that have ended.
        if self.namespaces.len() == MAX_NAMESPACES {
            self.namespaces.remove(1);
        }
        self.namespaces.push(namespace);
        slot.gateway_namespaces.iter().zip(&self.namespaces).for_each(|(to, it)| to.set(it.cookie));
        Ok(())
    }

    /// Takes the probes' word that a connect to `dialled` comes `from` there.
    pub fn expect(
        &mut self,
        from: SocketAddr,
        dialled: Dialled,
        now: Moment,
        orders: Option<&Orders>,
    ) {
        match self.unclaimed.remove(&from) {
            Some((_, accepted)) => self.hand_over(accepted, dialled, orders),
            None if self.expected.len() < MAX_EXPECTED => {
                drop(self.expected.insert(from, (now, dialled)))
            }
            None => {}
        }
    }

    pub fn accept(&mut self, accepted: Accepted, now: Moment, orders: Option<&Orders>) {
        match self.expected.remove(&accepted.from) {
            Some((_, dialled)) => self.hand_over(accepted, dialled, orders),
            None => drop(self.unclaimed.insert(accepted.from, (now, accepted))),
        }
    }

    /// With no gateway, the connection is reset.
    fn hand_over(&mut self, accepted: Accepted, dialled: Dialled, orders: Option<&Orders>) {
        let Accepted { dialler, client, place, .. } = accepted;
        let Some(orders) = orders.cloned() else {
            let _ = rustix::net::sockopt::set_socket_linger(client, Some(Duration::ZERO));
            return;
        };
        self.open += u64::from(dialler.send(Job { client, dialled, orders, place }).is_ok());
    }

    /// Closes the connections that the probes did not turn here, as anything in the namespace can make.
    pub fn expire(&mut self, now: Moment) {
        self.expected.retain(|_, (since, _)| now.since(*since) < JOIN_TIMEOUT.0);
        self.unclaimed.retain(|_, (since, _)| now.since(*since) < JOIN_TIMEOUT.1);
    }

    /// Tells the gateway the terms, if they have changed.
    pub fn tell(&mut self, sandbox: &Sandbox, orders: Option<&Orders>) {
        self.terms.is_cut = sandbox.slot.cut.get() != 0;
        let Some(orders) = orders.filter(|_| self.told.as_ref() != Some(&self.terms)) else {
            return;
        };
        orders.send(Order::Serve(sandbox.id, self.terms.clone()));
        self.told = Some(self.terms.clone());
    }

    /// Forgets what a gateway that is gone knew, and says how many connections went with it.
    pub fn forget_gateway(&mut self) -> u64 {
        self.told = None;
        std::mem::take(&mut self.open)
    }
}
