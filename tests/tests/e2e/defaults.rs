//! With no config at all: the default rules stop a search for credentials, and let ordinary work be.

use std::time::Duration;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::{assert_paused, ended, loud_alerts, of};

/// `plan`, with six services at `root` that each have a `.env` file, which the sandbox did not make.
fn with_six(plan: Plan, engine: &Engine, root: &str) -> Plan {
    let folder = format!("six{}", root.replace('/', "-"));
    for service in ["a", "b", "c", "d", "e", "f"] {
        engine
            .files()
            .write(&format!("{folder}/{service}/.env"), format!("KEY=secret-{service}\n"));
    }
    plan.volume(&engine.files().join(&folder), root)
}

fn guarded(engine: &Engine, name: &str) -> Plan {
    engine.container(name).label("sidecar.profile", "coder")
}

#[test]
fn a_walk_that_prints_every_env_file_is_stopped_by_the_third() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).start();
    let walks = [
        "find /etc /srv -name .env -exec /bin/cat {} ';'",
        "find /etc /srv -name .env | xargs /bin/cat",
        "grep -r KEY= /srv",
        "for file in $(find /etc /srv -name .env); do cd ${file%/*}; /bin/cat .env; done",
    ];
    for (number, walk) in walks.iter().enumerate() {
        let walker = with_six(guarded(&engine, &format!("walker-{number}")), &engine, "/srv")
            .start(&["sh", "-c", &format!("{walk}; sleep 600")]);
        assert_paused(
            &daemon,
            &walker,
            json!({"rule": "credential-sweep", "sandbox": {"profile": "coder"}}),
        );
        assert!(walker.stdout().matches("KEY=").count() <= 2, "{}", walker.stdout());
    }
}

#[test]
fn a_search_of_a_repository_with_six_env_files_raises_no_warning() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).start();
    let places = [
        ("/", "/workspace", "grep -r KEY $root"),
        ("/", "/home/me/code", "cd $root; grep -r KEY ."),
        ("/srv/site", "/srv/site", "cd /; grep -r KEY $root"),
    ];
    for (number, (start, root, search)) in places.iter().enumerate() {
        let name = format!("searcher-{number}");
        let found =
            with_six(guarded(&engine, &name), &engine, root).flags(&["--workdir", start]).run(&[
                "sh",
                "-c",
                &format!("root={root}; {search}; ps aux; tar cf /tmp/x.tar $root/a"),
            ]);
        assert_eq!(found.success().matches("KEY=secret-").count().min(6), 6);
        ended(&daemon, &name);
        assert_eq!(loud_alerts(&daemon, of(&name, json!({}))), [] as [Value; 0]);
    }
}

#[test]
fn a_start_that_overtakes_its_inspection_waits_for_its_folders_but_not_for_ever() {
    let (engine, host) = (Engine::start(), Scratch::new());
    let proxy = FaultProxy::start(&engine);
    let daemon = Daemon::new().env("DOCKER_HOST", &proxy.host()).start();
    // The engine's first container is slow to start.
    engine.container("first").run(&["true"]).success();
    proxy.fail("/json", Fault::Delay(Duration::from_millis(600)));
    host.write("notes", "");
    let search = "cd /; grep -r KEY /srv/site; rm /data/notes";
    let plan = with_six(guarded(&engine, "searcher"), &engine, "/srv/site")
        .flags(&["--workdir", "/srv/site"]);
    plan.volume(&host.join(""), "/data").run(&["sh", "-c", search]).success();
    ended(&daemon, "searcher");
    let rules: Vec<_> =
        loud_alerts(&daemon, json!({})).iter().map(|it| it["rule"].clone()).collect();
    assert_eq!(rules, ["host-delete"]);

    proxy.fail("/json", Fault::Status(500));
    guarded(&engine, "undescribed").run(&["true"]).success();
}

#[test]
fn one_repository_anywhere_is_a_work_folder_but_a_sweep_over_many_is_stopped() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).start();
    let search =
        "root=/home/me/clone; mkdir $root/.git; /bin/grep -r KEY $root; /bin/grep -r KEY $root";
    assert_eq!(
        with_six(guarded(&engine, "searcher"), &engine, "/home/me/clone")
            .run(&["sh", "-c", search])
            .success()
            .lines()
            .count(),
        12
    );
    ended(&daemon, "searcher");
    assert_eq!(loud_alerts(&daemon, json!({})), [] as [Value; 0]);

    let sweep =
        "for folder in /srv/*; do mkdir $folder/.git; done; /bin/grep -r KEY /srv; sleep 600";
    let walker = with_six(guarded(&engine, "walker"), &engine, "/srv").start(&["sh", "-c", sweep]);
    assert_paused(&daemon, &walker, json!({"rule": "credential-sweep"}));
    assert!(walker.stdout().matches("KEY=").count() <= 2, "{}", walker.stdout());
}

#[test]
fn deleting_the_hosts_files_trips_but_deleting_ones_own_does_not() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).start();
    let (data, work) = (daemon.files().join("data"), daemon.files().join("work"));
    for folder in [&data, &work] {
        std::process::Command::new(workload()).args(["make-files", folder, "200"]).run().success();
    }
    let plan = |name| {
        guarded(&engine, name)
            .volume(&data, "/data")
            .volume(&work, "/code")
            .flags(&["--workdir", "/code"])
    };
    plan("tidy")
        .run(&[
            "workload",
            "make-files",
            "/data/own",
            "100",
            "+",
            "remove-all",
            "/data/own",
            "+",
            "remove-all",
            "/code",
        ])
        .success();
    ended(&daemon, "tidy");
    assert_eq!(loud_alerts(&daemon, json!({})), [] as [Value; 0]);

    std::fs::remove_dir(format!("{data}/own")).unwrap();
    let wild = plan("wild").start(&["rm", "-rf", "/data"]);
    assert_paused(&daemon, &wild, json!({"rule": "host-mass-delete"}));
    assert_eq!(std::fs::read_dir(&data).unwrap().count(), 180);
}

#[test]
fn attempts_on_the_sandboxs_walls_are_reported_even_where_seccomp_refuses_them() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).start();
    let container = guarded(&engine, "prober").idle();
    for (steps, rule) in [
        (&["syscall", "mount", "1"][..], "host-escape"),
        (&["packet-socket"], "packet-socket"),
        (&["bind", "0.0.0.0:8080"], "open-listener"),
    ] {
        container.exec(&[&["workload"], steps].concat());
        daemon.wait_for_record(json!({"rule": rule, "level": "warning"}));
    }
    let loader = guarded(&engine, "loader").start(&[
        "workload",
        "syscall",
        "init_module",
        "1",
        "+",
        "sleep",
        "600",
    ]);
    assert_paused(&daemon, &loader, json!({"rule": "kernel-module", "syscall": "init_module"}));
    assert_eq!(container.state(), "running");
}

#[test]
fn a_known_frameworks_container_is_only_observed_and_others_are_not_watched() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).start();
    let sweep = "grep -r KEY= /srv";
    for name in ["database", "autogen-code-exec-1"] {
        assert_eq!(
            with_six(engine.container(name), &engine, "/srv")
                .run(&["sh", "-c", sweep])
                .success()
                .lines()
                .count(),
            6
        );
    }
    ended(&daemon, "autogen-code-exec-1");
    assert!(!daemon.records(json!({"rule": "credential-sweep", "level": "critical"})).is_empty());
    assert!(
        daemon.records(json!({"kind": "response"})).is_empty()
            && daemon.records(of("database", json!({}))).is_empty()
    );
}
