//! Cgroups that come and go under one daemon, and the files under test.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sidecar_tests::{Daemon, Metrics, Run, TestCgroup, wait_for, workload};

pub const DASHBOARDS: [&str; 4] = ["fleet", "sandbox", "health", "spend"];

/// A file of the checkout.
pub fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn read(path: &str) -> String {
    fs::read_to_string(file(path)).unwrap()
}

pub fn dashboard(name: &str) -> Value {
    serde_json::from_str(&read(&format!("dashboards/{name}.json"))).unwrap()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Scrapes until `name` with `labels` sums to `value`.
#[track_caller]
pub fn scrape_until(daemon: &Daemon, name: &str, labels: &[(&str, &str)], value: f64) -> Metrics {
    wait_for(&format!("{name} {labels:?} to be {value}"), || {
        Some(daemon.metrics()).filter(|metrics| metrics.sum(name, labels) == Some(value))
    })
}

/// A daemon whose profile `fleet` takes each child of one cgroup as a sandbox.
pub struct Fleet {
    pub daemon: Daemon,
    pub parent: TestCgroup,
}

impl Fleet {
    /// `more` follows the profile in the config.
    pub fn start(more: &str) -> Self {
        let parent = TestCgroup::new("fleet");
        let config = format!(
            "[[profile]]\nname = 'fleet'\nmatch = {{ cgroups = ['{}/*'] }}\n{more}",
            parent.relative_path()
        );
        Self { daemon: Daemon::new().config(&config).start(), parent }
    }

    fn path(&self, name: &str) -> PathBuf {
        Path::new(self.parent.path()).join(name)
    }

    /// Makes sandboxes, and waits until they are watched.
    pub fn add(&self, names: &[impl AsRef<str>]) {
        self.change(names, "started", |path| fs::create_dir(path).unwrap());
    }

    /// Removes sandboxes, and waits until their ends are logged.
    pub fn remove(&self, names: &[impl AsRef<str>]) {
        self.change(names, "ended", |path| {
            wait_for("a cgroup to empty", || fs::remove_dir(path).ok());
        });
    }

    fn change(&self, names: &[impl AsRef<str>], event: &str, act: impl Fn(&Path)) {
        let pattern = json!({"kind": "sandbox", "event": event});
        let before = self.daemon.records(pattern.clone()).len();
        names.iter().for_each(|name| act(&self.path(name.as_ref())));
        self.daemon.wait_for_records(before + names.len(), pattern);
    }

    /// Runs the workload in a sandbox. A shell moves itself there, so a few of its calls count too.
    pub fn run(&self, name: &str, steps: &[&str]) {
        let mut shell = self.parent.command("sh");
        shell.args(["-c", r#"echo 0 > "$0/cgroup.procs" && exec "$@""#]);
        shell.arg(self.path(name)).arg(workload()).args(steps).run().success();
    }
}
