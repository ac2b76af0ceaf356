//! `sidecar suggest`, from work that a real daemon has watched in real containers.

mod rollout;

use std::fs;

use serde_json::{Value, json};
use sidecar_tests::{Daemon, Engine, Output, Plan};

const LEARNING: &str = "[[profile]]\nname = \"job\"\n[profile.baseline]\nwarmup = \"1s\"\n";
const EPERM: i32 = libc::EPERM;

/// Files, threads, a 32-bit program, a script, a lookup, a connection and a listener. It also tries `add_key`, which
/// Docker refuses.
fn work() -> String {
    let gateway = Engine::GATEWAY;
    format!(
        "set -e
        /bin/mkdir -p /work/out/$$ && cd /work
        /bin/sort /etc/passwd > out/$$/users && /bin/tar czf /tmp/out.tgz out
        /bin/mv out/$$/users out/kept && /bin/ln out/kept out/twin
        printf '#!/bin/sh\\n/bin/wc -l < out/twin\\n' > count && /bin/chmod +x count && ./count
        /bin/workload make-files out/$$ 20 + remove-all out/$$ threads=2 + bind 127.0.0.1:7000 > /dev/null
        /bin/workload resolve api.test {gateway}:53 connect=8080 + syscall add_key 1
        /bin/workload syscall futex 1 > /dev/null # Joining a thread makes this call only if that has not yet ended.
        /bin/workload32 read /etc/group
        /bin/rm -r out && /bin/sleep 1"
    )
}

struct Bench {
    daemon: Daemon,
    engine: Engine,
}

impl Bench {
    /// Runs `command` to its end, and waits until the daemon has seen all of it.
    fn run(&self, name: &str, plan: impl FnOnce(Plan) -> Plan, command: &[&str]) -> Output {
        let output = plan(self.engine.container(name).label("sidecar.profile", "job")).run(command);
        self.daemon.wait_for_record(
            json!({"event": "ended", "kind": "sandbox", "sandbox": {"name": name}}),
        );
        output
    }

    fn alerts(&self, name: &str) -> Vec<Value> {
        self.daemon.records(json!({"kind": "alert", "sandbox": {"name": name}}))
    }
}

#[test]
fn learned_work_runs_under_both_suggested_profiles_and_each_stops_what_is_new() {
    let engine = Engine::start();
    let gateway = Engine::GATEWAY;
    let _resolver = engine.resolver(&[&format!("--host-record=api.test,other.test,{gateway}")]);
    let _servers =
        [8080, 8081].map(|port| engine.serve(&["listen-tcp", &format!("{gateway}:{port}")]));
    let mut bench =
        Bench { daemon: Daemon::new().engine(&engine).config(LEARNING).start(), engine };
    let work = ["sh", "-c", &work()];

    let learned = bench.run("learn", |plan| plan, &work).success();
    bench.daemon.stop().expect_code(0);
    let seccomp = bench.daemon.files().join("seccomp.json");
    let profile = bench.daemon.run(&["suggest", "--seccomp", &seccomp]).success();
    eprintln!("{profile}");
    let whole = bench.daemon.run(&["suggest", "--json", "--image", Engine::IMAGE]).json();
    assert_eq!(
        (whole["config"].as_str().map(str::trim), &whole["deny"]),
        (Some(&*profile), &json!(true))
    );
    assert_eq!(
        whole["seccomp"],
        serde_json::from_slice::<Value>(&fs::read(&seccomp).unwrap()).unwrap()
    );
    bench.daemon.run(&["suggest", "--profile", "other"]).expect_code(2);

    bench.daemon.write_config(&profile);
    assert_eq!(bench.daemon.run(&["check", "--json"]).json()["warnings"], json!([]));
    bench.daemon.restart();
    let filter = format!("seccomp={seccomp}");
    let filtered = |plan: Plan| plan.flags(&["--security-opt", &filter]);
    assert_eq!(bench.run("again", filtered, &work).success(), learned);
    assert_eq!(bench.alerts("again"), [] as [Value; 0]);

    // The runtime has more to do under the filter for another user, and for `docker exec`.
    let idle = filtered(bench.engine.container("idle")).flags(&["--user", "nobody"]).idle();
    assert_eq!(idle.exec(&["workload", "print", "here"]).success(), "here");

    // `getpriority` is harmless and unlearned, and `add_key` was counted though Docker refused it.
    let calls = ["workload", "syscall", "getpriority", "1", "+", "syscall", "add_key", "1"];
    let failures = |output: Output| output.success().matches("1 failed").count();
    assert_eq!(failures(bench.engine.container("plain").run(&calls)), 1);
    assert_eq!(failures(filtered(bench.engine.container("filtered")).run(&calls)), 2);

    for (rule, step) in [
        ("learned-programs", "exec /bin/id".to_owned()),
        ("learned-writes", "create /etc/cron".to_owned()),
        ("learned-deletes", "unlink /etc/group".to_owned()),
        ("learned-destinations", format!("tcp {gateway}:8081")),
        ("learned-names", format!("resolve other.test {gateway}:53")),
        ("learned-listeners", "bind 127.0.0.1:7001".to_owned()),
    ] {
        let command = ["sh", "-c", &format!("/bin/workload {step}; exit $?")];
        let code = bench.run(rule, |plan| plan, &command).code;
        assert!([EPERM, libc::EACCES, 126, 128 + libc::SIGKILL].contains(&code), "{step}: {code}");
        let stopped = |alert: &Value| alert["rule"] == rule && alert["enforcement"] != "reported";
        assert!(bench.alerts(rule).iter().any(stopped), "{step}");
    }
}

#[test]
fn with_no_baseline_it_says_what_to_do() {
    let output = Daemon::new().run(&["suggest"]).expect_code(1);
    assert!(output.stderr.contains("run the work under `sidecar watch`"), "{}", output.stderr);
}
