//! What `diff` shows, and what `undo` gives back.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::rig::{Rig, config};

fn change<'a>(diff: &'a Value, inside: &str) -> &'a Value {
    let mut changes = diff["changes"].as_array().unwrap().iter();
    changes.find(|change| change["inside"] == inside).unwrap_or_else(|| panic!("{inside}: {diff}"))
}

#[test]
fn a_first_program_that_wipes_its_mount_is_undone_after_its_container_is_gone() {
    let rig = Rig::start("snapshot = true\non_critical = 'none'");
    let before = rig.project.state();
    let wipe = ["rm", "-rf", "src", ".git", "empty", "link", "my notes"];
    rig.container("agent").flags(&["--rm"]).run(&wipe).success();
    assert_eq!(rig.project.sh("ls -A"), "");

    let diff = rig.daemon.run(&["diff", "agent", "--json"]).json();
    let main = change(&diff, "/work/src/main.py");
    assert_eq!(
        (&main["change"], &main["path"]),
        (&json!("deleted"), &json!(rig.project.path() + "/src/main.py"))
    );
    assert!(main["command"]["line"].as_str().unwrap().starts_with("rm -rf src"), "{main}");
    let plan = rig.daemon.run(&["undo", "agent", "--dry-run"]).success();
    assert!(plan.contains("src/9.txt") && plan.contains("restores 38 paths"), "{plan}");
    assert!(rig.daemon.run(&["undo", "agent"]).expect_code(1).stderr.contains("add --yes"));
    assert_eq!(rig.project.sh("ls -A"), "");

    let done = rig.daemon.run(&["undo", "agent", "--yes", "--json"]).json();
    assert_eq!(rig.project.state(), before);
    let logged = rig.daemon.wait_for_record(json!({"kind": "undo", "event": "ended"}));
    assert!(
        contains(&logged, &json!({"restored": 38, "failed": 0, "sandbox": {"name": "agent"}})),
        "{logged}"
    );
    assert!(rig.daemon.run(&["undo", "agent"]).success().contains("nothing to undo"));

    let saved = done["outcome"]["saved"].as_str().unwrap();
    rig.daemon.run(&["undo", "agent", "--snapshot", saved, "--yes"]).success();
    assert_eq!(rig.project.sh("ls -A"), "");
    assert_eq!(
        fs::metadata(rig.daemon.state_dir().join("snapshots")).unwrap().mode() & 0o777,
        0o700
    );
}

#[test]
fn each_change_names_its_command_and_contents_are_shown_only_on_request() {
    let rig = Rig::start("snapshot = true");
    let agent = rig.container("agent").idle();
    agent.exec(&["sed", "-i", "s/1/6*7/", "src/main.py"]).success();
    agent.exec(&["sh", "-c", "printf 'a\\033[2Jb\\n' > \"$(printf 'new\\033[2J')\""]).success();
    agent.exec(&["chmod", "600", "src/2.txt"]).success();

    let listed = rig.daemon.run(&["diff", "agent"]).success();
    for wanted in ["1 created, 2 changed, 0 deleted", "main.py  by `sed -i", "2.txt (mode)"] {
        assert!(listed.contains(wanted), "{wanted} in {listed}");
    }
    let patch = rig.daemon.run(&["diff", "agent", "--patch"]).success();
    assert!(patch.contains("\n-print(1)\n+print(6*7)") && !patch.contains('\x1b'), "{patch}");
    let report = rig.daemon.run(&["log", "report", "agent"]).success();
    assert!(report.contains("1 created, 2 changed") && report.contains("by `sed -i"), "{report}");
    assert!(![listed, report, rig.daemon.log_lines().concat()].concat().contains("print("));

    // Between turns.
    let second = rig.daemon.run(&["snapshot", "agent", "--json"]).json();
    assert!(
        second["state"] == "complete" && second["bytes_added"].as_u64() < second["bytes"].as_u64(),
        "{second}"
    );
    assert_eq!(rig.snapshot("agent")["id"], second["id"]);
    agent.exec(&["rm", "src/3.txt", "src/4.txt"]).success();
    rig.daemon.run(&["pause", "agent"]).success();
    rig.daemon.run(&["undo", "agent", "/work/src/3.txt", "--yes"]).success();
    assert_eq!(
        rig.project.sh("cat src/3.txt src/main.py; ls src/4.txt 2>&- || true"),
        "3\nprint(6*7)"
    );
    rig.daemon.run(&["undo", "agent", "--snapshot=first", "--yes"]).success();
    assert_eq!(rig.project.sh("cat src/4.txt src/main.py; ls | wc -l"), "4\nprint(1)\n4");
    assert!(rig.daemon.run(&["diff", "agent", "/etc"]).expect_code(2).stderr.contains("is not in"));
    assert!(
        rig.daemon.run(&["undo", "agent", "src/nope"]).expect_code(2).stderr.contains("neither")
    );
    assert!(rig.daemon.records(json!({"kind": "alert", "level": "warning"})).is_empty());
}

