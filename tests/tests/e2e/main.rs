//! Tests of the whole product, beside a private Docker engine.

mod attribution;
mod baseline;
mod breaker;
mod defaults;
mod depths;
mod limits;
mod notice;
mod reload;
mod run;
mod start;

use serde_json::{Value, json};
use sidecar_tests::*;

/// A config whose one profile takes containers called `agent*`, with `rest` in it.
fn agents(rest: &str) -> String {
    format!("[[profile]]\nname = 'agents'\nmatch = {{ names = ['agent*'] }}\n{rest}")
}

/// `pattern`, for the records of the sandbox `name`.
fn of(name: &str, mut pattern: Value) -> Value {
    pattern["sandbox"]["name"] = name.into();
    pattern
}

fn status(daemon: &Daemon, name: &str) -> Value {
    daemon.run(&["status", "--json", name]).json()["sandboxes"][0].take()
}

/// Waits for the sandbox `name` to end, after which the log has all its alerts, and returns its last record.
#[track_caller]
fn ended(daemon: &Daemon, name: &str) -> Value {
    daemon.wait_for_record(of(name, json!({"kind": "sandbox", "event": "ended"})))
}

/// The warnings and critical alerts that contain `pattern`.
fn loud_alerts(daemon: &Daemon, mut pattern: Value) -> Vec<Value> {
    pattern["kind"] = "alert".into();
    daemon.records(pattern).into_iter().filter(|alert| alert["level"] != "info").collect()
}

/// Waits for a critical alert that contains `cause`, and for the pause that answers it.
#[track_caller]
fn assert_paused(daemon: &Daemon, container: &Container, mut cause: Value) -> Value {
    cause["level"] = "critical".into();
    let alert = daemon.wait_for_record(of(&container.name, cause));
    daemon.wait_for_record(json!({"action": "pause", "outcome": "done", "alert": alert["seq"]}));
    container.wait_for_state("paused");
    alert
}
