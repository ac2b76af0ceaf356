//! What the writer stores, and when it seals.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use sha2::{Digest, Sha256};
use sidecar::journal::{Checkpoint, Verdict};

use crate::support::*;

#[test]
fn each_line_names_the_leaf_hash_of_the_one_before_across_segments_and_restarts() {
    let log = Log::new("segment_size = '4k'");
    log.fill(30).fill(30);
    let mut prev = "0".repeat(64);
    for (seq, line) in log.lines().iter().enumerate() {
        assert!(
            line.starts_with(&format!(r#"{{"v":1,"seq":{seq},"prev":"{prev}","time":"20"#)),
            "{line}"
        );
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["sandbox"]["name"], "agent-1");
        prev = format!("{:x}", Sha256::digest([&[0], line.as_bytes()].concat()));
    }
    assert!(log.files(".jsonl").len() > 5);
    let found = log.verify();
    assert_eq!((found.verdict, found.records, found.sealed), (Verdict::Intact, 60, 60), "{found}");
}

#[test]
fn a_response_names_the_seq_of_its_alert() {
    let log = Log::new("");
    log.write([
        exec("a", "x"),
        alert("a", "critical", 7),
        alert("b", "critical", 8),
        pause("a", 7),
        pause("b", 9),
    ]);
    let responses = log.records("response");
    assert_eq!(responses[0]["alert"], 1);
    assert_eq!(responses[1].get("alert"), None);
}

#[tokio::test]
async fn written_resolves_only_once_the_records_are_in_the_file() {
    let log = Log::new("");
    let journal = log.open();
    for count in 1..=20 {
        journal.append(exec("a", "x"));
        journal.written().await;
        assert_eq!(log.lines().len(), count);
    }
    journal.close().unwrap();
    journal.append(exec("a", "late"));
    journal.written().await;
    assert_eq!((journal.stats().records, journal.stats().dropped), (20, 1));
}

#[tokio::test]
async fn written_does_not_wait_for_a_sealer_that_is_stuck_on_the_disk() {
    let log = Log::new("segment_size = '2k'");
    // A FIFO stands in for a disk that hangs: opening it blocks until someone reads.
    let draft = log.fill(1).path("log/checkpoint.draft");
    rustix::fs::mkfifoat(rustix::fs::CWD, &draft, 0o600.into()).unwrap();
    let journal = log.open();
    for count in 1..=20 {
        journal.append(alert("a", "critical", count));
        journal.written().await;
        assert_eq!(log.records("alert").len() as u64, count);
    }
    assert!(journal.stats().sealed_size < 21);
    let _reader = fs::File::open(&draft).unwrap();
    fs::remove_file(draft).unwrap();
    wait_for("the sealer to catch up", || journal.stats().sealed_size == 21);
    journal.close().unwrap();
    assert_eq!(log.verify().verdict, Verdict::Intact);
}

#[test]
fn a_critical_alert_is_sealed_at_once_and_an_exec_is_not() {
    let log = Log::new("checkpoint_every = '1h'");
    let journal = log.open();
    wait_for("the first checkpoint", || log.path("log/checkpoint.spare").exists());
    journal.append(exec("a", "x"));
    journal.flush();
    assert_eq!((log.verify().verdict, log.verify().unsealed), (Verdict::Unsealed, 1));
    journal.append(alert("a", "critical", 1));
    wait_for("a checkpoint", || journal.stats().sealed_size == 2);
    assert_eq!(log.verify().verdict, Verdict::Intact);
}

#[test]
fn an_idle_log_is_sealed_anew_on_a_timer() {
    let log = Log::new("checkpoint_every = '10ms'");
    let journal = log.open();
    journal.append(exec("a", "x"));
    wait_for("a checkpoint", || journal.stats().sealed_size == 1);
    let first = journal.checkpoints().borrow().clone().unwrap();
    wait_for("another", || Checkpoint::newest(log.state()).unwrap().unwrap().time > first.time);
    assert_eq!(journal.stats().sealed_size, 1);
}

#[test]
fn only_the_private_key_is_kept_from_readers_unless_the_config_says_so() {
    let mut log = Log::new("");
    log.fill(1);
    let mode = |log: &Log, name| fs::metadata(log.path(name)).unwrap().permissions().mode() & 0o777;
    let names = [
        "log",
        "keys",
        "log/0000000000000000.jsonl",
        "log/checkpoint",
        "keys/log.pub",
        "keys/log.key",
    ];
    assert_eq!(names.map(|name| mode(&log, name)), [0o755, 0o755, 0o644, 0o644, 0o644, 0o600]);
    log.settings = toml::from_str("readers = 'group'").unwrap();
    log.fill(1);
    assert_eq!(mode(&log, "log"), 0o750);
}
