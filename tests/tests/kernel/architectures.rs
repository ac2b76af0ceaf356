//! What each architecture does in its own way, and must look the same on all.

use serde_json::json;
use sidecar_tests::*;

use crate::sandboxes;

#[test]
fn an_exec_between_64_and_32_bits_counts_as_an_exec() {
    for sandbox in sandboxes("plain", "widths") {
        let [wide, narrow] = [workload(), workload32()].map(|path| path.display().to_string());
        // The last of the three programs has no steps.
        sandbox.cgroup.run(&["exec", &narrow, "exec", &wide]).expect_code(200);
        let ended = sandbox.end();
        assert_eq!([&ended["syscalls"]["execve"], &ended["totals"]["execs"]], [3, 3], "{ended}");
    }
}

#[test]
fn rules_on_old_calls_match_what_the_c_library_does_for_them() {
    for sandbox in sandboxes("old", "calls") {
        let [file, moved, folder] =
            [sandbox.file("file"), sandbox.path("moved"), sandbox.path("folder")];
        sandbox.cgroup.run(&["mkdir", &folder, "+", "rename", &file, &moved]).success();
        sandbox.cgroup.run(&["unlink", &moved]).success();
        for rule in ["mkdir", "rename", "unlink"] {
            sandbox.hits(1, json!({"rule": rule}));
        }
        sandbox.cgroup.run(&["rmdir", &folder]).expect_code(Output::KILLED);
        sandbox.hits(1, json!({"rule": "rmdir", "enforcement": "killed"}));
        sandbox.hits(1, json!({"rule": "unlink"}));
    }
}

#[test]
fn a_rule_on_new_processes_leaves_threads_alone() {
    for sandbox in sandboxes("old", "forks") {
        // With `CLONE_THREAD` alone the call fails, which a rule does not mind.
        sandbox.cgroup.run(&["syscall", "clone", "1", "65536"]).success();
        sandbox.cgroup.run(&["fork", "1"]).expect_code(Output::KILLED);
        sandbox.hits(1, json!({"rule": "fork", "syscall": "clone:process"}));
    }
}