#[test]
fn later_changes_are_named_and_left_even_with_no_daemon() {
    let mut rig = Rig::start("snapshot = true");
    rig.container("agent")
        .run(&["sh", "-c", "rm src/1.txt; echo bad > src/2.txt; echo bad > src/3.txt"])
        .success();
    rig.daemon.run(&["diff", "agent"]).success();
    rig.project.sh("echo mine > src/3.txt; echo mine > mine; rm src/4.txt");
    rig.daemon.stop();

    let done = rig.daemon.run(&["undo", "agent", "--yes"]).success();
    for path in ["src/3.txt", "mine", "src/4.txt"] {
        assert!(done.contains(&format!("{path}: it changed after the sandbox stopped")), "{done}");
    }
    assert_eq!(rig.project.sh("cat src/[1-4].txt mine"), "1\n2\nmine\nmine");
    rig.daemon.run(&["undo", "agent", "--yes", "--include-later"]).success();
    assert_eq!(rig.project.sh("cat src/[1-4].txt; ls mine 2>&- || true"), "1\n2\n3\n4");
    assert_eq!(rig.daemon.records(json!({"kind": "undo", "event": "ended"})).len(), 2);
    rig.daemon.run(&["log", "verify"]).success();
}

#[test]
fn a_restart_of_the_daemon_keeps_the_snapshot_and_an_unseen_end_costs_nobodys_edits() {
    let mut rig = Rig::start("snapshot = true");
    let agent = rig.container("agent").idle();
    agent.exec(&["rm", "src/1.txt"]).success();
    let first = rig.snapshot("agent");
    rig.daemon.crash();
    rig.daemon.restart();
    wait_until("the same snapshot", || rig.snapshot("agent")["id"] == first["id"]);
    assert_eq!(rig.stored(), ["agent"]);

    rig.daemon.stop();
    rig.engine.docker(&["kill", "agent"]).success();
    rig.project.sh("echo mine > src/2.txt");
    let done = rig.daemon.run(&["undo", "agent", "--yes"]).expect_code(0);
    assert!(done.stderr.contains("no daemon saw agent end"), "{done:?}");
    assert_eq!(rig.project.sh("cat src/[12].txt"), "1\nmine");
}

#[test]
fn edits_during_a_pause_or_between_runs_stay_and_a_reused_name_means_its_last_sandbox() {
    let rig = Rig::start("snapshot = true");
    let edit = |name: &str| {
        rig.daemon.run(&["diff", "agent"]).success();
        rig.project.sh(&format!("echo mine > {name}; sleep 0.05"));
    };
    let agent = rig.container("agent").idle();
    agent.exec(&["rm", "src/1.txt"]).success();
    rig.daemon.run(&["pause", "agent"]).success();
    edit("paused");
    rig.daemon.run(&["resume", "agent"]).success();
    agent.exec(&["touch", "its"]).success();
    rig.engine.docker(&["kill", "agent"]).success();
    edit("stopped");
    rig.engine.docker(&["start", "agent"]).success();
    agent.exec(&["touch", "its too"]).success();
    rig.engine.docker(&["rm", "--force", "agent"]).success();
    rig.daemon.run(&["undo", "agent", "--snapshot=first", "--yes"]).success();
    assert_eq!(
        rig.project.sh("cat src/1.txt paused stopped; ls its* 2>&- || true"),
        "1\nmine\nmine"
    );

    rig.daemon.write_config(&config(""));
    rig.daemon.run(&["reload"]).success();
    rig.container("agent").run(&["rm", "src/2.txt"]).success();
    assert!(
        rig.daemon
            .run(&["undo", "agent", "--yes"])
            .expect_code(2)
            .stderr
            .contains("an earlier one has")
    );
}
