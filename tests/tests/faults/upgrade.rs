//! What release 0.1.0 left behind, as `released/` has it: the files that it wrote while a sandbox was contained, with a
//! key that was made for this test.
//!
//! Its probes cannot be kept in a file, so this version's stand in for them, pinned under its layout's name.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::*;

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/released");

fn released(file: &str) -> String {
    fs::read_to_string(format!("{RELEASED}/{file}")).unwrap()
}

/// Puts the released files in the place of a stopped daemon's own, as if they were about `cgroup`.
fn put_back_released(daemon: &Daemon, cgroup: &TestCgroup, status: &Value) {
    let about: Value = serde_json::from_str(&released("notes/about")).unwrap();
    let adapted = |file: &str| {
        let ids =
            [&about["description"]["id"], &status["sandboxes"][0]["id"]].map(Value::to_string);
        released(file).replace(&ids[0], &ids[1]).replace("/released/agent", &cgroup.relative_path())
    };
    let state = daemon.state_dir();
    fs::remove_dir_all(&state).unwrap();
    let script = r#"cp -r "$0/state" "$1" && chmod -R go-w "$1" && chmod 600 "$1/keys/log.key""#;
    daemon.files().command("sh").args(["-c", script, RELEASED]).arg(&state).run().success();
    fs::write(state.join("breakers.json"), adapted("state/breakers.json")).unwrap();

    let pins = Path::new(status["pins"].as_str().unwrap());
    let names = fs::read_dir(pins).unwrap().flatten().map(|entry| entry.file_name());
    let set = names.into_iter().find(|name| name.to_string_lossy().starts_with("probes-")).unwrap();
    fs::rename(pins.join(set), pins.join("probes-v1-1024")).unwrap();
    let notes = pins.join(format!("notes-v1/{}", fs::metadata(cgroup.path()).unwrap().ino()));
    fs::remove_dir_all(&notes).and_then(|()| fs::create_dir(&notes)).unwrap();
    for note in ["about", "standing", "127_0_0_1"] {
        symlink(adapted(&format!("notes/{note}")), notes.join(note)).unwrap();
    }
}

/// A webhook, with its address and the ids of the messages that it gets.
fn webhook() -> (String, mpsc::Receiver<Value>) {
    let (listener, (sender, ids)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            stream.by_ref().lines().map_while(Result::ok).find(String::is_empty);
            let body = serde_json::Deserializer::from_reader(&mut stream).into_iter().next();
            let _ = sender.send(
                body.and_then(Result::ok).map_or(Value::Null, |mut it: Value| it["id"].take()),
            );
            let _ = stream.get_mut().write_all(b"HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n");
        }
    });
    (address, ids)
}

#[test]
fn a_state_folder_of_the_last_release_opens_whole_while_a_sandbox_is_contained() {
    let cgroup = TestCgroup::new("agent");
    let mut daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    let port = format!("127.0.0.1:{}", free_port());
    let listener = cgroup.start(&["listen-tcp", &port]);
    listener.wait_for_line("listening");
    // The kernel would answer for a frozen listener, so this shows the cut.
    let is_reached = |within| TcpStream::connect_timeout(&port.parse().unwrap(), within).is_ok();
    let mut held = trip(&cgroup);
    wait_until("the pause", || is_contained(&daemon, "agent"));
    let before = status(&daemon);
    daemon.signal(libc::SIGUSR2);
    daemon.wait().expect_code(0);
    put_back_released(&daemon, &cgroup, &before);
    let old_lines = daemon.log_lines();

    let (address, delivered) = webhook();
    let config = released("sidecar.toml").replace("127.0.0.1:9", &address);
    daemon.write_config(&config.replace("/released/agent", &cgroup.relative_path()));
    let mut daemon = daemon.spawn();
    let old_probes = Path::new(before["pins"].as_str().unwrap()).join("probes-v1-1024");
    wait_until("the old probes to go", || {
        let have_gone = !old_probes.exists();
        assert!(cgroup.is_frozen() && !is_reached(Duration::from_millis(10)));
        have_gone
    });
    let after = status(&daemon);
    assert!(
        contains(&after["sandboxes"][0], &json!({"contained": true, "cause": "alarm"})),
        "{after}"
    );
    assert_eq!(after["baselines"][0]["warm"], true);
    let cursor: Value = serde_json::from_str(&released("state/sinks/webhook.json")).unwrap();
    for unsent in cursor["outbox"].as_array().unwrap() {
        assert_eq!(wait_for("a message", || delivered.try_recv().ok()), unsent["id"]);
    }

    let resumed = daemon.run(&["resume", "agent"]).success();
    assert!(held.wait().success() == "went on" && is_reached(Duration::from_secs(10)), "{resumed}");
    cgroup.run(&["read", &cgroup.files().write("muted", "")]).success();
    assert!(is_denied(&cgroup));
    daemon.stop().expect_code(0);
    assert!(daemon.log_lines().starts_with(&old_lines));
    let gaps = daemon.records(json!({"kind": "gap"}));
    assert!(gaps.iter().all(|gap| gap["lost"] == "daemon"), "{gaps:#?}");
    let key = format!("{RELEASED}/state/keys/log.pub");
    assert_eq!(daemon.run(&["log", "verify", "--json", "--key", &key]).json()["verdict"], "intact");

    let config = format!("{RELEASED}/sidecar.toml");
    let replayed =
        daemon.run(&["replay", &format!("{RELEASED}/recording"), "--config", &config, "--json"]);
    let summary = serde_json::from_str(replayed.success().lines().last().unwrap()).unwrap();
    assert!(contains(&summary, &json!({"denials": 1, "pauses": 2, "complete": true})), "{summary}");
}
