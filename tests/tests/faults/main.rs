//! The daemon on its worst day. `docs/reference/guarantees.md` names these tests.

mod endings;
mod floods;
mod hosts;
mod kernels;
mod readers;
mod recordings;
mod restarts;
mod storage;
mod takeovers;
mod upgrade;
mod upkeep;

use serde_json::{Value, json};
use sidecar_tests::*;

/// Denies reading below any `vault` folder, and trips on any `alarm` file.
const RULES: &str = "rule = [
    { name = 'vault', open = '**/vault/**', deny = true },
    { name = 'alarm', open = '**/alarm', level = 'critical' },
    { name = 'seen', open = '**/seen', level = 'info' },
]";

/// A config with those rules for the sandboxes that `matching` takes. `daemon` adds to that table.
fn config(matching: &str, daemon: &str) -> String {
    format!(
        "[daemon]\ntier = 'portable'\n{daemon}\n[[profile]]\nname = 'agents'\nmatch = {{ {matching} }}\n{RULES}\n"
    )
}

fn for_cgroups(cgroups: &[&TestCgroup], daemon: &str) -> String {
    let paths: Vec<_> = cgroups.iter().map(|cgroup| cgroup.relative_path()).collect();
    config(&format!("cgroups = {paths:?}"), daemon)
}

fn of(name: &str, mut pattern: Value) -> Value {
    pattern["sandbox"]["name"] = name.into();
    pattern
}

fn status(daemon: &Daemon) -> Value {
    daemon.run(&["status", "--json"]).json()
}

fn is_contained(daemon: &Daemon, name: &str) -> bool {
    let all = status(daemon)["sandboxes"].take();
    all.as_array()
        .unwrap()
        .iter()
        .any(|one| contains(one, &json!({"name": name, "contained": true})))
}

/// Whether the probes stop a read of the vault.
fn is_denied(cgroup: &TestCgroup) -> bool {
    let output = cgroup.run(&["read", &cgroup.files().write("vault/key", "secret")]);
    assert_eq!(output.code == 0, output.stdout.contains("secret"), "{output:?}");
    output.code != 0
}

/// Starts a critical act, after which the process would print `went on`.
fn trip(cgroup: &TestCgroup) -> Process {
    cgroup.start(&["read", &cgroup.files().write("alarm", ""), "+", "print", "went on"])
}

/// Shows that a critical act still ends in a pause, which a resume undoes.
#[track_caller]
fn assert_contains(daemon: &Daemon, cgroup: &TestCgroup) {
    let mut process = trip(cgroup);
    wait_until("the pause", || cgroup.is_frozen() && is_contained(daemon, cgroup.name()));
    assert_eq!(process.stdout(), "");
    daemon.run(&["resume", cgroup.name()]).success();
    assert_eq!(process.wait().success(), "went on");
}

/// Waits until the daemon says that it is not ready, for a reason that holds `why`.
#[track_caller]
fn wait_until_unready(daemon: &Daemon, why: &str) {
    wait_until(why, || {
        daemon
            .try_get("/readyz")
            .is_ok_and(|answer| answer.status == 503 && answer.body.contains(why))
    });
}

fn hits(daemon: &Daemon, rule: &str) -> u64 {
    let alerts = daemon.records(json!({"kind": "alert", "rule": rule}));
    alerts.iter().filter_map(|alert| alert["count"].as_u64()).sum()
}
