//! Whose event is it: containers are watched from their first instruction, and only they.

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::{agents, ended, of, status};

const WATCHED: &str =
    "rule = [{ name = 'watched', open = ['/etc/passwd', '/data/**', '/scratch/**'] }]";

#[test]
fn a_container_whose_only_act_is_one_open_is_seen_whole_and_a_stranger_is_not() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&agents(WATCHED)).start();
    engine.container("stranger").run(&["cat", "/etc/passwd"]).success();
    engine.container("agent").flags(&["--rm"]).run(&["cat", "/etc/passwd"]).success();
    let totals = ended(&daemon, "agent")["totals"].take();
    assert!(contains(&totals, &json!({"execs": 1, "opens": 1, "forks": 0})), "{totals}");
    let cat = json!({"exe": "/bin/cat", "argv": ["cat", "/etc/passwd"]});
    for kind in ["exec", "open", "alert"] {
        let records = daemon.records(json!({"kind": kind}));
        let sandbox = json!({"name": "agent", "image": Engine::IMAGE, "profile": "agents"});
        assert!(
            records.len() == 1
                && contains(&records[0], &json!({"process": cat, "sandbox": sandbox})),
            "{records:#?}"
        );
    }
    assert!(!daemon.log_lines().concat().contains("stranger"));

    engine
        .container("agent-counts")
        .run(&["workload", "syscall", "getppid", "100000", "+", "opens", "/bin/cat", "777"])
        .success();
    let counted = ended(&daemon, "agent-counts");
    assert!(
        contains(
            &counted,
            &json!({"syscalls": {"getppid": 100000, "execve": 1, "exit_group": 1}, "totals": {"opens": 777}})
        ),
        "{counted}"
    );
}

#[test]
fn files_in_volumes_on_tmpfs_and_copied_up_have_the_containers_own_paths() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&agents(WATCHED)).start();
    engine.files().write("volume/file", "");
    let steps = "ln -s /data/file /link; cd /etc; /bin/cat /link; echo > /scratch/file; echo >> ../etc/passwd";
    let plan = engine
        .container("agent")
        .volume(&engine.files().join("volume"), "/data")
        .flags(&["--tmpfs", "/scratch"]);
    plan.run(&["sh", "-c", steps]).success();
    ended(&daemon, "agent");
    let seen: Vec<_> = daemon
        .records(json!({"rule": "watched"}))
        .iter()
        .map(|alert| json!([alert["path"], alert["count"]]))
        .collect();
    assert_eq!(json!(seen), json!([["/data/file", 1], ["/scratch/file", 1], ["/etc/passwd", 1]]));
}

#[test]
fn containers_that_come_and_go_while_the_daemon_is_stopped_are_all_named() {
    let engine = Engine::start();
    let mut daemon = Daemon::new().engine(&engine).config(&agents(WATCHED)).start();
    daemon.signal(libc::SIGSTOP);
    std::thread::scope(|scope| {
        for first in 0..5 {
            let run = |number| {
                engine
                    .container(&format!("agent-{number}"))
                    .flags(&["--rm", "--network", "none"])
                    .run(&["cat", "/etc/passwd"])
            };
            scope.spawn(move || {
                (first..50).step_by(5).for_each(|number| drop(run(number).success()))
            });
        }
    });
    daemon.signal(libc::SIGCONT);
    daemon.wait_for_records(50, json!({"kind": "sandbox", "event": "ended"}));
    for number in 0..50 {
        let alerts = daemon.records(of(
            &format!("agent-{number}"),
            json!({"rule": "watched", "path": "/etc/passwd", "count": 1}),
        ));
        assert_eq!(alerts.len(), 1, "agent-{number}");
        assert_eq!(
            (alerts[0]["sandbox"]["id"].as_str().unwrap().len(), &alerts[0]["sandbox"]["image"]),
            (64, &json!(Engine::IMAGE))
        );
    }
}

