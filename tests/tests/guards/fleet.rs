//! What makes many idle sandboxes cheap must lose nothing that one of them does.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use sidecar_tests::*;

/// More than have their totals read as they are found.
const SIZE: usize = 80;

/// Runs the workload in the child `name` of `parent`.
fn start_in(parent: &TestCgroup, name: &str, steps: &str) -> Process {
    let entry = format!("{}/{name}/cgroup.procs", parent.path());
    Command::new(workload()).args(["create", &entry, "0", "+"]).args(steps.split(' ')).start()
}

fn fleet() -> (TestCgroup, Daemon) {
    let parent = TestCgroup::new("fleet");
    for name in (0..SIZE).map(|number| format!("agent-{number:02}")).chain(["other".into()]) {
        fs::create_dir(format!("{}/{name}", parent.path())).unwrap();
    }
    let config = format!(
        "[[profile]]\nname = 'agents'\nmatch = {{ cgroups = ['{}/agent-*'] }}\n\
         rule = [{{ name = 'egress', connect = '127.0.0.2', deny = true }}]",
        parent.relative_path()
    );
    (parent, Daemon::new().config(&config))
}

fn totals_once(daemon: &Daemon, name: &str, is_reached: impl Fn(&Value) -> bool) -> Value {
    let totals = || crate::status(daemon, name)["totals"].take();
    wait_for(&format!("the totals of {name}"), || Some(totals()).filter(&is_reached))
}

#[test]
fn the_last_of_a_fleet_has_its_rules_and_is_not_charged_for_its_past() {
    let (parent, daemon) = fleet();
    let old = start_in(&parent, "agent-79", "spin 1 + print spun + sleep 900");
    old.wait_for_line("spun");
    let daemon = daemon.start();
    let totals = totals_once(&daemon, "agent-79", |totals| totals["cpu"].is_number());
    assert!(totals["cpu"].as_f64() < Some(0.01), "{totals}");

    for name in ["agent-00", "agent-79"] {
        start_in(&parent, name, "udp 127.0.0.2:9").wait().expect_code(libc::EPERM);
        daemon.wait_for_record(json!({"rule": "egress", "sandbox": {"name": name}}));
    }
    start_in(&parent, "other", "udp 127.0.0.2:9").wait().success();
}

#[test]
fn the_sample_in_which_a_sleeping_sandbox_wakes_has_its_cpu_time() {
    let (parent, daemon) = fleet();
    let (daemon, file) = (daemon.start(), parent.files().write("file", ""));
    // Of three that wake a second apart, at most one meets a sample that is taken whole in any case.
    let sleepers = [6, 7, 8].map(|seconds| {
        let name = format!("agent-0{seconds}");
        let steps = format!("sleep {seconds} + spin 0.3 + opens {file} 7 + sleep 900");
        (start_in(&parent, &name, &steps), name)
    });
    for (_, name) in &sleepers {
        let totals = totals_once(&daemon, name, |totals| totals["opens"] == 7);
        assert!(totals["cpu"].as_f64() > Some(0.01), "{totals}");
    }
}
