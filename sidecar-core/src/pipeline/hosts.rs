//! Tracks a sandbox's traffic by remote host, so that a traffic alert can name the busiest one.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::config::{Limit, Measure};
use crate::model::{Cause, Endpoint, Finding, HostTraffic, Process, Signal};
use crate::wording;

/// When there are twice this many hosts, this many of the busiest are kept.
const KEPT_HOSTS: usize = 32;
/// The time constants, in seconds, of each host's decaying sums. The last sum never decays.
const HORIZONS: [f64; 4] = [3.0, 60.0, 1200.0, f64::INFINITY];
const LIFETIME: usize = HORIZONS.len() - 1;
/// An alert uses the first horizon that is at least this share of the time that the alert covers.
const HORIZON_SHARE: f64 = 0.2;
/// A lookup before each connect would otherwise make the resolver as busy as the host.
const RESOLVER_WEIGHT: f64 = 0.1;

#[derive(Clone, Copy)]
enum Counter {
    Connects,
    Requests,
    BytesOut,
    BytesIn,
}

/// An amount of each [`Counter`].
type Amounts = [f64; 4];

struct HostSums {
    /// The host's most recently used endpoint.
    endpoint: Endpoint,
    /// The process that last used it.
    process: Option<Process>,
    sums: [Amounts; HORIZONS.len()],
}

/// One sandbox's traffic with its busiest hosts, by their names or else their addresses.
#[derive(Default)]
pub struct TrafficByHost(BTreeMap<String, HostSums>);

impl TrafficByHost {
    /// Counts a flow that the sandbox began.
    pub fn connect(&mut self, endpoint: &Endpoint, process: Option<&Process>) {
        self.add(endpoint, process, [1.0, 0.0, 0.0, 0.0]);
    }

    /// Counts what flows have carried.
    pub fn carry(&mut self, traffic: &HostTraffic) {
        let amounts = [0, traffic.requests, traffic.bytes_out, traffic.bytes_in];
        self.add(&traffic.endpoint, traffic.process.as_ref(), amounts.map(|amount| amount as f64));
    }

    fn add(&mut self, endpoint: &Endpoint, process: Option<&Process>, amounts: Amounts) {
        if self.0.len() >= 2 * KEPT_HOSTS {
            self.keep_busiest();
        }
        let fresh =
            || HostSums { endpoint: endpoint.clone(), process: None, sums: Default::default() };
        let host = self.0.entry(HostTraffic::host_of(endpoint)).or_insert_with(fresh);
        let weight = if endpoint.is_dns() { RESOLVER_WEIGHT } else { 1.0 };
        if !endpoint.is_dns() {
            host.endpoint.clone_from(endpoint);
            if process.is_some() && process != host.process.as_ref() {
                host.process = process.cloned();
            }
        }
        for sums in &mut host.sums {
            sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount * weight);
        }
    }

    /// Keeps the hosts that come nearest to leading in any one sum.
    fn keep_busiest(&mut self) {
        let mut leads = [[f64::MIN_POSITIVE; 4]; HORIZONS.len()];
        for host in self.0.values() {
            let pairs = leads.as_flattened_mut().iter_mut().zip(host.sums.as_flattened());
            pairs.for_each(|(lead, &sum)| *lead = lead.max(sum));
        }
        let rank = |host: &HostSums| {
            let pairs = host.sums.as_flattened().iter().zip(leads.as_flattened());
            let shares = pairs.map(|(sum, lead)| sum / lead);
            // Hosts that tie, as in a scan, must not push out the one that leads in bytes.
            shares.map(|share| share * share).sum::<f64>()
        };
        let mut hosts: Vec<_> = std::mem::take(&mut self.0).into_iter().collect();
        hosts.sort_by(|(_, one), (_, other)| rank(other).total_cmp(&rank(one)));
        self.0 = hosts.into_iter().take(KEPT_HOSTS).collect();
    }

    /// Decays the sums by `span` of running time.
    pub fn fade(&mut self, span: Duration) {
        let factors = HORIZONS.map(|seconds| (-span.as_secs_f64() / seconds).exp());
        for host in self.0.values_mut() {
            for (sums, factor) in host.sums.iter_mut().zip(factors) {
                sums.iter_mut().for_each(|sum| *sum *= factor);
            }
        }
    }

    fn busiest(&self, counters: &[Counter], horizon: usize) -> Option<&HostSums> {
        let amount = |host: &HostSums| -> f64 {
            counters.iter().map(|&counter| host.sums[horizon][counter as usize]).sum()
        };
        let hosts = self.0.values().filter(|host| amount(host) >= RESOLVER_WEIGHT);
        hosts.max_by(|one, other| amount(one).total_cmp(&amount(other)))
    }

    /// If `finding` is about traffic, and names no host, adds the one that had most of it, with the program.
    pub fn name_busiest(&mut self, finding: &mut Finding) {
        if finding.evidence.endpoint.is_some() {
            return;
        }
        let Some((counters, way, horizon)) = traffic_behind(finding) else { return };
        let Some(host) = self.busiest(counters, horizon) else { return };
        finding.seen += &format!(", most of all {way} {}", host.endpoint);
        finding.evidence.endpoint = Some(host.endpoint.clone());
        if finding.evidence.process.is_none() {
            finding.seen.extend(host.process.iter().map(wording::with_program));
            finding.evidence.process.clone_from(&host.process);
        }
        if horizon == LIFETIME && matches!(finding.cause, Cause::Rule { .. }) {
            // The next alert of this limit is about a fresh allowance.
            for host in self.0.values_mut() {
                counters.iter().for_each(|&counter| host.sums[LIFETIME][counter as usize] = 0.0);
            }
        }
    }
}

/// What a finding about traffic counts, the preposition for its host, and the horizon that it covers.
fn traffic_behind(finding: &Finding) -> Option<(&'static [Counter], &'static str, usize)> {
    use Counter::{BytesIn, BytesOut, Connects, Requests};
    let (signal, horizon) = match &finding.cause {
        Cause::Signal { signal, .. } => {
            let covers = |&horizon: &f64| horizon >= finding.seconds * HORIZON_SHARE;
            (*signal, HORIZONS.iter().position(covers).unwrap_or(LIFETIME))
        }
        Cause::Rule { rule } => match Limit::named(rule)?.row().measure {
            Measure::Total(signal) => (signal, LIFETIME),
            Measure::Bandwidth => return Some((&[BytesOut, BytesIn], "with", 0)),
            _ => return None,
        },
    };
    Some(match signal {
        Signal::Connects | Signal::Destinations | Signal::FailedConnects => {
            (&[Connects], "to", horizon)
        }
        Signal::Requests => (&[Requests], "to", horizon),
        Signal::NetworkCalls => (&[Connects, Requests], "with", horizon),
        Signal::BytesOut => (&[BytesOut], "to", horizon),
        Signal::BytesIn => (&[BytesIn], "from", horizon),
        _ => return None,
    })
}
