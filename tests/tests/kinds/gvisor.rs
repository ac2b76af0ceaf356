//! The real runsc, under Docker, in two releases.
//!
//! It passes sockets through to the container's network namespace, since both take every namespace of a recent kernel
//! for the host's, and refuse to start their own stack there.

use std::fs;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::conformance::{assert_done_by, conform, status_of};
use crate::docker::{Docker, engine_table};

/// Writes `session.json`, for runsc's `--pod-init-config`, and gives the `[daemon]` table that receives its traces.
pub fn session(files: &Scratch) -> String {
    let settings = format!("[daemon]\ngvisor_socket = '{}'\n", files.join("gvisor.sock"));
    files.write("session.json", Daemon::new().config(&settings).run(&["gvisor-config"]).success());
    settings
}

/// An engine with the runtimes `traced` and `untraced`, and the `[daemon]` table that receives from the first.
fn engine(files: &Scratch, program: &str) -> (Engine, String) {
    let settings = session(files);
    let session = format!("--pod-init-config={}", files.join("session.json"));
    let runsc = |arguments: &[&str]| json!({"path": installed(program), "runtimeArgs": arguments});
    let runtimes = json!({"traced": runsc(&["--network=host", &session]), "untraced": runsc(&["--network=host"])});
    (Engine::with_runtimes(runtimes), settings)
}

/// The `gvisor_command` that tries each of `programs`, which may have flags.
fn command(programs: &[&str]) -> String {
    let commands: Vec<_> = programs.iter().map(|program| [program]).collect();
    format!("gvisor_command = {}\n", json!(commands))
}

fn runsc_at(root: &str) -> String {
    format!("later-runsc --root={root}")
}

fn root_of(engine: &Engine) -> String {
    engine.files().join("exec/runtime-runc/moby")
}

#[test]
fn gvisor_conforms() {
    let files = Scratch::new();
    let (engine, settings) = engine(&files, "later-runsc");
    let daemon =
        conform(&Docker { engine, runtime: "traced", settings }, json!({"files": "reported"}));
    // Without `gvisor_command`, a trace does not come back after the daemon that it began with.
    daemon
        .wait_for_record(json!({"kind": "gap", "lost": "trace", "sandbox": {"name": "neighbour"}}));
}

#[test]
fn a_sandbox_that_runs_is_asked_for_its_trace_by_each_daemon() {
    let files = Scratch::new();
    let (engine, settings) = engine(&files, "later-runsc");
    let config = |programs: &[&str]| {
        format!(
            "{settings}{}{}[[profile]]\nname = 'agent'\nmatch = {{}}\nrule = [\
             {{ name = 'keys', open = '/shared/key-*' }},\
             {{ name = 'others', open = '/shared/own', unless_program = '/bin/workload', level = 'critical' }},\
             {{ name = 'discard', connect = '*:9' }}]",
            command(programs),
            engine_table(&engine)
        )
    };
    files.write("shared/own", "");
    let script = format!(
        "workload opens /shared/own forever rate=20 & \
         while :; do /bin/cat /shared/key-*; workload try tcp {}:9; sleep 0.2; done",
        Engine::GATEWAY
    );
    let plan = engine.container("agent").flags(&["--runtime", "untraced"]);
    let _agent = plan.volume(&files.join("shared"), "/shared").start(&["sh", "-c", &script]);

    let (right, wrong) = (runsc_at(&root_of(&engine)), runsc_at(&files.join("wrong")));
    let mut daemon = Daemon::new().config(&config(&[&wrong, "true"])).spawn();
    let words = ["later-runsc ended with", "true ended well, and never connected", "--root"];
    daemon.wait_for_record_where("runsc's refusal", |record| {
        record["lost"] == "trace"
            && words.iter().all(|word| record["message"].to_string().contains(word))
    });
    assert_eq!(status_of(&daemon, "agent")["coverage"]["files"], "unseen");
    let readiness = daemon.get("/readyz");
    assert!(readiness.status == 503 && readiness.body.contains("no trace of 1 sandbox"));

    daemon.write_config(&config(&[&wrong, &right]));
    for key in ["key-1", "key-2"] {
        daemon.crash();
        files.write(&format!("shared/{key}"), "");
        daemon.restart();
        daemon.wait_for_record(json!({"rule": "keys", "path": format!("/shared/{key}")}));
        assert_eq!(status_of(&daemon, "agent")["coverage"]["files"], "reported");
    }
    daemon.wait_for_records(2, json!({"event": "coverage", "coverage": {"files": "reported"}}));
    daemon.wait_for_record(json!({"rule": "discard", "address": Engine::GATEWAY}));
    wait_until("its bytes", || {
        status_of(&daemon, "agent")["totals"]["bytes_out"].as_u64() > Some(0)
    });
    assert_eq!(daemon.records(json!({"rule": "others"})), [] as [Value; 0]);

    // A daemon that only observes leaves the trace where it is.
    let beside = config(&[&right]).replace("gvisor.sock", "beside.sock");
    let observer = Daemon::new().config(&beside).args(&["--dry-run"]).start();
    observer.wait_for_record_where("the observer to stand back", |record| {
        record["lost"] == "trace" && record["message"].to_string().contains("another sidecar")
    });
    files.write("shared/key-3", "");
    daemon.wait_for_record(json!({"rule": "keys", "path": "/shared/key-3"}));
}

