//! `log export`, and verifying what it makes.

use std::fs;

use serde_json::{Value, json};
use sidecar_core::model::Entry;

use crate::support::*;

/// Two sandboxes in turn over several segments, with a gap on the whole host.
fn incident() -> Log {
    let log = Log::new("segment_size = '4k'");
    let acts = || {
        (0..20)
            .flat_map(|_| [exec("culprit", "loot"), exec("neighbour", "private")])
            .collect::<Vec<_>>()
    };
    log.write(acts());
    let gap =
        entry("", json!({ "kind": "gap", "lost": "engine", "message": "The engine was down." }));
    log.write([
        Entry { sandbox: None, ..gap },
        alert("culprit", "critical", 1),
        pause("culprit", 1),
    ]);
    log
}

#[test]
fn a_bundle_verifies_with_no_log_and_holds_nothing_of_other_sandboxes() {
    let (log, elsewhere) = (incident(), Log::new(""));
    fs::copy(log.path("keys/log.pub"), elsewhere.path("first.pub")).unwrap();
    log.run(&["rotate-key"]);
    let bundle = log.write([exec("culprit", "later")]).run(&["export", "culprit"]).stdout;
    assert!(
        ["neighbour", "private", &sandbox("neighbour").id]
            .iter()
            .all(|secret| !bundle.contains(secret))
    );
    let records = bundle
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["record"].clone());
    let wanted =
        log.lines().into_iter().filter(|line| line.contains("culprit") || line.contains("engine"));
    assert!(records.eq(wanted));

    fs::write(elsewhere.path("bundle"), bundle.replace('\n', "\r\n") + "\n").unwrap();
    let ran = elsewhere.run(&["verify", "bundle", "--key", "first.pub"]);
    assert!(ran.code == 0 && ran.stdout.contains("of culprit, 24 in all"), "{ran:?}");
    elsewhere.fill(1);
    assert_eq!(elsewhere.run(&["verify", "bundle", "--key", "keys/log.pub"]).code, 1);
}

