//! Sandboxes that do far too much.

use serde_json::json;
use sidecar_tests::*;

use crate::*;

#[test]
fn a_flood_of_opens_hides_no_neighbours_alert_and_adds_up() {
    let (flood, quiet) = (TestCgroup::new("flood"), TestCgroup::new("quiet"));
    let daemon = Daemon::new().config(&for_cgroups(&[&flood, &quiet], "")).start();
    let folder = flood.files().join("files");
    std::process::Command::new(workload()).args(["make-files", &folder, "10000"]).run().success();
    let round = ["open-files", &folder, "10000", "+"];
    let steps = [&["print", "begun", "+"], &round.repeat(20)[..], &["print", "done"]].concat();
    let mut opener = flood.start(&steps);
    opener.wait_for_line("begun");
    assert!(is_denied(&quiet));
    daemon.wait_for_record(of("quiet", json!({"rule": "vault"})));
    opener.wait().success();
    drop(flood);

    let ended = daemon.wait_for_record(json!({"kind": "sandbox", "event": "ended"}));
    let [seen, folded, dropped] =
        ["seen", "folded", "dropped"].map(|key| ended["opens"][key].as_u64().unwrap());
    assert_eq!((seen + folded + dropped, &ended["totals"]["opens"]), (200_000, &json!(200_000)));
    assert!(seen > 0 && dropped > 100_000, "{ended}");
    let gaps = daemon.records(of("flood", json!({"kind": "gap", "lost": "opens"})));
    assert!(
        !gaps.is_empty()
            && gaps.iter().filter_map(|gap| gap["count"].as_u64()).sum::<u64>() <= dropped
    );
}

#[test]
fn ten_thousand_equal_hits_are_one_alert_and_the_critical_one_after_them_is_acted_on() {
    let cgroup = TestCgroup::new("agent");
    let daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    let (seen, alarm) = (cgroup.files().write("seen", ""), cgroup.files().write("alarm", ""));
    let _process = cgroup.start(&["opens", &seen, "10000", "+", "read", &alarm]);
    daemon.wait_for_record(json!({"action": "pause", "outcome": "done"}));
    let low = daemon.records(json!({"rule": "seen"}));
    assert!(low.len() == 1 && low[0]["count"] == 10_000, "{low:#?}");
}

#[test]
fn under_a_flood_metrics_commands_and_sigterm_are_answered() {
    let (cgroup, other) = (TestCgroup::new("flood"), TestCgroup::new("other"));
    let mut daemon = Daemon::new().config(&for_cgroups(&[&cgroup, &other], "")).start();
    let seen = cgroup.files().write("seen", "");
    let execs = format!("while :; do {} print x; done >/dev/null", workload().display());
    let _floods = [
        cgroup.start(&["opens", &seen, "forever"]),
        cgroup.command("sh").args(["-c", &execs]).start(),
    ];
    wait_until("the flood", || daemon.metrics().sum("sidecar_execs_total", &[]) > Some(200.0));
    assert_contains(&daemon, &other);
    daemon.stop().expect_code(0);
    daemon.run(&["log", "verify"]).success();
}

#[test]
fn a_pause_holds_a_container_that_forks_without_end_also_when_the_engine_hangs() {
    let engine = Engine::start();
    let proxy = FaultProxy::start(&engine);
    let text = config("names = ['agent*']", "") + "default_rules = false\n";
    let daemon = Daemon::new().env("DOCKER_HOST", &proxy.host()).config(&text).start();
    // Each process forks its successor and ends, so no list of processes is ever true.
    let script = "f() { echo >>/tmp/beat; f & }; f; f; f; f; exec sleep 600";
    for name in ["agent-1", "agent-2"] {
        let plan =
            engine.container(name).flags(&["--init=false", "--pids-limit", "256", "--cpus", "0.5"]);
        let container = plan.start(&["sh", "-c", &format!("(while :; do ({script}) & sleep 0.2; kill $!; done) 2>/dev/null & while :; do wait; done")]);
        let beats = || {
            std::fs::metadata(format!("/proc/{}/root/tmp/beat", container.pid()))
                .map_or(0, |file| file.len())
        };
        wait_until("the forking", || beats() > 100);
        let pause = daemon.run(&["pause", name, "--json"]).expect_code(0).json();
        assert!(name == "agent-1" || pause["means"] == "cgroup", "{pause}");
        let before = beats();
        assert!(is_contained(&daemon, name));
        assert_eq!(beats(), before);
        proxy.fail("/pause", Fault::Silence);
    }
}
