//! Baselines, limits and guards in the settings that could leave them blind.

mod busy;
mod disk;
mod fleet;
mod flows;
mod learning;

use serde_json::{Value, json};
use sidecar_tests::{Container, Daemon};

/// A config whose one profile takes containers called `agent*`, with `rest` in it.
fn agents(rest: &str) -> String {
    format!("[[profile]]\nname = 'agents'\nmatch = {{ names = ['agent*'] }}\n{rest}")
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

fn status(daemon: &Daemon, name: &str) -> Value {
    daemon.run(&["status", "--json", name]).json()["sandboxes"][0].take()
}

/// Waits for a critical alert that contains `cause`, and for the pause that answers it.
#[track_caller]
fn paused_for(daemon: &Daemon, container: &Container, mut cause: Value) -> Value {
    cause["level"] = "critical".into();
    cause["sandbox"]["name"] = container.name.as_str().into();
    let alert = daemon.wait_for_record(cause);
    daemon.wait_for_record(json!({"action": "pause", "outcome": "done", "alert": alert["seq"]}));
    alert
}
