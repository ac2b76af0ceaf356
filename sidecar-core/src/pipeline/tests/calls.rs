//! Made-up calls through the gateway, for the tests of spend and of request loops.

use super::*;
use crate::model::{ModelUsage, Request, RequestRecord};

pub const GATEWAY: &str =
    "[profile.gateway]\ninspect = ['model.test']\nprices = { '*' = { input = 1, output = 1 } }";

/// An answered call to a model, whose tokens cost a thousandth each.
pub fn call(tokens_in: u64, tokens_out: u64) -> RequestRecord {
    let request = Request {
        method: "POST".into(),
        domain: "model.test".into(),
        address: "192.0.2.1".parse().unwrap(),
        port: 443,
        path: "/v1/messages".into(),
        peer: None,
        peer_profile: None,
    };
    let cost = Some((tokens_in + tokens_out) as f64 / 1000.0);
    let usage =
        ModelUsage { model: "large".into(), tokens_in, tokens_out, cost, ..Default::default() };
    RequestRecord {
        request,
        status: Some(200),
        bytes_out: tokens_in * 4,
        bytes_in: tokens_out * 4,
        duration: 0.002,
        process: None,
        command: None,
        found: Default::default(),
        redacted: Default::default(),
        filtered: Default::default(),
        placeholders: Vec::new(),
        refused: None,
        aborted: false,
        usage: Some(usage),
        fingerprint: None,
    }
}

pub fn failed(status: u16) -> RequestRecord {
    RequestRecord { status: Some(status), usage: None, ..call(0, 0) }
}

pub fn send(rig: &mut Rig, request: RequestRecord) {
    rig.tell(ONE, Observation::Request(Box::new(request)));
}

pub fn levels(rig: &Rig, cause: &str) -> Vec<Level> {
    rig.summary().iter().filter(|alert| alert.0 == cause).map(|alert| alert.1).collect()
}

pub fn last_message(rig: &Rig) -> &str {
    &rig.alerts().last().expect("an alert").message
}
