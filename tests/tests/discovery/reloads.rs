//! A container is said to have no cgroup only if it never had one.

use std::thread;

use crate::*;

fn without_cgroup(daemon: &Daemon) -> Vec<Value> {
    let mut all = gaps(daemon);
    all.retain(|gap| gap["message"].to_string().contains("no cgroup of its own"));
    all
}

#[test]
fn reloads_while_short_containers_come_and_go_leave_no_gap() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&config("")).start();
    thread::scope(|scope| {
        let churn = |command: &'static [&'static str]| {
            let plans: Vec<_> = (0..12).map(|_| engine.container("").flags(&["--rm"])).collect();
            scope
                .spawn(move || plans.into_iter().for_each(|plan| drop(plan.run(command).success())))
        };
        let churning = [churn(&["true"]), churn(&["sleep", "0.2"])];
        while !churning.iter().all(|one| one.is_finished()) {
            daemon.run(&["reload"]).success();
        }
    });
    daemon.wait_for_records(24, json!({"kind": "sandbox", "event": "ended"}));
    assert_eq!(without_cgroup(&daemon), [] as [Value; 0]);
}

#[test]
fn a_container_that_ends_while_its_engine_is_away_is_not_said_to_lack_a_cgroup() {
    let mut engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&config("")).start();
    let container = engine.container("agent").idle();
    container.exec(&["true"]).success();
    engine.stop();
    let (root, parent) = (cgroup_root().display(), engine.cgroup_parent("containers"));
    let cgroup = format!("{root}{parent}/{}", container.id);
    std::fs::write(format!("{cgroup}/cgroup.kill"), "1").unwrap();
    wait_until("its cgroup to go", || {
        _ = std::fs::remove_dir(&cgroup);
        !std::fs::exists(&cgroup).unwrap()
    });
    for _ in 0..3 {
        daemon.run(&["reload"]).success();
    }
    daemon.wait_for_records(3, json!({"event": "reload"}));
    assert_eq!((without_cgroup(&daemon), names(&daemon, "unwatched")), (vec![], vec![]));
}

#[test]
fn a_container_that_runs_outside_the_v2_tree_is_named_until_it_ends() {
    let engine = Engine::start();
    let container = engine.container("agent").idle();
    let (root, parent) = (cgroup_root().display(), engine.cgroup_parent("containers"));
    let elsewhere = format!("{root}{parent}/elsewhere");
    std::fs::create_dir(&elsewhere).unwrap();
    std::fs::write(format!("{elsewhere}/cgroup.procs"), container.pid().to_string()).unwrap();
    std::fs::remove_dir(format!("{root}{parent}/{}", container.id)).unwrap();
    let daemon = Daemon::new().engine(&engine).config(&config("")).spawn();
    wait_until("the gap", || !without_cgroup(&daemon).is_empty());
    assert_eq!(names(&daemon, "unwatched"), ["agent"]);
    std::fs::write(format!("{elsewhere}/cgroup.kill"), "1").unwrap();
    wait_until("it to be ready", || daemon.get("/readyz").status == 200);
}
