//! A sink whose place in the log cannot be saved, or whose log goes away.

use std::fs;

use serde_json::json;
use sidecar_tests::{Daemon, wait_until};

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
