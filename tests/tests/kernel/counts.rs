//! Known workloads give exact counts.

use serde_json::json;
use sidecar_tests::*;

use crate::sandboxes;

#[test]
fn n_calls_in_are_n_counted() {
    for sandbox in sandboxes("watched", "counts") {
        let file = sandbox.file("file");
        sandbox
            .cgroup
            .run(&[
                "syscall", "getppid", "12345", "+", "opens", &file, "321", "+", "syscall", "lseek",
                "77", "999",
            ])
            .success();
        sandbox.cgroup.command(workload32()).args(["getppid", "55"]).run().success();
        let ended = sandbox.end();
        assert!(
            contains(&ended, &json!({"syscalls": {"getppid": 12400, "lseek": 77, "execve": 2}})),
            "{ended}"
        );
        assert!(
            contains(&ended["totals"], &json!({"opens": 321, "execs": 2, "writes": 0, "forks": 0})),
            "{ended}"
        );
        assert!(ended["totals"]["failed_calls"].as_u64() >= Some(77));
        let calls: u64 = ended["syscalls"]
            .as_object()
            .unwrap()
            .values()
            .filter_map(|count| count.as_u64())
            .sum();
        assert_eq!(ended["totals"]["syscalls"], calls);
    }
}

#[test]
fn forks_writes_and_deletes_are_counted_once_each() {
    for sandbox in sandboxes("watched", "changes") {
        let folder = sandbox.path("folder");
        sandbox
            .cgroup
            .run(&["make-files", &folder, "40", "+", "remove-all", &folder, "+", "fork", "7"])
            .success();
        let ended = sandbox.end();
        assert!(contains(&ended["totals"], &json!({"writes": 40, "deletes": 40})), "{ended}");
        let forks: u64 = ["clone", "clone3", "fork"]
            .iter()
            .filter_map(|call| ended["syscalls"][call].as_u64())
            .sum();
        assert!(forks >= 7 && ended["totals"]["forks"] == forks, "{ended}");
    }
}

#[test]
fn an_exec_is_logged_with_its_arguments_and_parent_and_without_its_secrets() {
    for sandbox in sandboxes("watched", "exec") {
        let mut process = sandbox.cgroup.start(&["print", "--password=hunter2hunter2"]);
        process.wait();
        let exec = sandbox.record(json!({"kind": "exec", "path": workload(), "process": {"pid": process.pid(), "ppid": std::process::id()}}));
        assert_eq!(exec["process"]["argv"][1], "print");
        assert!(!exec.to_string().contains("hunter2"), "{exec}");
    }
}

#[test]
fn cpu_memory_tasks_and_disk_writes_are_read_from_the_cgroup() {
    for sandbox in sandboxes("watched", "resources") {
        let disk = tempfile::tempdir_in("/var/tmp").unwrap();
        let file = disk.path().join("file").display().to_string();
        let steps = [
            "fork", "4", "+", "allocate", "50000000", "+", "write", &file, "8000000", "+", "spin",
            "0.5", "+", "sleep", "600",
        ];
        let _process = sandbox.cgroup.start(&steps);
        wait_until("the figures", || {
            let totals = sandbox.status()["totals"].take();
            let least = [("tasks", 5.0), ("memory", 50e6), ("disk_written", 8e6), ("cpu", 0.01)];
            least.iter().all(|&(signal, least)| totals[signal].as_f64() >= Some(least))
        });
        assert!(sandbox.status()["totals"]["memory"].as_f64() < Some(80e6));
    }
}

#[test]
fn a_child_cgroup_is_charged_to_the_sandbox_above_it() {
    for sandbox in sandboxes("watched", "children") {
        // A name like a container's must not make it a sandbox of its own.
        let child = format!("{}/a/{}", sandbox.cgroup.path(), "c".repeat(64));
        std::fs::create_dir_all(&child).unwrap();
        let file = sandbox.file("seen/file");
        sandbox
            .cgroup
            .run(&[
                "create",
                &format!("{child}/cgroup.procs"),
                "0",
                "+",
                "syscall",
                "getppid",
                "100",
                "+",
                "read",
                &file,
            ])
            .success();
        sandbox.hits(1, json!({"rule": "seen"}));
        assert_eq!(sandbox.end()["syscalls"]["getppid"], 100);
    }
}
