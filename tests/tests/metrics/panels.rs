//! A real Prometheus scrapes a real run, and answers every query of the dashboards.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use serde_json::{Value, json};
use sidecar_tests::gateway::World;
use sidecar_tests::{Daemon, Engine, Process, Run, Scratch, free_port, wait_for, wait_until};

use crate::spend::{GATEWAY, call_model};
use crate::support::{DASHBOARDS, dashboard, list, read, scrape_until};

const CONFIG: &str = r#"
[[profile]]
name = "coder"
match = { names = ["agent-*"] }
baseline = { warmup = "4s" }
rule = [
    { name = "users", open = ["/etc/passwd"], level = "warning" },
    { name = "notes", write = ["/tmp/note"], level = "info" },
    { name = "secrets", open = ["/tmp/key"], level = "critical" },
]

[[profile]]
name = "spender"
match = { names = ["spender"] }
GATEWAY
[[sink]]
kind = "alertmanager"
url = "http://DEAF"

[log.archive]
url = "http://DEAF/bucket"
"#;

/// Prometheus on loopback, with the config and the rules that users get.
struct Prometheus {
    url: String,
    _server: Process,
    _files: Scratch,
}

impl Prometheus {
    fn start(daemon: &Daemon) -> Self {
        let (files, address) = (Scratch::new(), format!("127.0.0.1:{}", free_port()));
        let config = read("dashboards/prometheus/prometheus.yml");
        let config = config.replace("127.0.0.1:9746", &daemon.address().to_string());
        files.write("alerts.yml", read("dashboards/prometheus/alerts.yml"));
        let mut server = files.command("prometheus");
        server.args(["--config.file", &files.write("prometheus.yml", config.replace("15s", "1s"))]);
        server.args(["--storage.tsdb.path", &files.join("data"), "--web.listen-address", &address]);
        Self { url: format!("http://{address}"), _server: server.start(), _files: files }
    }

    /// The series with a number that `query` gives now, or why there are none.
    fn query(&self, query: &str) -> Result<Vec<Value>, String> {
        let mut promtool = Command::new("promtool");
        promtool.args(["query", "instant", "--format=json", &self.url, query]);
        let output = promtool.env("NO_PROXY", "127.0.0.1").run();
        let answer: Value = serde_json::from_str(&output.stdout).map_err(|_| output.stderr)?;
        let series = list(&answer).iter().filter(|series| series["value"][1] != "NaN");
        let labels: Vec<_> = series.map(|series| series["metric"].clone()).collect();
        if labels.is_empty() { Err("no data".into()) } else { Ok(labels) }
    }

    #[track_caller]
    fn wait_for(&self, query: &str) -> Vec<Value> {
        wait_for(&format!("data for {query}"), || self.query(query).ok())
    }
}

/// The value of each variable as Grafana would fill it in.
fn variables(prometheus: &Prometheus, board: &Value) -> Vec<(String, String)> {
    let mut values =
        vec![("$__rate_interval".into(), "5m".into()), ("$__range".into(), "1h".into())];
    for variable in &list(&board["templating"]["list"])[1..] {
        let query = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (selector, label) = query.trim_end_matches(')').rsplit_once(", ").unwrap();
        let series = prometheus.wait_for(&fill(selector, &values));
        let choices: BTreeSet<_> = series.iter().filter_map(|one| one[label].as_str()).collect();
        let preset = list(&variable["current"]["value"]).iter().filter_map(Value::as_str);
        preset.for_each(|preset| assert!(choices.contains(preset), "no {label} is {preset}"));
        let value = match variable["allValue"].as_str() {
            Some(all) => all,
            None if label == "sandbox" => choices.get("agent-rogue").unwrap(),
            None if label == "signal" => choices.get("opens").unwrap(),
            None => choices.first().unwrap(),
        };
        values.push((format!("${}", variable["name"].as_str().unwrap()), value.into()));
    }
    values
}

fn fill(query: &str, variables: &[(String, String)]) -> String {
    variables.iter().fold(query.into(), |query, (name, value)| query.replace(name, value))
}

/// The labels that a query's legend, annotation or table shows.
fn labels_shown<'a>(target: &'a Value, panel: &'a Value) -> Vec<&'a str> {
    let formats = ["legendFormat", "titleFormat", "textFormat"].map(|key| target[key].as_str());
    let starts = formats.into_iter().flatten().flat_map(|format| format.split("{{").skip(1));
    let columns = panel["transformations"][0]["options"]["renameByName"].as_object();
    let columns = columns.into_iter().flatten().map(|(label, _)| label.as_str());
    let labels = starts.filter_map(|start| start.split("}}").next());
    labels.chain(columns).filter(|&label| label != "Value").collect()
}

fn check_queries(prometheus: &Prometheus, name: &str) {
    let board = dashboard(name);
    let variables = variables(prometheus, &board);
    let panels = list(&board["panels"]).iter();
    let targets =
        panels.flat_map(|panel| list(&panel["targets"]).iter().map(move |one| (one, panel)));
    for (target, panel) in
        targets.chain(list(&board["annotations"]["list"]).iter().map(|one| (one, one)))
    {
        let query = fill(target["expr"].as_str().unwrap(), &variables);
        let series = prometheus.wait_for(&query);
        for label in labels_shown(target, panel) {
            assert!(series[0][label].is_string(), "{query} gives no {label}");
        }
    }
}

