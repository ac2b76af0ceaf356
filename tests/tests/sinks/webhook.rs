//! Webhooks, and through them what all sinks share: outages, restarts, reloads and stops.

use std::fs;
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use sidecar_tests::{Daemon, Run, Scratch, accept, wait_for, wait_until};

use crate::receiver::{Receiver, Request};
use crate::support::{Scene, size};

const KEY: &str = "twenty-four bytes of key";
const SECRET: &str = "whsec_dHdlbnR5LWZvdXIgYnl0ZXMgb2Yga2V5";

/// The signature that OpenSSL makes of a request.
fn signature(request: &Request, files: &Scratch) -> String {
    let head =
        format!("{}.{}.", request.headers["webhook-id"], request.headers["webhook-timestamp"]);
    let (signed, mac) =
        (files.write("signed", [head.as_bytes(), &request.body].concat()), files.join("mac"));
    Command::new("openssl")
        .args(["dgst", "-sha256", "-hmac", KEY, "-binary", "-out", &mac, &signed])
        .run()
        .success();
    format!("v1,{}", Command::new("openssl").args(["base64", "-in", &mac]).run().success())
}

#[test]
fn the_orchestrator_gets_each_pause_and_resume_signed_and_with_a_reason() {
    let hook = Receiver::up();
    let table = hook.table("webhook", "secret_env = 'HOOK_SECRET'\nlevel = 'critical'");
    let mut scene = Scene::start(Daemon::new().env("HOOK_SECRET", SECRET), &table);
    scene.alert("warning", "below-the-level");
    let _reader = scene.trip();
    let paused = hook
        .wait_for_message(json!({ "type": "sandbox.paused", "sandbox": { "name": scene.name() } }));
    assert_eq!(paused["data"], scene.daemon.wait_for_record(json!({ "action": "pause" })));
    let reason = paused["reason"].as_str().unwrap();
    assert!(
        reason.starts_with("Your sandbox was paused") && reason.contains("/critical/key"),
        "{reason}"
    );

    scene.order("resume", "the key was a decoy");
    let resumed = hook.wait_for_message(json!({ "type": "sandbox.resumed" }));
    let reason = resumed["reason"].as_str().unwrap();
    assert!(reason.contains("the key was a decoy") && reason.contains("/critical/key"), "{reason}");
    assert_eq!(hook.messages(json!({ "level": "warning" })).len(), 0);
    for request in hook.requests() {
        assert_eq!(request.headers["webhook-signature"], signature(&request, scene.daemon.files()));
    }

    let checkpoint = wait_for("a checkpoint that seals the alert", || {
        let message = hook.messages(json!({ "type": "log.checkpoint" })).pop()?;
        let checkpoint = message["data"]["checkpoint"].as_str()?.to_owned();
        (size(&checkpoint) > paused["data"]["alert"].as_u64()?).then_some(checkpoint)
    });
    assert_eq!(scene.verify_against(&checkpoint), 0);
    scene.daemon.stop().expect_code(0);
    fs::remove_dir_all(scene.daemon.state_dir().join("log")).unwrap();
    scene.daemon.restart();
    assert_eq!(
        scene.verify_against(&checkpoint),
        1,
        "the kept checkpoint shows that the log was replaced"
    );
}

#[test]
fn a_sink_that_was_down_through_a_crash_gets_everything_in_order() {
    let hook = Receiver::down();
    let mut scene = Scene::start(Daemon::new(), &hook.table("webhook", "group_for = 0"));
    scene.alert("warning", "before-the-crash");
    scene.wait_for_status("webhook", |sink| sink["failures"] != 0);
    scene.daemon.crash();
    scene.daemon.restart();
    // More than a sink reads ahead.
    for action in ["pause", "resume"].repeat(33) {
        scene.order(action, "a drill");
    }
    scene.alert("warning", "after-the-crash");
    let _reader = scene.trip();
    scene.order("resume", "a false alarm");
    scene.daemon.restart();

    hook.answer("500 Internal Server Error", "");
    hook.listen();
    hook.wait_for_message(json!({ "data": { "reason": "a false alarm" } }));
    let is_wanted = |record: &Value| {
        record["kind"] == "response" || record["kind"] == "alert" && record["level"] != "info"
    };
    let logged: Vec<_> = scene.daemon.records(json!({})).into_iter().filter(is_wanted).collect();
    let mut received: Vec<_> = hook
        .messages(json!({}))
        .iter()
        .map(|message| message["data"].clone())
        .filter(is_wanted)
        .collect();
    received.dedup();
    assert!(logged.len() > 64, "only {} records", logged.len());
    assert_eq!(received, logged);
    let requests = hook.requests();
    assert_eq!(
        requests[0].headers["webhook-id"], requests[1].headers["webhook-id"],
        "a retry keeps its id"
    );
}

