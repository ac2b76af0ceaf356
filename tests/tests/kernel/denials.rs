//! What `deny` does to each kind of act, on each tier.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::json;
use sidecar_tests::*;

use crate::sandboxes;

#[test]
fn a_denied_read_yields_no_byte() {
    for sandbox in sandboxes("watched", "read") {
        let (key, link) = (sandbox.file("vault/secrets/key"), sandbox.path("link"));
        symlink(&key, &link).unwrap();
        for path in [&key, &link] {
            assert!(!sandbox.denied(&["read", path]).stdout.contains("contents"));
        }
        let old = sandbox.cgroup.command(workload32()).args(["read", &key]).run();
        assert!(old.code != 0 && old.stdout.is_empty());
        sandbox
            .hits(3, json!({"rule": "secrets", "path": key, "enforcement": sandbox.enforcement()}));
        assert_eq!(
            sandbox.cgroup.run(&["read", &sandbox.file("vault/other")]).success(),
            "contents"
        );
        assert_eq!(
            std::process::Command::new(workload()).args(["read", &key]).run().success(),
            "contents"
        );
    }
}

#[test]
fn a_watched_file_cannot_be_given_another_name() {
    for sandbox in sandboxes("watched", "names-anew") {
        let key = sandbox.file("vault/secrets/key");
        let (alias, moved) = (sandbox.path("alias"), sandbox.path("moved"));
        sandbox.denied(&["link", &key, &alias, "+", "read", &alias]);
        sandbox.denied(&[
            "rename",
            &sandbox.path("vault"),
            &moved,
            "+",
            "read",
            &format!("{moved}/secrets/key"),
        ]);
        sandbox.hits(2, json!({"rule": "secrets", "enforcement": sandbox.enforcement()}));
        assert_eq!([&alias, &moved].map(|path| Path::new(path).exists()), [!sandbox.refuses; 2]);
        if !sandbox.refuses {
            sandbox.denied(&["read", &alias]);
            sandbox.denied(&["read", &format!("{moved}/secrets/key")]);
        }
        sandbox.file("plain/file");
        sandbox.cgroup.run(&["rename", &sandbox.path("plain"), &sandbox.path("renamed")]).success();
    }
}

#[test]
fn a_denied_change_is_refused_or_its_process_is_killed() {
    for sandbox in sandboxes("watched", "write") {
        let (old, outside) = (sandbox.file("frozen/old"), sandbox.file("outside"));
        assert_eq!(sandbox.cgroup.run(&["read", &old]).success(), "contents");
        let new = ["file", "folder", "link", "symlink", "moved"]
            .map(|name| sandbox.path(&format!("frozen/{name}")));
        sandbox.denied(&["create", &new[0], "text"]);
        sandbox.denied(&["mkdir", &new[1]]);
        sandbox.denied(&["link", &outside, &new[2]]);
        sandbox.denied(&["symlink", "/", &new[3]]);
        sandbox.denied(&["rename", &outside, &new[4]]);
        sandbox.denied(&["truncate", &old]);
        sandbox.hits(6, json!({"rule": "frozen", "enforcement": sandbox.enforcement()}));
        assert_eq!(new.each_ref().map(|path| Path::new(path).exists()), [!sandbox.refuses; 5]);
        assert_eq!(
            fs::read_to_string(&old).unwrap(),
            if sandbox.refuses { "contents" } else { "" }
        );
        assert_eq!(fs::read_to_string(&new[0]).unwrap_or_default(), "");
    }
}

#[test]
fn deleting_a_protected_folder_loses_no_file_or_one_for_each_thread() {
    for sandbox in sandboxes("watched", "delete") {
        let (folder, one) = (sandbox.path("kept"), sandbox.file("kept/one"));
        let spelled = format!("{folder}/../kept//one");
        assert_ne!(sandbox.cgroup.command(workload32()).args(["unlink", &spelled]).run().code, 0);
        assert_eq!(fs::remove_file(&one).is_ok(), sandbox.refuses);
        sandbox.hits(1, json!({"rule": "kept", "path": one, "resolved": sandbox.refuses}));

        std::process::Command::new(workload())
            .args(["make-files", &folder, "8000"])
            .run()
            .success();
        sandbox.denied(&["remove-all", &folder, "threads=4"]);
        let left = fs::read_dir(&folder).unwrap().count();
        assert!(
            if sandbox.refuses { left == 8000 } else { (7996..8000).contains(&left) },
            "{left} are left"
        );
    }
}

