//! Against a real Alertmanager, behind TLS and a password, with curl as a client that is not ours.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use sidecar_tests::{Daemon, Process, Run, Scratch, contains, free_port, wait_for, wait_until};

use crate::support::{Scene, size};

const PASSWORD: &str = "not-a-real-password";
const BCRYPT: &str = "$2b$04$OW0leyZKXyq05Zd8W5K7XOcPzlb3e76mfTFEESOtoSmdXUIgS0v4G";

struct Alertmanager {
    server: Option<Process>,
    port: u16,
    files: Scratch,
}

impl Alertmanager {
    /// One that is not started yet.
    fn new() -> Self {
        let files = Scratch::new();
        let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem \
            -subj /CN=pager -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
        files
            .command("openssl")
            .args(certificate.split_whitespace())
            .current_dir(files.path())
            .run()
            .success();
        let tls = json!({ "cert_file": "ca.pem", "key_file": "key.pem" });
        files.write(
            "web.yml",
            json!({ "tls_server_config": tls, "basic_auth_users": { "sre": BCRYPT } }).to_string(),
        );
        files.write("config.yml", "route: { receiver: nobody }\nreceivers: [{ name: nobody }]");
        files.write("password", format!("\u{feff}{PASSWORD}\r\n"));
        Self { server: None, port: free_port(), files }
    }

    /// Starts it, or starts it anew without any alert.
    fn start(&mut self) {
        self.server = None;
        let flags = "--config.file=config.yml --web.config.file=web.yml --storage.path=data --cluster.listen-address=";
        let mut command = self.files.command("prometheus-alertmanager");
        command.args(flags.split(' ')).arg(format!("--web.listen-address=127.0.0.1:{}", self.port));
        let mut server = command.current_dir(self.files.path()).start();
        wait_until("Alertmanager to answer", || {
            assert!(server.is_running(), "{}", server.stderr());
            self.ask().is_some()
        });
        self.server = Some(server);
    }

    fn table(&self) -> String {
        format!(
            "[[sink]]\nkind = 'alertmanager'\nurl = 'https://127.0.0.1:{}'\nlabels = {{ cluster = 'eu-1' }}\n\
            username = 'sre'\npassword_file = '{}'\nca_file = '{}'\n",
            self.port,
            self.files.join("password"),
            self.files.join("ca.pem"),
        )
    }

    fn ask(&self) -> Option<Vec<Value>> {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--cacert", &self.files.join("ca.pem")]);
        curl.args([
            "--user",
            &format!("sre:{PASSWORD}"),
            &format!("https://127.0.0.1:{}/api/v2/alerts", self.port),
        ]);
        serde_json::from_str(&curl.run().stdout).ok()
    }

    /// The alerts that fire.
    fn firing(&self) -> Vec<Value> {
        self.ask().expect("Alertmanager answers")
    }

    #[track_caller]
    fn wait_for_alert(&self, pattern: Value) -> Value {
        wait_for(&format!("{pattern} to fire"), || {
            self.firing().into_iter().find(|alert| contains(alert, &pattern))
        })
    }

    /// Waits for the alert of an open breaker.
    #[track_caller]
    fn wait_for_containment(&self) -> Value {
        let is_held = |alert: &Value| alert["annotations"]["description"].is_string();
        wait_for("a containment to fire", || self.firing().into_iter().find(is_held))
    }

    #[track_caller]
    fn wait_for_quiet(&self) {
        wait_until("every alert to be resolved", || self.firing().is_empty());
    }
}

fn started() -> (Alertmanager, Scene) {
    let mut pager = Alertmanager::new();
    pager.start();
    let scene = Scene::start(Daemon::new(), &pager.table());
    (pager, scene)
}

#[test]
fn a_trip_fires_once_and_resolves_on_resume_and_on_kill() {
    let (pager, scene) = started();
    let _reader = scene.trip();
    let alert = pager.wait_for_containment();
    let labels = json!({
        "alertname": "SandboxAlert", "severity": "critical", "rule": "critical",
        "sandbox": scene.name(), "profile": "coder", "cluster": "eu-1",
    });
    assert!(contains(&alert["labels"], &labels), "{alert}");

    let record = scene.daemon.wait_for_record(json!({ "kind": "alert" }));
    let checkpoint = wait_for("a checkpoint that seals the alert", || {
        let alert =
            pager.wait_for_alert(json!({ "annotations": { "summary": record["message"] } }));
        let checkpoint = alert["annotations"]["checkpoint"].as_str()?.to_owned();
        (size(&checkpoint) > record["seq"].as_u64()?).then_some(checkpoint)
    });
    assert_eq!(scene.verify_against(&checkpoint), 0);
    assert_eq!(pager.firing().len(), 1, "one trip is one page, and a checkpoint is none");

    scene.order("resume", "a false alarm");
    pager.wait_for_quiet();
    let _reader = scene.trip();
    assert_eq!(pager.wait_for_containment()["fingerprint"], alert["fingerprint"]);
    scene.order("kill", "enough");
    pager.wait_for_quiet();
}

#[test]
fn an_open_breaker_fires_again_after_restarts_and_resolves_on_removal() {
    let (mut pager, mut scene) = started();
    let _reader = scene.trip();
    let before = pager.wait_for_containment();
    scene.daemon.stop().expect_code(0);
    pager.start();
    scene.daemon.restart();
    let after = pager.wait_for_containment();
    assert_eq!(
        [&after["fingerprint"], &after["startsAt"]],
        [&before["fingerprint"], &before["startsAt"]]
    );

    // Removed while no daemon runs, it leaves no record.
    scene.daemon.stop().expect_code(0);
    fs::write(format!("{}/cgroup.kill", scene.cgroup.path()), "1").unwrap();
    wait_until("the cgroup to be removed", || fs::remove_dir(scene.cgroup.path()).is_ok());
    assert_eq!(pager.firing().len(), 1);
    scene.daemon.restart();
    pager.wait_for_quiet();
}

#[test]
fn an_alertmanager_that_was_down_gets_everything_with_repeats_counted() {
    let mut pager = Alertmanager::new();
    let scene = Scene::start(Daemon::new(), &pager.table());
    scene.alert("warning", "first");
    let last = scene.alert("warning", "second");
    let _reader = scene.trip();
    scene.order("resume", "a false alarm");
    scene.wait_for_status("alertmanager", |sink| sink["failures"] != 0 && sink["backlog"] != 0);

    pager.start();
    let annotations = json!({ "count": "2", "path": last["path"] });
    pager
        .wait_for_alert(json!({ "labels": { "severity": "warning" }, "annotations": annotations }));
    pager.wait_for_alert(json!({ "labels": { "severity": "critical" } }));
    scene.wait_for_status("alertmanager", |sink| {
        sink["last_error"].is_null() && sink["backlog"] == 0
    });
}

#[test]
fn an_unknown_certificate_and_a_wrong_password_are_named_and_lose_nothing() {
    let mut pager = Alertmanager::new();
    pager.start();
    let scene = Scene::start(Daemon::new(), &pager.table().replace("ca_file", "# ca_file"));
    scene.order("pause", "to look at it");
    let says = |text: &'static str| {
        move |sink: &Value| sink["last_error"].as_str().is_some_and(|error| error.contains(text))
    };
    scene.wait_for_status("alertmanager", says("ca_file"));

    pager.files.write("password", "mistyped");
    scene.reload(&pager.table());
    scene.wait_for_status("alertmanager", says("check the sink's credentials"));
    pager.files.write("password", PASSWORD);
    pager.wait_for_alert(
        json!({ "labels": { "alertname": "SandboxPaused", "severity": "warning" } }),
    );
}
