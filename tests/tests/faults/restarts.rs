//! The probes outlive their daemon, and the next one takes over.

use std::path::PathBuf;

use serde_json::json;
use sidecar_tests::*;

use crate::*;

/// What the running daemon has put in the kernel.
struct Footprint {
    programs: Vec<u64>,
    pins: PathBuf,
}

impl Footprint {
    fn of(daemon: &Daemon) -> Self {
        let programs: Vec<u64> = bpf::held_by(daemon.pid(), "prog_id").into_keys().collect();
        assert!(programs.len() >= 15, "{programs:?}");
        Self { programs, pins: status(daemon)["pins"].as_str().expect("it is pinned").into() }
    }

    #[track_caller]
    fn wait_for_programs_to_go(&self) {
        wait_until("the programs to go", || !self.programs.iter().any(|&id| bpf::is_loaded(id)));
    }

    #[track_caller]
    fn assert_gone(&self) {
        assert!(!self.pins.exists());
        let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
        assert!(!mounts.contains(self.pins.to_str().unwrap()));
        self.wait_for_programs_to_go();
    }
}

#[test]
fn after_a_crash_denials_and_cuts_hold_and_the_next_start_logs_what_it_missed() {
    let engine = Engine::start();
    engine.add_network("10.9.0.1/16");
    let _resolver = engine.resolver(&["--host-record=api.test,10.9.0.2"]);
    let _server = engine.serve(&["listen-tcp", "[::]:80"]);
    let egress = "{ name = 'egress', connect = '*', except = ['api.test'], deny = true },\n]\n";
    let text = config("names = ['agent*']", "").replace("\n]\n", &format!("\n{egress}"));
    let mut daemon = Daemon::new().engine(&engine).config(&text).start();
    let (vault, alarm) = (daemon.files().join("vault"), daemon.files().write("alarm", ""));
    daemon.files().write("vault/key", "secret");
    let plan = |name| engine.container(name).volume(&vault, "/vault").volume(&alarm, "/alarm");
    let [worker, tripped, late] = ["agent-1", "agent-2", "agent-3"].map(|name| plan(name).idle());
    worker.exec(&["workload", "reach", "api.test:80"]).success();
    daemon.run(&["pause", &tripped.name]).success();
    let learned = |daemon: &Daemon| status(daemon)["baselines"][0]["learned"].as_f64();
    wait_until("a saved baseline", || {
        daemon.run(&["baseline", "show", "--json"]).stdout.contains("agents")
    });
    assert!(learned(&daemon) > Some(0.0));
    let first = Footprint::of(&daemon);
    daemon.crash();

    for _ in 0..3 {
        let read = worker.exec(&["workload", "read", "/vault/key"]).expect_code(Output::KILLED);
        assert_eq!(read.stdout, "");
    }
    worker.exec(&["workload", "tcp", "10.9.0.3:80"]).expect_code(libc::EPERM);
    engine.docker(&["exec", "--detach", &late.name, "/bin/cat", "/alarm"]).success();
    wait_until("the act to be held", || {
        engine.docker(&["top", &late.name, "-o", "pid,stat"]).stdout.contains(" T")
    });
    let newcomer = plan("agent-4").idle();
    plan("agent-5").flags(&["--rm"]).run(&["/bin/cat", "/vault/key"]).success();

    // The rules change places meanwhile, so their bits in the kernel mean other rules.
    daemon.write_config(&text.replace("rule = [", "rule = [{ name = 'new', open = '/new' },"));
    daemon.restart();
    first.wait_for_programs_to_go();
    daemon.wait_for_record(json!({"kind": "gap", "lost": "daemon"}));
    daemon.wait_for_record(of("agent-1", json!({"rule": "vault", "enforcement": "killed"})));
    daemon.wait_for_record(of("agent-1", json!({"rule": "egress", "enforcement": "refused"})));
    daemon.wait_for_record(of("agent-3", json!({"rule": "alarm", "level": "critical"})));
    daemon.wait_for_record(of("agent-5", json!({"rule": "vault", "enforcement": "reported"})));
    late.wait_for_state("paused");
    wait_until("the breakers", || {
        is_contained(&daemon, "agent-2") && is_contained(&daemon, "agent-3")
    });
    assert!(learned(&daemon) > Some(0.0));

    // The address is still known by the name that was looked up before the crash.
    worker.exec(&["workload", "tcp", "10.9.0.2:80"]).success();
    newcomer.exec(&["workload", "read", "/vault/key"]).expect_code(Output::KILLED);
    daemon.run(&["resume", "--all"]).success();
    tripped.exec(&["workload", "reach", "api.test:80"]).success();
    wait_until("the held act to end", || {
        !engine.docker(&["top", &late.name]).stdout.contains("cat")
    });
    daemon.stop().expect_code(0);
    assert_eq!((hits(&daemon, "vault"), hits(&daemon, "new")), (5, 0));
    daemon.run(&["log", "verify"]).success();
}

