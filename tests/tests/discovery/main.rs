//! No sandbox runs before, or without, its rules: however its image is named, and whatever befalls the daemon meanwhile.

mod descriptors;
mod images;
mod reloads;
mod restarts;
mod starts;

use serde_json::{Value, json};
use sidecar_tests::*;

/// Prints the denied file, if it can.
const READ: [&str; 3] = ["workload", "read", "/etc/passwd"];
/// Does a critical act.
const TRIP: [&str; 3] = ["workload", "read", "/etc/group"];

/// A config with one profile for the sandboxes that `matching` takes.
fn config(matching: &str) -> String {
    format!(
        "[daemon]\ntier = 'portable'\n[[profile]]\nname = 'agents'\nmatch = {{ {matching} }}\nrule = [\
         {{ name = 'secret', open = '/etc/passwd', deny = true }},\
         {{ name = 'alarm', open = '/etc/group', level = 'critical' }},\
         {{ name = 'no-echo', exec = '/bin/echo', deny = true }}]\n"
    )
}

fn status(daemon: &Daemon) -> Value {
    daemon.run(&["status", "--json"]).json()
}

/// The names in one of the status's lists.
fn names(daemon: &Daemon, list: &str) -> Vec<String> {
    let all = status(daemon)[list].take();
    all.as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap().into()).collect()
}

fn gaps(daemon: &Daemon) -> Vec<Value> {
    daemon.records(json!({"kind": "gap"}))
}

#[track_caller]
fn assert_denied(output: Output) {
    assert_eq!(output.expect_code(Output::KILLED).stdout, "");
}

/// An engine that offers gVisor, and runs containers with runc unless they ask for it.
fn engine_with_runsc() -> Engine {
    Engine::with_runtimes(json!({"runsc": {"path": installed("runsc")}}))
}

/// Waits until the container's first program has been stopped.
#[track_caller]
fn wait_until_held(container: &Container) {
    let stat = format!("/proc/{}/stat", container.pid());
    wait_until("its first program to be held", || {
        std::fs::read_to_string(&stat).expect("it has not ended").contains(") T ")
    });
}

/// Makes the image `name`, which has the test image's files and an id of its own.
fn new_image(engine: &Engine, name: &str) -> String {
    engine.import(name, &engine.files().path().join("image"));
    engine.docker(&["image", "inspect", "--format={{.Id}}", name]).success()
}
