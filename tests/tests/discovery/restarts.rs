//! The daemon ends just as a container starts.

use std::time::Duration;
use std::{fs, thread};

use crate::*;

fn hit_by(id: &str) -> Value {
    json!({"kind": "alert", "rule": "alarm", "sandbox": {"id": id}})
}

/// Ends the daemon `delay` after a container's cgroup appears. That does a critical act, and is removed.
fn trip_unseen(engine: &Engine, daemon: &mut Daemon, signal: i32, delay: Duration) -> String {
    let container = engine.create("", Engine::IMAGE, &TRIP);
    let (root, parent) = (cgroup_root().display(), engine.cgroup_parent("containers"));
    let cgroup = format!("{root}{parent}/{}", container.id);
    // Its config is complete by the time that a later container is watched.
    let later = engine.container("").idle();
    daemon.wait_for_record(json!({"event": "started", "sandbox": {"id": later.id}}));
    let container = thread::scope(|scope| {
        let starting = scope.spawn(|| container.start());
        while !fs::exists(&cgroup).unwrap() && !starting.is_finished() {
            thread::sleep(Duration::from_micros(200));
        }
        thread::sleep(delay);
        daemon.signal(signal);
        daemon.wait();
        starting.join().unwrap()
    });
    wait_until_held(&container);
    engine.docker(&["rm", "--force", &container.id, &later.id]).success();
    container.id
}

#[test]
fn a_hit_is_logged_though_the_daemon_ended_as_its_cgroup_was_made_and_it_is_gone() {
    let engine = Engine::start();
    let mut daemon = Daemon::new().engine(&engine).config(&config("")).start();
    for (signal, delay) in
        [libc::SIGKILL, libc::SIGUSR2].into_iter().cycle().zip([10, 10, 2, 2, 5, 0, 20, 20])
    {
        let id = trip_unseen(&engine, &mut daemon, signal, Duration::from_millis(delay));
        daemon.restart();
        daemon.wait_for_record(hit_by(&id));
    }
}

#[test]
fn a_hit_is_logged_though_the_daemon_ended_in_the_midst_of_a_run_that_removes_itself() {
    for engine in [Engine::start(), engine_with_runsc()] {
        let fatal = config("").replace("deny = true", "deny = true, level = 'critical'");
        let mut daemon = Daemon::new().engine(&engine).config(&fatal).start();
        let parent = format!("{}{}", cgroup_root().display(), engine.cgroup_parent("containers"));
        for (round, signal) in [libc::SIGKILL, libc::SIGUSR2].repeat(5).into_iter().enumerate() {
            let made = || {
                let names = fs::read_dir(&parent).ok()?.flatten().map(|entry| entry.file_name());
                names.filter_map(|name| name.into_string().ok()).find(|name| name.len() == 64)
            };
            let plan = engine.container("").flags(&["--rm"]);
            let run = thread::spawn(|| plan.run(&READ));
            let id = loop {
                match made() {
                    Some(id) => break id,
                    None => assert!(!run.is_finished(), "its cgroup was not seen"),
                }
                thread::sleep(Duration::from_micros(200));
            };
            thread::sleep(Duration::from_millis([10, 0, 3, 10, 20][round / 2]));
            daemon.signal(signal);
            daemon.wait();
            // One that was still waiting for its rules acts under the next daemon.
            let is_held = || {
                let pids = fs::read_to_string(format!("{parent}/{id}/cgroup.procs"));
                let stat =
                    |pid: &str| fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
                pids.is_ok_and(|pids| pids.lines().any(|pid| stat(pid).contains(") T ")))
            };
            wait_until("it to end, or to wait", || run.is_finished() || is_held());
            daemon.restart();
            daemon
                .wait_for_record(json!({"kind": "alert", "rule": "secret", "sandbox": {"id": id}}));
            engine.docker(&["rm", "--force", &id]);
            assert_eq!(run.join().unwrap().stdout, "");
            wait_until("its cgroup to go", || made().is_none());
        }
    }
}

#[test]
fn a_hit_is_logged_by_id_when_the_engine_has_forgotten_its_container() {
    let mut engine = Engine::start();
    let mut daemon = Daemon::new().engine(&engine).config(&config("labels = 'team'")).start();
    let flags = ["create", "--label=team", "--memory=512m", "--pids-limit=512", Engine::IMAGE];
    let id = engine.docker(&[&flags[..], &TRIP].concat()).success();
    // The next daemon lists it, and leaves its config.
    daemon.restart();
    let later = engine.container("later").label("team", "a").idle();
    daemon.wait_for_record(json!({"event": "started", "sandbox": {"id": later.id}}));
    daemon.crash();
    let container = engine.with_id(&id).start();
    wait_until_held(&container);
    engine.docker(&["rm", "--force", &id]).success();
    engine.restart();
    daemon.restart();
    let hit = daemon.wait_for_record(hit_by(&id));
    assert!(
        contains(&hit, &json!({"level": "critical", "sandbox": {"profile": "agents"}})),
        "{hit}"
    );
}

#[test]
fn the_acts_of_a_container_that_the_last_daemon_had_not_named_are_evaluated() {
    let engine = engine_with_runsc();
    let proxy = FaultProxy::start(&engine);
    let observing = format!("{}on_critical = 'none'\n", config("").replace(", deny = true", ""));
    let mut daemon = Daemon::new().env("DOCKER_HOST", &proxy.host()).config(&observing).start();
    proxy.fail("/json", Fault::Silence);
    let container = engine.container("agent").idle();
    status(&daemon);
    daemon.crash();
    container.exec(&TRIP).success();
    engine.docker(&["rm", "--force", "agent"]).success();
    proxy.heal();
    daemon.restart();
    daemon.wait_for_record(hit_by(&container.id));
}

#[test]
fn a_container_that_only_waited_to_start_is_not_paused_by_the_next_daemon() {
    let engine = Engine::start();
    let proxy = FaultProxy::start(&engine);
    let mut daemon = Daemon::new().env("DOCKER_HOST", &proxy.host()).config(&config("")).start();
    proxy.fail("/json", Fault::Silence);
    let container = engine.create("agent", Engine::IMAGE, &["workload", "print", "honest"]).start();
    daemon.wait_for_record(json!({"event": "started", "sandbox": {"name": "agent"}}));
    daemon.crash();
    wait_until_held(&container);
    proxy.heal();
    daemon.restart();
    assert_eq!(container.wait().success(), "honest");
    assert_eq!(daemon.records(json!({"kind": "response"})), [] as [Value; 0]);
}
