//! Sandboxes' own series stay under a cap, and expire.

use std::collections::BTreeSet;

use serde_json::json;
use sidecar_tests::{Daemon, Engine, Metrics};

use crate::support::Fleet;

fn listed(metrics: &Metrics) -> BTreeSet<&str> {
    metrics.samples.iter().filter_map(|sample| Some(&**sample.labels.get("sandbox")?)).collect()
}

#[test]
fn five_hundred_sandboxes_stay_under_the_cap_and_expire() {
    // So many short lives would warm the usual baseline, and an alert would then change who is listed.
    let fleet = Fleet::start("baseline = { warmup = '24h' }");
    let names: Vec<_> = (0..500).map(|number| format!("agent-{number}")).collect();
    fleet.add(&names);
    names.iter().for_each(|name| fleet.run(name, &["sleep", "0"]));

    let first = fleet.daemon.metrics();
    assert_eq!(listed(&first).len(), 100);
    assert_eq!(first.sum("sidecar_unlisted_sandboxes", &[]), Some(400.0));
    assert_eq!(first.sum("sidecar_sandboxes", &[]), Some(500.0));

    let unlisted = names.iter().find(|name| !listed(&first).contains(name.as_str())).unwrap();
    let mut sleeper = fleet.parent.start(&["sleep", "60"]);
    let procs = format!("{}/{unlisted}/cgroup.procs", fleet.parent.path());
    std::fs::write(procs, sleeper.pid().to_string()).unwrap();
    fleet.daemon.run(&["pause", unlisted]).success();
    let second = fleet.daemon.metrics();
    assert_eq!(second.sum("sidecar_sandbox_tripped", &[("sandbox", unlisted)]), Some(1.0));
    assert_eq!(listed(&second).len(), 100);
    assert_eq!(listed(&second).intersection(&listed(&first)).count(), 99);
    fleet.daemon.run(&["kill", unlisted]).success();
    sleeper.wait();

    fleet.remove(&names);
    let (last, later) = (fleet.daemon.metrics(), fleet.daemon.metrics());
    assert_eq!(listed(&last), listed(&second));
    assert_eq!(last.sum("sidecar_sandbox_execs_total", &[]), Some(100.0));
    assert_eq!(listed(&later), BTreeSet::new());
    assert!(later.samples.len() < 250, "{} series are left", later.samples.len());
    for name in ["sidecar_execs_total", "sidecar_sandboxes_ended_total"] {
        assert_eq!(later.sum(name, &[]), Some(500.0), "{name}");
    }
}

#[test]
fn containers_that_share_a_name_keep_their_own_series_under_a_configured_cap() {
    let engine = Engine::start();
    let config = "[daemon]\nmetrics_sandboxes = 2";
    let daemon = Daemon::new().engine(&engine).config(config).args(&["--all"]).start();
    let mut ended = 0;
    let mut run = |name: &str, opens: &str| {
        let plan = engine.container(name).flags(&["--rm", "--network", "none"]);
        plan.run(&["workload", "opens", "/etc/passwd", opens]).success();
        ended += 1;
        daemon.wait_for_records(ended, json!({"kind": "sandbox", "event": "ended"}));
    };

    run("twin", "10");
    run("twin", "20");
    let metrics = daemon.metrics();
    let twins = metrics.series("sidecar_sandbox_opens_total", &[("sandbox", "twin")]);
    let opens: BTreeSet<_> = twins.iter().map(|twin| twin.value as u64).collect();
    assert_eq!(opens, [10, 20].into());

    ["one", "two", "three"].into_iter().for_each(|name| run(name, "100"));
    let metrics = daemon.metrics();
    assert_eq!(listed(&metrics).len(), 2);
    assert_eq!(metrics.sum("sidecar_opens_total", &[]), Some(330.0));
    assert_eq!(listed(&daemon.metrics()).len(), 0);
}
