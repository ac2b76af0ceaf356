//! Describes a connect that the probes have turned towards the gateway.

use sidecar_common::event::flag;
use sidecar_core::model::FlowRecord;

use crate::gateway::messages::Dialled;
use crate::kernel::RawEvent;
use crate::registry::{Registry, Sandbox};
use crate::source::api::{Turned, Update};

/// The update for `raw`, which tells of a SYN of `flow`.
pub fn update(raw: &RawEvent, flow: &FlowRecord, sandbox: &Sandbox, registry: &Registry) -> Update {
    let (source, address) = (raw.endpoint(), flow.endpoint.address);
    let mut names = Vec::new();
    for name in sandbox.names.of(address) {
        let stem = |domain: &String| name.strip_suffix(domain.as_str())?.strip_suffix('.');
        names.extend(sandbox.metadata.search.iter().filter_map(stem).map(String::from));
        names.push(name.clone());
    }
    let dialled = Dialled {
        address,
        port: flow.endpoint.port,
        names,
        has_more_names: sandbox.names.is_full(address),
        peer: flow.peer.clone(),
        peer_profile: registry.peer_profile(sandbox.id, address),
        process: flow.process.clone(),
    };
    let (from, is_early) = ((source.address, source.port).into(), raw.has(flag::REFUSED));
    Update::Turned(Box::new(Turned { from, dialled, is_early }))
}
