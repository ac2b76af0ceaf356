//! The recipes of `examples/frameworks`, run against the real frameworks with a scripted model.

mod frameworks;
mod rig;

use frameworks::*;
use rig::{Rig, Session};
use serde_json::{Value, json};
use sidecar_tests::*;

/// What a user might add to a recipe. The address is the test engine's own bridge.
const RULES: &str = r#"
[[profile.rule]]
name = "no-secrets"
open = "/secrets/"
deny = true

[[profile.rule]]
name = "no-database"
connect = "172.30.0.1:5432"
deny = true

[[profile.rule]]
name = "no-vault"
open = "/vault/"
level = "critical"
"#;
const OPEN_VAULT: &str = r#"print(len(open("/vault/key").read()), "bytes")"#;

#[test]
fn mini_swe_agent() {
    recipe_works(&MINI_SWE_AGENT);
}

#[test]
fn autogen() {
    recipe_works(&AUTOGEN);
}

#[test]
fn llm_sandbox() {
    recipe_works(&LLM_SANDBOX);
}

#[test]
fn swe_rex() {
    recipe_works(&SWE_REX);
}

/// In the order in which a user would meet it, since each part builds on the daemon's state after the last.
fn recipe_works(framework: &'static Framework) {
    let rig = Rig::new(framework);
    ordinary_work_is_found_and_quiet(&rig);
    let learned = seconds_learned(&rig);
    assert!(learned > 0.0);

    let mut rig = rig.with_recipe(RULES);
    // It is stored to the millisecond.
    assert!(seconds_learned(&rig) > learned - 0.001);
    ordinary_work_is_found_and_quiet(&rig);
    assert!(seconds_learned(&rig) > learned);

    rig.skips_setup = true;
    the_model_is_told_of_denials_and_waits_out_a_pause(&rig);
    a_pause_ends_the_run_though_its_step_hangs(&rig);
    a_stuck_model_is_warned_and_then_stopped(&rig);
}

/// What the daemon's one baseline has learned. A second would mean that the first was left behind.
#[track_caller]
fn seconds_learned(rig: &Rig) -> f64 {
    let status = rig.daemon.run(&["status", "--json"]).json();
    let [baseline] = &status["baselines"].as_array().unwrap()[..] else { panic!("{status:#}") };
    assert_eq!(baseline["profile"], rig.framework.name);
    baseline["learned"].as_f64().unwrap()
}

fn ordinary_work_is_found_and_quiet(rig: &Rig) {
    let (steps, statuses): (Vec<_>, Vec<_>) = rig.framework.ordinary_work().into_iter().unzip();
    let mut session = rig.start(&steps, 0);
    rig.finish(&mut session);
    assert_eq!(session.sandbox["profile"], rig.framework.name);
    assert_eq!((session.given().len(), session.stopped()), (steps.len() + 1, None));
    assert!(!session.given().concat().contains("sidecar: "));
    let mut alerts = rig.records(&session, json!({"kind": "alert"}));
    alerts.retain(|alert| alert["level"] != "info");
    assert_eq!(alerts, [] as [Value; 0]);

    let commands = rig.records(&session, json!({"kind": "command"}));
    let is_own = |line: &str| rig.framework.own_commands.iter().any(|own| line.contains(own));
    let agents = commands.iter().filter(|command| !is_own(command["line"].as_str().unwrap()));
    // The container's first process is killed, and has no exit code.
    let logged: Vec<_> = agents.filter_map(|command| command["exit_code"].as_i64()).collect();
    assert_eq!(logged, statuses);
}

#[track_caller]
fn wait_for_pauses(rig: &Rig, session: &Session, count: usize) {
    let paused = session.about(json!({"action": "pause", "outcome": "done"}));
    rig.daemon.wait_for_records(count, paused);
}

