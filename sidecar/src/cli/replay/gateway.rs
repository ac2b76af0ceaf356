//! Stands in for the gateway: puts recorded requests and TLS names to the replayed config's rules.

use std::time::Duration;

use sidecar_core::config::{NamedDestination, Profile};
use sidecar_core::model::{Enforcement, Event, Moment, Observation, RequestRecord, Subject};
use sidecar_core::policy::{RequestRules, connect_rules};

/// The hit that `profile` would have had on a request that was over at `end`.
pub fn request_hit(
    rules: &mut RequestRules,
    profile: &Profile,
    record: &RequestRecord,
    end: Moment,
) -> Option<Observation> {
    // The gateway counts a request when it begins.
    let duration = Duration::try_from_secs_f64(record.duration).unwrap_or_default();
    let start = Moment(0) + end.since(Moment(0) + duration);
    let fired = rules.evaluate(profile, &record.request, start);
    let subject = Subject::Request(record.request.clone().into());
    hit(profile, fired, Event { process: record.process.clone(), subject })
}

/// The hit that `profile` would have had on the TLS name in `event`.
pub fn tls_name_hit(profile: &Profile, event: Event) -> Option<Observation> {
    let Subject::Destination { endpoint, peer_profile, .. } = &event.subject else { return None };
    let to = NamedDestination {
        name: endpoint.domain.as_deref().unwrap_or_default(),
        address: endpoint.address,
        port: endpoint.port,
        peer_profile: peer_profile.as_deref(),
    };
    let mut fired = connect_rules(profile, &to);
    // The other rules have had their say on the connect itself.
    fired.retain(|&index| profile.gateway.is_some() && profile.rules[index].names_domains());
    hit(profile, fired, event)
}

fn hit(profile: &Profile, fired: Vec<usize>, event: Event) -> Option<Observation> {
    let rules: Vec<_> = fired.into_iter().map(|index| profile.rules[index].name.clone()).collect();
    let enforcement = Enforcement::Reported;
    (!rules.is_empty()).then_some(Observation::Hit { event, rules, enforcement })
}
