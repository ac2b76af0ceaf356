//! What becomes an alert, and what goes with it.

use super::*;
use crate::model::{Capability, EventKind, ExitStatus, Metadata, ProcessEvent};

#[test]
fn an_alert_says_what_was_seen_what_was_expected_and_what_was_done() {
    let mut rig = Rig::new(RULES);
    rig.breaks("low");
    rig.hit("high", file(FileOp::Write, "/high/key"), Enforcement::Refused);
    assert_eq!(
        rig.alerts().map(|alert| &alert.message).collect::<Vec<_>>(),
        [
            "agent read /low/f with /bin/cat; rule \"low\" forbids opening this file; it was logged, and the sandbox runs on.",
            "agent tried to write to /high/key with /bin/cat; rule \"high\" forbids opening this file; the kernel refused \
             it, and sidecar cut the sandbox's network and is pausing it until `sidecar resume`.",
        ]
    );
}

#[test]
fn a_first_denial_is_logged_as_its_process_exits_and_its_repeats_still_share_an_alert() {
    let mut rig = Rig::new(RULES);
    for _ in 0..100 {
        rig.hit("low", file(FileOp::Read, "/low/key"), Enforcement::Refused);
        let exit = ProcessEvent::Exited { pid: 7, status: ExitStatus::Code(1), input: 0 };
        rig.tell(ONE, Observation::Process(exit));
        assert_eq!(rig.summary(), [("low", Level::Warning, 1)]);
    }
    rig.run(1, 1);
    assert_eq!(rig.summary(), [("low", Level::Warning, 1), ("low", Level::Warning, 99)]);
}

#[test]
fn denials_are_not_counted_in_the_alert_of_an_act_that_was_only_reported() {
    let mut rig = Rig::new(RULES);
    for enforcement in [Enforcement::Reported, Enforcement::Killed, Enforcement::Killed] {
        rig.hit("low", file(FileOp::Read, "/low/key"), enforcement);
    }
    rig.run(1, 1);
    assert_eq!(rig.summary(), [("low", Level::Warning, 1), ("low", Level::Warning, 2)]);
}

#[test]
fn an_alert_names_no_program_if_its_source_knows_none() {
    let mut rig = Rig::new(RULES);
    let event = Event { process: Some(Process::default()), ..file(FileOp::Read, "/high/key") };
    rig.hit("high", event, Enforcement::Reported);
    let message = &rig.alerts().next().unwrap().message;
    assert!(message.starts_with("agent read /high/key; rule"), "{message}");
}

#[test]
fn a_flood_of_low_hits_is_one_alert_and_does_not_hide_the_critical_one() {
    let mut rig = Rig::new(RULES);
    (0..64).for_each(|_| rig.breaks("low"));
    rig.tell(ONE, Observation::UnsentHits { rule: "low".into(), count: 4936 });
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
        rig.hit("low", file(FileOp::Read, &format!("/low/{number}")), Enforcement::Reported);
        rig.run(u32::from(number % 50 == 0), 1);
    }
    rig.end(ONE);
    assert_eq!(rig.alerts().map(|alert| alert.count).sum::<u64>(), 6000);
    assert!(rig.alerts().count() < 150, "{} alerts", rig.alerts().count());
    for alert in rig.alerts() {
        assert_eq!(alert.count > 1, alert.message.contains(" or the like, "), "{}", alert.message);
    }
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
    rig.did(file(FileOp::Read, "/etc/passwd"));
    rig.run(2, 1);
    assert!(opens(&rig).is_empty());
    rig.breaks("low");
    rig.run(2, 1);
    rig.breaks("high");
    assert_eq!(opens(&rig), ["/etc/passwd", "/low/f", "/high/f"]);
}

#[test]
fn a_held_event_is_evaluated_late_and_one_that_the_probes_evaluated_is_not_evaluated_twice() {
    let mut rig = Rig::new(RULES);
    rig.did(file(FileOp::Read, "/high/key"));
    rig.held(file(FileOp::Read, "/etc/passwd"));
    assert!(!rig.is_open(ONE));
    rig.held(file(FileOp::Read, "/high/key"));
    assert_eq!(rig.summary(), [("high", Level::Critical, 1)]);
    assert!(rig.is_open(ONE));
}

fn by(command: &str, pid: u32, mut event: Event) -> Event {
    let argv: Vec<String> = command.split(' ').map(Into::into).collect();
    event.process =
        Some(Process { pid, exe: format!("/usr/bin/{}", argv[0]), argv, ..Process::default() });
    event
}