#[test]
fn a_denied_program_or_script_never_runs() {
    for sandbox in sandboxes("watched", "programs") {
        let (script, program, link) =
            (sandbox.file("tools/script"), sandbox.path("tools/program"), sandbox.path("link"));
        fs::write(&script, "#!/bin/sh\necho ran\n").unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        std::process::Command::new("cp").arg(workload()).arg(&program).run().success();
        symlink(&program, &link).unwrap();
        let script_link = sandbox.path("script-link");
        symlink(&script, &script_link).unwrap();
        for path in [&program, &link, &script, &script_link] {
            assert!(!sandbox.denied(&["exec", path, "print", "ran"]).stdout.contains("ran"));
        }
        sandbox.hits(4, json!({"rule": "tools", "enforcement": sandbox.enforcement()}));
    }
}

#[test]
fn a_denied_command_line_never_runs_under_any_spelling() {
    for sandbox in sandboxes("watched", "lines") {
        let (script, link) = (sandbox.file("deploy"), sandbox.path("link"));
        fs::write(&script, "#!/bin/sh -e\necho ran\n").unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        symlink(workload(), &link).unwrap();
        let long = format!("--force{}", "x".repeat(5000));
        let denied: [&[&str]; 4] = [
            &["print", "a/b\n--force"],
            &["print", &long],
            &["exec", &link, "print", "--force"],
            &["exec", &script, "now"],
        ];
        for steps in denied {
            assert_eq!(sandbox.cgroup.run(steps).expect_code(Output::KILLED).stdout, "");
        }
        sandbox.cgroup.run(&["print", "--force --dry-run"]).success();
        sandbox.cgroup.run(&["print", &"x".repeat(5000)]).success();
        assert_eq!(sandbox.cgroup.run(&["exec", &script, "later"]).success().trim(), "ran");
        let alerts = sandbox.hits(4, json!({"rule": "lines", "enforcement": "killed"}));
        let says = |alert: &serde_json::Value| alert["message"].to_string().contains("deploy now`");
        assert!(alerts.iter().any(says), "{alerts:#?}");
    }
}

#[test]
fn a_denied_syscall_completes_and_its_process_is_killed() {
    for sandbox in sandboxes("watched", "syscall") {
        let output = sandbox
            .cgroup
            .run(&["syscall", "sched_getscheduler", "1000", "+", "print", "after"])
            .expect_code(Output::KILLED);
        assert_eq!(output.stdout, "");
        sandbox.hits(
            1,
            json!({"rule": "calls", "syscall": "sched_getscheduler", "enforcement": "killed"}),
        );
    }
}

#[test]
fn a_counted_rule_denies_from_its_third_hit() {
    for sandbox in sandboxes("watched", "counted") {
        let file = sandbox.file("rationed/file");
        sandbox.cgroup.run(&["read", &file, "+", "read", &file]).success();
        sandbox.denied(&["read", &file]);
        sandbox.hits(1, json!({"rule": "third"}));
    }
}

#[test]
fn a_critical_act_is_held_paused_and_goes_on_after_a_resume() {
    for sandbox in sandboxes("watched", "hold") {
        let mut process = sandbox.cgroup.start(&["read", &sandbox.file("alarm/file")]);
        let alert = sandbox.record(json!({"rule": "alarm", "level": "critical"}));
        sandbox.record(
            json!({"action": "pause", "outcome": "done", "means": "cgroup", "alert": alert["seq"]}),
        );
        assert!(sandbox.cgroup.is_frozen());
        assert_eq!(process.stdout(), "");
        sandbox.daemon.run(&["resume", sandbox.cgroup.name()]).success();
        assert_eq!(process.wait().success(), "contents");
        assert_eq!(sandbox.status()["breaker"], "half_open");
    }
}

#[test]
fn a_mass_delete_is_held_at_its_threshold() {
    for sandbox in sandboxes("watched", "purge") {
        let folder = sandbox.path("many");
        std::process::Command::new(workload()).args(["make-files", &folder, "500"]).run().success();
        let _process = sandbox.cgroup.start(&["remove-all", &folder]);
        sandbox.record(json!({"action": "pause", "outcome": "done"}));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 480);
    }
}
