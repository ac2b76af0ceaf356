//! The limits that the kernel keeps, and those that depend on which kind of cgroups the host has.

use std::net::UdpSocket;

use serde_json::json;

use crate::{Sandbox, sandboxes};

fn assert_trips(sandbox: &Sandbox, limit: &str) {
    let alert = sandbox.record(json!({"rule": limit, "level": "critical"}));
    sandbox.record(json!({"action": "pause", "outcome": "done", "alert": alert["seq"]}));
    assert!(sandbox.cgroup.is_frozen());
}

#[test]
fn runaway_forking_is_held_at_the_task_limit() {
    for sandbox in sandboxes("limited", "forks") {
        let _process = sandbox.cgroup.start(&["fork", "forever"]);
        assert_trips(&sandbox, "limit.tasks");
        let tasks = sandbox.cgroup.read("cgroup.procs").lines().count();
        assert!((21..=23).contains(&tasks), "{tasks} tasks");
    }
}

#[test]
fn passing_the_memory_limit_trips() {
    for sandbox in sandboxes("limited", "memory") {
        let _process = sandbox.cgroup.start(&["allocate", "90000000", "+", "sleep", "600"]);
        assert_trips(&sandbox, "limit.memory");
    }
}

#[test]
fn passing_the_disk_limit_trips() {
    for sandbox in sandboxes("limited", "disk") {
        let disk = tempfile::tempdir_in("/var/tmp").unwrap();
        let _process = sandbox.cgroup.start(&[
            "write",
            &disk.path().join("file").display().to_string(),
            "20000000",
            "+",
            "sleep",
            "600",
        ]);
        assert_trips(&sandbox, "limit.disk_written");
    }
}

#[test]
fn the_network_is_cut_at_the_limit_on_bytes_sent() {
    for sandbox in sandboxes("limited", "upload") {
        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap().to_string();
        let mut steps = vec!["try", "udp"];
        steps.extend([address.as_str(); 100].into_iter().chain([
            "send=60000",
            "+",
            "sleep",
            "600",
        ]));
        let _process = sandbox.cgroup.start(&steps);
        assert_trips(&sandbox, "limit.bytes_sent");
        assert_eq!(sandbox.end()["totals"]["bytes_out"], 18 * 60000);
    }
}
