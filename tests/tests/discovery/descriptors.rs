//! The daemon runs out of file descriptors, and gets them back.

use std::fs;
use std::process::Command;

use crate::*;

/// Leaves the daemon `spare` descriptors more than it has open.
fn limit(daemon: &Daemon, spare: usize) {
    let is_free =
        |number: &usize| fs::read_link(format!("/proc/{}/fd/{number}", daemon.pid())).is_err();
    let limit = (0..).filter(is_free).nth(spare).unwrap();
    let words = [format!("--pid={}", daemon.pid()), format!("--nofile={limit}:")];
    Command::new("prlimit").args(words).run().success();
}

fn restore(daemon: &Daemon) {
    limit(daemon, 500);
    wait_until("it to be ready", || daemon.try_get("/readyz").is_ok_and(|it| it.status == 200));
    assert_eq!(names(daemon, "unwatched"), [""; 0]);
}

#[test]
fn the_containers_of_a_time_without_descriptors_are_watched_and_judged_afterwards() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&config("names = 'agent-*'")).start();
    for (round, spare) in [0, 4].into_iter().enumerate() {
        let name = |what: &str| format!("agent-{what}-{round}");
        let older = engine.container(&name("older")).idle();
        older.exec(&["true"]).success();
        limit(&daemon, spare);
        daemon.wait_for_records(round + 1, json!({"kind": "gap", "lost": "descriptors"}));
        let lasting = engine.container(&name("lasting")).idle();
        let tripping = engine.container(&name("tripping")).start(&TRIP);
        engine.container(&name("honest")).run(&["true"]).success();
        assert_denied(engine.container(&name("reader")).run(&READ));
        let brief = engine.container(&name("brief")).idle();
        engine.docker(&["rm", "--force", &brief.id]).success();
        engine.docker(&[&["exec", "--detach", &older.id][..], &TRIP].concat()).success();
        daemon.wait_for_record(json!({"rule": "alarm", "sandbox": {"id": older.id}}));

        restore(&daemon);
        tripping.wait_for_state("paused");
        let paused = json!({"action": "pause", "outcome": "done", "sandbox": {"id": older.id}});
        daemon.wait_for_record(paused);
        assert_denied(lasting.exec(&READ));
        daemon.wait_for_record(json!({"rule": "secret", "sandbox": {"id": lasting.id}}));
        let covered = json!({"coverage": {"network": "refused"}, "sandbox": {"id": lasting.id}});
        daemon.wait_for_record(covered);
    }
    assert!(!gaps(&daemon).iter().any(|gap| gap.to_string().contains("no cgroup")));
}

#[test]
fn plain_cgroups_that_came_and_went_without_descriptors_leave_the_daemon_ready() {
    let jobs = TestCgroup::new("jobs");
    let matching = format!("cgroups = '{}/job-*'", jobs.relative_path());
    let daemon = Daemon::new().config(&config(&matching)).start();
    limit(&daemon, 0);
    for name in ["job-1", "job-2"] {
        fs::create_dir(format!("{}/{name}", jobs.path())).unwrap();
    }
    daemon.wait_for_records(2, json!({"kind": "gap", "lost": "sandbox"}));
    fs::remove_dir(format!("{}/job-1", jobs.path())).unwrap();
    restore(&daemon);
    assert_eq!(names(&daemon, "sandboxes"), ["job-2"]);
}
