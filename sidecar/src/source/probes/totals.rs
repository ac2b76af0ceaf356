//! Sums what a sandbox's flows carry by host, between two reports to the pipeline.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use sidecar_core::model::{FlowRecord, HostTraffic, Observation};

use crate::kernel::FlowCounts;

/// When there are this many hosts, only the busiest are kept.
const MAX_HOSTS: usize = 1024;
/// How many hosts count as the busiest, in each of requests, bytes sent and bytes received.
const BUSIEST: usize = 4;

/// By host, and for flows that the sandbox began, by port.
#[derive(Default)]
pub struct FlowTotals(BTreeMap<(String, Option<u16>), HostTraffic>);

impl FlowTotals {
    /// Adds what `flow` carried from `before` to `now`, and says whether that is anything.
    pub fn add(&mut self, flow: &FlowRecord, before: &FlowCounts, now: &FlowCounts) -> bool {
        let bytes_out = now.bytes_out.saturating_sub(before.bytes_out);
        let bytes_in = now.bytes_in.saturating_sub(before.bytes_in);
        if (bytes_out, bytes_in) == (0, 0) {
            return false;
        }
        if self.0.len() >= MAX_HOSTS {
            self.keep_busiest();
        }
        let fresh = || HostTraffic {
            endpoint: flow.endpoint.clone(),
            requests: 0,
            bytes_out: 0,
            bytes_in: 0,
            inbound: flow.inbound,
            process: None,
        };
        let port = (!flow.inbound).then_some(flow.endpoint.port);
        let host = self.0.entry((HostTraffic::host_of(&flow.endpoint), port)).or_insert_with(fresh);
        if bytes_out + bytes_in > host.bytes_out + host.bytes_in {
            host.endpoint.clone_from(&flow.endpoint);
            host.process.clone_from(&flow.process);
        }
        host.bytes_out += bytes_out;
        host.bytes_in += bytes_in;
        // A reply on an inbound flow is not a request.
        host.requests +=
            if flow.inbound { 0 } else { now.requests.saturating_sub(before.requests) };
        true
    }

    fn keep_busiest(&mut self) {
        let measures: [fn(&HostTraffic) -> u64; 3] =
            [|host| host.requests, |host| host.bytes_out, |host| host.bytes_in];
        let mut rest: Vec<_> = std::mem::take(&mut self.0).into_iter().collect();
        for measure in measures {
            rest.sort_by_key(|(_, host)| Reverse(measure(host)));
            self.0.extend(rest.drain(..BUSIEST.min(rest.len())));
        }
    }

    /// Takes the sums of the busiest hosts, if anything was carried.
    pub fn take(&mut self) -> Option<Observation> {
        self.keep_busiest();
        let hosts: Vec<_> = std::mem::take(&mut self.0).into_values().collect();
        (!hosts.is_empty()).then_some(Observation::Carried(hosts))
    }
}
