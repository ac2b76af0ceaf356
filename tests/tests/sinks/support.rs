//! A watched cgroup that raises alerts on demand.

use serde_json::{Value, json};
use sidecar_tests::{Daemon, Process, TestCgroup, wait_for};

pub struct Scene {
    pub daemon: Daemon,
    pub cgroup: TestCgroup,
    /// Keeps the cgroup populated.
    _sleeper: Process,
}

impl Scene {
    /// Starts `daemon` with these `[[sink]]` tables.
    pub fn start(daemon: Daemon, sinks: &str) -> Self {
        let cgroup = TestCgroup::new("agent");
        let sleeper = cgroup.start(&["sleep", "600"]);
        let daemon = daemon.config(&config(&cgroup, sinks)).start();
        daemon.wait_for_record(json!({ "kind": "sandbox", "event": "started" }));
        Self { daemon, cgroup, _sleeper: sleeper }
    }

    /// The sandbox, as commands take it.
    pub fn name(&self) -> String {
        let started = self.daemon.wait_for_record(json!({ "kind": "sandbox" }));
        started["sandbox"]["name"].as_str().unwrap().into()
    }

    pub fn reload(&self, sinks: &str) {
        self.daemon.write_config(&config(&self.cgroup, sinks));
        self.daemon.run(&["reload"]).success();
    }

    /// Reads a file for which the rule `level` raises an alert of that level, and gives the alert's record.
    pub fn alert(&self, level: &str, name: &str) -> Value {
        let path = self.cgroup.files().write(&format!("{level}/{name}"), "");
        self.cgroup.run(&["read", &path]).success();
        self.daemon.wait_for_record(json!({ "kind": "alert", "path": path }))
    }

    /// Trips the breaker, and gives the process that did it.
    pub fn trip(&self) -> Process {
        let pause = json!({ "kind": "response", "action": "pause", "outcome": "done" });
        let before = self.daemon.records(pause.clone()).len();
        let process = self.cgroup.start(&["read", &self.cgroup.files().write("critical/key", "")]);
        self.daemon.wait_for_records(before + 1, pause);
        process
    }

    pub fn order(&self, action: &str, reason: &str) {
        self.daemon.run(&[action, &self.name(), "--reason", reason]).success();
    }

    /// Waits until `wanted` accepts the status of the sink `name`.
    #[track_caller]
    pub fn wait_for_status(&self, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("the status of the sink {name}"), || {
            let status = self.daemon.run(&["status", "--json"]).json();
            status["sinks"]
                .as_array()?
                .iter()
                .find(|sink| sink["name"] == name && wanted(sink))
                .cloned()
        })
    }

    /// The exit status of `log verify` against a checkpoint that a sink was sent.
    pub fn verify_against(&self, checkpoint: &str) -> i32 {
        let file = self.daemon.files().write("kept.checkpoint", checkpoint);
        self.daemon.run(&["log", "verify", "--checkpoint", &file]).code
    }
}

/// How many records a checkpoint seals.
pub fn size(checkpoint: &str) -> u64 {
    checkpoint.lines().nth(1).unwrap().parse().unwrap()
}

fn config(cgroup: &TestCgroup, sinks: &str) -> String {
    let rule = |level: &str| {
        let folder = cgroup.files().join(level);
        format!("[[profile.rule]]\nname = '{level}'\nopen = '{folder}/**'\nlevel = '{level}'\n")
    };
    format!(
        "[[profile]]\nname = 'coder'\nmatch = {{ cgroups = ['{}'] }}\ndefault_rules = false\n{}{sinks}",
        cgroup.relative_path(),
        ["info", "warning", "critical"].map(rule).concat(),
    )
}