#[test]
fn a_quiet_gvisor_is_idle_and_is_frozen_if_it_is_resumed_behind_its_engines_back() {
    let files = Scratch::new();
    let (engine, settings) = engine(&files, "later-runsc");
    let profile = "[[profile]]\nname = 'agent'\nmatch = {}\nlimits = { idle = '2s' }";
    let daemon =
        Daemon::new().config(&format!("{settings}{}{profile}", engine_table(&engine))).start();
    let plan = engine.container("quiet").flags(&["--runtime", "traced", "--restart", "always"]);
    let quiet =
        plan.start(&["sh", "-c", "mkfifo /tmp/never; while :; do read -t 1; done <> /tmp/never"]);
    daemon.wait_for_record(json!({"rule": "limit.idle", "level": "critical"}));
    assert_done_by(&daemon.wait_for_record(json!({"action": "pause"})), "engine");
    quiet.wait_for_state("paused");

    let runsc = |action| {
        let words = ["--root", &root_of(&engine), action, &quiet.id];
        files.command("later-runsc").args(words).run().success()
    };
    runsc("resume");
    daemon.wait_for_record(json!({"action": "pause", "outcome": "done", "means": "cgroup"}));

    let resume = daemon.run(&["resume", "quiet", "--mute", "1h", "--json"]).json();
    assert!(resume["error"].to_string().contains("run `runsc pause`"), "{resume}");
    runsc("pause");
    engine.docker(&["unpause", "quiet"]).success();
    quiet.exec(&["true"]).success();

    let kill = daemon.run(&["kill", "quiet", "--json"]).json();
    assert_done_by(&kill, "cgroup");
    quiet.wait_for_state("exited");
    assert_eq!(quiet.inspect()["RestartCount"], 0);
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
fn rules_evaluate_the_workload_through_its_trace_and_never_the_runtime() {
    let files = Scratch::new();
    let (engine, settings) = engine(&files, "runsc");
    let daemon =
        Daemon::new().config(&format!("{settings}{}{RULES}", engine_table(&engine))).start();
    // A sentry drops what a starved reader leaves waiting, so each act is done again and again.
    let script = format!(
        "while :; do /bin/cat /dev/null; workload syscall getppid 1 + try tcp {}:9; \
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
    daemon.wait_for_record(json!({"event": "coverage", "coverage": {"files": "unseen"}, "sandbox": {"name": "untraced"}}));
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
