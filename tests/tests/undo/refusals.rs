//! When an undo must not run.

use serde_json::json;

use crate::rig::Rig;

const RULE: &str =
    "rule = [{ name = 'wipe', delete = '/work/src/', level = 'critical', count = 5 }]";

#[test]
fn a_sandbox_that_can_write_there_or_would_go_on_deleting_refuses_it() {
    let rig = Rig::start(&format!("snapshot = true\n{RULE}"));
    let before = rig.project.state();
    let refusal = |flags: &[&str]| {
        rig.daemon.run(&[&["undo", "agent", "--yes"], flags].concat()).expect_code(1).stderr
    };
    let agent = rig.container("agent").idle();
    agent.exec(&["true"]).success();
    assert!(refusal(&[]).contains("agent is running"));
    rig.engine.docker(&["exec", "--detach", "agent", "rm", "-r", "src"]).success();
    rig.daemon.wait_for_record(json!({"action": "pause", "outcome": "done"}));
    assert!(refusal(&[]).contains("`rm -r src` was deleting"));
    assert!(rig.daemon.run(&["status"]).success().contains("sidecar undo agent --end-command"));

    // Neither is watched, and only one can write.
    let source = format!("{}/src", rig.project.path());
    rig.engine.container("reader").volume(&source, "/in:ro").idle();
    let writer = rig.engine.container("writer").volume(&source, "/out").idle();
    assert!(refusal(&["--end-command"]).contains(&format!("--despite {:.12}", writer.id)));
    assert_ne!(rig.project.state(), before);

    rig.daemon.run(&["undo", "agent", "--yes", "--end-command", "--despite", &writer.id]).success();
    assert_eq!((rig.project.state(), agent.state()), (before.clone(), "paused".into()));
    rig.daemon.run(&["resume", "agent"]).success();
    rig.daemon
        .wait_for_record(json!({"kind": "command", "line": "rm -r src", "ended_for": "wipe"}));
    assert_eq!(rig.project.state(), before);
}

#[test]
fn a_held_wipe_of_a_repository_is_ended_although_nothing_was_lost() {
    let rig = Rig::start("snapshot = true");
    let before = rig.project.state();
    let agent = rig.engine.container("agent").volume(&rig.project.path(), "/build/app").idle();
    agent.exec(&["true"]).success();
    rig.engine.docker(&["exec", "--detach", "agent", "rm", "-rf", "/build/app/.git"]).success();
    rig.daemon.wait_for_record(json!({"rule": "repository-delete", "level": "critical"}));
    rig.daemon.wait_for_record(json!({"action": "pause", "outcome": "done"}));
    assert!(
        rig.daemon.run(&["undo", "agent", "--end-command"]).success().contains("nothing to undo")
    );
    rig.daemon.run(&["resume", "agent"]).success();
    rig.daemon.wait_for_record(json!({"kind": "command", "ended_for": "repository-delete"}));
    assert_eq!(rig.project.state(), before);
}
