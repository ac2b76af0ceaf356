//! Sandboxes and engines that come and go.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;
use sidecar_tests::*;

use crate::*;

fn count_below(folder: &std::path::Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| 1 + if entry.path().is_symlink() { 0 } else { count_below(&entry.path()) })
        .sum()
}

/// The daemon's descriptors for cgroups and BPF objects, its mapped slots, and its pins and notes.
fn holdings(daemon: &Daemon) -> BTreeMap<&'static str, usize> {
    let pins = status(daemon)["pins"].as_str().unwrap().to_owned();
    let open = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().flatten();
    let open = open.flat_map(|entry| entry.path().read_link());
    let ours = open.filter(|target| {
        ["cgroup", "bpf"].iter().any(|part| target.to_string_lossy().contains(part))
    });
    let maps = fs::read_to_string(format!("/proc/{}/maps", daemon.pid())).unwrap();
    [
        ("descriptors", ours.count()),
        ("mappings", maps.matches("bpf-map").count()),
        ("pins", count_below(pins.as_ref())),
    ]
    .into()
}

#[test]
fn after_many_containers_some_of_which_never_start_all_is_given_back() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&config("names = ['agent*']", "")).start();
    let run = |number: usize| {
        let (program, code) = if number % 10 == 9 { ("missing", 127) } else { ("true", 0) };
        let plan =
            engine.container(&format!("agent-{number}")).flags(&["--rm", "--network", "none"]);
        plan.run(&[program]).expect_code(code);
    };
    let _first = engine.container("agent-stays").idle();
    let settled = || {
        let totals = daemon.run(&["status", "--json", "agent-stays"]).json();
        (totals["sandboxes"][0]["signals"]["tasks"]["value"] == 1.0).then(|| holdings(&daemon))
    };
    let before = wait_for("the first samples", settled);
    (0..30).for_each(run);
    daemon.wait_for_records(27, json!({"event": "ended", "totals": {"execs": 1}}));
    // Any other engine's containers have a slot mapped for their first seconds.
    let slack = |what: &str| if what == "mappings" { 10 } else { 0 };
    wait_until(&format!("{before:?}"), || {
        holdings(&daemon).iter().all(|(what, now)| *now <= before[what] + slack(what))
    });
}

#[test]
fn slots_are_used_again_and_past_the_last_the_daemon_names_the_unwatched() {
    let parent = TestCgroup::new("parent");
    let text = config(&format!("cgroups = ['{}/*']", parent.relative_path()), "max_sandboxes = 8");
    let daemon = Daemon::new().config(&text).start();
    let path = |number: usize| format!("{}/box-{number}", parent.path());
    (0..9).for_each(|number| fs::create_dir(path(number)).unwrap());
    wait_until_unready(&daemon, "raise max_sandboxes");
    let now = wait_for("eight to be watched", || {
        Some(status(&daemon)).filter(|now| now["sandboxes"].as_array().unwrap().len() == 8)
    });
    let left_out = now["unwatched"][0]["name"].as_str().unwrap();
    daemon.wait_for_record_where("its gap", |gap| {
        gap["lost"] == "sandbox" && gap["message"].as_str().unwrap().starts_with(left_out)
    });

    fs::remove_dir(format!("{}/{}", parent.path(), now["sandboxes"][0]["name"].as_str().unwrap()))
        .unwrap();
    daemon.wait_for_record(of(left_out, json!({"event": "started"})));
    wait_until("it to be ready", || daemon.get("/readyz").status == 200);
}

#[test]
fn an_engine_that_restarts_is_found_again_with_the_container_that_started_in_the_gap() {
    let mut engine = Engine::start();
    let mut daemon =
        Daemon::new().engine(&engine).config(&config("names = ['agent*']", "")).start();
    let vault = daemon.files().write("key", "secret");
    let older = engine.container("agent-older").volume(&vault, "/vault/key").idle();
    daemon.run(&["pause", &older.name]).success();
    engine.stop();
    assert!(
        daemon.run(&["resume", &older.name]).expect_code(1).stderr.contains("once that is back")
    );
    wait_until_unready(&daemon, "engine");
    daemon.wait_for_record(json!({"kind": "gap", "lost": "engine"}));
    assert_eq!(daemon.metrics().sum("sidecar_engine_connected", &[]), Some(0.0));

    daemon.signal(libc::SIGSTOP);
    engine.restart();
    let newer = engine.container("agent-newer").volume(&vault, "/vault/key").idle();
    daemon.signal(libc::SIGCONT);
    daemon.wait_for_record(of("agent-newer", json!({"kind": "exec"})));
    wait_until("it to be ready", || daemon.get("/readyz").status == 200);
    daemon.run(&["resume", &older.name]).success();
    for container in [older, newer] {
        container.exec(&["workload", "read", "/vault/key"]).expect_code(Output::KILLED);
        daemon.run(&["pause", &container.name]).success();
        assert_eq!(container.state(), "paused");
    }
}