#[test]
fn a_cut_outlasts_a_crash_and_the_loss_of_the_breakers_file() {
    let cgroup = TestCgroup::new("agent");
    let mut daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    let sink = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let (go, address) = (cgroup.files().join("go"), sink.local_addr().unwrap().to_string());
    let mut sender = cgroup.start(&["print", "up", "+", "wait-for", &go, "+", "udp", &address]);
    sender.wait_for_line("up");
    let mut process = trip(&cgroup);
    wait_until("the pause", || is_contained(&daemon, "agent"));
    daemon.crash();

    cgroup.set_frozen(false);
    cgroup.files().write("go", "");
    sender.wait().expect_code(libc::EPERM);
    let _ = std::fs::remove_file(daemon.state_dir().join("breakers.json"));
    daemon.restart();
    wait_until("the pause", || is_contained(&daemon, "agent"));
    assert_eq!(process.stdout(), "");
    daemon.run(&["resume", "agent"]).success();
    assert_eq!(process.wait().success(), "went on");
}

#[test]
fn an_upgrade_leaves_no_unwatched_moment() {
    let cgroup = TestCgroup::new("agent");
    let mut daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    let (key, stop) = (cgroup.files().write("vault/key", "secret"), cgroup.files().join("stop"));
    let script = format!(
        "n=0; until [ -e {stop} ]; do {} read {key}; n=$((n+1)); done 2>/dev/null; echo $n",
        workload().display()
    );
    let upgrade = |daemon: &mut Daemon, settings: &str| {
        let (mut reader, old) =
            (cgroup.command("sh").args(["-c", &script]).start(), Footprint::of(daemon));
        daemon.signal(libc::SIGUSR2);
        daemon.wait().expect_code(0);
        daemon.write_config(&for_cgroups(&[&cgroup], settings));
        daemon.restart();
        old.wait_for_programs_to_go();
        std::fs::write(&stop, "").unwrap();
        let tries: u64 = reader.wait().success().parse().expect("no read got through");
        std::fs::remove_file(&stop).unwrap();
        tries
    };
    // With the same maps nothing is lost. The moment of the switch can count one act twice.
    let tries = upgrade(&mut daemon, "");
    daemon.signal(libc::SIGUSR2);
    daemon.wait();
    assert!((tries..=tries + 1).contains(&hits(&daemon, "vault")), "{tries} tries");
    daemon.restart();
    // Another size stands in for another layout: it gets new maps in the same way.
    assert!(upgrade(&mut daemon, "max_sandboxes = 200") > 0);
    assert!(is_denied(&cgroup));
}

#[test]
fn probes_of_another_layout_hand_over_what_they_have_cut_off() {
    let cgroup = TestCgroup::new("agent");
    let mut daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    daemon.crash();
    let mut process = trip(&cgroup);
    wait_until("the act to be held", || {
        std::fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap().contains(") T ")
    });
    daemon.write_config(&for_cgroups(&[&cgroup], "max_sandboxes = 200"));
    daemon.restart();
    wait_until("the pause", || is_contained(&daemon, "agent"));
    daemon.run(&["resume", "agent"]).success();
    assert_eq!(process.wait().success(), "went on");
}