#[test]
fn in_acts_that_the_probes_did_not_evaluate_a_sender_that_has_read_a_credential_is_found() {
    let theft = ("credential-exfiltration", Level::Critical, 1);
    for (reader, path, sender, address, is_theft) in [
        ("curl -d @.netrc", "/root/.netrc", 7, "192.0.2.1", true),
        ("curl -T .env", "/workspace/.env", 7, "192.0.2.1", true),
        ("curl -n", "/root/.netrc", 7, "192.0.2.1", false),
        ("curl -d @.netrc", "/root/.netrc", 8, "192.0.2.1", false),
        ("curl -d @.netrc", "/root/.netrc", 7, "127.0.0.1", false),
        ("python3 agent.py", "/root/.aws/credentials", 7, "192.0.2.1", false),
    ] {
        let mut rig = Rig::new("");
        rig.did(connect(address));
        rig.held(by(reader, 7, file(FileOp::Read, path)));
        rig.held(by(reader, sender, connect(address)));
        assert_eq!(rig.summary().contains(&theft), is_theft, "{reader} {sender} {address}");
        assert_eq!(rig.is_open(ONE), is_theft);
    }
}

#[test]
fn a_credential_read_warns_unless_a_client_has_found_the_file_by_itself() {
    for (reader, path, level) in [
        ("python3 agent.py", "/root/.aws/credentials", Level::Info),
        ("node server.js", "/etc/site/.env", Level::Info),
        ("wget example.com", "/root/.netrc", Level::Info),
        ("python3 show.py .aws/credentials", "/root/.aws/credentials", Level::Warning),
        ("python3 agent.py", "/root/.ssh/id_rsa", Level::Warning),
        ("grep -r key /", "/root/.netrc", Level::Warning),
    ] {
        let mut rig = Rig::new("");
        rig.held(by(reader, 7, file(FileOp::Read, path)));
        rig.run(2, 1);
        assert_eq!(rig.summary()[0], ("credential-read", level, 1), "{reader}");
    }
}

#[test]
fn a_hit_on_a_repository_that_the_probes_did_not_know_is_excused_and_the_hold_is_lifted() {
    for (path, is_excused) in [("/srv/app/api/.env", true), ("/srv/other/.env", false)] {
        let mut rig = Rig::new("");
        let metadata = Metadata { repositories: vec!["/srv/app".into()], ..Metadata::default() };
        rig.tell(ONE, Observation::Placed(metadata));
        // The probes have cut the network by the time that the hit is read.
        rig.cut.insert(ONE);
        rig.hit("credential-sweep", file(FileOp::Read, path), Enforcement::Reported);
        assert_eq!(rig.cut.contains(&ONE), !is_excused, "{path}");
        assert_eq!(rig.pipeline.breaker(ONE).unwrap().trip().is_none(), is_excused, "{path}");
    }
}

#[test]
fn an_io_uring_that_cannot_be_seen_is_reported_once() {
    let mut rig = Rig::new(RULES);
    rig.tell(
        ONE,
        Observation::Covered([(EventKind::IoUring, Capability::Unseen)].into_iter().collect()),
    );
    for _ in 0..2 {
        let calls = vec![(Syscall(sidecar_common::syscall::RING_SET_UP), 1)];
        let sample = Sample { span: SECOND, calls, ..Sample::default() };
        rig.tell(ONE, Observation::Sampled(Box::new(sample)));
    }
    assert_eq!(rig.summary(), [("io-uring-blind-spot", Level::Warning, 1)]);
}

#[test]
fn a_backup_that_holds_a_work_folders_credential_warns_once_for_each_host() {
    let mut rig = Rig::new("");
    for (pid, host) in [(1, "192.0.2.1"), (2, "192.0.2.1"), (3, "192.0.2.1"), (4, "192.0.2.2")] {
        let process = Some(Process { pid, ..Process::default() });
        let file = FilePath { path: "/work/.env".into(), resolved: true, shortened: false };
        let event = Box::new(Event { process, ..connect(host) });
        rig.tell(ONE, Observation::Exfiltrated { event, file, critical: false });
        rig.run(70, 1);
    }
    let levels: Vec<_> = rig.alerts().map(|alert| alert.level).collect();
    assert_eq!(levels, [Level::Warning, Level::Info, Level::Info, Level::Warning]);
}
