//! The real runsc, under Docker.
//!
//! It passes sockets through to the container's network namespace, since Debian's runsc takes every namespace of a
//! recent kernel for the host's, and refuses to start its own stack there.

use std::fs;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::conformance::{assert_done_by, conform, status_of};
use crate::docker::{Docker, engine_table};

/// An engine with the runtimes `traced` and `untraced`, and the `[daemon]` table that receives from the first.
fn engine(files: &Scratch) -> (Engine, String) {
    let settings = format!("[daemon]\ngvisor_socket = '{}'\n", files.join("gvisor.sock"));
    let session = Daemon::new().config(&settings).run(&["gvisor-config"]).success();
    let session = format!("--pod-init-config={}", files.write("session.json", session));
    let runsc = |arguments: &[&str]| json!({"path": installed("runsc"), "runtimeArgs": arguments});
    let runtimes = json!({"traced": runsc(&["--network=host", &session]), "untraced": runsc(&["--network=host"])});
    (Engine::with_runtimes(runtimes), settings)
}

#[test]
fn gvisor_conforms() {
    let files = Scratch::new();
    let (engine, settings) = engine(&files);
    let daemon =
        conform(&Docker { engine, runtime: "traced", settings }, json!({"files": "reported"}));
    // A trace does not come back after the daemon that it began with.
    daemon
        .wait_for_record(json!({"kind": "gap", "lost": "trace", "sandbox": {"name": "neighbour"}}));
}

const RULES: &str = r#"
[[profile]]
name = "agent"
match = {}
limits = { bytes_sent = "4MiB", tasks = 8 }
rule = [
    { name = "secrets", open = "/etc/passwd", level = "critical", deny = true },
    { name = "no-cat", exec = "/bin/cat" },
    { name = "no-ppid", syscall = "getppid" },
    { name = "no-discard", connect = "*:9" },
    { name = "only-known-hosts", connect = "*", except = "api.example.com" },
    { name = "only-known-programs", exec = "/**", except = "/bin/*", deny = true },
    { name = "runtimes-own", syscall = ["ptrace", "mount", "seccomp"], level = "critical", deny = true },
]
"#;

#[test]
fn rules_judge_the_workload_through_its_trace_and_never_the_runtime() {
    let files = Scratch::new();
    let (engine, settings) = engine(&files);
    let daemon =
        Daemon::new().config(&format!("{settings}{}{RULES}", engine_table(&engine))).start();
    // A sentry drops what a starved reader leaves waiting, so each act is done again and again.
    let script = format!(
        "while :; do /bin/cat /dev/null; workload syscall 110 1 + try tcp {}:9; \
         [ -e /shared/go ] && workload chdir /tmp + read ../etc/passwd; sleep 0.2; done",
        Engine::GATEWAY
    );
    let plan = engine.container("traced").flags(&["--runtime", "traced"]);
    let traced = plan.volume(&files.join("shared"), "/shared").start(&["/bin/sh", "-c", &script]);
    let of_traced = |mut pattern: Value| {
        pattern["sandbox"] = json!({"name": "traced"});
        daemon.wait_for_record(pattern)
    };
    of_traced(
        json!({"kind": "exec", "path": "/bin/cat", "process": {"argv": ["/bin/cat", "/dev/null"]}}),
    );
    of_traced(json!({"kind": "connect", "address": Engine::GATEWAY, "port": 9}));
    for rule in ["no-cat", "no-ppid", "no-discard"] {
        of_traced(json!({"kind": "alert", "rule": rule}));
    }
    let gap = of_traced(json!({"kind": "gap", "lost": "rules"}))["message"].to_string();
    assert!(
        gap.contains("only-known-hosts cannot apply")
            && gap.contains("secrets alerts and cannot deny"),
        "{gap}"
    );
    let status = wait_for("syscalls to be counted", || {
        Some(status_of(&daemon, "traced")).filter(|status| status["syscalls"]["getppid"].is_u64())
    });
    let shortfalls =
        json!({"secrets": "cannot_deny", "host-delete": "cannot_apply", "no-cat": null});
    assert!(contains(&status["shortfalls"], &shortfalls), "{status}");
    let labels = [("sandbox", "traced"), ("kind", "files"), ("coverage", "reported")];
    assert_eq!(daemon.metrics().sum("sidecar_sandbox_coverage", &labels), Some(1.0));

    files.write("shared/go", "");
    let alert = of_traced(json!({"kind": "alert", "level": "critical"}));
    assert!(
        contains(&alert, &json!({"rule": "secrets", "path": "/etc/passwd", "resolved": false})),
        "{alert}"
    );
    assert_done_by(&of_traced(json!({"action": "pause"})), "engine");
    traced.wait_for_state("paused");

    // Without a trace it says so, and still holds the limits.
    let server = engine.serve(&["listen-tcp", "0.0.0.0:7000"]);
    let sink = format!("{}:7000", Engine::GATEWAY);
    let plan = engine.container("untraced").flags(&["--runtime", "untraced"]);
    let untraced = plan.start(&[
        "workload",
        "tcp",
        &sink,
        "send=50000",
        "receive=50000",
        "turns=9000",
        "pause=0.02",
    ]);
    daemon
        .wait_for_record(json!({"kind": "gap", "lost": "trace", "sandbox": {"name": "untraced"}}));
    daemon.wait_for_record(json!({"rule": "limit.bytes_sent", "sandbox": {"name": "untraced"}}));
    daemon.wait_for_record(
        json!({"action": "pause", "outcome": "done", "sandbox": {"name": "untraced"}}),
    );
    let status = status_of(&daemon, "untraced");
    let blind = json!({"coverage": {"files": "unseen"}, "shortfalls": {"secrets": "cannot_apply"}, "signals": {"syscalls": null}});
    assert!(contains(&status, &blind), "{status}");
    drop(server);

    for container in [traced, untraced] {
        daemon.run(&["kill", &container.name]).success();
        container.wait_for_state("exited");
        let cgroup = format!(
            "{}{}/{}",
            cgroup_root().display(),
            engine.cgroup_parent("containers"),
            container.id
        );
        wait_until("its cgroup to go", || !fs::exists(&cgroup).unwrap());
    }
    // gVisor's own threads are far more than that limit.
    let tasks = daemon.records(json!({"rule": "limit.tasks"}));
    assert!(
        !tasks.is_empty() && tasks.iter().all(|alert| alert["level"] == "warning"),
        "{tasks:?}"
    );
    for rule in ["only-known-hosts", "only-known-programs", "runtimes-own", "host-escape"] {
        assert_eq!(daemon.records(json!({"rule": rule})), [] as [Value; 0]);
    }
}
