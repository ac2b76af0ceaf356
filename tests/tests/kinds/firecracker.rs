//! Firecracker cannot be installed, so `microvm.py` serves its API, in front of a real process and a real tap device.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::json;
use sidecar_tests::*;

use crate::conformance::{AGENT, Kind, LIMITS, assert_done_by, conform, status_of};
use crate::processes::path_with_workload;

const MONITOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kinds/microvm.py");

/// Starts a microVM in `cgroup` and in a network of its own, with its socket in `jails`.
fn boot(cgroup: &TestCgroup, jails: &Scratch, name: &str, words: &[&str]) -> Process {
    let socket =
        jails.write(&format!("{name}/root/run/.made"), "").replace(".made", "firecracker.socket");
    let mut monitor = cgroup.command("unshare");
    monitor.args(["--net", "python3", MONITOR, "--id", name, "--api-sock", &socket]);
    monitor.args(words).env("PATH", path_with_workload()).start()
}

fn by_socket(jails: &Scratch) -> String {
    format!(
        "[[engine]]\nkind = 'firecracker'\nsocket = '{}'\n",
        jails.join("*/root/run/firecracker.socket")
    )
}

#[derive(Default)]
struct Firecracker {
    monitors: RefCell<HashMap<String, Process>>,
    jails: Scratch,
}

impl Kind for Firecracker {
    fn means(&self) -> [&'static str; 2] {
        ["engine", "cgroup"]
    }

    fn config(&self) -> String {
        let profile = format!(
            "[[profile]]\nname = 'microvm'\nmatch = {{ images = 'firecracker' }}\n{LIMITS}"
        );
        by_socket(&self.jails) + &profile
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        let cgroup = TestCgroup::new("microvm");
        let monitor =
            boot(&cgroup, &self.jails, name, &["--", "sh", "-c", AGENT, &shared.join(name)]);
        self.monitors.borrow_mut().insert(name.into(), monitor);
        Box::new(cgroup)
    }

    fn is_paused(&self, name: &str) -> Option<bool> {
        let mut monitors = self.monitors.borrow_mut();
        let monitor = monitors.get_mut(name)?;
        Some(monitor.is_running() && monitor.stdout().ends_with("Paused\n"))
    }
}

#[test]
fn firecracker_conforms() {
    conform(&Firecracker::default(), json!({"syscalls": "unseen", "network": "counted"}));
}

#[test]
fn a_microvm_found_by_its_cgroup_is_held_to_its_traffic_and_frozen_if_its_pause_is_a_lie() {
    let cgroup = TestCgroup::new("talker");
    let config = format!(
        "[[engine]]\nkind = 'firecracker'\ncgroup = '{0}'\n[[profile]]\nname = 'microvm'\nmatch = {{ cgroups = '{0}' }}\n\
         limits = {{ bytes_sent = '1MiB' }}\nrule = [{{ name = 'no-python', exec = 'python*', deny = true }}]",
        cgroup.relative_path()
    );
    let (daemon, go) = (Daemon::new().config(&config).start(), cgroup.files().join("go"));
    let guest = "until [ -e $0 ]; do sleep 0.1; done; exec cat /dev/zero";
    let monitor = boot(&cgroup, cgroup.files(), "talker", &["--lie", "--", "sh", "-c", guest, &go]);
    let status = wait_for("its traffic to be counted", || {
        Some(status_of(&daemon, "talker"))
            .filter(|status| status["signals"]["bytes_out"].is_object())
    });
    assert_eq!(status["shortfalls"]["no-python"], "cannot_apply");
    daemon.wait_for_record(json!({"kind": "gap", "lost": "rules"}));
    assert!(daemon.metrics().sum("sidecar_sandbox_rules_falling_short", &[]) >= Some(1.0));

    cgroup.files().write("go", "");
    daemon
        .wait_for_record(json!({"kind": "alert", "level": "critical", "rule": "limit.bytes_sent"}));
    daemon.wait_for_record(json!({"action": "pause", "outcome": "done", "means": "cgroup"}));
    assert!(cgroup.is_frozen());
    assert_done_by(&daemon.run(&["kill", "talker", "--json"]).json(), "cgroup");
    daemon.wait_for_record(json!({"kind": "sandbox", "event": "ended"}));
    drop(monitor);
}