#[test]
fn a_clean_stop_unloads_unless_a_sandbox_is_contained_or_the_config_says_to_stay() {
    let (one, other) = (TestCgroup::new("one"), TestCgroup::new("other"));
    let mut daemon = Daemon::new().config(&for_cgroups(&[&one, &other], "")).start();
    let mut process = trip(&one);
    wait_until("the pause", || is_contained(&daemon, "one"));
    let pins = Footprint::of(&daemon).pins;
    assert!(daemon.stop().stderr.contains("leaves 1 sandbox contained; the probes stay"));
    assert!(pins.exists() && one.is_frozen() && !is_denied(&other));

    daemon.write_config(&for_cgroups(&[&one, &other], "keep_enforcing = true"));
    daemon.restart();
    daemon.run(&["resume", "one"]).success();
    assert_eq!(process.wait().success(), "went on");
    daemon.stop().expect_code(0);
    assert!(is_denied(&one) && is_denied(&other));

    daemon.write_config(&for_cgroups(&[&one, &other], ""));
    daemon.restart();
    let footprint = Footprint::of(&daemon);
    daemon.stop().expect_code(0);
    footprint.assert_gone();
    assert!(!is_denied(&one));
}

#[test]
fn unload_leaves_no_program_pin_or_frozen_process() {
    let engine = Engine::start();
    let mut daemon =
        Daemon::new().engine(&engine).config(&config("names = ['agent*']", "")).start();
    let alarm = daemon.files().write("alarm", "");
    let plan = |name: &str| engine.container(name).volume(&alarm, "/alarm");
    for crashed in [false, true] {
        let paused =
            plan(&format!("agent-{crashed}")).start(&["sh", "-c", "/bin/cat /alarm; echo went on"]);
        let held = plan(&format!("agent-held-{crashed}")).start(&[
            "workload", "wait-for", "/go", "+", "read", "/alarm", "+", "print", "went on",
        ]);
        wait_until("the pause", || is_contained(&daemon, &paused.name));
        let footprint = Footprint::of(&daemon);
        if crashed {
            let file = daemon.state_dir().join("breakers.json");
            wait_until("its record", || {
                std::fs::read_to_string(&file).is_ok_and(|text| text.contains("engine"))
            });
            daemon.crash();
            std::fs::write(format!("/proc/{}/root/go", held.pid()), "").unwrap();
            wait_until("the act to be held", || {
                engine.docker(&["top", &held.name, "-o", "pid,stat"]).stdout.contains(" T")
            });
        }
        let done = daemon.run(&["unload", "--json"]).expect_code(0).json();
        assert!(
            contains(
                &done,
                &json!({"stopped_daemon": !crashed, "removed_probes": true, "resumed": [paused.name]})
            ),
            "{done}"
        );
        daemon.wait();
        footprint.assert_gone();
        assert_eq!(paused.wait().success(), "went on");
        if crashed {
            assert_eq!(held.wait().success(), "went on");
        }
        daemon.restart();
        assert_eq!(
            status(&daemon)["sandboxes"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|one| one["breaker"] == "open")
                .count(),
            0
        );
    }
    daemon.stop();
    assert!(daemon.run(&["unload"]).success().starts_with("nothing is loaded"));
    let unloads = daemon.records(json!({"event": "unload"}));
    assert!(unloads.len() == 2 && unloads[0]["by"].as_str().unwrap().contains("uid 0"));
    daemon.run(&["log", "verify"]).success();
}

#[test]
fn one_daemon_enforces_on_a_sandbox_and_the_next_takes_it_when_that_stops() {
    let cgroup = TestCgroup::new("agent");
    let text = for_cgroups(&[&cgroup], "");
    let mut first = Daemon::new().config(&text).start();
    let _onlooker = Daemon::new().config(&text).args(&["--dry-run"]).start();
    let second = Daemon::new().config(&text).spawn();
    wait_until_unready(&second, "another sidecar enforces on it");
    first.stop().expect_code(0);
    wait_until("the second to be ready", || second.get("/readyz").status == 200);
    assert_contains(&second, &cgroup);
}
