//! What a replay makes of the gateway's observations.

use serde_json::json;

use super::*;

const PROFILE: &str =
    "[[profile]]\nname = 'p'\n[profile.gateway]\ninspect = '*'\n[[profile.rule]]\nname = 'r'\n";

/// A request as the daemon records one that hit a rule.
fn call(millis: u64, path: &str) -> [Line; 2] {
    let record: RequestRecord = serde_json::from_value(json!({
        "method": "POST", "domain": "api.test", "address": "192.0.2.7", "port": 443, "path": path,
        "bytes_out": 1, "bytes_in": 1, "duration": 0.001,
    }))
    .unwrap();
    let event = Event { process: None, subject: Subject::Request(record.request.clone().into()) };
    [at(millis, hit(event)), at(millis + 1, Observation::Request(record.into()))]
}

/// The number of hits on the rule `r` that the alerts stand for.
fn hits(config: &str, lines: &[Line]) -> u64 {
    let count = |body| match body {
        Body::Alert(alert) if alert.cause.name() == "r" => alert.count,
        _ => 0,
    };
    replay(config, false, lines.into()).0.into_iter().map(count).sum()
}

#[test]
fn each_recorded_request_is_put_to_the_new_rules_once() {
    let lines = [call(10, "/a"), call(20, "/b"), call(30, "/a")].concat();
    assert_eq!(hits(&format!("{PROFILE}request = 'POST api.test/a'"), &lines), 2);
    assert_eq!(hits(&format!("{PROFILE}request = '* api.test'\ncount = 3"), &lines), 1);
    assert_eq!(hits(&format!("{PROFILE}request = 'GET api.test'"), &lines), 0);

    let config = format!("{PROFILE}request = '* api.test/b'\nlevel = 'critical'\ndeny = true");
    let (bodies, summary) = replay(&config, false, lines);
    assert_eq!((actions(&bodies), summary.denials), (vec![Action::Pause], 1));
    assert_eq!(bodies.iter().filter(|body| matches!(body, Body::Request(_))).count(), 2);
}

fn destination(domain: &str, peer: Option<&str>, is_tls_name: bool) -> Event {
    let (address, domain) = ([192, 0, 2, 7].into(), domain.to_owned());
    let subject = Subject::Destination {
        endpoint: Endpoint {
            address,
            port: 443,
            protocol: Protocol::Tcp,
            domain: Some(domain.clone()),
        },
        names: vec![domain],
        peer: peer.map(Into::into),
        peer_profile: peer.map(|_| "default".into()),
        is_tls_name,
    };
    Event { process: None, subject }
}

#[test]
fn a_refused_tls_name_is_not_taken_for_a_second_connect() {
    let lines = [
        at(10, did(destination("a.test", None, false))),
        at(11, hit(destination("b.test", None, true))),
    ];
    assert_eq!(hits(&format!("{PROFILE}connect = '*'\nexcept = 'a.test'"), &lines), 1);
    assert_eq!(hits(&format!("{PROFILE}connect = '*'\nexcept = '*.test'"), &lines), 0);
    assert_eq!(hits(&format!("{PROFILE}connect = '*'"), &lines), 1);
}

#[test]
fn a_peer_has_the_profile_that_the_new_config_gives_it() {
    let Line::Seen(time, _, Observation::Started(mut arrival)) = started() else { unreachable!() };
    (arrival.description.id, arrival.description.name) = ("2".repeat(64), "tools-1".into());
    let peer = Line::Seen(time, CgroupId(8), Observation::Started(arrival));
    let lines = [peer, at(10, did(destination("tools", Some("tools-1"), false)))];
    let config = |names| {
        format!(
            "{PROFILE}connect = '@tools'\n[[profile]]\nname = 'tools'\nmatch = {{ names = '{names}' }}"
        )
    };
    assert_eq!([hits(&config("tools-*"), &lines), hits(&config("other-*"), &lines)], [1, 0]);
}

#[test]
fn a_refusal_for_the_recorded_budget_trips_only_a_budget_that_is_used_up_too() {
    let request = |millis, more: serde_json::Value| {
        let mut record = json!({
            "method": "POST", "domain": "api.test", "address": "192.0.2.7", "port": 443, "path": "/v1/messages",
            "bytes_out": 1, "bytes_in": 1, "duration": 0.001,
        });
        record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        at(millis, Observation::Request(serde_json::from_value(record).unwrap()))
    };
    let mut lines = vec![request(10, json!({"model": "m", "tokens_in": 900, "tokens_out": 100}))];
    lines.extend((1..5).map(|number| second(number, "read", 1)));
    lines.extend([request(4500, json!({"refused": "tokens"})), second(5, "read", 1)]);
    for (limit, expected) in [(1000, &[Action::Pause][..]), (1001, &[])] {
        let config = format!("{PROFILE}open = '/x'\n[profile.limits]\ntokens = {limit}");
        assert_eq!(actions(&replay(&config, false, lines.clone()).0), expected);
    }
}
