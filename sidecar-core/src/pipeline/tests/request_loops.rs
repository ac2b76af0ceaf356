//! One request sent over and over, and the honest repeats that look like it.

use super::calls::{GATEWAY, call, failed, last_message, levels, send};
use super::*;
use crate::model::RequestRecord;

/// Sends `request` with this fingerprint, after a rest and the time that it takes.
fn repeat(rig: &mut Rig, request: &RequestRecord, fingerprint: u32, rest: f64) {
    rig.now = rig.now + Duration::from_secs_f64(rest + request.duration);
    send(rig, RequestRecord { fingerprint: Some(fingerprint), ..request.clone() });
}

fn to_app(method: &str) -> RequestRecord {
    let mut record = failed(200);
    (record.request.method, record.request.path) = (method.into(), "/graphql".into());
    record
}

/// At which of 200 requests, in a cycle of `length`, each alert comes.
fn alerts_at(request: &RequestRecord, length: u32, rest: f64) -> Vec<u32> {
    let (mut rig, mut found) = (Rig::new(GATEWAY), Vec::new());
    for number in 1..=200 {
        repeat(&mut rig, request, number % length, rest);
        found.resize(levels(&rig, "loop").len(), number);
    }
    found
}

#[test]
fn a_repeated_call_warns_and_then_trips_alone_or_in_a_cycle() {
    let slow = RequestRecord { duration: 400.0, ..call(5000, 100) };
    for (request, rest) in
        [(call(10, 5), 0.0), (call(5000, 100), 30.0), (slow, 0.0), (failed(400), 0.1)]
    {
        assert_eq!(alerts_at(&request, 1, rest), [8, 20], "{request:?}");
    }
    assert_eq!(alerts_at(&call(10, 5), 2, 0.1), [8, 20]);
    assert_eq!(alerts_at(&call(10, 5), 3, 0.1), [10, 20]);
    assert_eq!(alerts_at(&call(10, 5), 8, 0.1), [25, 41]);
}

#[test]
fn other_requests_and_hasty_retries_take_longer() {
    assert_eq!(alerts_at(&to_app("POST"), 1, 0.01), [50]);
    assert_eq!(alerts_at(&failed(500), 1, 0.0), [57, 153]);
}

#[test]
fn honest_repeats_are_quiet() {
    for (request, length, rest) in [
        (to_app("GET"), 1, 0.0),
        (to_app("POST"), 1, 1.0),
        (call(10, 1), 1, 10.0),
        (call(5000, 100), 1, 300.0),
        (failed(429), 1, 0.4),
        (failed(529), 1, 2.0),
        (call(5000, 100), u32::MAX, 0.0),
    ] {
        assert_eq!(alerts_at(&request, length, rest), [0; 0], "{request:?}");
    }

    let mut rig = Rig::new(GATEWAY);
    for turn in 1..100 {
        // The same short question between the turns of a chat, and then sixteen samples of one prompt.
        repeat(&mut rig, &call(500, 5), 0, 0.1);
        for sample in 0..16 {
            let duration = 3.0 + f64::from(sample) / 10.0;
            rig.now = rig.now + if sample == 0 { 3 * SECOND } else { SECOND / 10 };
            send(&mut rig, RequestRecord { duration, fingerprint: Some(turn), ..call(5000, 100) });
        }
    }
    assert_eq!(rig.summary(), []);
}

#[test]
fn other_traffic_hides_no_loop_and_a_resume_begins_afresh() {
    let mut rig = Rig::new(GATEWAY);
    let run = |rig: &mut Rig, times| {
        for number in 1..=times {
            repeat(rig, &to_app("POST"), number, 0.0);
            repeat(rig, &call(900, 100), 0, 0.5);
        }
        rig.is_open(ONE) && rig.cut.contains(&ONE)
    };
    assert!(run(&mut rig, 20));
    let seen = "agent sent the same request 20 times in 9.6s, the last being `POST model.test/v1/messages` for large;";
    assert!(last_message(&rig).starts_with(seen), "{}", last_message(&rig));
    rig.resume(ResumeOptions::default());
    assert!(!run(&mut rig, 19) && run(&mut rig, 1));
    rig.resume(ResumeOptions { accept: true, ..ResumeOptions::default() });
    assert!(!run(&mut rig, 100));
    assert!(!run(&mut Rig::new(&format!("loops = false\n{GATEWAY}")), 100));
}
