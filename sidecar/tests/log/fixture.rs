//! Version 1 of the stored formats, which every later release must read.

use std::path::Path;

use sidecar::output::journal::read::Record;

use crate::support::*;

fn fixture() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/log/v1"))
}

#[test]
fn a_version_1_log_verifies_and_every_kind_in_it_is_understood() {
    let log = Log::copy_of(fixture(), "");
    let first_key = fixture().join("first.pub");
    let ran = log.run(&["verify", "--key", first_key.to_str().unwrap()]);
    assert!(ran.code == 0 && ran.stdout.starts_with("intact"), "{ran:?}");
    let records = log.lines().into_iter().map(|line| Record::parse(line.as_bytes()).unwrap());
    let mut kinds: Vec<String> =
        records.filter(|record| record.body().is_some()).map(|record| record.kind).collect();
    kinds.sort();
    kinds.dedup();
    assert_eq!(
        kinds,
        [
            "alert", "connect", "daemon", "dns", "exec", "gap", "listen", "open", "response",
            "sandbox"
        ]
    );
}

#[test]
fn a_version_1_bundle_verifies() {
    let [bundle, key] = ["incident.bundle", "first.pub"].map(|name| fixture().join(name));
    let ran =
        Log::new("").run(&["verify", bundle.to_str().unwrap(), "--key", key.to_str().unwrap()]);
    assert!(ran.code == 0 && ran.stdout.starts_with("intact"), "{ran:?}");
}