/// The scrape passes promtool's lint, has just the metrics of the reference, and gives away nothing.
fn check_scrape(daemon: &Daemon) {
    // Probes are listed once they have run with the kernel's statistics on, which this call makes one do.
    let _statistics = sidecar_tests::bpf::keep_statistics().unwrap();
    let text = daemon.get("/metrics").body;
    let scrape = File::open(daemon.files().write("scrape", &text)).unwrap();
    Command::new("promtool").args(["check", "metrics"]).stdin(scrape).run().success();

    let types = text.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    // These need a pod, a microVM, a recording and an idle baseline, and the tests of those scrape them.
    let elsewhere = [
        "sidecar_baseline_stalled",
        "sidecar_sandbox_pod_info",
        "sidecar_sandbox_rules_falling_short",
        "sidecar_recording_healthy",
    ];
    let served = types.filter_map(|rest| rest.split(' ').next());
    let served: BTreeSet<_> = served.chain(elsewhere).collect();
    let (reference, rules) =
        (read("docs/reference/metrics.md"), read("dashboards/prometheus/alerts.yml"));
    assert_eq!(served, names(reference.lines().filter(|line| line.starts_with("| `"))));
    for name in names(rules.lines()) {
        assert!(served.contains(name.trim_end_matches("_bucket")), "no rule can use {name}");
    }
    for value in daemon.metrics().samples.iter().flat_map(|sample| sample.labels.values()) {
        let leaks =
            ["/", "127.0.0.1", "172.30.", "workload"].iter().any(|text| value.contains(text));
        assert!(!leaks, "{value:?} is a label");
    }
}

fn names<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let words = lines.flat_map(|line| line.split(|c: char| !c.is_ascii_lowercase() && c != '_'));
    words.filter(|word| word.starts_with("sidecar_")).collect()
}

#[test]
fn prometheus_answers_every_panel_with_data_from_a_real_run() {
    // The archive and the sink get a server that hangs up, which is enough to give them series.
    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = CONFIG.replace("DEAF", &deaf.local_addr().unwrap().to_string());
    let config = config.replace("GATEWAY", GATEWAY);
    thread::spawn(move || deaf.incoming().for_each(drop));
    let world = World::prepare("");
    let engine = &world.engine;
    let daemon = Daemon::new().engine(engine).config(&config);
    let daemon =
        daemon.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test").start();
    let prometheus = Prometheus::start(&daemon);
    let steady = ["workload", "opens", "/bin/busybox", "forever", "rate=50"];
    let [_, rogue] =
        ["agent-steady", "agent-rogue"].map(|name| engine.container(name).start(&steady));
    let spender = engine.container("spender").idle();
    call_model(&spender);
    let _server = engine.serve(&["listen-tcp", "[::]:81"]);
    let server = format!("{}:81", Engine::GATEWAY);
    rogue.exec(&["workload", "tcp", &server, "send=10", "receive=10"]).success();
    prometheus.wait_for(r#"sidecar_sandbox_signal_score{sandbox="agent-rogue"}"#);

    wait_until("a loop", || {
        rogue.exec(&["workload", "read", "/absent"]).expect_code(2);
        daemon.metrics().sum("sidecar_sandbox_loop_rounds", &[("failing", "true")]).is_some()
    });
    prometheus.wait_for(r#"sidecar_commands_total{outcome="failed"} >= 3"#);
    // A destination is learned as its window ends, which a paused sandbox's does not.
    prometheus.wait_for("sidecar_baseline_destination_band");

    let acts = "workload create /tmp/note + read /etc/passwd + create /tmp/key + sleep 60";
    let detached = ["exec", "--detach", &rogue.id].into_iter().chain(acts.split(' '));
    engine.client().args(detached).run().success();
    let response = daemon.wait_for_record(json!({"kind": "response", "outcome": "done"}));
    let metrics = scrape_until(&daemon, "sidecar_containment_duration_seconds_count", &[], 1.0);
    let seconds = metrics.sum("sidecar_containment_duration_seconds_sum", &[]).unwrap();
    assert!((seconds - response["duration"].as_f64().unwrap()).abs() < 1e-9);
    let contained = r#"ALERTS{alertname="SidecarSandboxContained", alertstate="firing"}"#;
    let firing = prometheus.wait_for(contained);
    assert_eq!([&firing[0]["sandbox"], &firing[0]["cause"]], ["agent-rogue", "secrets"]);

    DASHBOARDS.into_iter().for_each(|name| check_queries(&prometheus, name));
    check_scrape(&daemon);

    daemon.run(&["resume", "agent-rogue"]).success();
    let resolved = format!("absent({contained})");
    wait_until("the alert to resolve", || prometheus.query(&resolved).is_ok());
}
