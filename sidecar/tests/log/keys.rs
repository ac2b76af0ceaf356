//! Rotating the signing key.

use std::fs;

use sidecar::output::journal::{Outside, Verdict};
use sidecar::store::Lock;

use crate::support::*;

fn key_of(log: &Log) -> Outside {
    Outside { checkpoints: Vec::new(), ..log.kept() }
}

#[test]
fn any_key_that_the_log_has_had_verifies_it_even_after_pruning() {
    let log = Log::new("segment_size = '4k'\nmax_size = '16k'\nsandbox_budget = '1m'");
    let mut keys = vec![key_of(log.fill(5))];
    for _ in 0..3 {
        let ran = log.run(&["rotate-key"]);
        keys.push(key_of(log.fill(30)));
        assert!(ran.stdout.contains(&log.kept().key.unwrap().to_string()), "{ran:?}");
    }
    keys.dedup_by_key(|outside| outside.key.clone());
    assert_eq!(keys.len(), 4);
    assert!(keys.iter().all(|key| log.verify_against(key).verdict == Verdict::Pruned));
    let files = fs::read_dir(log.path("keys"))
        .unwrap()
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let (private, public): (Vec<_>, Vec<_>) = files.partition(|text| text.starts_with("PRIVATE"));
    assert_eq!(
        (private.len(), public.len()),
        (1, 4),
        "only the public halves of old keys are left"
    );
}

#[test]
fn a_running_writer_rotates_on_request_and_by_age() {
    let log = Log::new("checkpoint_every = '10ms'");
    let (_lock, journal) = (Lock::take(log.state()).unwrap(), log.open());
    let first = key_of(&log);
    assert_eq!(log.run(&["rotate-key"]).code, 0);
    journal.close().unwrap();
    let second = key_of(&log);
    assert_ne!(first.key, second.key);
    assert_eq!(log.records("daemon").len(), 1);

    let log = Log::copy_of(log.state(), "checkpoint_every = '10ms'\nrotate_key_after = '50ms'");
    let journal = log.open();
    wait_for("a new key", || key_of(&log).key != second.key);
    journal.close().unwrap();
    assert_eq!(log.verify_against(&first).verdict, Verdict::Intact);
}

#[test]
fn a_retired_key_cannot_sign_what_came_after_it() {
    let log = Log::new("");
    let stolen = Log::copy_of(log.fill(3).state(), "");
    let old = key_of(&log);
    log.run(&["rotate-key"]);
    // The thief carries the log on with the old key, and puts the result beside the real handover.
    let handover = log.files(".checkpoint").pop().unwrap();
    fs::copy(&handover, stolen.fill(9).path("log").join(handover.file_name().unwrap())).unwrap();
    let found = stolen.verify_against(&old);
    assert!(found.faults.iter().any(|fault| fault.file == "checkpoint"), "{found}");
}

#[test]
fn a_rotation_that_a_crash_cut_short_is_finished_or_undone() {
    for handed_over in [true, false] {
        let log = Log::new("");
        let before = Log::copy_of(log.fill(3).state(), "");
        log.run(&["rotate-key"]);
        let crashed = Log::copy_of(if handed_over { log.state() } else { before.state() }, "");
        fs::copy(log.path("keys/log.key"), crashed.path("keys/log.key.next")).unwrap();
        for name in ["keys/log.key", "keys/log.pub", "log/checkpoint"] {
            fs::copy(before.path(name), crashed.path(name)).unwrap();
        }
        assert_eq!(crashed.verify().verdict, Verdict::Intact);
        assert_eq!(crashed.fill(1).verify().verdict, Verdict::Intact);
        assert_eq!(key_of(&crashed).key, key_of(if handed_over { &log } else { &before }).key);
        assert!(!crashed.path("keys/log.key.next").exists());
    }
}

#[test]
fn a_copy_from_before_a_rotation_is_named_as_a_likely_rollback() {
    let log = Log::new("");
    let (copy, first) = (Log::copy_of(log.fill(3).state(), ""), key_of(&log));
    log.run(&["rotate-key"]);
    for outside in [Outside { key: first.key, ..log.fill(1).kept() }, key_of(&log)] {
        let found = copy.verify_against(&outside);
        let text = found.to_string();
        assert_eq!(found.verdict, Verdict::Tampered);
        assert!(text.contains("rolled back") && !text.contains("another's"), "{text}");
    }
}