#[test]
fn a_reload_adds_mends_and_removes_sinks() {
    let (hook, wrong) = (Receiver::up(), Receiver::down());
    let mut scene = Scene::start(Daemon::new(), "");
    scene.alert("warning", "before-the-sink");
    scene.reload(&wrong.table("webhook", ""));
    let first = scene.alert("warning", "while-the-url-was-wrong");
    scene.reload(&hook.table("webhook", ""));
    hook.wait_for_message(json!({ "data": first }));
    scene.wait_for_status("webhook", |sink| sink["backlog"] == 0);
    scene.daemon.restart();
    let second = scene.alert("warning", "after-a-restart");
    hook.wait_for_message(json!({ "data": second }));
    let alerts = hook.messages(json!({ "type": "alert" }));
    assert_eq!(alerts.iter().map(|alert| &alert["data"]).collect::<Vec<_>>(), [&first, &second]);

    let cursor = scene.daemon.state_dir().join("sinks/webhook.json");
    assert!(cursor.exists());
    scene.reload("");
    wait_until("the cursor to go", || !cursor.exists());
    assert_eq!(scene.daemon.run(&["status", "--json"]).json()["sinks"], json!([]));
}

#[test]
fn a_sink_that_hangs_holds_up_neither_a_pause_nor_another_sink_nor_a_stop() {
    let (silent, hook) = (TcpListener::bind("127.0.0.1:0").unwrap(), Receiver::up());
    let table =
        format!("[[sink]]\nkind = 'otlp'\nurl = 'http://{}'\n", silent.local_addr().unwrap());
    let mut scene = Scene::start(Daemon::new(), &(table + &hook.table("webhook", "")));
    let _connection = accept(&silent);
    let _reader = scene.trip();
    hook.wait_for_message(json!({ "type": "sandbox.paused" }));
    assert_eq!(scene.daemon.get("/readyz").status, 200);
    scene.daemon.stop().expect_code(0);
    assert!(
        !scene.daemon.stderr().contains("is failing"),
        "the stop waited for the request to time out"
    );
}

#[test]
fn slack_gets_escaped_text_at_its_own_pace_and_its_url_stays_secret() {
    let (slack, daemon) = (Receiver::up(), Daemon::new());
    let url = daemon.files().write("url", format!("{}/services/T0/hunter2hunter2\n", slack.url()));
    slack.answer(
        "429 Too Many Requests\r\nRetry-After: 2",
        "slow down, /services/T0/hunter2hunter2",
    );
    let mut scene = Scene::start(
        daemon,
        &format!(
            "[[sink]]\nkind = 'webhook'\nformat = 'slack'\nurl_file = '{url}'\ngroup_for = '1h'"
        ),
    );
    for name in ["<!channel>", "second", "third"] {
        scene.alert("warning", name);
    }
    let _reader = scene.trip();
    wait_until("the pause", || slack.requests().len() == 5);
    let requests = slack.requests();
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(2));
    let text = |place: usize| requests[place].json()["text"].as_str().unwrap().to_owned();
    assert!(text(1).contains("warning/&lt;!channel&gt;"), "{}", text(1));
    assert!(text(3).contains(", 2 times") && text(4).starts_with("*Paused*"), "{}", text(3));
    let attached = requests[4].json()["attachments"][0]["text"].as_str().unwrap().replace('`', "");
    assert_eq!(scene.verify_against(&attached), 0);

    scene.daemon.stop().expect_code(0);
    let said = scene.daemon.stderr() + &scene.daemon.log_lines().concat();
    assert!(said.contains("slow down") && !said.contains("hunter2"), "{said}");
}

#[test]
fn run_sends_its_trip_and_its_last_checkpoint_before_it_ends() {
    let (hook, daemon) = (Receiver::up(), Daemon::new());
    let key = daemon.files().write("key", "");
    let profile = format!(
        "[[profile]]\nname = 'job'\n[[profile.rule]]\nname = 'key'\nopen = '{key}'\nlevel = 'critical'\n"
    );
    let daemon = daemon.config(&(profile + &hook.table("webhook", "")));
    let workload = sidecar_tests::workload().display().to_string();
    daemon
        .run(&["run", "--profile", "job", "--", &workload, "read", &key, "+", "sleep", "60"])
        .expect_code(125);
    assert_eq!(hook.messages(json!({ "type": "alert", "data": { "path": key } })).len(), 1);
    let last = hook.messages(json!({ "type": "log.checkpoint" })).pop().unwrap();
    assert_eq!(last["data"]["size"], daemon.log_lines().len());
}
