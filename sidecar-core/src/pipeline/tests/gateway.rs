//! Alerts from what the gateway reports.

use serde_json::json;

use super::*;
use crate::model::{Capability, EventKind, Fault, GatewayEvent, Request};

const GATEWAY: &str = "
    [profile.gateway]
    inspect = 'api.test'
    [[profile.secret]]
    placeholder = 'sidecar-key'
    env = 'KEY'
    hosts = 'api.test'
    [[profile.rule]]
    name = 'read-only'
    request = 'POST api.test'
    deny = true
    level = 'critical'
";

fn request() -> Request {
    Request {
        method: "POST".into(),
        domain: "api.test".into(),
        address: [192, 0, 2, 7].into(),
        port: 443,
        path: "/v1/x".into(),
        peer: None,
        peer_profile: None,
    }
}

fn fault(fault: Fault, redacted: bool) -> Observation {
    Observation::Gateway(Box::new(GatewayEvent {
        fault,
        endpoint: request().endpoint(),
        process: None,
        seen: "sent something".into(),
        enforcement: Enforcement::Refused,
        redacted,
        request: Some(request().line()),
    }))
}

#[test]
fn each_fault_has_its_finding_and_its_repeats_share_an_alert() {
    let mut rig = Rig::new(GATEWAY);
    for &kind in Fault::ALL {
        (0..3).for_each(|_| rig.tell(ONE, fault(kind, false)));
    }
    rig.tell(ONE, fault(Fault::Secret, true));
    rig.run(1, 1);
    let warning = |name| (name, Level::Warning, 3);
    assert_eq!(
        rig.summary(),
        [
            warning("gateway.secret"),
            warning("gateway.name"),
            ("gateway.rate", Level::Info, 3),
            warning("gateway.untrusted"),
            warning("gateway.upstream"),
            warning("gateway.input"),
            ("gateway.secret", Level::Warning, 1),
        ]
    );
    let messages: Vec<_> = rig.alerts().map(|alert| &alert.message).collect();
    assert!(messages[0].ends_with("; the gateway refused it."), "{messages:?}");
    assert!(messages[6].ends_with("; the gateway redacted it."), "{messages:?}");
    assert!(messages[3].contains("`sidecar gateway ca`"), "{messages:?}");
    assert!(!rig.is_open(ONE));
}

#[test]
fn a_hit_on_a_request_trips_the_breaker_and_can_be_muted() {
    let mut rig = Rig::new(GATEWAY);
    let post = || event(Subject::Request(request().into()));
    rig.hit("read-only", post(), Enforcement::Refused);
    let alert = json!(rig.alerts().next().unwrap());
    assert_eq!(["method", "domain", "path"].map(|key| &alert[key]), ["POST", "api.test", "/v1/x"]);
    let start = "agent tried to send POST api.test/v1/x with /bin/cat; rule \"read-only\" forbids this request; \
        the gateway refused it, and sidecar";
    assert!(alert["message"].as_str().unwrap().starts_with(start), "{alert}");

    rig.resume(ResumeOptions { mute: Some(60 * SECOND), ..ResumeOptions::default() });
    rig.hit("read-only", post(), Enforcement::Refused);
    rig.run(1, 1);
    assert_eq!(rig.summary()[1..], [("read-only", Level::Info, 1)]);
}

#[test]
fn a_stored_alert_keeps_a_requests_path_apart_from_a_files() {
    let mut rig = Rig::new(&format!("{GATEWAY}{RULES}"));
    rig.tell(ONE, fault(Fault::Secret, true));
    rig.breaks("high");
    assert_eq!(rig.alerts().count(), 2);
    for alert in rig.alerts() {
        let read: AlertRecord = serde_json::from_value(json!(alert)).unwrap();
        let (read, written) = (&read.evidence, &alert.evidence);
        assert_eq!((&read.request, &read.file), (&written.request, &written.file));
        assert_eq!(read.endpoint, written.endpoint);
    }
}

#[test]
fn a_refused_tls_name_is_the_gateways_doing() {
    let mut rig = Rig::new("[[profile.rule]]\nname = 'egress'\nconnect = '*'\nlevel = 'critical'");
    let (endpoint, (names, peer, peer_profile)) = (request().endpoint(), Default::default());
    let subject = Subject::Destination { endpoint, names, peer, peer_profile, is_tls_name: true };
    rig.hit("egress", event(subject), Enforcement::Refused);
    let message = &rig.alerts().next().unwrap().message;
    assert!(message.starts_with("agent tried to open a TLS session with api.test"), "{message}");
    assert!(message.contains("the gateway refused it"), "{message}");
}

#[test]
fn a_host_that_got_a_secret_is_still_learned() {
    let (mut rig, to) = (Rig::new(GATEWAY), request().endpoint());
    rig.tell(ONE, fault(Fault::Secret, true));
    rig.run(40, 1);
    rig.did(event(Subject::destination(to.clone(), Vec::new())));
    rig.run(1, 1);
    assert!(rig.knows(Thing::Destination(&to)));
}

#[test]
fn where_requests_are_unseen_the_log_says_what_cannot_apply() {
    let mut rig = Rig::new(GATEWAY);
    let covered = |capability| {
        Observation::Covered([(EventKind::Requests, capability)].into_iter().collect())
    };
    rig.tell(ONE, covered(Capability::Refused));
    rig.tell(ONE, covered(Capability::Unseen));
    let gaps: Vec<_> = rig.records.iter().filter(|body| matches!(body, Body::Gap(_))).collect();
    let [Body::Gap(gap)] = gaps[..] else { panic!("{gaps:?}") };
    assert!(gap.message.contains("gateway and secrets cannot apply"), "{gap:?}");
    assert!(gap.message.ends_with("the rule read-only cannot apply to it"), "{gap:?}");
}
