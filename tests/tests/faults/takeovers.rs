//! A new daemon harms no work that the last one had let be.

use serde_json::json;
use sidecar_tests::*;

use crate::*;

#[test]
fn allowances_and_mutes_carry_over_to_the_next_daemon() {
    let cgroup = TestCgroup::new("agent");
    let text = for_cgroups(&[&cgroup], "") + "limits = { cpu_time = '300ms' }\n";
    let mut daemon = Daemon::new().config(&text).start();
    let _idler = cgroup.start(&["sleep", "600"]);
    let mut spinner = cgroup.start(&["spin", "600"]);
    daemon.wait_for_record(json!({"rule": "limit.cpu_time"}));
    wait_until("the pause", || is_contained(&daemon, "agent"));
    spinner.signal(libc::SIGKILL);
    spinner.wait();
    daemon.run(&["resume", "agent"]).success();
    let mut process = trip(&cgroup);
    wait_until("the pause", || is_contained(&daemon, "agent"));
    daemon.run(&["resume", "agent", "--mute", "1h"]).success();
    process.wait().success();
    let trips = |daemon: &Daemon| daemon.records(json!({"level": "critical"})).len();
    let before =
        wait_for("both trips in the log", || Some(trips(&daemon)).filter(|&count| count >= 2));

    daemon.signal(libc::SIGUSR2);
    daemon.wait().expect_code(0);
    daemon.restart();
    assert_eq!(trip(&cgroup).wait().success(), "went on");
    daemon.wait_for_record(json!({"rule": "alarm", "level": "info"}));
    wait_until("a sample", || status(&daemon)["sandboxes"][0]["totals"]["tasks"].is_number());
    daemon.stop().expect_code(0);
    assert_eq!(trips(&daemon), before);
}

#[test]
fn a_later_config_can_resume_what_it_would_not_have_paused() {
    let (cgroup, other) = (TestCgroup::new("agent"), TestCgroup::new("other"));
    let armed = for_cgroups(&[&cgroup], "");
    let mut daemon = Daemon::new().config(&armed).start();
    let mut process = trip(&cgroup);
    daemon.wait_for_record(json!({"action": "pause", "outcome": "done"}));
    daemon.stop().expect_code(0);
    daemon.write_config(&for_cgroups(&[&other], ""));
    daemon.restart();
    assert!(cgroup.is_frozen());
    daemon.run(&["resume", "agent"]).success();
    assert_eq!(process.wait().success(), "went on");

    for settings in ["", "max_sandboxes = 200"] {
        daemon.write_config(&armed);
        daemon.restart();
        daemon.crash();
        let mut process = trip(&cgroup);
        let stat = format!("/proc/{}/stat", process.pid());
        wait_until("the act to be held", || {
            std::fs::read_to_string(&stat).unwrap().contains(") T ")
        });
        daemon.write_config(&(for_cgroups(&[&cgroup], settings) + "on_critical = 'none'\n"));
        daemon.restart();
        assert_eq!(process.wait().success(), "went on");
    }

    daemon.write_config(&armed);
    daemon.restart();
    let mut process = trip(&cgroup);
    wait_until("the pause", || is_contained(&daemon, "agent"));
    daemon.stop().expect_code(0);
    let daemon = daemon.args(&["--dry-run"]).start();
    wait_until("the pause to show", || is_contained(&daemon, "agent"));
    let metrics = daemon.metrics();
    let count = |labels| metrics.sum("sidecar_sandboxes", labels);
    assert_eq!([count(&[]), count(&[("breaker", "open")])], [Some(1.0); 2]);
    daemon.run(&["resume", "--all"]).success();
    assert_eq!(process.wait().success(), "went on");
}
