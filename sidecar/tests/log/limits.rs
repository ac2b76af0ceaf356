//! Retention, budgets and the queue's bounds.

use std::fs;

use serde_json::json;
use sidecar::output::journal::Verdict;
use sidecar::output::journal::read::Tail;
use sidecar_core::config::LogSettings;

use crate::support::*;

fn lost(log: &Log, name: &str) -> u64 {
    let gaps = log.records("gap").into_iter().filter(|gap| gap["sandbox"]["name"] == name);
    gaps.map(|gap| gap["count"].as_u64().unwrap()).sum()
}

fn kept(log: &Log, name: &str) -> u64 {
    log.records("exec").iter().filter(|exec| exec["sandbox"]["name"] == name).count() as u64
}

#[test]
fn pruning_by_size_is_signed_and_deleting_one_more_segment_is_not() {
    let log = Log::new("segment_size = '4k'\nmax_size = '32k'\nsandbox_budget = '1m'");
    let early = log.fill(3).kept();
    let found = log.fill(300).verify();
    assert_eq!(found.verdict, Verdict::Pruned);
    assert_eq!(log.records("daemon").last().unwrap()["first"], found.pruned);
    let size: u64 = log.files(".jsonl").iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!((20 << 10..=36 << 10).contains(&size), "{size}");

    fs::write(log.path("early"), &early.checkpoints[0].text).unwrap();
    let ran = log.run(&["verify", "--checkpoint", "early"]);
    assert!(ran.code == 2 && ran.stdout.contains("NOT compared"), "{ran:?}");

    fs::remove_file(&log.files(".jsonl")[0]).unwrap();
    assert_eq!(log.verify().first_bad, Some(found.pruned));
}

#[test]
fn an_idle_log_is_pruned_by_age() {
    let log = Log::new("max_age = '200ms'\ncheckpoint_every = '10ms'");
    let journal = log.open();
    journal.append(exec("a", "old"));
    journal.flush();
    wait_for("the record to go", || log.records("exec").is_empty());
    journal.close().unwrap();
    assert_eq!(log.verify().verdict, Verdict::Pruned);
}

#[test]
fn an_exec_storm_evicts_nobodys_evidence_and_its_losses_are_counted() {
    let log = Log::new("max_size = '1m'");
    let open = json!({ "kind": "open", "process": { "pid": 1, "exe": "/bin/sh", "argv": [] }, "path": "/x", "resolved": true });
    let storm = (0..10_000).map(|_| exec("storm", "x"));
    let end = [entry("storm", open), alert("storm", "critical", 1), exec("quiet", "after")];
    log.write([exec("quiet", "before")].into_iter().chain(storm).chain(end));

    assert_eq!(log.verify().verdict, Verdict::Intact);
    assert_eq!((kept(&log, "quiet"), log.records("open").len()), (2, 1));
    assert_eq!(kept(&log, "storm") + lost(&log, "storm"), 10_000);
    assert!((200..300).contains(&kept(&log, "storm")));
    assert!(log.records("gap")[0]["seq"].as_u64() < log.records("alert")[0]["seq"].as_u64());
}

#[test]
fn a_flooded_queue_keeps_every_alert_and_the_neighbours_acts() {
    let log = Log::new("");
    let (journal, act) = (log.open(), exec("storm", "x"));
    let mut made = 0;
    while journal.stats().dropped == 0 {
        assert!(made < 2_000_000, "the writer cannot be outrun");
        (0..5000).for_each(|_| journal.append(act.clone()));
        made += 5000;
    }
    for number in 0..100 {
        journal.append(act.clone());
        journal.append(exec("quiet", "x"));
        journal.append(alert("storm", "warning", number));
    }
    journal.close().unwrap();
    assert_eq!((log.records("alert").len(), kept(&log, "quiet")), (100, 100));
    assert_eq!(lost(&log, "storm"), journal.stats().dropped);
    assert_eq!(kept(&log, "storm") + journal.stats().dropped, made + 100);
}

#[test]
fn an_overlong_act_is_a_gap_and_an_overlong_alert_is_shortened() {
    let (log, long) = (Log::new(""), "x".repeat(2 << 20));
    let process = json!({ "pid": 1, "exe": "/bin/sh", "argv": [long] });
    let fields = json!({ "kind": "alert", "level": "critical", "rule": "r", "count": 1, "message": long, "process": process });
    log.write([exec("a", &long), entry("a", fields)]);
    assert_eq!((lost(&log, "a"), log.verify().verdict), (1, Verdict::Intact));
    assert_eq!(log.records("alert")[0]["process"]["argv_shortened"], true);
}

#[test]
fn a_tail_reads_each_record_once_from_its_seq_across_rotations() {
    let log = Log::new("segment_size = '2k'");
    let mut tail = Tail::new(log.state(), 17);
    let (journal, mut read) = (log.open(), Vec::new());
    for _ in 0..20 {
        (0..4).for_each(|_| journal.append(exec("a", "x")));
        journal.flush();
        while let Some(line) = tail.next_line().unwrap() {
            read.push(String::from_utf8(line.into()).unwrap());
        }
    }
    assert_eq!(read, log.lines()[17..]);
}

#[test]
fn settings_that_cannot_work_name_their_key() {
    for (table, key) in [
        ("checkpoint_every = '0s'", "log.checkpoint_every"),
        ("max_size = '1k'", "log.max_size"),
        ("max_size = '1m'\nsegment_size = '1m'", "log.segment_size"),
        ("[archive]\nurl = 's3://bucket'", "log.archive.url"),
        ("max_sise = '1g'", "max_sise"),
    ] {
        let error = toml::from_str::<LogSettings>(table).unwrap_err().to_string();
        assert!(error.contains(key), "{error}");
    }
}
