//! Exits, changes to files and edits from outside reach the daemon on every tier and kernel.

use super::*;

#[test]
fn a_commands_record_has_its_status_and_the_changes_that_were_not_refused() {
    for sandbox in sandboxes("watched", "command") {
        let [edited, gone, old] = ["edited", "gone", "old"].map(|name| sandbox.file(name));
        let [made, moved, frozen] = ["made", "moved", "frozen/x"].map(|name| sandbox.path(name));
        sandbox.file("frozen/other");
        sandbox.denied(&[
            "create", &made, "+", "truncate", &edited, "+", "unlink", &gone, "+", "rename", &old,
            &moved, "+", "create", &frozen,
        ]);
        let record = sandbox.record(json!({"kind": "command"}));
        let (status, created) = match sandbox.refuses {
            true => (json!({"exit_code": libc::EPERM}), json!([made, moved])),
            false => (json!({"signal": libc::SIGKILL}), json!([frozen, made, moved])),
        };
        let files =
            json!({"files": {"created": created, "changed": [edited], "deleted": [gone, old]}});
        assert!(contains(&record, &status) && contains(&record, &files), "{record}");

        sandbox.file("heap/0");
        sandbox.cgroup.run(&["make-files", &sandbox.path("heap"), "2000"]).success();
        sandbox
            .record(json!({"exit_code": 0, "files": {"counts": {"created": 1999, "changed": 1}}}));
    }
}

#[test]
fn an_edit_from_outside_ends_a_loop() {
    for sandbox in sandboxes("plain", "edit") {
        let (source, missing) = (sandbox.file("source"), sandbox.path("missing"));
        let step = || _ = sandbox.cgroup.run(&["read", &source, "+", "read", &missing]);
        let rounds = || sandbox.status()["loop"]["rounds"].as_u64();
        (0..3).for_each(|_| step());
        wait_until("the third round", || rounds() == Some(3));
        // The probes learn of the loop at the next sample.
        wait_until("the loop to end", || {
            std::thread::sleep(std::time::Duration::from_millis(400));
            sandbox.file("source");
            step();
            rounds().is_none()
        });
    }
}
