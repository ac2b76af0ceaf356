//! A sink whose place in the log cannot be saved, or whose log goes away.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use sidecar_tests::{Daemon, Run, wait_until, wait_within};

use crate::receiver::Receiver;
use crate::support::Scene;

#[test]
fn a_place_that_cannot_be_saved_shows_and_is_saved_once_it_can_be() {
    let hook = Receiver::up();
    let scene = Scene::start(Daemon::new(), &hook.table("webhook", ""));
    let cursor = scene.daemon.state_dir().join("sinks/webhook.json");
    let obstacle = cursor.with_added_extension("draft");
    wait_until("the first save", || cursor.exists() && fs::create_dir(&obstacle).is_ok());
    let alert = scene.alert("warning", "a");
    hook.wait_for_message(json!({ "data": alert }));
    scene.wait_for_status("webhook", |sink| sink["last_error"].to_string().contains("cannot save"));
    let ready = scene.daemon.get("/readyz");
    assert!(
        ready.status == 200 && ready.body.contains("warning: the sink webhook"),
        "{}",
        ready.body
    );
    assert_eq!(scene.daemon.metrics().sum("sidecar_sink_healthy", &[]), Some(0.0));

    fs::remove_dir(&obstacle).unwrap();
    scene.wait_for_status("webhook", |sink| sink["last_error"].is_null());
    let saved: serde_json::Value = serde_json::from_slice(&fs::read(cursor).unwrap()).unwrap();
    assert!(saved["next"].as_u64() > alert["seq"].as_u64());
}

#[test]
fn alerts_reach_a_sink_once_each_while_the_state_folder_is_gone_and_after() {
    let hook = Receiver::up();
    let scene = Scene::start(Daemon::new(), &hook.table("webhook", ""));
    let state = scene.daemon.state_dir();
    hook.wait_for_message(json!({ "data": scene.alert("warning", "before") }));
    fs::rename(&state, state.with_extension("old")).unwrap();
    fs::write(&state, "in the way").unwrap();
    let path = scene.cgroup.files().write("warning/during", "");
    scene.cgroup.run(&["read", &path]).success();
    hook.wait_for_message(json!({ "data": { "path": path } }));

    fs::remove_file(&state).unwrap();
    hook.wait_for_message(json!({ "type": "gap", "data": { "lost": "log" } }));
    hook.wait_for_message(json!({ "data": scene.alert("warning", "after") }));
    assert_eq!(hook.messages(json!({ "type": "alert" })).len(), 3);
    wait_until("its place to be saved", || state.join("sinks/webhook.json").exists());
}

#[test]
fn a_sink_that_is_stuck_on_the_disk_shows_and_then_catches_up() {
    let hook = Receiver::up();
    let scene = Scene::start(Daemon::new(), &hook.table("webhook", ""));
    let cursor = scene.daemon.state_dir().join("sinks/webhook.json");
    // A FIFO stands in for a disk that hangs: opening it blocks until someone reads.
    let draft = cursor.with_added_extension("draft");
    wait_until("the first save", || {
        cursor.exists() && Command::new("mkfifo").arg(&draft).run().code == 0
    });
    let alert = scene.alert("warning", "a");
    wait_within(Duration::from_secs(90), "the stall to show", || {
        scene.daemon.get("/readyz").body.contains("it has stalled").then_some(())
    });
    assert_eq!(scene.daemon.metrics().sum("sidecar_sink_healthy", &[]), Some(0.0));
    let _reader = scene.trip();

    let _fifo = fs::File::open(&draft).unwrap();
    fs::remove_file(&draft).unwrap();
    hook.wait_for_message(json!({ "data": alert }));
    hook.wait_for_message(json!({ "type": "sandbox.paused" }));
    scene.wait_for_status("webhook", |sink| sink["last_error"].is_null());
}
