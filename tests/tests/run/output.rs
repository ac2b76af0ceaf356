//! Readers of a run's output that leave, stall or are slow.

use std::io::{BufRead, BufReader, PipeReader, Read, Write};
use std::process::Child;

use serde_json::json;
use sidecar_tests::{Daemon, Engine, wait_for, wait_until};

/// Each run breaks a warning rule first, so that sidecar has something to say while the command lives.
const CONFIG: &str = "[[profile]]\nname = 'p'\nlimits = { lifetime = '4s' }\n\
    rule = [{ name = 'note', open = '/etc/group', level = 'warning' }]";
const FLOOD: &str = "trap '' PIPE; cat /etc/group; yes & yes >&2; sleep 600";

/// Starts `sidecar run WORDS -- sh -c SCRIPT 2>&1`, and gives the other end of the pipe.
fn start(daemon: &Daemon, words: &[&str], script: &str, is_full: bool) -> (Child, PipeReader) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    if is_full {
        writer.write_all(&[b'.'; 64 << 10]).unwrap();
    }
    let mut command = daemon.command(&[&["run"], words, &["--", "sh", "-c", script]].concat());
    (command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap(), reader)
}

fn status(mut run: Child) -> Option<i32> {
    wait_for("the run to end", || run.try_wait().unwrap()).code()
}

fn assert_stopped_and_logged(daemon: &Daemon, run: Child, runs: usize) {
    assert_eq!(status(run), Some(125));
    let count = |pattern| daemon.records(pattern).len();
    assert_eq!(count(json!({"kind": "alert", "level": "critical"})), runs);
    assert_eq!(count(json!({"kind": "sandbox", "event": "ended"})), runs);
    assert!(count(json!({"kind": "response", "action": "kill"})) >= runs);
    daemon.run(&["log", "verify"]).success();
}

fn limits_hold_whatever_the_reader_does(daemon: &Daemon, words: &[&str]) {
    let (run, reader) = start(daemon, words, FLOOD, false);
    BufReader::new(reader).read_line(&mut String::new()).unwrap();
    assert_stopped_and_logged(daemon, run, 1);

    let (run, _unread) = start(daemon, words, FLOOD, false);
    assert_stopped_and_logged(daemon, run, 2);

    let (run, _unread) = start(daemon, &[words, &["--json"]].concat(), FLOOD, true);
    assert_stopped_and_logged(daemon, run, 3);
}

#[test]
fn a_command_is_stopped_and_logged_though_its_reader_leaves_or_stalls() {
    limits_hold_whatever_the_reader_does(&Daemon::new().config(CONFIG), &[]);
}

#[test]
fn a_container_is_stopped_logged_and_removed_though_its_reader_leaves_or_stalls() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(CONFIG);
    limits_hold_whatever_the_reader_does(&daemon, &["--image", Engine::IMAGE]);

    let daemon = Daemon::new().engine(&engine);
    let (run, _unread) =
        start(&daemon, &["--image", Engine::IMAGE, "--timeout", "3s"], FLOOD, false);
    assert_eq!(status(run), Some(125));
    assert_eq!(engine.docker(&["ps", "--all", "--quiet"]).success(), "");
}

#[test]
fn the_exit_status_does_not_depend_on_the_reader() {
    // An empty config draws a warning before anything starts.
    let daemon = Daemon::new().config("");
    for (words, expected) in [(&[][..], 7), (&["--profile", "absent"], 2), (&["--json"], 7)] {
        let (run, reader) = start(&daemon, words, "exit 7", false);
        drop(reader);
        assert_eq!(status(run), Some(expected), "{words:?}");
    }
    for (words, expected) in [(&[][..], 7), (&["--profile", "absent"], 2)] {
        let (run, _unread) = start(&daemon, words, "exit 7", true);
        assert_eq!(status(run), Some(expected), "{words:?}");
    }
}

#[test]
fn a_late_reader_gets_all_the_output_and_the_log_does_not_wait_for_it() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine);
    let script = "head -c 300000 /dev/zero; exit 3";
    let (run, mut reader) = start(&daemon, &["--image", Engine::IMAGE], script, false);
    daemon.wait_for_record(json!({"kind": "daemon", "event": "stop"}));
    assert_eq!(engine.docker(&["ps", "--all", "--quiet"]).success(), "");
    let mut output = Vec::new();
    reader.read_to_end(&mut output).unwrap();
    assert_eq!((output.iter().filter(|&&byte| byte == 0).count(), status(run)), (300_000, Some(3)));
}

#[test]
fn a_signal_ends_the_wait_for_a_reader() {
    let daemon = Daemon::new();
    let (mut run, mut reader) = start(&daemon, &["--json"], "seq 100000; exit 3", false);
    reader.read_exact(&mut [0]).unwrap();
    let pid = run.id().to_string();
    wait_until("the run to end", || {
        daemon.files().command("sh").args(["-c", "kill $0", &pid]).status().unwrap();
        run.try_wait().unwrap().is_some()
    });
    assert_eq!(status(run), Some(3));
}
