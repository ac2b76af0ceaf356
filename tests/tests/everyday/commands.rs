//! What an agent runs becomes commands, however it runs them, and one command can be ended by itself.

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::rig::{Rig, engine};

/// The record of the command of `container` whose line is `line`.
#[track_caller]
pub fn command(rig: &Rig, container: &Container, line: &str) -> Value {
    let pattern = json!({"kind": "command", "line": line, "sandbox": {"id": container.id}});
    rig.daemon.wait_for_record(pattern)
}

/// Types `line` into a shell in a terminal of `container`, and waits for the next prompt.
pub fn typed(container: &Container, line: &str) {
    let send = r#"tmux send-keys "$0; tmux wait -S done" Enter; tmux wait done"#;
    container.exec(&["sh", "-c", send, line]).success();
}

#[test]
fn a_command_has_its_status_duration_and_files_from_outside_a_shell_and_an_agent() {
    let rig = Rig::new("told");
    let work = rig.folder("work", "echo a > edited; touch gone old");
    let outside = rig.sandbox("exec").volume(&work, "/workspace").start(&["sleep", "600"]);
    let line = "sed -i s/a/b/ edited; rm gone; mv old moved; for n in 1 2; do touch new$n; done; \
                rm new2; echo > /dev/null; sleep 1; exit 3";
    outside.exec(&["bash", "-c", line]).expect_code(3);
    let record = command(&rig, &outside, line);
    let files = json!({
        "created": ["/workspace/moved", "/workspace/new1"],
        "changed": ["/workspace/edited"],
        "deleted": ["/workspace/gone", "/workspace/old"],
        "counts": {"created": 2, "changed": 1, "deleted": 2},
    });
    assert_eq!(
        [&record["files"], &record["exit_code"], &record["cwd"]],
        [&files, &json!(3), &json!("/workspace")]
    );
    assert!(record["duration"].as_f64().unwrap() >= 1.0, "{record}");
    outside.exec(&["sh", "-c", "kill -TERM $$"]);
    assert_eq!(command(&rig, &outside, "kill -TERM $$")["signal"], 15);

    outside.exec(&["tmux", "new", "-d", "bash --norc"]).success();
    outside.exec(&["tmux", "send-keys", "cat edited | grep -q z", "Enter"]).success();
    assert_eq!(command(&rig, &outside, "cat edited | grep -q z")["exit_code"], 1);
    outside.exec(&["tmux", "send-keys", "ls > listing", "Enter"]).success();
    assert_eq!(command(&rig, &outside, "ls")["files"]["created"], json!(["/workspace/listing"]));

    let agent = "import subprocess, time\n\
                 for line in ['touch made', 'seq 3000 | xargs touch', 'rm -r /workspace/*; false']:\n  \
                 time.sleep(0.3); subprocess.run(line, shell=True)";
    let inside = rig.sandbox("agent").start(&["python3", "-c", agent]);
    assert_eq!(
        command(&rig, &inside, "touch made")["files"]["created"],
        json!(["/workspace/made"])
    );
    let wipe = command(&rig, &inside, "rm -r /workspace/*; false");
    assert_eq!([&wipe["exit_code"], &wipe["files"]["counts"]["deleted"]], [1, 3001]);
    assert_eq!(wipe["files"]["deleted"].as_array().unwrap().len(), 100);
}

const ENDING: &str = "[[profile]]\nname = 'default'\non_critical = 'end_command'\n\
                      rule = [{ name = 'alarm', open = '/etc/group', level = 'critical' }]";

#[test]
fn end_command_ends_the_tree_with_a_notice_and_pauses_when_trips_repeat() {
    let rig = Rig::with("ends", Daemon::new().config(ENDING));
    let container = rig.sandbox("one").start(&["sleep", "600"]);
    let line = "setsid sleep 601 & (sleep 602 &); cat /etc/group; touch /tmp/went-on";
    let ended = container.exec(&["bash", "-c", line]).expect_code(137);
    assert!(ended.stdout.is_empty() && ended.stderr.lines().count() == 1, "{}", ended.stderr);
    assert!(ended.stderr.starts_with("sidecar: ") && ended.stderr.contains("alarm"));
    assert_eq!(command(&rig, &container, line)["ended_for"], "alarm");
    let alert = rig.daemon.wait_for_record(json!({"rule": "alarm", "command": {"line": line}}));
    rig.daemon.wait_for_record(
        json!({"action": "end_command", "outcome": "done", "alert": alert["seq"]}),
    );
    let left = "ps -eo stat,args | grep -v ^Z | grep -c 'sleep 60[012]'; ls /tmp";
    assert_eq!(container.exec(&["sh", "-c", left]).success(), "1");

    container.exec(&["tmux", "new", "-d", "-x", "500", "bash --norc"]).success();
    container.exec(&["tmux", "send-keys", "cat /etc/group", "Enter"]).success();
    command(&rig, &container, "cat /etc/group");
    typed(&container, "jobs");
    let screen = container.exec(&["tmux", "capture-pane", "-p"]).success();
    assert!(screen.contains("sidecar: ") && !screen.contains("Stopped"), "{screen}");

    container.exec(&["head", "/etc/group"]).expect_code(137);
    engine().docker(&["exec", "-d", &container.id, "tail", "/etc/group"]).success();
    container.wait_for_state("paused");
}

#[test]
fn a_paused_wipe_needs_a_choice_even_from_the_next_daemon() {
    let mut rig = Rig::new("wipe");
    for (name, flag, left) in [("ended", "--end-command", 480), ("continued", "--continue", 0)] {
        let folder = rig.folder(name, "seq 500 | xargs touch");
        let container = rig.sandbox(name).volume(&folder, "/data").start(&["sleep", "600"]);
        let line = "cd /; rm -rf /data/*; touch /tmp/went-on";
        engine().docker(&["exec", "-d", &container.id, "bash", "-c", line]).success();
        rig.wait_for_pause(&container, "host-mass-delete");
        if left > 0 {
            rig.daemon.stop();
            rig.daemon.restart();
        }
        let refused = rig.daemon.run(&["resume", &container.name]).expect_code(1).stderr;
        assert!(
            [line, "--end-command", "--continue"].iter().all(|it| refused.contains(it)),
            "{refused}"
        );
        assert_eq!(container.state(), "paused");

        rig.daemon.run(&["resume", &container.name, flag]).success();
        command(&rig, &container, line);
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), left);
        assert_eq!(container.exec(&["ls", "/tmp"]).success().is_empty(), left > 0);
    }
}