#[test]
fn an_exec_into_an_older_container_is_attributed_also_from_a_child_cgroup() {
    let engine = Engine::start();
    let parent = engine.cgroup_parent("elsewhere");
    let containers = [
        engine.container("agent-usual").idle(),
        engine.container("agent-elsewhere").flags(&["--cgroup-parent", &parent]).idle(),
    ];
    let daemon = Daemon::new().engine(&engine).config(&agents(WATCHED)).start();
    for container in &containers {
        container.exec(&["cat", "/etc/passwd"]).success();
        let sandbox = json!({"id": container.id, "name": container.name, "image": Engine::IMAGE});
        daemon.wait_for_record(json!({"rule": "watched", "sandbox": sandbox, "process": {"argv": ["cat", "/etc/passwd"]}}));
        assert_eq!(daemon.records(json!({"kind": "exec", "sandbox": sandbox})).len(), 1);
    }

    let mover = engine.container("agent-mover").start(&[
        "workload",
        "wait-for",
        "/tmp/go",
        "+",
        "syscall",
        "getppid",
        "500",
        "+",
        "read",
        "/etc/passwd",
        "+",
        "sleep",
        "600",
    ]);
    let child = format!(
        "{}{}/{}/child",
        cgroup_root().display(),
        engine.cgroup_parent("containers"),
        mover.id
    );
    std::fs::create_dir(&child)
        .and_then(|()| std::fs::write(format!("{child}/cgroup.procs"), mover.pid().to_string()))
        .unwrap();
    std::fs::write(format!("/proc/{}/root/tmp/go", mover.pid()), "").unwrap();
    daemon.wait_for_record(of("agent-mover", json!({"rule": "watched"})));
    wait_until("the calls", || status(&daemon, "agent-mover")["syscalls"]["getppid"] == 500);
}

#[test]
fn the_runtimes_own_set_up_raises_nothing_and_teaches_nothing() {
    let engine = Engine::start();
    // `true` does none of this, while the runtime does all of it each time. A health check runs in a shell.
    let rules = "rule = [{ name = 'files', open = '/**', deny = true },\
        { name = 'programs', exec = '/**', except = '/bin/{true,sh,sleep}', deny = true },\
        { name = 'calls', syscall = ['mount', 'setns', 'capset', 'chdir', 'epoll*'], level = 'critical', deny = true }]";
    let mut daemon = Daemon::new().engine(&engine).config(&agents(rules)).start();
    let host = engine
        .container("agent-host")
        .flags(&["--health-cmd", "true", "--health-interval", "200ms"])
        .start(&["sleep", "600"]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..20).for_each(|number| {
                drop(
                    engine
                        .container(&format!("agent-{number}"))
                        .flags(&["--network", "none"])
                        .run(&["true"])
                        .success(),
                )
            })
        });
        for _ in 0..2 {
            scope.spawn(|| (0..50).for_each(|_| drop(host.exec(&["true"]).success())));
        }
    });
    wait_until("a health check", || host.inspect()["State"]["Health"]["Status"] == "healthy");
    daemon.wait_for_records(20, json!({"kind": "sandbox", "event": "ended"}));
    daemon.stop().expect_code(0);

    assert_eq!(daemon.records(json!({"kind": "alert"})), [] as [Value; 0]);
    assert_eq!(daemon.records(json!({"kind": "exec", "path": "/bin/true"})).len(), 120);
    let learned = daemon.run(&["baseline", "export"]).success();
    assert!(
        learned.contains("/bin/true")
            && !["runc", "/proc", "mount", "setns"].iter().any(|word| learned.contains(word)),
        "{learned}"
    );
}

#[test]
fn the_daemon_starts_before_its_engine_and_finds_it() {
    let mut engine = Engine::start();
    let early = engine.container("agent-early").idle();
    engine.stop();
    let daemon = Daemon::new().engine(&engine).config(&agents(WATCHED)).spawn();
    daemon.wait_for_record(json!({"kind": "gap", "lost": "engine"}));
    assert_eq!((daemon.get("/healthz").status, daemon.get("/readyz").status), (200, 503));
    engine.restart();
    wait_until("readiness", || daemon.get("/readyz").status == 200);
    early.exec(&["cat", "/etc/passwd"]).success();
    daemon.wait_for_record(of("agent-early", json!({"rule": "watched"})));
}
