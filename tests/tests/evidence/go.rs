//! Go's `sumdb/note` and `sumdb/tlog` as an independent verifier.

use std::fs;
use std::process::Command;

use sidecar_tests::{Daemon, Run};

use crate::support::*;

#[test]
fn gos_sumdb_packages_accept_our_checkpoints_and_proofs_and_no_changed_ones() {
    let daemon = Daemon::new();
    let (state, files) = (daemon.state_dir(), daemon.files());
    let [program, key, bundle] = ["outside", "first.pub", "bundle"].map(|name| files.join(name));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/evidence/outside/main.go");
    let debian = [("GO111MODULE", "off"), ("GOPATH", "/usr/share/gocode"), ("CGO_ENABLED", "0")];
    Command::new("go").args(["build", "-o", &program, source]).envs(debian).run().success();
    let outside = |what: &str, path: &str| Command::new(&program).args([what, &key, path]).run();

    write(&state, "segment_size = '8k'", execs(100));
    fs::copy(state.join("keys/log.pub"), &key).unwrap();
    daemon.run(&["log", "rotate-key"]).success();
    write(&state, "segment_size = '8k'", execs(200));
    let checked = outside("log", &files.join("state")).success();
    assert!(checked.starts_with("301 records"), "{checked}");
    daemon.run(&["log", "export", "b", "--output", &bundle]).success();
    assert_eq!(outside("bundle", &bundle).success(), "100 proofs");

    let change = |path: &str, from, to| {
        fs::write(path, fs::read_to_string(path).unwrap().replacen(from, to, 1)).unwrap()
    };
    change(&bundle, "/usr/bin/cat", "/usr/bin/dog");
    assert!(
        outside("bundle", &bundle).expect_code(1).stderr.contains("invalid transparency proof")
    );
    change(&files.join("state/log/checkpoint"), "first 0", "first 1");
    assert!(
        outside("log", &files.join("state")).expect_code(1).stderr.contains("invalid signature")
    );
}