#[test]
fn a_cgroup_named_by_the_systemd_driver_is_enrolled_before_its_first_instruction() {
    let parent = TestCgroup::new("system.slice");
    let text = config(&format!("cgroups = ['{}/*']", parent.relative_path()), "");
    let mut daemon = Daemon::new().config(&text).start();
    daemon.signal(libc::SIGSTOP);
    let scope = format!("{}/docker-{}.scope", parent.path(), "5a".repeat(32));
    fs::create_dir(&scope).unwrap();
    // As a runtime does, it enters from outside and then starts the workload in another mount namespace.
    let script = format!(
        "echo $$ > {scope}/cgroup.procs; exec unshare --mount {} syscall getppid 77",
        workload().display()
    );
    std::process::Command::new("sh").args(["-c", &script]).run().success();
    fs::remove_dir(&scope).unwrap();
    daemon.signal(libc::SIGCONT);
    daemon.wait_for_record(json!({"event": "ended", "syscalls": {"getppid": 77}}));
}

#[test]
fn what_a_runtimes_child_does_as_it_is_moved_into_a_container_is_not_the_workloads() {
    let parent = TestCgroup::new("engine");
    let text = config(&format!("cgroups = ['{}/*']", parent.relative_path()), "");
    let daemon = Daemon::new().config(&text).start();
    let container = format!("{}/{}", parent.path(), "5b".repeat(32));
    fs::create_dir(&container).unwrap();
    for _ in 0..50 {
        let child = parent.start(&["print", "up", "+", "syscall", "getppid", "forever"]);
        child.wait_for_line("up");
        fs::write(format!("{container}/cgroup.procs"), child.pid().to_string()).unwrap();
    }
    fs::remove_dir(&container).unwrap();
    let ended = daemon.wait_for_record(json!({"event": "ended"}));
    assert!(ended["syscalls"]["getppid"].is_null(), "{ended}");
}

#[test]
fn only_a_sibling_that_was_forked_outside_is_exempt_as_it_is_moved_in() {
    let parent = TestCgroup::new("engine");
    let text = format!(
        "[[profile]]\nname = 'agent'\nmatch = {{ cgroups = '{}/*' }}\nrule = [{{ name = 'no-ppid', syscall = 'getppid' }}]",
        parent.relative_path()
    );
    let daemon = Daemon::new().config(&text).start();
    let container = format!("{}/{}", parent.path(), "5c".repeat(32));
    fs::create_dir(&container).unwrap();
    daemon.wait_for_record(json!({"event": "started"}));
    // As runc does for an exec: another mount namespace, then `clone(CLONE_PARENT | SIGCHLD)`.
    let unshare = format!("exec unshare --mount {}", workload().display());
    let fork = "syscall clone 1 32785 + print up";
    let shell = |script: String| parent.command("sh").args(["-c", &script]).start();
    for _ in 0..30 {
        let runtime = shell(format!("{unshare} {fork} + syscall getppid forever"));
        runtime.wait_for_line("up");
        let pids = parent.read("cgroup.procs");
        let sibling = pids.lines().find(|pid| *pid != runtime.pid().to_string()).unwrap();
        fs::write(format!("{container}/cgroup.procs"), sibling).unwrap();
        fs::write(format!("{container}/cgroup.kill"), "1").unwrap();
    }
    let inside = format!("echo 0 > {container}/cgroup.procs; {unshare} {fork} + syscall getppid 1");
    shell(inside).wait().success();
    wait_until("the container to empty", || fs::remove_dir(&container).is_ok());
    daemon.wait_for_record(json!({"event": "ended"}));
    let hits = daemon.records(json!({"rule": "no-ppid"}));
    assert_eq!(
        hits.iter().map(|alert| alert["count"].as_u64().unwrap()).sum::<u64>(),
        2,
        "{hits:?}"
    );
}

#[test]
fn each_probes_run_time_is_exported_while_the_kernel_keeps_statistics() {
    let cgroup = TestCgroup::new("agent");
    let daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    let statistics = bpf::keep_statistics().unwrap();
    cgroup.run(&["syscall", "getppid", "5000"]).success();
    drop(statistics);
    let (metrics, probe) = (daemon.metrics(), [("probe", "sys_exit")]);
    assert!(metrics.sum("sidecar_probe_runs_total", &probe) >= Some(5000.0));
    assert!(metrics.sum("sidecar_probe_run_seconds_total", &probe) > Some(0.0));
}