#[test]
fn microvms_that_share_a_cgroup_are_named_as_unwatched() {
    let cgroup = TestCgroup::new("shared");
    let daemon = Daemon::new().config(&by_socket(cgroup.files())).args(&["--all"]).start();
    let _first = boot(&cgroup, cgroup.files(), "first", &["sleep", "900"]);
    status_of(&daemon, "first");
    let _second = boot(&cgroup, cgroup.files(), "second", &["sleep", "900"]);
    let gaps = daemon.wait_for_records(2, json!({"kind": "gap", "lost": "sandbox"}));
    assert!(gaps[0]["message"].to_string().contains("--cgroup-version 2"), "{gaps:?}");
    assert_eq!(daemon.get("/readyz").status, 503);
    wait_until("its console to say so", || daemon.stderr().contains("no longer ready: it cannot"));
    daemon.wait_for_record(json!({"kind": "sandbox", "event": "ended"}));
    daemon.run(&["kill", "first"]).expect_code(2);
}

#[test]
fn a_trickle_of_traffic_disproves_a_pause() {
    let cgroup = TestCgroup::new("trickler");
    let config = format!("[[engine]]\nkind = 'firecracker'\ncgroup = '{}'", cgroup.relative_path());
    let daemon = Daemon::new().config(&config).args(&["--all"]).start();
    let guest = "while :; do echo packet; sleep 0.5; done";
    let _monitor = boot(&cgroup, cgroup.files(), "trickler", &["--lie", "--", "sh", "-c", guest]);
    wait_until("its traffic", || {
        status_of(&daemon, "trickler")["totals"]["bytes_out"].as_u64() > Some(0)
    });
    daemon.run(&["pause", "trickler"]).success();
    wait_until("the freezer", || cgroup.is_frozen());
}

#[test]
fn a_resume_through_its_own_api_is_neither_missed_nor_taken_for_a_pause() {
    let (firecracker, cgroup) = (Firecracker::default(), TestCgroup::new("quiet"));
    let socket = firecracker.jails.join("quiet/root/run/firecracker.socket");
    let set_state = |state: &str| {
        let body = json!({ "state": state }).to_string();
        let mut api = UnixStream::connect(&socket).unwrap();
        write!(api, "PATCH /vm HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut answer = [0; 12];
        api.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"HTTP/1.1 204");
    };
    let monitor = boot(&cgroup, &firecracker.jails, "quiet", &["sleep", "900"]);
    wait_until("its API", || UnixStream::connect(&socket).is_ok());
    let last_word = || monitor.stdout().lines().last().map(String::from);

    set_state("Paused");
    let daemon = Daemon::new().config(&firecracker.config()).start();
    wait_until("its owner's pause", || status_of(&daemon, "quiet")["state"] == "paused");
    set_state("Resumed");
    assert_done_by(&daemon.run(&["pause", "quiet", "--json"]).json(), "engine");
    assert_eq!(last_word().as_deref(), Some("Paused"));

    set_state("Resumed");
    daemon.wait_for_records(2, json!({"action": "pause", "outcome": "done"}));
    assert_eq!(last_word().as_deref(), Some("Paused"));
}

#[test]
fn a_glob_that_stops_above_several_microvms_names_them_as_unwatched() {
    let parent = TestCgroup::new("jails");
    let _microvms = ["one", "two"].map(|name| {
        std::fs::create_dir(format!("{}/{name}", parent.path())).unwrap();
        let entry = format!("{}/{name}/cgroup.procs", parent.path());
        let mut monitor = parent.files().command(workload());
        let monitor =
            monitor.args(["create", &entry, "0", "+", "print", "in", "+", "sleep", "900"]).start();
        monitor.wait_for_line("in");
        monitor
    });
    let config = format!("[[engine]]\nkind = 'firecracker'\ncgroup = '{}'", parent.relative_path());
    let daemon = Daemon::new().config(&config).args(&["--all"]).spawn();
    let gap = daemon.wait_for_record(json!({"kind": "gap", "lost": "sandbox"}));
    assert!(gap["message"].to_string().contains("let the glob name that cgroup"), "{gap}");
    assert_eq!(daemon.get("/readyz").status, 503);
}
