//! The archive, against a real S3 server over TLS.

use std::fs;
use std::path::Path;

use sidecar::output::journal::{self, Checkpoint, Journal, Outside, PublicKey, Verdict};
use sidecar_tests::{wait_for, wait_until};

use crate::store::Store;
use crate::support::*;

/// Where the open segment begins.
fn closed_size(state: &Path) -> u64 {
    let names = fs::read_dir(state.join("log"))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    names.filter_map(|name| name.strip_suffix(".jsonl")?.parse().ok()).max().unwrap()
}

fn append(journal: &Journal, count: usize) {
    execs(count).for_each(|exec| journal.append(exec));
    journal.flush();
}

fn wait_until_archived(journal: &Journal, state: &Path) {
    wait_until("the archive to catch up", || {
        journal.stats().archived_size == Some(closed_size(state))
    });
}

fn failure(journal: &Journal, text: &str) -> String {
    wait_for(text, || journal.stats().archive_error.filter(|error| error.contains(text)))
}

#[test]
fn the_archive_resumes_after_outages_and_restarts_and_verifies_as_a_log() {
    let mut store = Store::new();
    let (state, table) = (store.files.path().join("state"), store.table("logs/hosts", ""));
    let journal = open(&state, &table);
    let key = PublicKey::read(&state.join("keys/log.pub")).unwrap();
    append(&journal, 100);
    failure(&journal, "refused");
    assert!(journal.stats().healthy(), "an outage of the archive is not one of the log");

    store.start();
    // This server also makes a bucket for the first object that is put in it.
    assert!(matches!(store.request("PUT", "logs", &[]).0, 200 | 409));
    wait_until_archived(&journal, &state);
    store.freeze(true);
    append(&journal, 100);
    journal.close().unwrap();
    store.freeze(false);

    // Even when it has lost its place, the daemon does not put a changed segment over the archived one.
    journal::rotate_key(&state).unwrap();
    fs::remove_file(state.join("log/archived")).unwrap();
    fs::write(state.join("log/0000000000000000.jsonl"), "forged\n").unwrap();
    let journal = open(&state, &table);
    append(&journal, 100);
    wait_until_archived(&journal, &state);
    journal.close().unwrap();

    let folder = format!("hosts/{}/", key.origin().strip_prefix("sidecar/").unwrap());
    let download = || {
        for name in store.keys("logs") {
            let (_, body) = store.request("GET", &format!("logs/{name}"), &[]);
            store.files.write(&format!("copy/{}", name.strip_prefix(&folder).unwrap()), body);
        }
    };
    let copy = store.files.path().join("copy");
    wait_until("the last checkpoint", || {
        store.keys("logs").contains(&format!("{folder}checkpoints/{:016}.checkpoint", 301))
    });
    download();
    let found =
        journal::verify_against(&copy, &Outside { key: Some(key), checkpoints: Vec::new() })
            .unwrap();
    assert_eq!((found.verdict, found.records), (Verdict::Intact, closed_size(&state)), "{found}");
    let newest = Checkpoint::read(&copy.join("checkpoints/0000000000000301.checkpoint")).unwrap();
    let found =
        journal::verify_against(&state, &Outside { key: None, checkpoints: vec![newest] }).unwrap();
    assert_eq!((found.first_bad, found.outside_matched), (Some(0), vec![301]));
}

#[test]
fn locked_objects_cannot_be_deleted_and_a_store_that_refuses_says_why() {
    let mut store = Store::new();
    store.start();
    assert_eq!(
        store.request("PUT", "locked", &["--header", "x-amz-bucket-object-lock-enabled: true"]).0,
        200
    );
    assert_eq!(store.request("PUT", "plain", &[]).0, 200);
    let (state, lock) =
        (store.files.path().join("state"), "lock_for = '1h'\nlock_mode = 'compliance'");

    let journal = open(&state, &store.table("plain", lock));
    append(&journal, 50);
    failure(&journal, "made with Object Lock");
    assert_eq!(store.keys("plain"), [""; 0]);
    journal.close().unwrap();

    let credentials = fs::read_to_string(store.files.join("credentials")).unwrap();
    store.files.write("credentials", credentials.replace("real", "right"));
    let journal = open(&state, &store.table("locked", lock));
    assert!(!failure(&journal, "SignatureDoesNotMatch").contains("secret"));
    store.files.write("credentials", credentials);
    wait_until_archived(&journal, &state);

    let segment = store.keys("locked").into_iter().find(|key| key.ends_with(".jsonl")).unwrap();
    let (_, answer) = store.request("GET", &format!("locked/{segment}"), &["--include"]);
    let header = |name: &str| {
        let mut headers = answer.lines().filter_map(|line| line.split_once(": "));
        headers
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .unwrap_or_else(|| panic!("{answer}"))
            .1
    };
    assert_eq!(header("x-amz-object-lock-mode"), "COMPLIANCE");
    let until: jiff::Timestamp = header("x-amz-object-lock-retain-until-date").parse().unwrap();
    assert!((3000..=3600).contains(&until.duration_since(jiff::Timestamp::now()).as_secs()));
    let version = format!("locked/{segment}?versionId={}", header("x-amz-version-id"));
    let (status, refusal) = store.request("DELETE", &version, &[]);
    assert!(status == 403 && refusal.contains("AccessDenied"), "{refusal}");
    assert_eq!(store.request("GET", &version, &[]).0, 200);
}

#[test]
fn what_is_pruned_before_it_could_be_archived_is_a_gap() {
    let store = Store::new();
    let state = store.files.path().join("state");
    write(
        &state,
        &format!("max_size = '32k'\nsandbox_budget = '1m'\n{}", store.table("logs", "")),
        execs(300),
    );
    let pruned = journal::verify(&state).unwrap().pruned;
    let gap = records(&state, "gap").pop().unwrap();
    assert!(
        gap.summary()
            .ends_with(&format!("to {} were pruned before they could be archived.", pruned - 1)),
        "{gap:?}"
    );
}
