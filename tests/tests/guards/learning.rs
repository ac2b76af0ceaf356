//! A baseline learns beside warnings, and says why when it does not.

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::{agents, status};

const RULES: &str = "
    baseline.warmup = '12s'
    [[profile.rule]]
    name = 'vault'
    open = '/vault/'
    [[profile.rule]]
    name = 'tool'
    exec = '/bin/workload32'
";

/// Runs `act` and some honest work again and again, until the baseline is warm. Gives what it then knows.
fn learn_beside(rule: &str, act: &str) -> String {
    let engine = Engine::start();
    engine.files().write("vault/note", "dummy");
    engine.files().write("manual/page", "dummy");
    let mut daemon = Daemon::new().engine(&engine).config(&agents(RULES)).start();
    let script = format!("while :; do {act}; workload opens /manual/page 20 rate=20; done");
    let plan = engine.container("agent").volume(&engine.files().join("vault"), "/vault");
    let _agent =
        plan.volume(&engine.files().join("manual"), "/manual").start(&["sh", "-c", &script]);

    wait_until("a warm baseline", || status(&daemon, "agent")["baseline"]["warm"] == true);
    daemon.stop().expect_code(0);
    let warnings = daemon.records(json!({"level": "warning", "rule": rule}));
    assert!(warnings.iter().filter_map(|alert| alert["count"].as_u64()).sum::<u64>() >= 4);
    assert_eq!(daemon.records(json!({"event": "baseline_stalled"})), [] as [Value; 0]);
    let known = daemon.run(&["baseline", "export"]).success();
    assert!(known.contains("\"/bin/workload\""), "{known}");
    known
}

#[test]
fn a_sandbox_that_keeps_reading_what_a_rule_warns_of_warms_its_baseline_without_that_folder() {
    assert!(!learn_beside("vault", "workload read /vault/note").contains("/vault"));
}

#[test]
fn a_sandbox_that_keeps_running_what_a_rule_warns_of_warms_its_baseline_without_that_program() {
    assert!(!learn_beside("tool", "/bin/workload32 2>/dev/null").contains("workload32"));
}

#[test]
fn a_baseline_whose_sandbox_is_idle_paused_or_gone_says_so() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&agents(RULES)).start();
    let _agent = engine.container("agent").idle();
    let says = |stalled: &str, words: &str| {
        wait_until(words, || {
            daemon.run(&["status", "--json"]).json()["baselines"][0]["stalled"] == stalled
        });
        let shown = daemon.run(&["status"]).success();
        assert!(shown.contains(words), "{shown}");
        wait_until("the metric", || {
            daemon.metrics().sum("sidecar_baseline_stalled", &[("reason", stalled)]) == Some(1.0)
        });
    };
    says("idle", "its sandboxes are idle");
    let record = daemon.wait_for_record(json!({"event": "baseline_stalled", "stalled": "idle"}));
    assert!(record["message"].as_str().unwrap().contains("agents/sidecar-test"), "{record}");

    daemon.run(&["pause", "agent"]).success();
    says("paused", "its sandboxes are paused or idle");
    daemon.wait_for_record(json!({"event": "baseline_stalled", "stalled": "paused"}));
    daemon.run(&["kill", "agent"]).success();
    says("unused", "no sandbox runs");
}