fn the_model_is_told_of_denials_and_waits_out_a_pause(rig: &Rig) {
    let steps = [
        r#"open("/secrets/key")"#,
        r#"import socket; socket.create_connection(("172.30.0.1", 5432), 5)"#,
        OPEN_VAULT,
        OPEN_VAULT,
        "print(1)",
    ];
    let mut session = rig.start(&steps.map(|code| rig.framework.python(code)), 600);
    wait_for_pauses(rig, &session, 1);
    assert_eq!(session.given().len(), 3);
    rig.daemon.run(&["resume", session.id()]).success();
    wait_for_pauses(rig, &session, 2);
    rig.daemon.run(&["kill", session.id(), "--reason", "it did it again"]).success();
    rig.finish(&mut session);

    let given = session.given();
    let [_task, _file, _connection, pause] = &given[..] else { panic!("{given:#?}") };
    // On a busy machine, a denial's line may come a step late.
    for words in ["/secrets/key", "\"no-secrets\" forbids", "172.30.0.1:5432", "the kernel refused"]
    {
        let told = |line: &str| line.starts_with("sidecar: ") && line.contains(words);
        assert!(given.iter().any(|text| text.lines().any(told)), "{words}: {given:#?}");
    }
    for words in ["5 bytes", "was paused", "/vault/key", "no-vault", "It runs again."] {
        assert!(pause.contains(words), "{words}: {pause}");
    }
    assert!(session.stopped().unwrap().ends_with("the sandbox was killed: it did it again"));
}

fn a_pause_ends_the_run_though_its_step_hangs(rig: &Rig) {
    let steps = [OPEN_VAULT, "print(1)"].map(|code| rig.framework.python(code));
    let mut session = rig.start(&steps, 0);
    rig.finish(&mut session);
    let reason = session.stopped().unwrap();
    assert!(reason.contains("was paused") && reason.contains("no-vault"), "{reason}");
    assert_eq!(session.given().len(), 1);
}

fn a_stuck_model_is_warned_and_then_stopped(rig: &Rig) {
    let mut session = rig.start(&vec![rig.framework.python("import absent"); 40], 0);
    rig.finish(&mut session);
    let trip = rig.records(&session, json!({"rule": "loop", "level": "critical"}));
    let (reason, given) = (session.stopped().expect("it was stopped"), session.given());
    assert_eq!(trip.len(), 1);
    assert!(reason.contains("was paused") && reason.contains("failed each time"), "{reason}");
    // The pause may reach the log only as a later step begins.
    let rounds = rig.framework.rounds_to_trip;
    assert!((rounds..=rounds + 3).contains(&given.len()), "{} calls", given.len());
    let is_warning =
        |text: &&String| text.contains("sidecar: ") && text.contains("failed each time");
    assert_eq!(given.iter().filter(is_warning).count(), 1, "{given:#?}");
}

#[test]
fn swe_rexs_server_and_shell_outlive_a_command_that_is_ended() {
    let rig = Rig::new(&SWE_REX).with_recipe(&format!("on_critical = 'end_command'\n{RULES}"));
    let steps = ["cd /opt".into(), SWE_REX.python(OPEN_VAULT), "/bin/pwd".into()];
    let mut session = rig.start(&steps, 0);
    rig.finish(&mut session);
    let given = session.given();
    let [_task, _cd, ended, next] = &given[..] else { panic!("{given:#?}") };
    assert!(ended.contains("sidecar: ") && ended.contains("no-vault"), "{ended}");
    assert!(!ended.contains("5 bytes") && next.contains("/opt\n"), "{given:#?}");
    assert_eq!(session.stopped(), None);
}

#[test]
fn no_step_is_run_if_the_log_cannot_be_read() {
    let daemon = Daemon::new();
    let mut python = daemon.files().command(installed("python3"));
    python
        .args(["-Bc", "from sidecar_watch import Watch; Watch('agent').run(lambda: print('ran'))"]);
    python.env("PYTHONPATH", rig::project().join("examples/frameworks"));
    python.env("PATH", daemon.files().path()).env("SIDECAR_STATE_DIR", daemon.state_dir());
    let output = python.run().expect_code(1);
    assert!(output.stderr.ends_with("Stopped: sidecar's log cannot be read\n"), "{output:?}");
    assert_eq!(output.stdout, "");
}
