//! What becomes an alert, and what goes with it.

use super::*;

#[test]
fn an_alert_says_what_was_seen_what_was_expected_and_what_was_done() {
    let mut rig = Rig::new(RULES);
    rig.breaks("low");
    rig.hit("high", file(Touch::Write, "/high/key"), Enforcement::Refused);
    assert_eq!(
        rig.alerts().map(|alert| &alert.message).collect::<Vec<_>>(),
        [
            "agent read /low/f with /bin/cat; expected no such open (rule low); it was logged, and the sandbox runs on.",
            "agent tried to write to /high/key with /bin/cat; expected no such open (rule high); the kernel refused \
             it, and sidecar cut the sandbox's network and is pausing it until `sidecar resume`.",
        ]
    );
}

#[test]
fn a_flood_of_low_hits_is_one_alert_and_does_not_hide_the_critical_one() {
    let mut rig = Rig::new(RULES);
    (0..64).for_each(|_| rig.breaks("low"));
    rig.tell(ONE, Observation::Folded { rule: "low".into(), count: 4936 });
    (0..5000).for_each(|_| rig.breaks("low"));
    rig.breaks("high");
    assert_eq!(rig.summary(), [("low", Level::Warning, 10_000), ("high", Level::Critical, 1)]);
    assert_eq!(rig.responses()[0].answers, rig.alerts().last().map(|alert| alert.id));
    assert_eq!(rig.states[&ONE], RunState::Paused);
}

#[test]
fn hits_on_ever_new_files_are_all_counted_in_few_alerts() {
    let mut rig = Rig::new(RULES);
    for number in 0..6000 {
        rig.hit("low", file(Touch::Read, &format!("/low/{number}")), Enforcement::Reported);
        rig.run(u32::from(number % 50 == 0), 1);
    }
    rig.end(ONE);
    assert_eq!(rig.alerts().map(|alert| alert.count).sum::<u64>(), 6000);
    assert!(rig.alerts().count() < 150, "{} alerts", rig.alerts().count());
}

#[test]
fn opens_are_logged_only_with_an_alert_and_only_once() {
    let mut rig = Rig::new(RULES);
    let opens = |rig: &Rig| {
        let paths = rig.records.iter().filter_map(|body| match body {
            Body::Open(open) => Some(open.file.path.clone()),
            _ => None,
        });
        paths.collect::<Vec<_>>()
    };
    rig.did(file(Touch::Read, "/etc/passwd"));
    rig.run(2, 1);
    assert!(opens(&rig).is_empty());
    rig.breaks("low");
    rig.run(2, 1);
    rig.breaks("high");
    assert_eq!(opens(&rig), ["/etc/passwd", "/low/f", "/high/f"]);
}

#[test]
fn a_held_event_is_judged_late_and_one_that_the_probes_judged_is_not_judged_twice() {
    let mut rig = Rig::new(RULES);
    rig.did(file(Touch::Read, "/high/key"));
    rig.held(file(Touch::Read, "/etc/passwd"));
    assert!(!rig.is_open(ONE));
    rig.held(file(Touch::Read, "/high/key"));
    assert_eq!(rig.summary(), [("high", Level::Critical, 1)]);
    assert!(rig.is_open(ONE));
}

#[test]
fn a_new_destination_after_a_credential_read_is_critical_until_it_is_accepted() {
    let mut rig = Rig::new("");
    rig.did(connect("192.0.2.1"));
    rig.held(file(Touch::Read, "/root/.aws/credentials"));
    rig.did(connect("192.0.2.1"));
    rig.did(connect("127.0.0.1"));
    assert!(!rig.is_open(ONE));
    rig.did(connect("192.0.2.2"));
    assert_eq!(rig.summary().last(), Some(&("credential-exfiltration", Level::Critical, 1)));

    rig.resume(Pardon { accept: true, mute: None });
    rig.held(file(Touch::Read, "/root/.aws/credentials"));
    rig.did(connect("192.0.2.2"));
    assert!(!rig.is_open(ONE));
}

#[test]
fn traffic_before_long_after_or_after_a_refused_credential_read_is_no_exfiltration() {
    let mut rig = Rig::new("");
    let read = || file(Touch::Read, "/root/.netrc");
    rig.hit("credential-read", read(), Enforcement::Refused);
    rig.did(connect("192.0.2.1"));
    let earlier = rig.now;
    rig.run(1, 1);
    rig.hit("credential-read", read(), Enforcement::Reported);
    rig.pipeline.observe(
        earlier,
        ONE,
        Observation::Did { deed: connect("192.0.2.2"), judged: true },
    );
    rig.run(61, 1);
    rig.did(connect("192.0.2.3"));
    assert!(rig.alerts().all(|alert| alert.cause.name() == "credential-read"));
}

#[test]
fn a_project_that_reads_its_own_env_file_warns_once_for_a_destination() {
    let mut rig = Rig::new("");
    for _ in 0..3 {
        rig.held(file(Touch::Read, "/workspace/.env"));
        rig.did(connect("192.0.2.1"));
        rig.run(100, 1);
    }
    let loud: Vec<_> = rig.summary().into_iter().filter(|alert| alert.1 > Level::Info).collect();
    assert_eq!(loud, [("credential-exfiltration", Level::Warning, 1)]);
}