#[test]
fn a_changed_bundle_fails() {
    let log = incident();
    let lines: Vec<String> =
        log.run(&["export", "--sandbox", "culprit"]).stdout.lines().map(Into::into).collect();
    let changes: [fn(&mut Vec<String>); 7] = [
        |lines| lines[3] = lines[3].replace("loot", "fine"),
        |lines| lines[3] = lines[3].replace(r#""proof":[""#, r#""proof":["A"#),
        |lines| lines[0] = lines[0].replace("time 20", "time 19"),
        |lines| lines[0] = lines[0].replace(r#""id":""#, r#""id":"0"#),
        |lines| lines[4] = lines[3].clone(),
        |lines| lines.swap(3, 4),
        |lines| _ = lines.pop(),
    ];
    for (case, change) in changes.into_iter().enumerate() {
        let mut changed = lines.clone();
        change(&mut changed);
        fs::write(log.path("bundle"), changed.join("\n")).unwrap();
        let ran = log.run(&["verify", "bundle"]);
        assert!(ran.code == 1 && ran.stdout.starts_with("tampered"), "case {case}: {ran:?}");
    }
    assert_eq!(log.run(&["verify", "log/checkpoint"]).code, 2);
}

#[test]
fn a_bundle_can_be_proven_against_a_checkpoint_that_was_kept_elsewhere() {
    let log = incident();
    fs::copy(log.path("log/checkpoint"), log.path("kept")).unwrap();
    log.write([exec("culprit", "later")]);
    let ran = log.run(&["export", "culprit", "--checkpoint", "kept", "-o", "bundle"]);
    assert!(ran.stderr.contains("does not cover them: 1"), "{ran:?}");
    assert_eq!(log.run(&["verify", "bundle", "--checkpoint", "kept"]).code, 0);
    assert_eq!(log.run(&["verify", "bundle", "--checkpoint", "log/checkpoint"]).code, 2);
}

#[test]
fn a_pruned_log_exports_and_a_changed_record_does_not() {
    let log = Log::new("segment_size = '4k'\nmax_size = '16k'\nsandbox_budget = '1m'");
    assert_eq!(log.fill(200).run(&["export", "agent-1", "-o", "bundle"]).code, 0);
    assert_eq!(log.run(&["verify", "bundle"]).code, 0);
    edit(&log.files(".jsonl")[1], |text| text.replace("file-", "life-"));
    let ran = log.run(&["export", "agent-1"]);
    assert!(ran.code == 1 && ran.stdout.is_empty() && ran.stderr.contains("log verify"), "{ran:?}");
}

#[test]
fn a_name_that_was_used_again_means_the_sandbox_that_tripped() {
    let log = Log::new("");
    let with_id = |id: &str, entry: Entry| {
        let sandbox = sidecar_core::model::SandboxRef { id: id.into(), ..sandbox("agent") };
        Entry { sandbox: Some(sandbox.into()), ..entry }
    };
    log.write([
        with_id("aa1", alert("agent", "critical", 1)),
        with_id("aa2", exec("agent", "innocent")),
    ]);
    let ran = log.run(&["export", "agent"]);
    assert!(!ran.stdout.contains("innocent") && ran.stderr.contains("this is aa1"), "{ran:?}");
    assert!(log.run(&["export", "aa2"]).stdout.contains("innocent"));
    assert_eq!([log.run(&["export", "aa"]).code, log.run(&["export", "nobody"]).code], [2, 2]);
}

#[test]
fn a_key_newer_than_the_bundle_gives_no_verdict_and_names_the_key_that_does() {
    let log = incident();
    let retired = format!("keys/retired-{}.pub", log.kept().key.unwrap().id());
    log.run(&["export", "culprit", "-o", "bundle"]);
    log.run(&["rotate-key"]);
    let ran = log.run(&["verify", "bundle", "--key", "keys/log.pub"]);
    assert!(ran.code == 2 && ran.stdout.is_empty(), "{ran:?}");
    assert!(["newer", "forged", &retired].iter().all(|word| ran.stderr.contains(word)), "{ran:?}");
    assert_eq!(log.run(&["verify", "bundle", "--key", &retired]).code, 0);
    edit(&log.path("bundle"), |text| text.replace("loot", "fine"));
    assert_eq!(log.run(&["verify", "bundle", "--key", "keys/log.pub"]).code, 1);
}

#[test]
fn a_bundle_signed_by_an_unrelated_key_of_the_same_name_never_passes() {
    let log = incident();
    let forger = Log::copy_of(log.state(), "");
    log.run(&["rotate-key"]);
    forger.run(&["rotate-key"]);
    let forged = forger.write([exec("culprit", "planted")]).run(&["export", "culprit"]).stdout;
    let [theirs, ours] = [&forger, &log].map(|log| log.kept().key.unwrap().to_string());
    for (bundle, code) in [(forged.clone(), 2), (forged.replacen(&theirs, &ours, 1), 1)] {
        fs::write(log.path("bundle"), bundle).unwrap();
        assert_eq!(log.run(&["verify", "bundle", "--key", "keys/log.pub"]).code, code);
    }
}

#[test]
fn tampering_elsewhere_in_the_log_fails_an_export_and_leaves_a_sound_bundle() {
    let log = Log::new("segment_size = '4k'");
    log.fill(40).write([exec("culprit", "loot")]);
    edit(&log.files(".jsonl")[0], |text| text.replace("file-", "life-"));
    let ran = log.run(&["export", "culprit", "-o", "bundle"]);
    assert!(ran.code == 1 && ran.stderr.contains("tampered"), "{ran:?}");
    assert_eq!(log.run(&["verify", "bundle"]).code, 0);
}

#[test]
fn a_report_and_an_export_say_when_the_sandboxs_early_records_were_pruned() {
    let log = Log::new("segment_size = '4k'\nmax_size = '16k'\nsandbox_budget = '1m'");
    let start = |name| entry(name, json!({ "kind": "sandbox", "event": "started" }));
    log.write([start("agent-1")]).fill(200).write([start("young")]);
    for (name, pruned) in [("agent-1", true), ("young", false)] {
        let (report, export) = (log.run(&["report", name]), log.run(&["export", name]));
        assert_eq!((report.code, export.code), (0, 0));
        assert_eq!(report.stdout.contains("Retention has pruned"), pruned, "{name}");
        assert_eq!(export.stderr.contains("retention has pruned"), pruned, "{name}");
    }
}
