//! The installed package, and the daemon that its unit runs.

use std::net::TcpStream;
use std::{fs, thread};

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::machine::{brought, root};

const CONFIG: &str = "/etc/sidecar/sidecar.toml";
const LISTEN: &str = "127.0.0.1:9746";
const ENGINES: &str = "[[engine]]\nkind = 'docker'\n\
    [[engine]]\nkind = 'podman'\nsocket = '/run/podman/podman.sock'\n";

/// One test's use of it. A start takes half a minute without KVM, so the daemon is left for the next test.
pub struct Unit {
    /// How many records the earlier tests left.
    earlier: usize,
}

/// A shell command that writes the config.
pub fn write_config(text: &str) -> String {
    format!("mkdir -p /etc/sidecar; cat > {CONFIG} <<'END'\n{text}\nEND")
}

/// Purges the package, if it is there, and removes its state.
#[track_caller]
pub fn purge() {
    let left = "/var/lib/sidecar /etc/sidecar /etc/systemd/system/sidecar.service.d";
    root(&format!("dpkg --purge sidecar; rm -rf {left}")).success();
}

impl Unit {
    /// Installs the package afresh, with its own config, after running `prepare`.
    #[track_caller]
    pub fn install(prepare: &str) -> Self {
        purge();
        let unit = Self { earlier: 0 };
        root(&format!("{prepare}\ndpkg --force-confold --install {}", brought("amd64.deb")))
            .success();
        unit.wait_until_ready();
        unit
    }

    /// A unit that follows Docker and Podman, and has these `profiles`.
    #[track_caller]
    pub fn with_profiles(profiles: &str) -> Self {
        let is_ours = fs::read_to_string(CONFIG).is_ok_and(|config| config.starts_with(ENGINES));
        if !is_ours || root("sidecar status --ready").code != 0 {
            Self::install(&format!("systemctl start podman.socket\n{}", write_config(ENGINES)));
        }
        fs::write(CONFIG, ENGINES).unwrap();
        let unit = Self { earlier: Self { earlier: 0 }.records(json!({})).len() };
        unit.add_to_config(profiles);
        unit
    }

    /// Adds `text` to the config, and has the daemon read it.
    #[track_caller]
    pub fn add_to_config(&self, text: &str) {
        fs::write(CONFIG, fs::read_to_string(CONFIG).unwrap() + text).unwrap();
        root("systemctl reload sidecar").success();
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        wait_until("the daemon to listen", || TcpStream::connect(LISTEN).is_ok());
        wait_until("the daemon to be ready", || root("sidecar status --ready").code == 0);
    }

    /// What `status` says of the sandbox `name`.
    #[track_caller]
    pub fn status(&self, name: &str) -> Value {
        root(&format!("sidecar status --json {name}")).expect_code(0).json()["sandboxes"][0].take()
    }

    /// This test's records that [contain](contains) `pattern`.
    pub fn records(&self, pattern: Value) -> Vec<Value> {
        let lines = root("cat /var/lib/sidecar/log/*.jsonl").stdout;
        let records = lines.lines().flat_map(serde_json::from_str).skip(self.earlier);
        records.filter(|record| contains(record, &pattern)).collect()
    }

    #[track_caller]
    pub fn wait_for_record(&self, pattern: Value) -> Value {
        wait_for(&format!("{pattern} in the log"), || self.records(pattern.clone()).pop())
    }

    /// Asserts that the daemon missed nothing, and that only `rules` raised alerts.
    #[track_caller]
    pub fn assert_only_alerts(&self, rules: &[&str]) {
        let mut others = self.records(json!({"kind": "alert"}));
        others.retain(|alert| !rules.iter().any(|&rule| alert["rule"] == rule));
        others.extend(self.records(json!({"kind": "gap"})));
        assert!(others.is_empty(), "{others:#?}");
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        if thread::panicking() {
            let last = "journalctl --no-pager -n 30 -u sidecar; sidecar log show | tail -n 60";
            eprintln!("---- the unit's journal, and the log\n{}", root(last).stdout);
        }
    }
}
