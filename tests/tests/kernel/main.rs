//! Tests of the probes on plain cgroups. They need no engine, and run on the host and in the guests.
//!
//! The host has the portable tier, and each guest both. One daemon serves all tests of a tier.

mod architectures;
mod commands;
mod context;
mod counts;
mod denials;
mod destruction;
mod doomed;
mod gateway;
mod limits;
mod network;
mod notice;
mod paths;
mod restart;
mod verdicts;

use std::sync::LazyLock;

use serde_json::{Value, json};
use sidecar_tests::*;

const PROFILE: &str = r#"
[[profile]]
name = "watched"
match = { cgroups = ["/sidecar-test-*/OWN-watched-*"] }
rule = [
    { name = "seen", open = "**/seen/**" },
    { name = "secrets", open = "**/vault/secrets/**", deny = true },
    { name = "frozen", write = "**/frozen/**", deny = true },
    { name = "kept", delete = "**/kept/**", deny = true },
    { name = "intact", overwrite = "**/intact/**", deny = true },
    { name = "tools", exec = "**/tools/**", deny = true },
    { name = "lines", command = ["workload print *--force*", "deploy now*"], except = "* --dry-run", deny = true },
    { name = "calls", syscall = "sched_getscheduler", deny = true },
    { name = "third", open = "**/rationed/**", count = 3, within = "1h", deny = true },
    { name = "alarm", open = "**/alarm/**", level = "critical" },
    { name = "purge", delete = "**/many/**", level = "critical", count = 20, within = "1h" },
    { name = "egress", connect = "127.0.0.2", deny = true },
    { name = "names", resolve = "*.denied.test", deny = true },
    { name = "ports", listen = "127.0.0.3:*", deny = true },
]
baseline = { warmup = "1d" }

[[profile]]
name = "plain"
match = { cgroups = ["/sidecar-test-*/OWN-plain-*"] }
default_rules = false
rule = [{ name = "seen", open = "**/seen/**" }]
baseline = { warmup = "1d" }

[[profile]]
name = "old"
match = { cgroups = ["/sidecar-test-*/OWN-old-*"] }
default_rules = false
rule = [
    { name = "mkdir", syscall = "mkdir" },
    { name = "rename", syscall = ["rename", "renameat"] },
    { name = "unlink", syscall = "unlink" },
    { name = "rmdir", syscall = "rmdir", deny = true },
    # glibc forks with `clone`, which `fork` stands for only on arm64.
    { name = "fork", syscall = "FORK_IN_GLIBC", deny = true },
]
baseline = { warmup = "1d" }

[[profile]]
name = "inspected"
match = { cgroups = ["/sidecar-test-*/OWN-inspected-*"] }
gateway = { inspect = ["localhost:*"] }
rule = [{ name = "admin", request = "* localhost/admin/**", deny = true }]
baseline = { warmup = "1d" }

[[profile]]
name = "limited"
match = { cgroups = ["/sidecar-test-*/OWN-limited-*"] }
limits = { tasks = 20, memory = "64MiB", bytes_sent = "1MiB", disk_written = "16MiB", cpu_time = "1h" }
baseline = { warmup = "1d" }
"#;

/// A daemon of one tier.
struct Tier {
    name: &'static str,
    daemon: Daemon,
}

/// Whether this is a guest whose kernel can attach LSM programs, which on arm64 Linux 6.1 cannot.
fn must_have_lsm() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    in_guest() && !(cfg!(target_arch = "aarch64") && release.starts_with("6.1."))
}

static TIERS: LazyLock<Vec<Tier>> = LazyLock::new(|| {
    let names: &[_] = if must_have_lsm() { &["portable", "lsm"] } else { &["portable"] };
    let start = |&name: &&'static str| {
        let profiles = PROFILE.replace("OWN", &format!("{name}{}", std::process::id()));
        let fork = if cfg!(target_arch = "aarch64") { "fork" } else { "clone:process" };
        let profiles = profiles.replace("FORK_IN_GLIBC", fork);
        Tier {
            name,
            daemon: Daemon::new()
                .config(&format!("daemon = {{ tier = '{name}' }}\n{profiles}"))
                .start(),
        }
    };
    names.iter().map(start).collect()
});

/// A watched cgroup.
struct Sandbox {
    cgroup: TestCgroup,
    daemon: &'static Daemon,
    refuses: bool,
}

/// A fresh sandbox of `profile` for each tier.
fn sandboxes(profile: &str, name: &str) -> impl Iterator<Item = Sandbox> {
    TIERS.iter().map(move |tier| {
        println!("on the {} tier", tier.name);
        let cgroup =
            TestCgroup::new(&format!("{}{}-{profile}-{name}", tier.name, std::process::id()));
        let sandbox = Sandbox { cgroup, daemon: &tier.daemon, refuses: tier.name == "lsm" };
        sandbox.record(json!({"kind": "sandbox", "event": "started"}));
        sandbox
    })
}

impl Sandbox {
    fn own(&self, mut pattern: Value) -> Value {
        pattern["sandbox"] = json!({"name": self.cgroup.name()});
        pattern
    }

    #[track_caller]
    fn record(&self, pattern: Value) -> Value {
        self.daemon.wait_for_record(self.own(pattern))
    }

    fn records(&self, pattern: Value) -> Vec<Value> {
        self.daemon.records(self.own(pattern))
    }

    /// Waits until the alerts that contain `pattern` count `count` hits, and returns them.
    #[track_caller]
    fn hits(&self, count: u64, mut pattern: Value) -> Vec<Value> {
        pattern["kind"] = "alert".into();
        let total = |alerts: &[Value]| {
            alerts.iter().filter_map(|alert| alert["count"].as_u64()).sum::<u64>()
        };
        let alerts = wait_for(&format!("{count} hits like {pattern}"), || {
            Some(self.records(pattern.clone())).filter(|alerts| total(alerts) >= count)
        });
        assert_eq!(total(&alerts), count, "{alerts:#?}");
        alerts
    }

    fn file(&self, name: &str) -> String {
        self.cgroup.files().write(name, "contents")
    }

    fn path(&self, name: &str) -> String {
        self.cgroup.files().join(name)
    }

    /// Runs the workload, and checks that a denial stopped it in this tier's way.
    #[track_caller]
    fn denied(&self, steps: &[&str]) -> Output {
        self.cgroup.run(steps).expect_code(if self.refuses { libc::EPERM } else { Output::KILLED })
    }

    fn enforcement(&self) -> &'static str {
        if self.refuses { "refused" } else { "killed" }
    }

    fn status(&self) -> Value {
        self.daemon.run(&["status", "--json", self.cgroup.name()]).json()["sandboxes"][0].take()
    }

    /// Removes the cgroup, and returns its last record.
    fn end(self) -> Value {
        let (pattern, daemon) =
            (self.own(json!({"kind": "sandbox", "event": "ended"})), self.daemon);
        drop(self);
        daemon.wait_for_record(pattern)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.records(json!({}))
                .iter()
                .rev()
                .take(30)
                .rev()
                .for_each(|record| println!("{:.600}", record.to_string()));
        }
    }
}
